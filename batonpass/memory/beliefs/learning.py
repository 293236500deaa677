"""Learning from a conversation, a part at a time: in a run, or from a transcript outside one."""

import asyncio
import time
from dataclasses import asdict, dataclass, field, replace

import structlog
from pydantic import TypeAdapter, ValidationError
from sqlalchemy import Connection

from batonpass.errors import InputError, SetupError
from batonpass.memory.beliefs import extraction, local_extraction, picking
from batonpass.memory.beliefs.conversation import Sentence, UnknownSpeakerError, user_sentences
from batonpass.memory.beliefs.derivation import Observation
from batonpass.memory.beliefs.extraction import Claim, Setting
from batonpass.memory.beliefs.local_extraction import Ask
from batonpass.memory.beliefs.profiles import Profile, Profiles
from batonpass.memory.words import stems
from batonpass.models.answers import read_object
from batonpass.models.base import CallError, Model, Request, Turn
from batonpass.models.registry import Models, provider_of
from batonpass.protocol.jobs import PIPELINE_FACT
from batonpass.protocol.keys import OTHER
from batonpass.protocol.values import MAX_VALUE_BYTES, Json, explain, size, unfit
from batonpass.settings import Settings
from batonpass.store import facts, observations
from batonpass.store.database import Database
from batonpass.store.erasures import require_present

log = structlog.get_logger(__name__)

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


async def learn(
    profiles: Profiles,
    settings: Settings,
    database: Database,
    user: str,
    conversation: Json,
    setting: Setting,
    *,
    origin: str,
    speaker: str | None,
    model: str | Model | None,
) -> Learning:
    """All of it is written at once, so a failure leaves nothing half learned."""
    if problem := unfit(conversation) or (
        size(conversation) > MAX_VALUE_BYTES and f"it takes over {MAX_VALUE_BYTES:,} bytes"
    ):
        raise InputError(f"In the conversation, {problem}.")
    try:
        said = await asyncio.to_thread(user_sentences, conversation, origin, speaker or user)
    except UnknownSpeakerError as error:
        log.warning(str(error))
        return Learning(dropped=[str(error)], understood=False)
    name = settings.model_named(model) if isinstance(model, str | None) else "given"
    models = Models(settings, None if isinstance(model, str | None) else model)

    async def ask(instructions: str, text: str, schema: dict[str, Json]) -> dict[str, Json]:
        await (asked := await models.get(name)).prepare()
        return read_object(await asked.ask(Request(NAME, instructions, (Turn("user", text),), schema)))

    whole, done, began, profile = Learning(), 0, time.time(), await profiles.of(user)
    setting = replace(setting, contexts=await database.read(_contexts))
    try:
        while done < len(said):
            learning, done = await learn_part(
                said, done, profile, setting, None if model == "none" else ask, small=provider_of(name) == "local"
            )
            whole = Learning(whole.observations + learning.observations, whole.dropped + learning.dropped)
    except CallError as error:
        raise SetupError(f"Nothing was learned. {error}") from None
    finally:
        await models.close()

    def save(connection: Connection) -> None:
        require_present(connection, user, began)
        observations.add(connection, user, map(asdict, whole.observations))

    if whole.observations:
        await database.write(save)
    return whole


def _contexts(connection: Connection) -> dict[str, None]:
    plans = (facts.get(connection, PIPELINE_FACT + name) for name in facts.names(connection, PIPELINE_FACT))
    return {name: None for plan in plans for name in plan.get("where", {})}
