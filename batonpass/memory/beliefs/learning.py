"""Learning from a conversation, a part at a time."""

import asyncio
from dataclasses import dataclass, field, replace

from pydantic import TypeAdapter, ValidationError

from batonpass.errors import InputError
from batonpass.memory.beliefs import extraction, forgetting, guessing, picking
from batonpass.memory.beliefs.conversation import Sentence
from batonpass.memory.beliefs.derivation import Observation
from batonpass.memory.beliefs.extraction import ExtractedPreference, Setting
from batonpass.memory.beliefs.local_extraction import Ask
from batonpass.memory.beliefs.profiles import Profile
from batonpass.memory.words import stems
from batonpass.protocol.keys import OTHER
from batonpass.protocol.values import Json, explain

NAME = "preferences"  # Of the answer's schema.
_BATCH = 60
_KNOWN = 20
_CLAIMS = TypeAdapter(list[ExtractedPreference])


@dataclass(frozen=True)
class ExtractionResult:
    observations: list[Observation] = field(default_factory=list)
    dropped: list[str] = field(default_factory=list)
    """Why something was not kept."""
    understood: bool = True


async def learn_part(
    said: list[Sentence],
    done: int,
    profile: Profile,
    setting: Setting,
    ask: Ask | None,
    *,
    small: bool,
) -> tuple[ExtractionResult, int]:
    """From the sentences after the first `done`. Also returns how many are done then."""
    batch = dict(enumerate(said[done : done + _BATCH], done + 1))
    if done:
        setting = replace(setting, before=[said[done - 1].text])
    if ask and not small:
        setting = replace(setting, known=await asyncio.to_thread(_known, profile, batch, setting))
        claims, done = (
            _claims(await ask(extraction.INSTRUCTIONS, *extraction.question(batch, setting))),
            max(batch),
        )
    else:
        claims, done = await guessing.claims(said, batch, profile, setting, ask)
        known = [claim.value for claim in claims if claim.key == OTHER and claim.value]
        setting = replace(setting, known=known, is_guessing=True)
    claims = [claim for claim in claims if claim.sentence in batch]
    if any(claim.needs_reading for claim in claims):
        read = await asyncio.to_thread(
            picking.readings, [batch[claim.sentence].text for claim in claims]
        )
        claims = [claim.completed(reading) for claim, reading in zip(claims, read, strict=True)]
    found, dropped = await asyncio.to_thread(extraction.observations, claims, batch, setting)
    if any(observation.kind == "forgotten" for observation in found):
        found += forgetting.whole_sentences(
            found, await asyncio.to_thread(forgetting.held, profile, setting)
        )
    return ExtractionResult(found, dropped), done


def _claims(answer: dict[str, Json]) -> list[ExtractedPreference]:
    try:
        return _CLAIMS.validate_python(answer.get(NAME))
    except ValidationError as error:
        raise InputError(f"{NAME}: {explain(error)}") from None


def _known(profile: Profile, batch: dict[int, Sentence], setting: Setting) -> list[str]:
    """The free preferences that these sentences might restate or withdraw."""
    texts = [*setting.before, *(sentence.text for sentence in batch.values())]
    said, mask = {stem for text in texts for stem in stems(text)}, profile.mask()
    own = [belief for belief in profile.everywhere(OTHER) if not belief.inherited]
    ranked = sorted(
        own,
        key=lambda belief: (-len(said.intersection(stems(belief.value))), -belief.at.timestamp()),
    )
    return [
        b.value
        for b in ranked[:_KNOWN]
        if mask.text(b.value) == b.value and profile.schema.allows(setting.writes, OTHER)
    ]
