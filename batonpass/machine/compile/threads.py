"""Works out each agent's part in a machine's thread.

Also checks handoffs, `BACK`, `Staff` and the live Wait.
"""

from batonpass.errors import MachineError, suggest
from batonpass.machine.compile import graph
from batonpass.protocol.plan import BACK, Dialogue, Plan, Prompting, Source, Step
from batonpass.protocol.threads import Sides, find_sides


def assign_parts(plan: Plan) -> None:
    """Fills in, on the plan's own steps, the fields that depend on the whole machine."""
    sides = find_sides(plan)
    _check_wiring(plan, sides)
    agents = {step.name: step.prompting for step in graph.states_of(plan) if step.prompting}
    for name in _holders(plan, agents, sides):
        agents[name].holds_thread = True
    _check_back(plan)
    graph.check(plan)
    askers = [name for name, agent in agents.items() if _may_leave_calls_waiting(plan, agent)]
    for name, agent in agents.items():
        may_inherit_calls = bool(askers and agent.holds_thread and agent.history)
        agent.withdraws = name in askers or may_inherit_calls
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
    """The agents that hold the thread: those that speak, or take part in handoffs.

    If only Tasks speak, it is the agents that write for them. An agent to which only a timeout
    leads, such as one that asks whether the user is still there, does not take the thread.
    """
    entered = {plan.start}
    for arrow in graph.declared_arrows(plan):
        if not arrow.is_timeout:
            entered.add(arrow.target)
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
        roots = {source.root for source in named}
        return [source for source in side if source.root not in roots]

    history.user += missing(history.user, sides.user)
    history.assistant += missing(history.assistant, sides.assistant)


def _way_back(plan: Plan, agent: Step, sides: Sides) -> str | None:
    """The Wait to which a run goes if this agent's reply is stopped, or None if it cannot be."""
    speaks = sides.speaks(agent.name)
    wait = plan.live
    if not wait and speaks:
        targets = (edge.to for edge in agent.then.edges.values())
        wait = next((target for target in targets if target in sides.waits), None)
    if wait is None or not (speaks or agent.history):
        return None
    # A Wait can do without the values that it only shows.
    relaxed_wait = plan.steps[wait].model_copy(update={"needs": _needed_to_route(plan.steps[wait])})
    relaxed_plan = plan.model_copy(update={"steps": plan.steps | {wait: relaxed_wait}})
    missing = graph.lacking(relaxed_plan, wait, graph.outputs_before(plan, agent.name))
    if missing and speaks and plan.live:
        raise MachineError(
            f"State {agent.name!r} may be stopped, and the run then goes to {wait!r}. "
            f"From there it reads {missing[0]!r}, which may have no output. "
            f"Write '{missing[0]}?' in `sees`, or give the function's parameter a default."
        )
    return None if missing else wait


def _needed_to_route(wait: Step) -> list[Source]:
    """The values that a Wait's route function takes."""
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
        handoffs = step.prompting.handoffs if step.prompting else []
        for target in handoffs:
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
    arrows = graph.declared_arrows(plan)
    holders = graph.holders(plan)
    avoiding_holders = [
        (arrow.origin, arrow.target) for arrow in arrows if arrow.origin not in holders
    ]
    before_any_holder = graph.reached({plan.start}, avoiding_holders)
    for arrow in arrows:
        if arrow.target != BACK:
            continue
        if plan.steps[arrow.origin].kind != "wait":
            raise MachineError(
                f"State {arrow.origin!r}: only a Wait can lead BACK. "
                "Lead to the user's Wait instead."
            )
        if arrow.origin in before_any_holder:
            raise MachineError(
                f"State {arrow.origin!r} leads BACK, "
                "but a run can get there before any agent has held the thread."
            )


def _check_tool_names(plan: Plan, name: str, agent: Prompting) -> None:
    for tool in agent.tools:
        taken = plan.steps[tool].tool_name
        if taken in agent.own_tools:
            raise MachineError(
                f"State {name!r}: batonpass gives it a tool named {taken!r}. Rename your own."
            )
