"""Extraction without a hosted model.

A classifier picks the sentences, and a small model, if there is one, finds their keys.
"""

import asyncio

from batonpass.memory.beliefs import forgetting, local_extraction, picking
from batonpass.memory.beliefs.conversation import Sentence
from batonpass.memory.beliefs.extraction import EVERYTHING, ExtractedPreference, ExtractionContext
from batonpass.memory.beliefs.local_extraction import Ask
from batonpass.memory.beliefs.profiles import Profile
from batonpass.protocol.keys import OTHER
from batonpass.protocol.values import Json

_LOOKED_BACK = 60  # Sentences of the conversation.


async def extract(
    said: list[Sentence],
    batch: dict[int, Sentence],
    profile: Profile,
    setting: ExtractionContext,
    ask: Ask | None,
) -> tuple[list[ExtractedPreference], int]:
    """The preferences in a batch of `said`, and the number of the last sentence that is done."""
    texts = [sentence.text for sentence in batch.values()]
    readings = dict(zip(batch, await asyncio.to_thread(picking.readings, texts), strict=True))
    picked = []
    for number, reading in readings.items():
        user_forgets = reading.forgets and setting.voice == "user"
        if user_forgets or reading.is_lasting(in_long_message=batch[number].in_long_message):
            picked.append(number)
    done = max(batch)
    if ask and len(picked) > 1:  # A small model is slow, so it gets one sentence at a time.
        done = picked[0]
        picked = [done]
    found = []
    for number in picked:
        reading = readings[number]
        if reading.forgets:
            made = await _forgotten(said[:number], reading.forgets, profile, setting, ask)
        else:
            made = await _keyed(number, batch[number].text, reading, setting, ask)
        found += [preference.completed(reading) for preference in made]
    return found, done


async def _keyed(
    number: int,
    sentence: str,
    reading: picking.Reading,
    setting: ExtractionContext,
    ask: Ask | None,
) -> list[ExtractedPreference]:
    """One sentence's preferences, under the keys that the small model finds, or else `other`."""
    if ask is None:
        return [ExtractedPreference(sentence=number, key=OTHER)]
    return await local_extraction.extract(number, sentence, setting, ask, reading.fact)


async def _forgotten(
    said: list[Sentence],
    extent: picking.Forgetting,
    profile: Profile,
    setting: ExtractionContext,
    ask: Ask | None,
) -> list[ExtractedPreference]:
    """What to forget, given that the last sentence of `said` asks us to."""
    number = len(said)
    earlier = [sentence.text for sentence in said[-_LOOKED_BACK:-1]]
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
        # What this conversation's own sentences taught may not be stored yet, so read them again.
        recent = [quote for quote in quotes if quote in earlier]
        readings = await asyncio.to_thread(picking.readings, recent)
        for quote, reading in zip(recent, readings, strict=True):
            for preference in await _keyed(number, quote, reading, setting, ask):
                value = quote if preference.key == OTHER else preference.value
                targets.append((preference.key, value))
    if not targets:
        # This one is later dropped with a reason, so that somebody can see that nothing was
        # forgotten.
        targets = [(OTHER, None)]
    return [
        ExtractedPreference(sentence=number, key=key, value=value, change="forgets")
        for key, value in targets
    ]
