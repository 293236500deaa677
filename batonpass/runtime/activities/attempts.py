"""What every activity that works on a job shares: heartbeats, logs, and errors as outcomes."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import partial
from typing import Literal

import structlog
from temporalio import activity
from temporalio.exceptions import ApplicationError

from batonpass.admission.limiter import NotAdmittedError
from batonpass.errors import InputError, NotFoundError, SetupError
from batonpass.models.base import CallError
from batonpass.protocol.jobs import Assignment
from batonpass.protocol.outcomes import (
    WORKER_STOPPED,
    Failed,
    Invalid,
    Outcome,
    Progress,
    failed,
    waiting,
)
from batonpass.protocol.values import clip, printable
from batonpass.runtime.activities.code import CodeError, describe
from batonpass.runtime.activities.commit import commit_enclosed
from batonpass.runtime.activities.context import StepContext
from batonpass.runtime.activities.services import Services
from batonpass.settings import without_secrets
from batonpass.store.database import DatabaseAwayError
from batonpass.store.erasures import ErasedError
from batonpass.telemetry import metrics, spans

log = structlog.get_logger(__name__)

Work = Callable[[StepContext], Awaitable[Outcome]]
ActivityWork = Callable[[StepContext], Awaitable[Outcome | Progress]]


@contextmanager
def heartbeats(timeout: timedelta | None) -> Iterator[None]:
    if not timeout:
        yield
        return
    later = partial(asyncio.get_running_loop().call_later, timeout.total_seconds() / 5)
    timer: asyncio.TimerHandle

    def beat() -> None:
        nonlocal timer
        timer = later(beat)
        activity.heartbeat()

    timer = later(beat)
    try:
        yield
    finally:
        timer.cancel()


def _retry_for(error: CallError) -> Literal["attempt", "wait", "never"]:
    if error.pause:
        return "wait"
    return "attempt" if error.transient else "never"


def as_failure(error: Exception) -> Failed:
    match error:
        case NotAdmittedError():
            failure = error.failure
        case CallError():
            failure = failed(error.cause, str(error), _retry_for(error))
            failure.after = error.pause
            failure.in_doubt = error.in_doubt
        case CodeError():
            failure = failed(error.cause, str(error))
        case DatabaseAwayError():
            failure = failed("database_away", "The database is locked or unreachable.", "wait")
            failure.after = 2
            failure.in_doubt = True
        case SetupError():
            failure = failed("setup", str(error))
        case ErasedError() | NotFoundError():
            failure = failed("data_missing", str(error))
        case _:
            log.error("unexpected error", exc_info=error)
            failure = failed("internal_error", describe(error), "attempt")
            failure.in_doubt = True
    failure.message = printable(clip(without_secrets(failure.message), 2000))
    return failure


def as_outcome(error: Exception) -> Outcome:
    if isinstance(error, InputError):
        return Invalid(kind="invalid", reason=str(error), fields=error.fields)
    return as_failure(error)


async def attempt(work: ActivityWork, services: Services, sent: Assignment) -> Outcome | Progress:
    """Runs one attempt at a job. A failure is raised, so that the Temporal UI shows it as one."""
    info = activity.info()
    started = time.monotonic()
    stored_events = 0
    with structlog.contextvars.bound_contextvars(run=info.workflow_id, state=sent.visit.state):
        try:
            with heartbeats(info.heartbeat_timeout):
                if sent.commit:
                    stored_events = await commit_enclosed(services, sent.commit)
                    if not stored_events:
                        message = "The run is to store its changes itself."
                        return waiting("not_committed", message, 0)
                job = await services.job(sent)
                job.run.stored_events = stored_events or job.run.stored_events
                result = await work(await StepContext.load(services, job))
        except asyncio.CancelledError:
            if info.is_local or not activity.is_worker_shutdown():
                raise
            result = failed(WORKER_STOPPED, "The worker was shut down.", "wait")
        except Exception as error:
            result = as_outcome(error)
        if stored_events:
            result = result.model_copy(update={"stored_events": stored_events})
        last = result.done[-1].outcome if isinstance(result, Progress) else result
        if isinstance(last, Failed) and last.retry != "wait":
            seconds = round(time.monotonic() - started, 2)
            log.warning("attempt failed", cause=last.cause, seconds=seconds)
            if not info.is_local:
                raise ApplicationError(last.message, result.data(), type=last.cause)
    return result


async def instrumented(work: Work, context: StepContext) -> Outcome:
    """Does the work under its job's span, and adds its usage to the metrics."""
    job = context.job
    step = context.step
    agent = step.name.partition(".")[0] if step.kind in ("agent", "tool") else None
    with spans.within(job.run, job.span, agent):
        outcome = await work(context)
    # A child run's own steps have counted its usage already.
    if not (step.child and job.visit.phase == "work"):
        metrics.count(job.run.pipeline, step.name, outcome.usage)
    return outcome
