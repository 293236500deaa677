"""The workflow's side of a step: which activity a visit needs, and what its end means."""

from datetime import timedelta
from typing import Any

from temporalio import workflow
from temporalio.exceptions import ActivityError, ApplicationError, TimeoutError, TimeoutType

from batonpass.machine.engine import timers, views
from batonpass.machine.engine.run import Run
from batonpass.protocol import jobs
from batonpass.protocol.jobs import QUEUE_SECONDS
from batonpass.protocol.outcomes import NO_USAGE, OUTCOME, Delegated, Failed, Outcome, failed, waiting
from batonpass.protocol.values import clip
from batonpass.protocol.visits import ASKING, Visit
from batonpass.runtime.workflow.delegation import ONCE, delegate
from batonpass.runtime.workflow.local import LocalActivities
from batonpass.runtime.workflow.sizes import Sizes

_REMOTE = (*ASKING, "list")
_BY_PHASE = {"learn": jobs.LEARN, "judge": jobs.JUDGE, "list": jobs.LIST_TOOLS}
_MARGIN_SECONDS = 120  # For the reading and writing around a call. The activity enforces the step's timeout.


def assignment(run: Run, visit: Visit) -> jobs.Assignment:
    step = run.step(visit)
    agent = run.plan.steps[step.name.partition(".")[0]].prompting if step.kind == "tool" else None
    job = jobs.Assignment(
        run=run.ref,
        plan=run.plan.digest,
        visit=_as_sent(visit),
        inputs=views.inputs(run, visit, views.needs(run, visit)),
        reads=agent.grant.reads if agent else [],
        allowance=run.allowance(visit),
        past=run.checkpoint.past,
    )
    if not agent:
        job.visit.notes = views.notes(run, visit)
    if step.prompting and step.prompting.dated:
        job.now = run.checkpoint.entered_at if run.checkpoint.rehearsal else run.now
    if step.prompting and step.prompting.withdraws:
        job.waiting = {tool.waiting.name: tool.serial for tool in run.waiting_calls if tool.waiting and tool.serial}
    if step.child:
        job.budget = timers.budget_left(run)
    if step.calling and visit.serial:
        branch = run.branch_of(visit)
        job.timeline = run.timeline
        job.branch = branch.slot if branch else None
    return job


def _as_sent(visit: Visit) -> Visit:
    """Without what no activity reads."""
    sent = visit.model_copy(update={"usage": NO_USAGE})
    if visit.attempt.proposal and visit.phase != "judge":
        sent.attempt = visit.attempt.model_copy(update={"proposal": None})
    if visit.learning:
        sent.learning = visit.learning.model_copy(update={"decision": None})
    return sent


async def perform(run: Run, visit: Visit, host: jobs.Host, local: LocalActivities, sizes: Sizes) -> Outcome:
    job, step = assignment(run, visit), run.step(visit)
    if step.local or visit.phase not in _REMOTE:
        await sizes.room()
    if visit.phase not in _REMOTE:
        name = jobs.SPLIT if visit.phase == "split" else jobs.ACCEPT
        return OUTCOME.validate_python(sizes.count(await local.call(name, job, f"{visit.phase} {visit.state}")))
    name = _BY_PHASE.get(visit.phase) or {"agent": jobs.TURN, "classify": jobs.CLASSIFY}.get(step.kind, jobs.CALL)
    requests = step.review.samples if step.review else 1
    if step.is_grounded and visit.phase == "judge":  # There may be requirements to judge as well.
        requests = 2
    timeout = timedelta(seconds=requests * ((step.timeout or 0) + QUEUE_SECONDS) + _MARGIN_SECONDS)
    options: Any = {"start_to_close_timeout": timeout, "retry_policy": ONCE, "summary": label(run, visit)}
    try:
        if step.local:
            result = sizes.count(await local.execute(name, job, **options))
        else:
            beat, sent = timedelta(seconds=host.heartbeat), await sizes.assignment(job)
            result = await workflow.execute_activity(name, sent, heartbeat_timeout=beat, **options)
    except ActivityError as error:
        return _failure(run, error.cause)
    except (ApplicationError, TimeoutError) as error:  # A local activity's failure is not wrapped.
        return _failure(run, error)
    outcome = OUTCOME.validate_python(result)
    if isinstance(outcome, Delegated):
        job.reply = await delegate(step, outcome, label(run, visit))
        return OUTCOME.validate_python(sizes.count(await local.call(jobs.CONCLUDE, job, f"record {visit.state}")))
    return outcome


def label(run: Run, visit: Visit) -> str:
    """A step's entry on the timeline."""
    parent = run.parent(visit)
    count = run.checkpoint.visits.get(visit.state, 1)
    turns = visit.agent.turns if run.step(visit).kind == "agent" else 0
    remarks = {
        "learning about the user": visit.phase == "learn",
        "checking requirements": visit.phase == "judge" and not run.step(visit).is_grounded,
        "checking what it says": visit.phase == "judge" and run.step(visit).is_grounded,
        f"item {visit.slot + 1}": parent and run.step(parent).each,
        f"round {count}": count > 1,
        f"turn {turns + 1}": turns,
        "after rejection": visit.was_rejected,
        "listing MCP tools": visit.phase == "list",
        "looking at its child": visit.child,
        "looking at its carrier": run.step(visit).is_carried and visit.call.carrier,
        "fallback model": visit.fallback,
        "asked again": visit.attempt.correction,
        f"attempt {visit.attempt.retries + 1}": visit.attempt.retries,
    }
    said = ", ".join(remark for remark, applies in remarks.items() if applies)
    return f"{visit.state} ({said})" if said else visit.state


def _failure(run: Run, cause: BaseException | None) -> Failed:
    if isinstance(cause, ApplicationError) and cause.details and isinstance(cause.details[0], dict):
        return Failed.model_validate(cause.details[0])
    if isinstance(cause, ApplicationError) and cause.type == "ValidationError" and run.format.waits_out_old_workers:
        return waiting("worker_outdated", "An older worker could not read the job, and did nothing.", 1)
    if isinstance(cause, TimeoutError) and cause.type == TimeoutType.HEARTBEAT:
        failure = failed("worker_lost", "The worker stopped sending heartbeats.", "attempt")
    elif isinstance(cause, TimeoutError):
        failure = failed("timeout", "The activity did not finish in time.", "attempt")
    else:
        failure = failed("activity_failed", clip(str(cause), 1000), "attempt")
    failure.in_doubt = True
    return failure
