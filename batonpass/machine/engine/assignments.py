"""Which activity a visit needs next, and what that is sent."""

from batonpass.machine.engine import timers, views
from batonpass.machine.engine.run import Run
from batonpass.protocol import jobs
from batonpass.protocol.outcomes import NO_USAGE
from batonpass.protocol.visits import Visit

_BY_PHASE = {
    "learn": jobs.LEARN,
    "judge": jobs.JUDGE,
    "list": jobs.LIST_TOOLS,
    "split": jobs.SPLIT,
    "accept": jobs.ACCEPT,
}
_BY_KIND = {"agent": jobs.TURN, "classify": jobs.CLASSIFY}


def activity_for(run: Run, visit: Visit) -> str:
    return _BY_PHASE.get(visit.phase) or _BY_KIND.get(run.step(visit).kind, jobs.CALL)


def assignment(run: Run, visit: Visit) -> jobs.Assignment:
    step = run.step(visit)
    agent = None
    if step.kind == "tool":  # A tool's step is named `agent.tool`.
        agent = run.plan.steps[step.name.partition(".")[0]].prompting
    job = jobs.Assignment(
        run=run.ref,
        plan=run.plan.digest,
        visit=_as_sent(visit),
        inputs=views.inputs(run, visit, views.needs(run, step)),
        reads=agent.grant.reads if agent else [],
        allowance=run.allowance(visit),
        past=run.checkpoint.past,
    )
    if not agent:
        job.visit.notes = views.notes(run, visit)
    if step.prompting and step.prompting.dated:
        job.now = run.checkpoint.entered_at if run.checkpoint.rehearsal else run.now
    if step.prompting and step.prompting.withdraws:
        job.waiting = {
            tool.waiting.name: tool.serial
            for tool in run.waiting_calls
            if tool.waiting and tool.serial
        }
    if step.child:
        job.budget = timers.budget_left(run)
    if step.calling and visit.serial:
        branch = run.branch_of(visit)
        job.timeline = run.timeline
        job.branch = branch.slot if branch else None
    return job


def _as_sent(visit: Visit) -> Visit:
    """A copy of a visit, without the parts that no activity reads."""
    sent = visit.model_copy(update={"usage": NO_USAGE, "usage_learning": NO_USAGE})
    if visit.attempt.proposal and visit.phase != "judge":
        sent.attempt = visit.attempt.model_copy(update={"proposal": None})
    if visit.learning:
        sent.learning = visit.learning.model_copy(update={"decision": None})
    return sent
