"""The workflow's side of a step: which activity a visit needs, and what its end means."""

from datetime import timedelta
from typing import Any

from temporalio import workflow
from temporalio.exceptions import ActivityError, ApplicationError, TimeoutError, TimeoutType

from batonpass.machine.engine import inline, spans
from batonpass.machine.engine.assignments import activity_for, assignment
from batonpass.machine.engine.run import Run
from batonpass.protocol import jobs
from batonpass.protocol.jobs import QUEUE_SECONDS
from batonpass.protocol.outcomes import (
    ACTIVITY_RESULT,
    OUTCOME,
    Delegated,
    Outcome,
    Progress,
    failed,
    waiting,
)
from batonpass.protocol.values import clip
from batonpass.protocol.visits import ASKING, Visit
from batonpass.runtime.priority import priority_of
from batonpass.runtime.workflow.delegation import ONCE, delegate
from batonpass.runtime.workflow.local import LocalActivities
from batonpass.runtime.workflow.sizes import Sizes

WORKERS_BUSY = "workers_busy"
_REMOTE = (*ASKING, "list")  # The phases that run as ordinary activities, unless the step is local.
_ENCLOSED_WAIT = timedelta(seconds=1)  # The longest that a commit stays in a queue with its job.
# For the reading and writing around a call. The activity enforces the step's timeout.
_MARGIN_SECONDS = 120


def job_for(run: Run, visit: Visit) -> jobs.Assignment:
    job = assignment(run, visit)
    job.span = spans.parent_for(run, visit)
    return job


def is_remote(run: Run, visit: Visit) -> bool:
    return visit.phase in _REMOTE and not run.step(visit).local


async def perform(
    run: Run,
    visit: Visit,
    job: jobs.Assignment,
    host: jobs.Host,
    local: LocalActivities,
    sizes: Sizes,
) -> Outcome | Progress:
    """Runs the activity that a visit needs, and returns its outcome."""
    step = run.step(visit)
    name = activity_for(run, visit)
    if not is_remote(run, visit):
        await sizes.room()
    if visit.phase not in _REMOTE:
        recorded = await local.call(name, job, f"{visit.phase} {visit.state}")
        return OUTCOME.validate_python(sizes.count(recorded))
    summary = label(run, visit)
    options: Any = {
        "start_to_close_timeout": _timeout(run, visit, job),
        "retry_policy": ONCE,
        "summary": summary,
    }
    try:
        if step.local:
            recorded = sizes.count(await local.execute(name, job, **options))
        else:
            options["heartbeat_timeout"] = timedelta(seconds=host.heartbeat)
            options["priority"] = priority_of(job.run.user, is_live=job.run.is_live)
            if job.commit:
                options["schedule_to_start_timeout"] = _ENCLOSED_WAIT
            payload = await sizes.assignment(job)
            recorded = await workflow.execute_activity(name, payload, **options)
    except ActivityError as error:
        return _failure(run, error.cause)
    except (ApplicationError, TimeoutError) as error:  # A local activity's failure is not wrapped.
        return _failure(run, error)
    result = ACTIVITY_RESULT.validate_python(recorded)
    if isinstance(result, Delegated):
        job.reply = await delegate(step, result, summary)
        recorded = await local.call(jobs.CONCLUDE, job, f"record {visit.state}")
        return OUTCOME.validate_python(sizes.count(recorded))
    return result


def _timeout(run: Run, visit: Visit, job: jobs.Assignment) -> timedelta:
    step = run.step(visit)
    requests = step.review.samples if step.review else 1
    if step.is_grounded and visit.phase == "judge":  # There may be requirements to judge as well.
        requests = 2
    request_seconds = (step.timeout or 0) + QUEUE_SECONDS
    seconds = requests * request_seconds + _MARGIN_SECONDS
    if job.leeway and step.prompting:
        call_seconds = max(tool.timeout or 0 for tool in inline.tools_of(run.plan, step))
        seconds += step.prompting.max_calls * (call_seconds + request_seconds)
    return timedelta(seconds=seconds)


def label(run: Run, visit: Visit) -> str:
    """An activity's summary in the Temporal UI."""
    notes = _label_notes(run, visit)
    return f"{visit.state} ({', '.join(notes)})" if notes else visit.state


def _label_notes(run: Run, visit: Visit) -> list[str]:
    step = run.step(visit)
    parent = run.parent(visit)
    count = run.checkpoint.visits.get(visit.state, 1)
    notes = []
    if visit.phase == "learn":
        notes.append("learning about the user")
    if visit.phase == "judge":
        notes.append("checking what it says" if step.is_grounded else "checking requirements")
    if parent and run.step(parent).each:
        notes.append(f"item {visit.slot + 1}")
    if count > 1:
        notes.append(f"round {count}")
    if step.kind == "agent" and visit.agent.turns:
        notes.append(f"turn {visit.agent.turns + 1}")
    if visit.was_rejected:
        notes.append("after rejection")
    if visit.phase == "list":
        notes.append("listing MCP tools")
    if visit.child:
        notes.append("looking at its child")
    if step.is_carried and visit.call.carrier:
        notes.append("looking at its carrier")
    if visit.fallback:
        notes.append("fallback model")
    if visit.attempt.correction:
        notes.append("asked again")
    if visit.attempt.retries:
        notes.append(f"attempt {visit.attempt.retries + 1}")
    return notes


def _failure(run: Run, cause: BaseException | None) -> Outcome | Progress:
    """The outcome of an activity that failed in Temporal. Its error may carry one."""
    if isinstance(cause, ApplicationError) and cause.details and isinstance(cause.details[0], dict):
        return ACTIVITY_RESULT.validate_python(cause.details[0])
    if isinstance(cause, TimeoutError) and cause.type == TimeoutType.SCHEDULE_TO_START:
        return waiting(WORKERS_BUSY, "No worker had room for it yet.", 0)
    is_unreadable = isinstance(cause, ApplicationError) and cause.type == "ValidationError"
    if is_unreadable and run.format.waits_out_old_workers:
        return waiting(
            "worker_outdated", "An older worker could not read the job, and did nothing.", 1
        )
    if isinstance(cause, TimeoutError) and cause.type == TimeoutType.HEARTBEAT:
        failure = failed("worker_lost", "The worker stopped sending heartbeats.", "attempt")
    elif isinstance(cause, TimeoutError):
        failure = failed("timeout", "The activity did not finish in time.", "attempt")
    else:
        failure = failed("activity_failed", clip(str(cause), 1000), "attempt")
    failure.in_doubt = True
    return failure
