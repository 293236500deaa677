"""Learning about the user from one part of a conversation, a message or a reviewer's note."""

import asyncio
import json
import time
from contextlib import suppress
from dataclasses import asdict, replace
from functools import lru_cache, partial

from batonpass.memory.beliefs.conversation import (
    Sentence,
    as_conversation,
    has_speakers,
    user_sentences,
)
from batonpass.memory.beliefs.extraction import ExtractionContext
from batonpass.memory.beliefs.learning import NAME, learn_part
from batonpass.memory.beliefs.profiles import Profile
from batonpass.protocol.outcomes import Observed
from batonpass.protocol.plan import CONVERSATION, INPUT, Source
from batonpass.protocol.values import Json, encode, hide, pick
from batonpass.protocol.visits import Extraction
from batonpass.reading.chats.turns import TranscriptError
from batonpass.runtime.activities.agent.ask import ModelClient
from batonpass.runtime.activities.context import StepContext

_CONVERSATION = f"{INPUT}.{CONVERSATION}"
_PREVIOUS = 10  # How many sentences of the previous message the model is shown.
_DROPPED = 10  # How many reasons for dropping an observation one event lists.


async def learn(context: StepContext, model: ModelClient) -> Observed:
    """Extracts observations from the next part of the visit's first pending text.

    No memory is written here: the observations go by reference to the commit.
    """
    job = context.job
    assert job.visit.learning is not None
    assert job.step.conduct is not None
    pending = job.visit.learning.extractions[0]
    learns = job.step.conduct.learns
    # None for a reviewer's note.
    source = next((source for source in learns if source.path == pending.source), None)
    is_transcript = pending.source == _CONVERSATION
    said = []
    try:
        texts = await _texts(context, pending, source)
        for origin, value in texts:
            said += await asyncio.to_thread(
                _sentences, encode(value), origin, job.run.user, is_transcript
            )
    except TranscriptError as error:
        return Observed(kind="learned", dropped=[str(error)])
    if pending.position >= len(said):
        return Observed(kind="learned")
    profile = await context.profile()
    setting = await _setting(context, profile, pending, source, len(texts))
    learning, done = await learn_part(
        said, pending.position, profile, setting, partial(model.question, NAME), small=model.small
    )
    found = [asdict(observation) for observation in learning.observations]
    return Observed(
        kind="learned",
        observations=await context.blobs.stash(found, 0) if found else None,
        keys=sorted({observation.key for observation in learning.observations}),
        next=done if done < len(said) else None,
        dropped=learning.dropped[:_DROPPED],
    )


async def _setting(
    context: StepContext,
    profile: Profile,
    pending: Extraction,
    source: Source | None,
    new_messages: int,
) -> ExtractionContext:
    job = context.job
    assert job.step.conduct is not None
    is_from_input = source is not None and source.root == INPUT
    setting = ExtractionContext(
        schema=profile.schema,
        writes=job.step.conduct.grant.writes,
        known=[],
        source=context.agent,
        context=f"{pending.source} of run {job.run.key}",
        run=job.run.key,
        rehearsal=job.run.rehearsal,
        at=job.run.began if is_from_input else time.time(),
        contexts={name: context.where.get(name) for name in context.plan.where},
    )
    if source is None:
        return replace(setting, voice="reviewer", trusts=lambda _key: True)
    before = []
    if not is_from_input and not pending.position:
        before = await _previous_message(context, source, new_messages)
    return replace(setting, trusts=context.plan.trusts_user, before=before)


async def _texts(
    context: StepContext, pending: Extraction, source: Source | None
) -> list[tuple[str, Json]]:
    """The texts to learn from, each after an origin that tells it from a repeat of itself.

    A conversation has no origin, since it may be sent again with a later run. A note or a message
    is said anew each time.
    """
    job = context.job
    origin = f"{job.run.key} {job.visit.id} {pending.source}"
    if source is None:
        return [(origin, pending.note)]
    if source.root == INPUT:
        return [await _input_text(context, source)]
    if source.root == context.plan.live:
        return await _new_messages(context, source, pending.after)
    return [(origin, hide(context.read(source)))]


async def _input_text(context: StepContext, source: Source) -> tuple[str, Json]:
    value = hide(context.read(source))
    if source.path == _CONVERSATION or await asyncio.to_thread(_is_a_chat, encode(value)):
        return "", value
    # A rerun reads the message that its original was given, so the origin is that run.
    past = await context.past()
    original = next((entry.run for entry in past.entries if entry.state == INPUT), "")
    return original or context.job.run.key, value


async def _new_messages(
    context: StepContext, source: Source, after: str | None
) -> list[tuple[str, Json]]:
    """The messages that a live chat's Wait has taken since its visit `after`."""
    past = await context.past()
    taken = [entry for entry in past.entries if entry.state == source.root and entry.messages]
    start = max((at for at, entry in enumerate(taken, 1) if entry.visit == after), default=0)
    found = []
    for entry in taken[start:]:
        if value := hide(pick(entry.output, source.fields)):
            found.append((f"{entry.run} {entry.messages[0].id}", value))
    return found


async def _previous_message(context: StepContext, source: Source, new: int) -> list[str]:
    """The last sentences of the user's message before the `new` ones that are being learned from.

    They are what "forget that" may refer to.
    """
    assert context.job.step.conduct is not None
    sources = {learned.root: learned for learned in context.job.step.conduct.learns}
    past = await context.past()
    entries = [entry for entry in past.entries if entry.state in sources and not entry.call]
    entries = [
        entry for entry in entries if any(record.role == "user" for record in entry.messages)
    ]
    if len(entries) <= new or entries[-1].state != source.root:
        return []
    entry = entries[-new - 1]
    value = hide(pick(entry.output, sources[entry.state].fields))
    with suppress(TranscriptError):
        said = await asyncio.to_thread(user_sentences, as_conversation(value))
        return [sentence.text for sentence in said[-_PREVIOUS:]]
    return []


@lru_cache(maxsize=4)
def _is_a_chat(encoded: str) -> bool:
    return has_speakers(json.loads(encoded))


@lru_cache(maxsize=4)
def _sentences(encoded: str, origin: str, user: str, is_transcript: bool) -> list[Sentence]:
    """The user's sentences. Cached, since a long conversation is learned from in many parts."""
    value = json.loads(encoded)
    return user_sentences(value if is_transcript else as_conversation(value), origin, user)
