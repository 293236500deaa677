"""The workflow's side of a step: which activity a visit needs, and what its end means."""

from datetime import timedelta
from typing import Any

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError, TimeoutError, TimeoutType

from batonpass.machine.engine import views
from batonpass.machine.engine.run import Run
from batonpass.protocol import jobs
from batonpass.protocol.checkpoint import ASKING, Visit
from batonpass.protocol.jobs import QUEUE_SECONDS
from batonpass.protocol.outcomes import OUTCOME, Failed, Outcome, Usage, failed
from batonpass.protocol.values import Json, Record, clip

# The machine counts attempts, so that they are in the checkpoint and a wait can spend none.
_ONCE = RetryPolicy(maximum_attempts=1)
# Local activities fail only while the database is away, and a run must not get ahead of its record.
_UNTIL_STORED = RetryPolicy(initial_interval=timedelta(seconds=0.5), maximum_interval=timedelta(seconds=20))
_BY_PHASE = {"learn": jobs.LEARN, "judge": jobs.JUDGE}
_LOCAL_TIMEOUT = timedelta(minutes=2)
_MARGIN_SECONDS = 120  # For the reading and writing around a call. The activity enforces the step's timeout.


def run_ref(run: Run) -> jobs.RunRef:
    return jobs.RunRef(**{name: getattr(run.checkpoint, name) for name in jobs.RunRef.model_fields})


def job_for(run: Run, visit: Visit) -> jobs.Job:
    step, parent = run.step(visit), run.parent(visit)
    agent = run.step(parent).prompting if parent else None
    proposal = visit.proposal if visit.phase == "judge" else None
    return jobs.Job(
        run=run_ref(run),
        step=step,
        visit=visit.model_copy(update={"usage": Usage(), "proposal": proposal, "ruling": None}),
        inputs=views.inputs(run, visit, step.needs),
        tools=[run.plan.steps[name] for name in step.prompting.tools] if step.prompting else [],
        reads=agent.grant.reads if agent else [],
        allowance=run.allowance(visit),
    )


async def locally(name: str, payload: Record, summary: str) -> Json:
    return await workflow.execute_local_activity(
        name,
        payload.data(),
        start_to_close_timeout=_LOCAL_TIMEOUT,
        retry_policy=_UNTIL_STORED,
        summary=summary,
    )


async def perform(run: Run, visit: Visit, host: jobs.Host) -> Outcome:
    job = job_for(run, visit)
    if visit.phase not in ASKING:
        name = jobs.SPLIT if visit.phase == "split" else jobs.ACCEPT
        return OUTCOME.validate_python(await locally(name, job, f"{visit.phase} {visit.state}"))
    step = job.step
    name = _BY_PHASE.get(visit.phase) or {"agent": jobs.TURN, "classify": jobs.CLASSIFY}.get(step.kind, jobs.CALL)
    requests = step.review.samples if step.review else 1
    timeout = timedelta(seconds=requests * ((step.timeout or 0) + QUEUE_SECONDS) + _MARGIN_SECONDS)
    options: Any = {"start_to_close_timeout": timeout, "retry_policy": _ONCE, "summary": label(run, visit)}
    try:
        if step.local:
            result = await workflow.execute_local_activity(name, job.data(), **options)
        else:
            beat = timedelta(seconds=host.heartbeat)
            result = await workflow.execute_activity(name, job.data(), heartbeat_timeout=beat, **options)
    except ActivityError as error:
        return _failure(error.cause)
    except (ApplicationError, TimeoutError) as error:  # A local activity's failure is not wrapped.
        return _failure(error)
    return OUTCOME.validate_python(result)


def label(run: Run, visit: Visit) -> str:
    """A step's entry on the timeline."""
    parent = run.parent(visit)
    count = run.checkpoint.visits.get(visit.state, 1)
    remarks = {
        "learning about the user": visit.phase == "learn",
        "checking requirements": visit.phase == "judge",
        f"item {visit.slot + 1}": parent and run.step(parent).each,
        f"round {count}": count > 1,
        f"turn {visit.turns + 1}": visit.turns,
        "after rejection": visit.was_rejected,
        "fallback model": visit.fallback,
        "asked again": visit.correction,
        f"attempt {visit.attempts + 1}": visit.attempts,
    }
    said = ", ".join(remark for remark, applies in remarks.items() if applies)
    return f"{visit.state} ({said})" if said else visit.state


def _failure(cause: BaseException | None) -> Failed:
    if isinstance(cause, ApplicationError) and cause.details and isinstance(cause.details[0], dict):
        return Failed.model_validate(cause.details[0])
    if isinstance(cause, TimeoutError) and cause.type == TimeoutType.HEARTBEAT:
        failure = failed("worker_lost", "The worker stopped sending heartbeats.", "attempt")
    elif isinstance(cause, TimeoutError):
        failure = failed("timeout", "The activity did not finish in time.", "attempt")
    else:
        failure = failed("activity_failed", clip(str(cause), 1000), "attempt")
    failure.in_doubt = True
    return failure
