"""The activity behind a `Task` or a tool: it finds the arguments, asks for approval, and calls the user's code."""

import time
from functools import partial
from typing import Any

from batonpass.errors import InputError
from batonpass.machine import codec
from batonpass.machine.compile.typecheck import is_model
from batonpass.models.base import CallError
from batonpass.protocol.jobs import MAX_PAYLOAD_BYTES
from batonpass.protocol.outcomes import Asks, Delegated, Outcome, Produced, Usage, Withheld
from batonpass.protocol.values import Json, digest, reveal, size
from batonpass.runtime.activities import child, gating, values
from batonpass.runtime.activities.arguments import find_arguments, positional
from batonpass.runtime.activities.attempts import as_outcome
from batonpass.runtime.activities.code import CodeError
from batonpass.runtime.activities.context import StepContext
from batonpass.runtime.activities.effects import InDoubtError, Stored, claim_for
from batonpass.runtime.activities.invoke import bound, invoke
from batonpass.runtime.activities.isolation import offload
from batonpass.runtime.activities.keys import EffectKeys, effect_keys
from batonpass.runtime.activities.running import RehearsalError, Running
from batonpass.step import CURRENT
from batonpass.store import ledger


async def call(context: StepContext) -> Outcome:
    """A repeat runs the user's activity again only if its `effect` allows; the ledger decides."""
    running, started = Running(context), time.monotonic()
    try:
        outcome = await _call(context, running)
    except RehearsalError:
        outcome = Withheld(kind="withheld")
    except Exception as error:
        outcome = as_outcome(error)
    outcome.usage += running.usage + Usage(seconds=0 if context.step.child else round(time.monotonic() - started, 3))
    if isinstance(outcome, Produced) and context.step.prompting:
        outcome.confidence, outcome.sensitive = running.confidence, running.sensitive
        outcome.fingerprint = digest(context.step.calling and context.step.calling.activity)
        if not context.job.visit.given:
            await gating.bring_to_gate(context, outcome, {})
    return outcome


async def _call(context: StepContext, running: Running) -> Outcome:
    job, step, calling = context.job, context.step, context.step.calling
    assert calling is not None
    is_child = bool(step.child) and step.name not in context.services.replacements
    if job.run.rehearsal and calling.effect != "none" and not is_child:  # A child is a rehearsal itself.
        return Withheld(kind="withheld")
    typed, arguments = await find_arguments(context)
    if held := await _held(context, arguments):
        return held
    keys = await effect_keys(context, arguments)
    CURRENT.set(await running.step_info(keys.public))
    try:
        result = await (
            child.result(context, arguments) if is_child else _perform(context, running, keys, typed, arguments)
        )
    except InDoubtError as doubt:
        asked = await context.stash(doubt.arguments if doubt.effect else arguments)
        return Asks(kind="asks", about="effect", arguments=asked, reason=str(doubt), effect=doubt.effect)
    except _DelegatedError:
        return Delegated(kind="delegated", arguments=positional(step, arguments), key=keys.public)
    if isinstance(result, child.Unfinished):
        return result.outcome
    outcome = await _outcome(context, result.result if isinstance(result, Stored | child.Done) else result, arguments)
    outcome.usage = result.usage if isinstance(result, child.Done) else outcome.usage
    if isinstance(outcome, Produced):
        outcome.repeated = isinstance(result, Stored)
        outcome.degraded = result.degraded if isinstance(result, child.Done) else None
        if step.kind == "task" and context.plan.remembers_calls:
            outcome.arguments = await context.blobs.stash(arguments, job.allowance // 8)
    return outcome


async def _held(context: StepContext, arguments: dict[str, Json]) -> Outcome | None:
    """By its precondition, or for approval."""
    step, visit, first = context.step, context.job.visit, next(iter(arguments.values()), None)
    assert step.calling is not None
    begun = visit.in_doubt or visit.override or visit.child or context.job.reply  # A precondition must not hide that.
    if reason := None if begun else await context.objection(step.calling.precondition, first, arguments):
        return Withheld(kind="withheld", reason=reason, arguments=await context.stash(arguments))
    if step.approve and not visit.approved:
        always = f"{step.name} needs approval before it acts." if step.approve.always else None
        if reason := always or await offload(lambda: context.rule(step.approve, first, arguments)):
            return Asks(kind="asks", about="action", arguments=await context.stash(arguments), reason=reason)
    return None


class _DelegatedError(Exception):
    """The claim is held, and the workflow is to make the call."""


async def _perform(
    context: StepContext, running: Running, keys: EffectKeys, typed: dict[str, Any], arguments: dict[str, Json]
) -> Json:
    job, services, calling = context.job, context.services, context.step.calling
    assert calling is not None
    visit, keep, fake = job.visit, partial(_recordable, context), services.replacements.get(job.step.name)
    kind = calling.callee.kind if calling.callee and not fake else None
    options: dict[str, Any] = {"idempotent": calling.effect == "idempotent", "override": visit.override}
    options |= {"unrecorded": keys.unrecorded, "former_keys": keys.former}
    options |= {"holder": digest(visit.nonce, visit.attempts, visit.waited)} if kind in ("remote", "workflow") else {}
    claim = None if calling.effect == "none" else claim_for(job, keys.own, arguments, **options)

    async def act() -> Json:
        if job.reply and (failure := job.reply.failure):
            raise CallError(
                failure.cause, failure.message, transient=failure.retry != "never", in_doubt=failure.in_doubt
            )
        if job.reply:
            return await keep(job.reply.result)
        if kind == "mcp":
            return await keep(await services.servers.call(job.step, reveal(arguments)))
        if kind:
            raise _DelegatedError
        function = bound(fake or context.code.activity(calling.activity), typed)
        return await running.guarding(partial(invoke, function, job.step.timeout, keep))

    async def look_up() -> Json:
        async def if_found(result: Any) -> Json:
            return None if result is None else await keep(result)

        return await invoke(bound(context.code.activity(calling.lookup or ""), typed), job.step.timeout, if_found)

    if claim and visit.given:
        return await services.effects.confirm(claim, visit.given)
    if job.reply:
        return await services.effects.conclude(claim, act, look_up if calling.lookup else None)
    if not (kind or fake):
        context.code.activity(calling.activity)  # If it is gone, nothing is claimed.
    if kind == "mcp":
        await services.servers.require_unchanged(job.step)
    elif kind and (bytes := size(arguments)) > MAX_PAYLOAD_BYTES:
        raise CodeError("too_large", f"Its arguments take {bytes:,} bytes, and Temporal carries {MAX_PAYLOAD_BYTES:,}.")
    return await services.effects.perform(claim, act, look_up if calling.lookup else None, calling.service)


async def _outcome(context: StepContext, result: Json, arguments: dict[str, Json]) -> Outcome:
    step, calling = context.step, context.step.calling
    assert calling is not None
    try:
        if ledger.is_marked(result, ledger.UNUSABLE):
            if result.get("cause") and calling.effect == "none":
                raise CodeError(result["cause"], result[ledger.UNUSABLE])
            raise InputError(result[ledger.UNUSABLE])
        if ledger.is_marked(result, ledger.UNCHECKED):
            result = await context.validate(result[ledger.UNCHECKED], frozenset(result["done"]))
        return await context.produce(result)
    except InputError as error:
        problem = f"its result does not fit: {error}"
    if step.kind == "tool":
        return Produced(kind="output", output=f"The tool ran, but {problem}.", unusable=calling.effect != "none")
    if calling.effect == "none":
        raise CodeError("code_failed", f"{calling.activity} ran, but {problem}")
    reason = f"It has happened, but {problem}. Edit to give the result. Approving will not run it again."
    return Asks(kind="asks", about="effect", arguments=await context.stash(arguments), reason=reason)


async def _recordable(context: StepContext, result: Any) -> Json:
    """A result as the ledger keeps it. It must never raise, for the effect has happened."""
    try:
        kind, needed = type(result), context.plan.given_to_code(context.step.name)
        lossy = is_model(kind) and codec.may_change(kind)
        written = (
            await values.checking(kind, result, partial(values.write, kind, result, needed))
            if lossy
            else values.write(Any, result, set())
        )
    except (InputError, CodeError) as error:
        return {ledger.UNUSABLE: str(error), "cause": getattr(error, "cause", None)}
    done = codec.validators_run(result)
    try:
        return ledger.unmistakable(await context.validate(written, done))
    except (InputError, CodeError):  # Once its type is mended, a retry can use it.
        return {ledger.UNCHECKED: written, "done": sorted(done)}
