"""The activity behind a `Task` or a tool: it finds the arguments, asks for approval, and calls the user's code."""

import asyncio
import contextvars
import inspect
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from pydantic_core import PydanticSerializationError, to_jsonable_python
from temporalio.exceptions import ApplicationError

from batonpass.errors import InputError, NotSentError, RateLimitedError
from batonpass.models.base import CallError
from batonpass.protocol.outcomes import Asks, Outcome, Withheld
from batonpass.protocol.values import Json, clip, digest, printable
from batonpass.runtime.activities.code import CodeError, describe, offload
from batonpass.runtime.activities.context import StepContext
from batonpass.runtime.activities.effects import InDoubtError, StillRunningError, Stored
from batonpass.step import CURRENT, StepInfo

_THREADS = ThreadPoolExecutor(100, "batonpass-task")


async def call(context: StepContext) -> Outcome:
    """A repeat runs the user's activity again only if its `effect` allows; the ledger decides."""
    job, services = context.job, context.services
    step, calling, run = job.step, job.step.calling, job.run
    assert calling is not None
    if run.rehearsal and calling.effect != "none":
        return Withheld(kind="withheld")
    typed, arguments = await offload(partial(_arguments, context, await context.blobs.load(job.visit.arguments)))
    first = next(iter(arguments.values()), None)
    if step.approve and not job.visit.approved:
        always = f"{step.name} needs approval before it acts." if step.approve.always else None
        if reason := always or await offload(lambda: context.rule(step.approve, first, arguments)):
            return Asks(kind="asks", about="action", arguments=await context.stash(arguments), reason=reason)
    keys, public_key = await offload(lambda: _effect_keys(context, arguments))
    notes, reads = tuple(job.visit.notes), tuple(job.reads)
    CURRENT.set(StepInfo(run.key, run.pipeline, run.user, step.name, public_key, notes, run.began, reads))
    function = services.replacements.get(step.name) or context.code.activity(calling.activity)
    act = partial(_invoke, function, typed, step.timeout)
    look_up = partial(_invoke, context.code.activity(calling.lookup), typed, step.timeout) if calling.lookup else None
    started = time.monotonic()
    try:
        result = await services.effects.perform(job, keys, arguments, act, look_up)
        produced = await context.produce(result.result if isinstance(result, Stored) else result)
        outcome: Outcome = produced.model_copy(update={"repeated": isinstance(result, Stored)})
    except InDoubtError as doubt:
        outcome = Asks(kind="asks", about="effect", arguments=await context.stash(arguments), reason=str(doubt))
    except InputError as error:
        raise CodeError("code_failed", f"The result of {calling.activity} does not fit: {error}") from None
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


async def _invoke(function: Callable[..., Any], arguments: dict[str, Any], timeout: float | None) -> Json:
    """Calls a user's activity, and sorts whatever it raises."""
    bound = partial(function, *arguments.values()) if _positional(function) else partial(function, **arguments)
    thread = None
    try:
        async with asyncio.timeout(timeout) as limit:
            if inspect.iscoroutinefunction(function):
                result = await bound()
            else:
                thread = _THREADS.submit(contextvars.copy_context().run, bound)
                result = await asyncio.wrap_future(thread)
    except Exception as error:
        if not limit.expired():
            raise _sorted(error) from None
        message = f"No result within {timeout:g} s."
        if thread and thread.running():
            raise StillRunningError(message, thread) from None
        raise CallError("timeout", message, transient=True, in_doubt=True) from None
    try:
        return to_jsonable_python(result, by_alias=True)
    except PydanticSerializationError:
        raise CodeError("code_failed", f"The activity returned {type(result).__name__}, which is not JSON.") from None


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
        return context.code.bind_arguments(calling.activity, given)
    if calling.args is None:
        return context.code.bind_arguments(calling.activity, [context.read(source) for source in context.step.sees])
    returned = context.ask(calling.args, None)
    return context.code.bind_arguments(calling.activity, list(returned) if isinstance(returned, tuple) else [returned])
