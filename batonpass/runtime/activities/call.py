"""The activity behind a `Task` or a tool: it finds the arguments, asks for approval, and calls the user's code."""

import asyncio
import contextvars
import inspect
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any

from pydantic_core import to_jsonable_python
from temporalio.exceptions import ApplicationError

from batonpass.errors import InputError, NotSentError, RateLimitedError
from batonpass.machine import codec
from batonpass.machine.compile.typecheck import is_model
from batonpass.models.base import CallError
from batonpass.protocol.outcomes import Asks, Outcome, Produced, Withheld
from batonpass.protocol.values import Json, clip, digest, printable
from batonpass.runtime.activities import values
from batonpass.runtime.activities.code import CodeError, describe
from batonpass.runtime.activities.context import StepContext
from batonpass.runtime.activities.effects import InDoubtError, StillRunningError, Stored
from batonpass.runtime.activities.isolation import contained, offload
from batonpass.step import CURRENT, StepInfo
from batonpass.store import ledger

_THREADS = ThreadPoolExecutor(100, "batonpass-task")


async def call(context: StepContext) -> Outcome:
    """A repeat runs the user's activity again only if its `effect` allows; the ledger decides."""
    job, services = context.job, context.services
    step, calling, run = job.step, job.step.calling, job.run
    assert calling is not None
    if run.rehearsal and calling.effect != "none":
        return Withheld(kind="withheld")
    typed, arguments = await offload(
        partial(_arguments, context, await context.blobs.load(job.visit.arguments, secrets=True))
    )
    first = next(iter(arguments.values()), None)
    may_have_run = job.visit.in_doubt or job.visit.override  # A precondition must not hide that.
    if reason := None if may_have_run else await context.objection(calling.precondition, first, arguments):
        return Withheld(kind="withheld", reason=reason, arguments=await context.stash(arguments))
    if step.approve and not job.visit.approved:
        always = f"{step.name} needs approval before it acts." if step.approve.always else None
        if reason := always or await offload(lambda: context.rule(step.approve, first, arguments)):
            return Asks(kind="asks", about="action", arguments=await context.stash(arguments), reason=reason)
    keys, public_key = await offload(lambda: _effect_keys(context, arguments))
    notes, reads = tuple(job.visit.notes), tuple(job.reads)
    CURRENT.set(StepInfo(run.key, run.pipeline, run.user, step.name, public_key, notes, run.began, reads))
    function = services.replacements.get(step.name) or context.code.activity(calling.activity)
    act = partial(_invoke, context, function, typed)
    look_up = (
        partial(_invoke, context, context.code.activity(calling.lookup), typed, lookup=True) if calling.lookup else None
    )
    started = time.monotonic()
    try:
        result = await services.effects.perform(job, keys, arguments, act, look_up)
        outcome = await _outcome(context, result.result if isinstance(result, Stored) else result, arguments)
        if isinstance(outcome, Produced):
            outcome.repeated = isinstance(result, Stored)
            if step.kind == "task" and context.plan.remembers_calls:
                outcome.arguments = await context.blobs.stash(arguments, job.allowance // 8)
    except InDoubtError as doubt:
        outcome = Asks(kind="asks", about="effect", arguments=await context.stash(arguments), reason=str(doubt))
    outcome.usage.seconds = round(time.monotonic() - started, 3)
    return outcome


def _effect_keys(context: StepContext, arguments: dict[str, Json]) -> tuple[tuple[str, ...], str]:
    """The ledger's keys for a call, and the one that its activity is given."""
    calling, visit = context.step.calling, context.job.visit
    assert calling is not None
    keys = [digest(context.job.run.key, visit.id)]
    if calling.once:
        business = context.ask(calling.once, next(iter(arguments.values()), None), arguments)
        if business is None or business == "":
            raise CodeError("code_failed", f"{calling.once.name} returned no key.")
        keys.append(digest(calling.activity, to_jsonable_python(business, fallback=str)))
    # When a person says to run it anyway, the service must not take it for a repeat either.
    # After a recovery they may be mistaken, and the first key lets the service tell.
    anew = visit.override and not (context.job.run.recovered and calling.effect == "idempotent")
    return tuple(keys), digest(keys[-1], visit.override) if anew else keys[-1]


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
        return Produced(kind="output", output=f"The tool ran, but {problem}.")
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
            await offload(partial(values.write, kind, result, needed)) if lossy else values.write(Any, result, set())
        )
    except (InputError, CodeError) as error:
        return {ledger.UNUSABLE: str(error), "cause": getattr(error, "cause", None)}
    done = codec.validators_run(result)
    try:
        return await context.validate(written, done)
    except (InputError, CodeError):  # Once its type is mended, a retry can use it.
        return {ledger.UNCHECKED: written, "done": sorted(done)}


async def _invoke(
    context: StepContext, function: Callable[..., Any], arguments: dict[str, Any], *, lookup: bool = False
) -> Json:
    """Calls a user's activity, and sorts whatever it raises."""
    bound = partial(function, *arguments.values()) if _positional(function) else partial(function, **arguments)
    thread, timeout = None, context.step.timeout
    try:
        async with asyncio.timeout(timeout) as limit:
            if inspect.iscoroutinefunction(function):
                with contained():
                    result = await bound()
            else:
                thread = asyncio.wrap_future(
                    running := _THREADS.submit(contextvars.copy_context().run, contained()(bound))
                )
                result = await thread
    except Exception as error:
        if not limit.expired():
            raise _sorted(error) from None
        message = f"No result within {timeout:g} s."
        if thread and running.running():
            raise StillRunningError(message, partial(_late, context, running)) from None
        raise CallError("timeout", message, transient=True, in_doubt=True) from None
    return None if lookup and result is None else await _recordable(context, result)


async def _late(context: StepContext, thread: Future[Any]) -> Json:
    return await _recordable(context, await asyncio.wrap_future(thread))


def _positional(function: Callable[..., Any]) -> bool:
    return all(item.kind != item.KEYWORD_ONLY for item in inspect.signature(function).parameters.values())


def _sorted(error: Exception) -> Exception:
    if isinstance(error, CallError):  # One of our connectors has sorted it already.
        return error
    if isinstance(error, RateLimitedError):
        return CallError("rate_limited", str(error), transient=True, pause=max(error.retry_after.total_seconds(), 0.1))
    if isinstance(error, NotSentError):
        return CallError("service_unavailable", describe(error), transient=True)
    if isinstance(error, ApplicationError) and error.non_retryable:
        return CallError("task_refused", printable(clip(error.message, 1000)), transient=False)
    return CallError("task_failed", describe(error), transient=True, in_doubt=True)


def _arguments(context: StepContext, given: dict[str, Json] | None) -> tuple[dict[str, Any], dict[str, Json]]:
    """The activity's arguments by name: as objects, and as JSON."""
    calling = context.step.calling
    assert calling is not None
    if given is not None:
        return values.bind(context.code, calling.activity, given, codec.ALL)
    if calling.args is None:
        return values.bind(
            context.code, calling.activity, list(map(context.read, context.step.sees)), context.validated
        )
    returned = context.ask(calling.args, None)
    return values.bind(
        context.code, calling.activity, list(returned) if isinstance(returned, tuple) else [returned], context.validated
    )
