"""Learning about the user from one part of a conversation, a message or a reviewer's note."""

import asyncio
import json
import time
from dataclasses import asdict
from functools import lru_cache, partial

from pydantic import TypeAdapter, ValidationError

from batonpass.errors import InputError
from batonpass.memory.beliefs import extraction, local_extraction
from batonpass.memory.beliefs.conversation import Sentence, user_sentences
from batonpass.memory.beliefs.extraction import Claim, Setting
from batonpass.memory.beliefs.profiles import Profile
from batonpass.memory.words import stems
from batonpass.protocol.keys import OTHER
from batonpass.protocol.outcomes import Learned
from batonpass.protocol.plan import INPUT
from batonpass.protocol.values import encode, explain, hide
from batonpass.runtime.activities.agent.ask import ModelClient
from batonpass.runtime.activities.context import StepContext
from batonpass.runtime.activities.isolation import text_work

NAME = "preferences"  # Of the answer's schema.
_BATCH = 60
_KNOWN = 20
_CLAIMS = TypeAdapter(list[Claim])


async def learn(context: StepContext, model: ModelClient) -> Learned:
    """Writes no memory: the observations go by reference to the commit."""
    job, pending = context.job, context.job.visit.lessons[0]
    assert job.step.prompting is not None
    source = next((source for source in job.step.prompting.learns if source.path == pending.source), None)
    # A conversation may be sent again with a later run. A note or a message is said anew each time.
    standing = source is not None and source.root == INPUT
    origin = "" if standing else f"{job.run.key} {job.visit.id} {pending.source}"
    said = await asyncio.to_thread(_sentences, encode(hide(context.read(source)) if source else pending.note), origin)
    waiting = [(n, s) for n, s in enumerate(said, 1) if n > pending.position]
    waiting = [(n, s) for n, s in waiting if local_extraction.worth_asking(s.text)] if model.small else waiting
    batch = dict(waiting[: 1 if model.small else _BATCH])
    if not batch:
        return Learned(kind="learned")
    profile = await context.profile()
    setting = Setting(
        schema=profile.schema,
        writes=job.step.prompting.grant.writes,
        known=[]
        if model.small
        else await text_work(100 * profile.size, _known, profile, batch, job.step.prompting.grant.writes),
        source=context.agent,
        context=f"{pending.source} of run {job.run.key}",
        run=job.run.key,
        rehearsal=job.run.rehearsal,
        at=job.run.began if standing else time.time(),
    )
    found = extraction.observations(await _claims(model, batch, setting), batch, setting)
    return Learned(
        kind="learned",
        observations=await context.blobs.stash([asdict(observation) for observation in found], 0) if found else None,
        keys=sorted({observation.key for observation in found}),
        next=max(batch) if len(waiting) > len(batch) else None,
    )


@lru_cache(maxsize=4)
def _sentences(conversation: str, origin: str) -> list[Sentence]:
    """A long conversation is learned from in many parts, and must not be split anew for each."""
    return user_sentences(json.loads(conversation), origin)


async def _claims(model: ModelClient, batch: dict[int, Sentence], setting: Setting) -> list[Claim]:
    ask = partial(model.question, NAME)
    if model.small:
        [(number, sentence)] = batch.items()
        return await local_extraction.claims(number, sentence.text, setting, ask)
    answer = await ask(extraction.INSTRUCTIONS, *extraction.question(batch, setting))
    try:
        return _CLAIMS.validate_python(answer.get(NAME))
    except ValidationError as error:
        raise InputError(f"{NAME}: {explain(error)}") from None


def _known(profile: Profile, batch: dict[int, Sentence], writes: list[str]) -> list[str]:
    """The free preferences that these sentences might restate or withdraw."""
    said, mask = {stem for sentence in batch.values() for stem in stems(sentence.text)}, profile.mask()
    free = [belief.value for belief in profile.beliefs([OTHER])] if profile.schema.allows(writes, OTHER) else []
    ranked = sorted(free, key=lambda text: -len(said.intersection(stems(text))))
    return [text for text in ranked[:_KNOWN] if mask.text(text) == text]
