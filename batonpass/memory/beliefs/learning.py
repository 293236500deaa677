"""Learning from a conversation, a part at a time."""

import asyncio
from dataclasses import dataclass, field, replace

from pydantic import TypeAdapter, ValidationError

from batonpass.errors import InputError
from batonpass.memory.beliefs import extraction, forgetting, local_extraction, picking
from batonpass.memory.beliefs.conversation import Sentence
from batonpass.memory.beliefs.derivation import Observation, identity
from batonpass.memory.beliefs.extraction import EVERYTHING, Claim, Setting
from batonpass.memory.beliefs.local_extraction import Ask
from batonpass.memory.beliefs.profiles import Profile
from batonpass.memory.words import stems
from batonpass.protocol.keys import OTHER
from batonpass.protocol.values import Json, digest, explain

NAME = "preferences"  # Of the answer's schema.
_BATCH = 60
_KNOWN = 20
_CLAIMS = TypeAdapter(list[Claim])


@dataclass(frozen=True)
class Learning:
    observations: list[Observation] = field(default_factory=list)
    dropped: list[str] = field(default_factory=list)
    """Why something was not kept."""
    understood: bool = True


async def learn_part(
    said: list[Sentence], done: int, profile: Profile, setting: Setting, ask: Ask | None, *, small: bool
) -> tuple[Learning, int]:
    """From the sentences after the first `done`. Also returns how many are done then."""
    batch = dict(enumerate(said[done : done + _BATCH], done + 1))
    if done:
        setting = replace(setting, before=[said[done - 1].text])
    if ask and not small:
        setting = replace(setting, known=await asyncio.to_thread(_known, profile, batch, setting))
        claims, done = _claims(await ask(extraction.INSTRUCTIONS, *extraction.question(batch, setting))), max(batch)
    else:
        claims, done = await _guessed(said, batch, profile, setting, ask)
        known = [claim.value for claim in claims if claim.key == OTHER and claim.value]
        setting = replace(setting, known=known, is_guessing=True)
    claims = [claim for claim in claims if claim.sentence in batch]
    if any(claim.needs_reading for claim in claims):
        read = await asyncio.to_thread(picking.readings, [batch[claim.sentence].text for claim in claims])
        claims = [claim.completed(reading) for claim, reading in zip(claims, read, strict=True)]
    found, dropped = await asyncio.to_thread(extraction.observations, claims, batch, setting)
    if any(observation.kind == "forgotten" for observation in found):
        found += _with_their_sentences(found, await asyncio.to_thread(_held, profile, setting))
    return Learning(found, dropped), done


async def _guessed(
    said: list[Sentence], batch: dict[int, Sentence], profile: Profile, setting: Setting, ask: Ask | None
) -> tuple[list[Claim], int]:
    """The claims of the sentences that a classifier picks, and how many sentences are done then."""
    read = dict(zip(batch, await asyncio.to_thread(picking.readings, [s.text for s in batch.values()]), strict=True))
    picked = [
        number
        for number, reading in read.items()
        if (reading.forgets and setting.voice == "user")
        or reading.is_lasting(in_long_message=batch[number].in_long_message)
    ]
    done = max(batch)
    if ask and len(picked) > 1:  # A small model is slow, so it gets one at a time.
        picked, done = picked[:1], picked[0]
    claims = []
    for number in picked:
        if extent := read[number].forgets:
            claims += await _forgotten(said[:number], extent, profile, setting, ask)
        else:
            claims += await _keyed(number, batch[number].text, setting, ask)
    return claims, done


async def _keyed(number: int, sentence: str, setting: Setting, ask: Ask | None) -> list[Claim]:
    if ask is None:
        return [Claim(sentence=number, key=OTHER)]
    return await local_extraction.claims(number, sentence, setting, ask)


async def _forgotten(
    said: list[Sentence], extent: picking.Forgetting, profile: Profile, setting: Setting, ask: Ask | None
) -> list[Claim]:
    """The claims of the last of some sentences, which asks us to forget."""
    number, earlier = len(said), [sentence.text for sentence in said[-_BATCH:-1]]
    if extent == "all":
        targets: list[tuple[str, Json]] = [(key, EVERYTHING) for key in setting.schema.matching(setting.writes)]
    else:
        held = await asyncio.to_thread(_held, profile, setting)
        just_said = earlier[-1:] or setting.before
        quotes = await asyncio.to_thread(forgetting.meant, said[-1].text, extent, just_said, earlier, held)
        targets = [(o.key, o.value) for o in held if o.quote in quotes]
        for quote in (quote for quote in quotes if quote in earlier):  # What it taught may not be stored yet.
            targets += [
                (c.key, quote if c.key == OTHER else c.value) for c in await _keyed(number, quote, setting, ask)
            ]
    # A claim with no value is dropped with the reason, so that somebody can see that nothing was forgotten.
    return [Claim(sentence=number, key=key, value=value, change="forgets") for key, value in targets or [(OTHER, None)]]


def _held(profile: Profile, setting: Setting) -> list[Observation]:
    """What this speaker has said that still stands, under the keys that may be written. Oldest first."""
    keys = [key for key in profile.keys if profile.schema.allows(setting.writes, key)]
    own = [o for key in keys for o in profile.own(key) if o.speaker == setting.voice and o.kind != "set"]
    return sorted(own, key=lambda observation: observation.at)


def _with_their_sentences(found: list[Observation], held: list[Observation]) -> list[Observation]:
    """A value's sentence may also be kept whole under `other`, where it would still tell what was forgotten."""
    said = [*held, *(observation for observation in found if not observation.withdraws)]
    whole = {observation.value for observation in said if observation.key == OTHER}
    more = []
    for request in (o for o in found if o.kind == "forgotten" and o.key != OTHER):
        taken = [o for o in said if o.key == request.key]
        if request.value is not None:
            taken = [o for o in taken if identity(o.value) == identity(request.value)]
        for number, quote in enumerate(sorted(whole.intersection(o.quote for o in taken))):
            more.append(replace(request, id=digest(request.id, number), key=OTHER, value=quote))
    return more


def _claims(answer: dict[str, Json]) -> list[Claim]:
    try:
        return _CLAIMS.validate_python(answer.get(NAME))
    except ValidationError as error:
        raise InputError(f"{NAME}: {explain(error)}") from None


def _known(profile: Profile, batch: dict[int, Sentence], setting: Setting) -> list[str]:
    """The free preferences that these sentences might restate or withdraw."""
    texts = [*setting.before, *(sentence.text for sentence in batch.values())]
    said, mask = {stem for text in texts for stem in stems(text)}, profile.mask()
    own = [belief for belief in profile.everywhere(OTHER) if not belief.inherited]
    ranked = sorted(own, key=lambda belief: (-len(said.intersection(stems(belief.value))), -belief.at.timestamp()))
    return [
        b.value
        for b in ranked[:_KNOWN]
        if mask.text(b.value) == b.value and profile.schema.allows(setting.writes, OTHER)
    ]
