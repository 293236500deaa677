"""Claims with no hosted model: a classifier picks the sentences, and a small model, if any, finds
their keys.
"""

import asyncio

from batonpass.memory.beliefs import forgetting, local_extraction, picking
from batonpass.memory.beliefs.conversation import Sentence
from batonpass.memory.beliefs.extraction import EVERYTHING, ExtractedPreference, Setting
from batonpass.memory.beliefs.local_extraction import Ask
from batonpass.memory.beliefs.profiles import Profile
from batonpass.protocol.keys import OTHER
from batonpass.protocol.values import Json

_LOOKED_BACK = 60  # Sentences of the conversation.


async def claims(
    said: list[Sentence],
    batch: dict[int, Sentence],
    profile: Profile,
    setting: Setting,
    ask: Ask | None,
) -> tuple[list[ExtractedPreference], int]:
    """The claims of the sentences that a classifier picks, and how many sentences are done then."""
    read = dict(
        zip(
            batch,
            await asyncio.to_thread(picking.readings, [s.text for s in batch.values()]),
            strict=True,
        )
    )
    picked = [
        number
        for number, reading in read.items()
        if (reading.forgets and setting.voice == "user")
        or reading.is_lasting(in_long_message=batch[number].in_long_message)
    ]
    done = max(batch)
    if ask and len(picked) > 1:  # A small model is slow, so it gets one at a time.
        picked, done = picked[:1], picked[0]
    found = []
    for number in picked:
        reading = read[number]
        if reading.forgets:
            made = await _forgotten(said[:number], reading.forgets, profile, setting, ask)
        else:
            made = await _keyed(number, batch[number].text, reading, setting, ask)
        found += [claim.completed(reading) for claim in made]
    return found, done


async def _keyed(
    number: int, sentence: str, reading: picking.Reading, setting: Setting, ask: Ask | None
) -> list[ExtractedPreference]:
    if ask is None:
        return [ExtractedPreference(sentence=number, key=OTHER)]
    return await local_extraction.claims(number, sentence, setting, ask, reading.fact)


async def _forgotten(
    said: list[Sentence],
    extent: picking.Forgetting,
    profile: Profile,
    setting: Setting,
    ask: Ask | None,
) -> list[ExtractedPreference]:
    """The claims of the last of some sentences, which asks us to forget."""
    number, earlier = len(said), [sentence.text for sentence in said[-_LOOKED_BACK:-1]]
    if extent == "all":
        targets: list[tuple[str, Json]] = [
            (key, EVERYTHING) for key in setting.schema.matching(setting.writes)
        ]
    else:
        held = await asyncio.to_thread(forgetting.held, profile, setting)
        just_said = earlier[-1:] or setting.before
        quotes = await asyncio.to_thread(
            forgetting.meant, said[-1].text, extent, just_said, earlier, held
        )
        targets = [(o.key, o.value) for o in held if o.quote in quotes]
        # What they taught may not be stored yet.
        recent = [quote for quote in quotes if quote in earlier]
        for quote, reading in zip(
            recent, await asyncio.to_thread(picking.readings, recent), strict=True
        ):
            for claim in await _keyed(number, quote, reading, setting, ask):
                targets.append((claim.key, quote if claim.key == OTHER else claim.value))
    # A claim with no value is dropped with the reason, so that somebody can see that nothing was
    # forgotten.
    return [
        ExtractedPreference(sentence=number, key=key, value=value, change="forgets")
        for key, value in targets or [(OTHER, None)]
    ]
