"""Calling a user's function, async or blocking, and classifying whatever it raises."""

import asyncio
import contextvars
import inspect
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from temporalio.exceptions import ApplicationError

from batonpass.errors import NotSentError, RateLimitedError
from batonpass.models.base import CallError
from batonpass.protocol.results import Kept
from batonpass.protocol.values import clip, printable
from batonpass.runtime.activities.attempts import as_failure
from batonpass.runtime.activities.calls.results import Raised, Returned
from batonpass.runtime.activities.code import describe
from batonpass.runtime.activities.isolation import contained

_THREADS = ThreadPoolExecutor(100, "batonpass-task")


def bound(function: Callable[..., Any], arguments: dict[str, Any]) -> partial[Any]:
    parameters = inspect.signature(function).parameters.values()
    if any(parameter.kind == parameter.KEYWORD_ONLY for parameter in parameters):
        return partial(function, **arguments)
    return partial(function, *arguments.values())


async def invoke(
    function: Callable[[], Any], timeout: float | None, keep: Callable[[Any], Awaitable[Kept]]
) -> Returned | Raised:
    """Calls a function under a timeout, in a thread if it is blocking.

    `keep` makes JSON of the result, even of one that comes after the timeout.
    """
    thread = None
    try:
        async with asyncio.timeout(timeout) as limit:
            if inspect.iscoroutinefunction(function):
                with contained():
                    result = await function()
            else:
                guarded = contained()(function)  # As a decorator.
                thread = _THREADS.submit(contextvars.copy_context().run, guarded)
                result = await asyncio.wrap_future(thread)
    except Exception as error:
        if not limit.expired():
            return Raised(as_failure(_as_call_error(error)), original=error)
        failure = as_failure(
            CallError("timeout", f"No result within {timeout:g} s.", transient=True, in_doubt=True)
        )
        if thread is None or not thread.running():
            return Raised(failure)

        async def late() -> Kept:
            return await keep(await asyncio.wrap_future(thread))

        return Raised(failure, late=late)
    return Returned(await keep(result))


def _as_call_error(error: Exception) -> CallError:
    if isinstance(error, CallError):  # One of our connectors has classified it already.
        return error
    if isinstance(error, RateLimitedError):
        pause = max(error.retry_after.total_seconds(), 0.1)
        return CallError("rate_limited", str(error), transient=True, pause=pause)
    if isinstance(error, NotSentError):
        return CallError("service_unavailable", describe(error), transient=True)
    if isinstance(error, ApplicationError) and error.non_retryable:
        return CallError("task_refused", printable(clip(error.message, 1000)), transient=False)
    return CallError("task_failed", describe(error), transient=True, in_doubt=True)
