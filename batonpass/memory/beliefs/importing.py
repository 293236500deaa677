"""Learning from a transcript, outside any run."""

import asyncio
import time
from dataclasses import asdict, replace

import structlog
from sqlalchemy import Connection

from batonpass.errors import InputError, SetupError
from batonpass.memory.beliefs.conversation import user_sentences
from batonpass.memory.beliefs.derivation import Observation, identity
from batonpass.memory.beliefs.extraction import ExtractionContext
from batonpass.memory.beliefs.learning import NAME, ExtractionResult, learn_part
from batonpass.memory.beliefs.profiles import Profiles
from batonpass.models.answers import read_object
from batonpass.models.base import CallError, Model, Request, Turn
from batonpass.models.registry import Models, provider_of
from batonpass.protocol.jobs import PIPELINE_FACT
from batonpass.protocol.values import MAX_VALUE_BYTES, Json, size, why_unstorable
from batonpass.reading.chats.turns import TranscriptError
from batonpass.settings import Settings
from batonpass.store import facts, observations
from batonpass.store.database import Database
from batonpass.store.erasures import require_present

log = structlog.get_logger(__name__)


async def learn(
    profiles: Profiles,
    settings: Settings,
    database: Database,
    user: str,
    conversation: Json,
    setting: ExtractionContext,
    *,
    origin: str,
    speaker: str | None,
    model: str | Model | None,
) -> ExtractionResult:
    """Learns from a whole transcript, and stores the observations.

    They are stored in one transaction, so a failure leaves nothing half learned.
    """
    if problem := why_unstorable(conversation):
        raise InputError(f"In the conversation, {problem}.")
    if size(conversation) > MAX_VALUE_BYTES:
        raise InputError(f"In the conversation, it takes over {MAX_VALUE_BYTES:,} bytes.")
    notes = list[str]()
    try:
        said = await asyncio.to_thread(
            user_sentences,
            conversation,
            origin,
            user,
            speaker=speaker,
            is_imported=True,
            warn=notes.append,
        )
    except TranscriptError as error:
        # The reason is not logged, since it may name the speakers.
        log.warning("a transcript was refused")
        return ExtractionResult(dropped=[str(error)], understood=False)
    if isinstance(model, str | None):
        name = settings.model_named(model)
        models = Models(settings, None)
    else:
        name = "given"
        models = Models(settings, model)

    async def ask(instructions: str, text: str, schema: dict[str, Json]) -> dict[str, Json]:
        reader = await models.get(name)
        await reader.prepare()
        reply = await reader.ask(Request(NAME, instructions, (Turn("user", text),), schema))
        return read_object(reply)

    began = time.time()
    profile = await profiles.of(user)
    setting = replace(setting, contexts=await database.read(_contexts))
    found: list[Observation] = []
    done = 0
    try:
        while done < len(said):
            part, done = await learn_part(
                said,
                done,
                profile,
                setting,
                None if model == "none" else ask,
                small=provider_of(name) == "local",
            )
            found += part.observations
            notes += part.dropped
    except CallError as error:
        raise SetupError(f"Nothing was learned. {error}") from None
    finally:
        await models.close()

    if speaker:
        found = _within_the_chat(found)

    def save(connection: Connection) -> None:
        require_present(connection, user, began)
        observations.add(connection, user, map(asdict, found))

    if found:
        await database.write(save)
    return ExtractionResult(found, notes)


def _within_the_chat(found: list[Observation]) -> list[Observation]:
    """Drops requests to forget anything that was not said in this chat.

    Between people, "forget that" is said to the other person, and takes back only what they heard.
    """
    said = {(o.key, identity(o.value)) for o in found if not o.withdraws}
    return [o for o in found if o.kind != "forgotten" or (o.key, identity(o.value)) in said]


def _contexts(connection: Connection) -> dict[str, None]:
    """The fields that any pipeline's `where` names. Outside a run they have no values."""
    plans = (
        facts.get(connection, PIPELINE_FACT + name)
        for name in facts.names(connection, PIPELINE_FACT)
    )
    return {name: None for plan in plans for name in plan.get("where", {})}
