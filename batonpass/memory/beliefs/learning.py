"""Learning from a conversation, a part at a time."""

import asyncio
from dataclasses import dataclass, field, replace

from pydantic import TypeAdapter, ValidationError

from batonpass.errors import InputError
from batonpass.memory.beliefs import extraction, forgetting, guessing, picking
from batonpass.memory.beliefs.conversation import Sentence
from batonpass.memory.beliefs.derivation import Belief, Observation
from batonpass.memory.beliefs.extraction import ExtractedPreference, ExtractionContext
from batonpass.memory.beliefs.local_extraction import Ask
from batonpass.memory.beliefs.profiles import Profile
from batonpass.memory.words import stems
from batonpass.protocol.keys import OTHER
from batonpass.protocol.values import Json, explain

NAME = "preferences"  # Of the answer's schema.
_BATCH = 60  # Sentences.
_KNOWN = 20  # The most free preferences that a model is shown.
_PREFERENCES = TypeAdapter(list[ExtractedPreference])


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
    setting: ExtractionContext,
    ask: Ask | None,
    *,
    small: bool,
) -> tuple[ExtractionResult, int]:
    """Learns from a batch of the sentences after the first `done`, and stores nothing.

    Returns the result, and how many sentences are done after it.
    """
    batch = dict(enumerate(said[done : done + _BATCH], done + 1))
    if done:
        setting = replace(setting, before=[said[done - 1].text])
    if ask and not small:
        setting = replace(setting, known=await asyncio.to_thread(_known, profile, batch, setting))
        prompt, schema = extraction.question(batch, setting)
        extracted = _read_answer(await ask(extraction.INSTRUCTIONS, prompt, schema))
        done = max(batch)
    else:
        extracted, done = await guessing.extract(said, batch, profile, setting, ask)
        known = [p.value for p in extracted if p.key == OTHER and p.value]
        setting = replace(setting, known=known, is_guessing=True)
    extracted = await _completed([p for p in extracted if p.sentence in batch], batch)
    found, dropped = await asyncio.to_thread(extraction.observations, extracted, batch, setting)
    if any(observation.kind == "forgotten" for observation in found):
        held = await asyncio.to_thread(forgetting.held, profile, setting)
        found += forgetting.whole_sentences(found, held)
    return ExtractionResult(found, dropped), done


async def _completed(
    extracted: list[ExtractedPreference], batch: dict[int, Sentence]
) -> list[ExtractedPreference]:
    """Has the classifiers fill in whatever the model left out."""
    if not any(preference.needs_reading for preference in extracted):
        return extracted
    texts = [batch[preference.sentence].text for preference in extracted]
    readings = await asyncio.to_thread(picking.readings, texts)
    return [p.completed(reading) for p, reading in zip(extracted, readings, strict=True)]


def _read_answer(answer: dict[str, Json]) -> list[ExtractedPreference]:
    try:
        return _PREFERENCES.validate_python(answer.get(NAME))
    except ValidationError as error:
        raise InputError(f"{NAME}: {explain(error)}") from None


def _known(profile: Profile, batch: dict[int, Sentence], setting: ExtractionContext) -> list[str]:
    """The free preferences that these sentences might restate or withdraw."""
    if not profile.schema.allows(setting.writes, OTHER):
        return []
    texts = [*setting.before, *(sentence.text for sentence in batch.values())]
    said = {stem for text in texts for stem in stems(text)}
    mask = profile.mask()

    def relevance(belief: Belief) -> tuple[int, float]:
        return len(said.intersection(stems(belief.value))), belief.at.timestamp()

    own = [belief for belief in profile.everywhere(OTHER) if not belief.inherited]
    best = sorted(own, key=relevance, reverse=True)[:_KNOWN]
    # One that holds a sensitive value is not shown to the model.
    return [belief.value for belief in best if mask.text(belief.value) == belief.value]
