"""Tools that run inside their agent's activity.

That activity moves a copy of its visit on with this same engine, and reports each outcome. The run
then applies them in the same order. So the calls leave the same events and entries as any others.
"""

from collections.abc import Callable, Sequence

from batonpass.machine.engine import results, timers, views
from batonpass.machine.engine.run import Run
from batonpass.protocol.checkpoint import Checkpoint
from batonpass.protocol.commits import Change
from batonpass.protocol.jobs import Job, Leeway
from batonpass.protocol.outcomes import NO_USAGE, Calls, Done, Failed, Outcome, Produced, Withheld
from batonpass.protocol.plan import Plan, Spending, Step
from batonpass.protocol.visits import Visit

_BUDGETED = ("tokens", "cost", "time")


def tools_of(plan: Plan, agent: Step) -> list[Step]:
    tools = [plan.steps[name] for name in agent.prompting.tools] if agent.prompting else []
    return [tool for tool in tools if tool.inline]


def leeway(run: Run, visit: Visit) -> Leeway | None:
    """What an agent's next activity needs to make inline calls, or None if it may make none."""
    tools = tools_of(run.plan, run.step(visit))
    if not tools or visit.phase != "work":
        return None
    if run.waiting_calls:  # Each request must be told what has become of those calls.
        return None
    inputs = {}
    for tool in tools:
        if found := views.inputs(run, visit, views.needs(run, tool)):
            inputs[tool.name] = found
    return Leeway(id=run.new_id("progress"), budget=_share_of_budget(run, visit), inputs=inputs)


def _share_of_budget(run: Run, visit: Visit) -> Spending:
    """What an agent's activity may spend before it must return to the workflow.

    Branches cannot see what the others spend, so each gets a share. One that has used its share
    comes back for more.
    """
    left = timers.budget_left(run, _BUDGETED)
    parallel = run.parent(visit)
    if parallel is None:
        return left
    shares = run.step(parallel).limit
    return Spending(
        tokens=left.tokens and left.tokens / shares,
        cost=left.cost and left.cost / shares,
        time=left.time,
    )


def copy_for(job: Job, plan: Plan, clock: Callable[[], float]) -> Run:
    """A run that has only the job's visit."""
    agent = job.visit.model_copy(deep=True)
    agent.parent = None
    ref = job.run
    checkpoint = Checkpoint(
        format=ref.format, key=ref.key, pipeline=ref.pipeline, user=ref.user, began=ref.began
    )
    checkpoint.active[agent.id] = agent
    checkpoint.past = job.past
    checkpoint.working_since = clock()
    return Run(plan, checkpoint, clock=clock, seed=lambda: 0)


def opens_inline_calls(job: Job, calls: Calls) -> bool:
    """Whether the activity may go on to make some of a turn's calls itself.

    It may not beside a handoff or a withdrawal, which its copy of the run cannot apply.
    """
    if any(call.hands_to or call.withdraws for call in calls.calls):
        return False
    inline = {tool.tool_name for tool in job.tools if tool.inline}
    return any(call.tool in inline for call in calls.calls)


def is_plain_answer(outcome: Outcome) -> bool:
    """Whether an inline call simply ended. The workflow handles failures and reviews."""
    return isinstance(outcome, Produced | Withheld)


def next_work(run: Run, agent: Visit, budget: Spending) -> list[Visit]:
    """What the activity may do next: the agent's next request, or the calls that can begin."""
    spent = run.spent
    for name in _BUDGETED:
        limit = getattr(budget, name)
        if limit is not None and getattr(spent, name) >= limit:
            return []
    return [agent] if agent.phase == "work" else ready_calls(run, agent)


def ready_calls(run: Run, agent: Visit) -> list[Visit]:
    calls = [tool for tool in run.children(agent) if run.step(tool).inline and tool.phase == "work"]
    ready = [
        tool for tool in calls if tool.attempt.due is None and not timers.follows_another(run, tool)
    ]
    return sorted(ready, key=lambda tool: tool.slot)


def apply(run: Run, agent: Visit, done: Sequence[Done]) -> None:
    """Applies the outcomes that an agent's activity reported, in order.

    If the run has left the agent meanwhile, only what they cost is counted.
    """
    for each in done:
        visit = run.checkpoint.active.get(each.visit)
        if visit and run.checkpoint.active.get(agent.id) is agent:
            results.settle(run, visit, each.outcome)
        else:
            results.charge(run, agent, each.outcome)


def fail(run: Run, agent: Visit, failure: Failed) -> None:
    """Applies the failure of an agent's activity to the request, or the calls, it was making."""
    if agent.phase != "join":
        apply(run, agent, [Done(visit=agent.id, outcome=failure)])
        return
    results.charge(run, agent, failure)
    unspent = failure.model_copy(update={"usage": NO_USAGE})
    apply(run, agent, [Done(visit=tool.id, outcome=unspent) for tool in ready_calls(run, agent)])


def calls_in(plan: Plan, changes: Sequence[Change]) -> list[str]:
    """The tool of each inline call that began."""
    entered = [
        plan.steps.get(change.state or "") for change in changes if change.event.kind == "entered"
    ]
    return [step.tool_name for step in entered if step and step.inline]
