"""What every activity that works on a job shares: heartbeats, logs, and turning errors into outcomes."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import partial

import structlog
from temporalio import activity
from temporalio.exceptions import ApplicationError

from batonpass.admission.limiter import NotAdmittedError
from batonpass.errors import InputError, NotFoundError, SetupError
from batonpass.models.base import CallError
from batonpass.protocol.jobs import CALL, CLASSIFY, JUDGE, LEARN, TURN, Assignment
from batonpass.protocol.outcomes import Failed, Invalid, Outcome, failed
from batonpass.protocol.values import clip, printable
from batonpass.runtime.activities.code import CodeError, describe
from batonpass.runtime.activities.context import StepContext
from batonpass.runtime.activities.services import Services
from batonpass.settings import without_secrets
from batonpass.store.database import DatabaseAwayError
from batonpass.store.erasures import ErasedError
from batonpass.telemetry import metrics, spans

log = structlog.get_logger(__name__)

_TRACED = (TURN, LEARN, JUDGE, CALL, CLASSIFY)
Work = Callable[[StepContext], Awaitable[Outcome]]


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


def as_failure(error: Exception) -> Failed:
    match error:
        case NotAdmittedError():
            failure = error.failure
        case CallError():
            failure = failed(
                error.cause, str(error), "wait" if error.pause else "attempt" if error.transient else "never"
            )
            failure.after, failure.in_doubt = error.pause, error.in_doubt
        case CodeError():
            failure = failed(error.cause, str(error))
        case DatabaseAwayError():
            failure = failed("database_away", "The database is locked or unreachable.", "wait")
            failure.after, failure.in_doubt = 2, True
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


async def attempt(work: Work, services: Services, job: Assignment) -> Outcome:
    """Runs one attempt at a job. A failure is raised, so that the Temporal UI shows it as one."""
    info, started = activity.info(), time.monotonic()
    with structlog.contextvars.bound_contextvars(run=info.workflow_id, state=job.visit.state):
        try:
            with heartbeats(info.heartbeat_timeout):
                context = await StepContext.load(services, await services.job(job))
                outcome = await (_watched(work, context) if info.activity_type in _TRACED else work(context))
        except asyncio.CancelledError:
            if info.is_local or not activity.is_worker_shutdown():
                raise
            outcome = failed("worker_stopped", "The worker was shut down.", "wait")
        except Exception as error:
            outcome = as_outcome(error)
        if isinstance(outcome, Failed) and outcome.retry != "wait":
            log.warning("attempt failed", cause=outcome.cause, seconds=round(time.monotonic() - started, 2))
    if isinstance(outcome, Failed) and outcome.retry != "wait" and not info.is_local:
        raise ApplicationError(outcome.message, outcome.data(), type=outcome.cause)
    return outcome


async def _watched(work: Work, context: StepContext) -> Outcome:
    job, step = context.job, context.step
    agent = step.name.partition(".")[0] if step.kind in ("agent", "tool") else None
    with spans.within(job.run, job.span, agent):
        outcome = await work(context)
    if not (step.child and job.visit.phase == "work"):  # A child's own steps have counted what it used.
        metrics.count(job.run.pipeline, step.name, outcome.usage)
    return outcome
