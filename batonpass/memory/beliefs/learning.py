"""Learning from a conversation, a part at a time."""

import asyncio
from dataclasses import dataclass, field, replace

from pydantic import TypeAdapter, ValidationError

from batonpass.errors import InputError
from batonpass.memory.beliefs import extraction, local_extraction, picking
from batonpass.memory.beliefs.conversation import Sentence
from batonpass.memory.beliefs.derivation import Observation
from batonpass.memory.beliefs.extraction import Claim, Setting
from batonpass.memory.beliefs.local_extraction import Ask
from batonpass.memory.beliefs.profiles import Profile
from batonpass.memory.words import stems
from batonpass.protocol.keys import OTHER
from batonpass.protocol.values import Json, explain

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
    if ask and not small:
        setting = replace(setting, known=await asyncio.to_thread(_known, profile, batch, setting))
        claims, done = _claims(await ask(extraction.INSTRUCTIONS, *extraction.question(batch, setting))), max(batch)
    else:
        read = await asyncio.to_thread(picking.readings, [sentence.text for sentence in batch.values()])
        picked = [number for number, reading in zip(batch, read, strict=True) if reading.lasting]
        claims, done = [Claim(sentence=number, key=OTHER) for number in picked], max(batch)
        if ask and picked:  # A small model is slow, so it gets one at a time.
            claims = await local_extraction.claims(picked[0], batch[picked[0]].text, setting, ask)
            done = picked[0] if picked[1:] else done
    if any(None in (claim.strength, claim.change, claim.once) for claim in claims):
        claims = [claim for claim in claims if claim.sentence in batch]
        read = await asyncio.to_thread(picking.readings, [batch[claim.sentence].text for claim in claims])
        claims = [claim.completed(reading) for claim, reading in zip(claims, read, strict=True)]
    found, dropped = await asyncio.to_thread(extraction.observations, claims, batch, setting)
    return Learning(found, dropped), done


def _claims(answer: dict[str, Json]) -> list[Claim]:
    try:
        return _CLAIMS.validate_python(answer.get(NAME))
    except ValidationError as error:
        raise InputError(f"{NAME}: {explain(error)}") from None


def _known(profile: Profile, batch: dict[int, Sentence], setting: Setting) -> list[str]:
    """The free preferences that these sentences might restate or withdraw."""
    said, mask = {stem for sentence in batch.values() for stem in stems(sentence.text)}, profile.mask()
    own = [belief for belief in profile.everywhere(OTHER) if not belief.inherited]
    ranked = sorted(own, key=lambda belief: (-len(said.intersection(stems(belief.value))), -belief.at.timestamp()))
    return [
        b.value
        for b in ranked[:_KNOWN]
        if mask.text(b.value) == b.value and profile.schema.allows(setting.writes, OTHER)
    ]
