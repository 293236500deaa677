"""Each agent's part in a machine's thread, and the checks on handoffs, `BACK`, `Staff` and the live
Wait.
"""

from batonpass.errors import MachineError, suggest
from batonpass.machine.compile import graph
from batonpass.protocol.plan import BACK, Dialogue, Plan, Prompting, Source, Step
from batonpass.protocol.threads import Sides, find_sides


def assign_parts(plan: Plan) -> None:
    """Fills in what depends on the whole machine. It changes the plan's steps."""
    sides = find_sides(plan)
    _check_wiring(plan, sides)
    agents = {step.name: step.prompting for step in graph.states_of(plan) if step.prompting}
    for name in _holders(plan, agents, sides):
        agents[name].holds_thread = True
    _check_back(plan)
    graph.check(plan)
    askers = [name for name, agent in agents.items() if _may_leave_calls_waiting(plan, agent)]
    for name, agent in agents.items():
        agent.withdraws = name in askers or bool(askers and agent.holds_thread and agent.history)
        agent.yields_to = _way_back(plan, plan.steps[name], sides)
        _check_tool_names(plan, name, agent)
    for step in plan.steps.values():
        if step.prompting:
            step.prompting.dated = bool(step.history or plan.timezone)
        if step.history and plan.is_chat:
            _show_whole_thread(step.history, sides)


def _may_leave_calls_waiting(plan: Plan, agent: Prompting) -> bool:
    return bool(
        plan.live
        and agent.history
        and any(plan.steps[tool].may_need_approval for tool in agent.tools)
    )


def _holders(plan: Plan, agents: dict[str, Prompting], sides: Sides) -> list[str]:
    """Those that speak, or take part in handoffs. If only Tasks speak, the agents that write for
    them.

    An agent to which only a timeout leads, as to ask whether the user is still there, does not take
    the thread.
    """
    entered = {
        plan.start,
        *(
            arrow.target
            for arrow in graph.declared_arrows(plan)
            if not arrow.label.startswith("timeout")
        ),
    }
    agents = {name: agent for name, agent in agents.items() if name in entered}
    handed_to = {target for agent in agents.values() for target in agent.handoffs}
    speakers = [
        name
        for name, agent in agents.items()
        if sides.speaks(name) or agent.handoffs or name in handed_to
    ]
    with_history = [name for name, agent in agents.items() if agent.history]
    return speakers or with_history or list(agents)


def _show_whole_thread(history: Dialogue, sides: Sides) -> None:
    def missing(named: list[Source], side: list[Source]) -> list[Source]:
        return [source for source in side if source.root not in {own.root for own in named}]

    history.user += missing(history.user, sides.user)
    history.assistant += missing(history.assistant, sides.assistant)


def _way_back(plan: Plan, agent: Step, sides: Sides) -> str | None:
    """The Wait to which a run can go without this agent's output."""
    speaks = sides.speaks(agent.name)
    following = [edge.to for edge in agent.then.edges.values() if edge.to in sides.waits]
    wait = plan.live or (following[0] if following and speaks else None)
    if wait is None or not (speaks or agent.history):
        return None
    only_shown = plan.steps[wait].model_copy(update={"needs": _needed_to_route(plan.steps[wait])})
    without_showing = plan.model_copy(update={"steps": plan.steps | {wait: only_shown}})
    missing = graph.lacking(without_showing, wait, graph.outputs_before(plan, agent.name))
    if missing and speaks and plan.live:
        raise MachineError(
            f"State {agent.name!r} may be stopped, and the run then goes to {wait!r}. From there it reads "
            f"{missing[0]!r}, which may have no output. Write '{missing[0]}?' in `sees`, "
            "or give the function's parameter a default."
        )
    return None if missing else wait


def _needed_to_route(wait: Step) -> list[Source]:
    """A Wait shows only those of its `sees` that there are."""
    taken = wait.then.function.params.values() if wait.then.function else ()
    return [source for source in wait.needs if source.root in taken]


def _check_wiring(plan: Plan, sides: Sides) -> None:
    states = {step.name: step for step in graph.states_of(plan)}
    live = [name for name, step in states.items() if step.live]
    if len(live) > 1:
        raise MachineError(
            f"States {live[0]!r} and {live[1]!r} are both live, and a machine has at most one."
        )
    if live and live[0] not in sides.waits:
        raise MachineError(
            f"State {live[0]!r} is live, so it needs a text field, on the `user` side of a History."
        )
    for step in plan.steps.values():
        if step.kind == "staff" and not sides.waits:
            raise MachineError(
                f"State {step.name!r}: staff need a thread, and no Wait takes the user's messages."
            )
        for target in step.prompting.handoffs if step.prompting else []:
            if problem := _why_no_handoff(step, target, states):
                raise MachineError(f"State {step.name!r} cannot hand off to {target!r}: {problem}")


def _why_no_handoff(agent: Step, target: str, states: dict[str, Step]) -> str | None:
    if agent.name not in states:
        return "a branch has no handoffs."
    if target not in states:
        return f"there is no such state. {suggest(target, states)}"
    if target == agent.name:
        return "that is itself."
    if not (states[target].history or states[target].kind == "staff"):
        return "only Staff, or an Agent with a History, can take the thread."
    return None


def _check_back(plan: Plan) -> None:
    arrows, holders = graph.declared_arrows(plan), graph.holders(plan)
    before_any = graph.reached(
        {plan.start}, [(a.origin, a.target) for a in arrows if a.origin not in holders]
    )
    for arrow in arrows:
        if arrow.target != BACK:
            continue
        if plan.steps[arrow.origin].kind != "wait":
            raise MachineError(
                f"State {arrow.origin!r}: only a Wait can lead BACK. Lead to the user's Wait instead."
            )
        if arrow.origin in before_any:
            raise MachineError(
                f"State {arrow.origin!r} leads BACK, but a run can get there before any agent has held the thread."
            )


def _check_tool_names(plan: Plan, name: str, agent: Prompting) -> None:
    for tool in agent.tools:
        if (taken := plan.steps[tool].tool_name) in agent.own_tools:
            raise MachineError(
                f"State {name!r}: batonpass gives it a tool named {taken!r}. Rename your own."
            )
