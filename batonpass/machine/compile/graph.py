"""A plan as a graph: its arrows, the checks on them, and a drawing."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from batonpass.errors import MachineError, suggest
from batonpass.protocol.plan import (
    AGAIN,
    BACK,
    END,
    INPUT,
    ITEM,
    OTHERWISE,
    REJECTED,
    Edge,
    Plan,
    Step,
)

# The values of a step's `on_failure` that name no state. Users write the last as `Default(...)`.
_WRITTEN_POLICIES = ("park", "skip", "ask")
POLICIES = (*_WRITTEN_POLICIES, "default")
_MERMAID_BRACKETS = {
    "agent": ("(", ")"),
    "task": ("[", "]"),
    "classify": ("{{", "}}"),
    "wait": ("[/", "/]"),
    "staff": ("([", "])"),
    "parallel": ("[[", "]]"),
}


@dataclass(frozen=True)
class Arrow:
    origin: str
    target: str
    label: str = ""
    produces: bool = True  # Whether the origin has an output when the run goes this way.
    is_back: bool = False  # It stands for `BACK`, so is taken only if its target has run.
    is_timeout: bool = False


def states_of(plan: Plan) -> list[Step]:
    """The steps that a run can be in by themselves: no branches and no tools."""
    branches = {name for step in plan.steps.values() for name in step.branches}
    steps = sorted(plan.steps.values(), key=lambda step: step.place)
    return [step for step in steps if step.kind != "tool" and step.name not in branches]


def family(plan: Plan, step: Step) -> Iterator[Step]:
    """A step with its branches and tools."""
    yield step
    tools = step.prompting.tools if step.prompting else []
    for name in [*step.branches, *tools]:
        yield from family(plan, plan.steps[name])


def arrows(plan: Plan) -> list[Arrow]:
    """All of a plan's arrows. `BACK` becomes one to each agent that may hold the thread by then."""
    declared = declared_arrows(plan)
    found = [arrow for arrow in declared if arrow.target != BACK]
    backwards = [(arrow.target, arrow.origin) for arrow in found]
    for arrow in declared:
        if arrow.target == BACK:
            earlier = reached({arrow.origin}, backwards)
            label = f"{arrow.label} (back)".strip()
            found += [
                replace(arrow, target=name, label=label, is_back=True)
                for name in holders(plan)
                if name in earlier
            ]
    return found


def holders(plan: Plan) -> list[str]:
    """The agents that hold the thread once the run enters them."""
    return [step.name for step in states_of(plan) if step.prompting and step.prompting.holds_thread]


def declared_arrows(plan: Plan) -> list[Arrow]:
    """The arrows as the author wrote them, in which `BACK` is still a target."""
    found: list[Arrow] = []
    for state in states_of(plan):
        for value, edge in state.then.edges.items():
            label = "" if len(state.then.edges) == 1 and value == OTHERWISE else value
            found += _edge_arrows(state, edge, label, produces=state.on_failure != "skip")
        if state.on_timeout:
            timeouts = _edge_arrows(state, state.on_timeout, "timeout", produces=False)
            found += [replace(arrow, is_timeout=True) for arrow in timeouts]
        if state.prompting:
            for target in state.prompting.handoffs:
                found.append(Arrow(state.name, target, "handoff", produces=False))
        for step in family(plan, state):
            for target, label in _exits(step):
                found.append(Arrow(state.name, target, label, produces=False))
    return list(dict.fromkeys(found))


def _exits(step: Step) -> list[tuple[str, str]]:
    """Where a step's rejection or failure takes the run, each with its arrow's label."""
    exits = [
        (gate.rejected, "rejected")
        for gate in step.gates
        # Staff cannot reject a thread. Only their deadline can.
        if step.kind != "staff" or gate.on_deadline == "reject"
    ]
    exits.append((step.on_failure, "failed"))
    return [(target, label) for target, label in exits if target not in (AGAIN, *POLICIES)]


def _edge_arrows(state: Step, edge: Edge, label: str, *, produces: bool) -> list[Arrow]:
    if edge.otherwise is None:
        return [Arrow(state.name, edge.to, label, produces)]
    return [
        Arrow(state.name, edge.to, f"{label} (up to {edge.times} times)".strip(), produces),
        Arrow(state.name, edge.otherwise, f"{label} (after that)".strip(), produces),
    ]


def reached(starts: set[str], pairs: list[tuple[str, str]]) -> set[str]:
    """All that can be reached from `starts` along (origin, target) pairs, `starts` included."""
    seen = set(starts)
    while new := {target for origin, target in pairs if origin in seen} - seen:
        seen |= new
    return seen


def check(plan: Plan) -> None:
    """Raises `MachineError` unless every state can be reached, can end, and has what it reads."""
    states = {step.name: step for step in states_of(plan)}
    found = arrows(plan)
    for arrow in found:
        if arrow.target not in (*states, END, REJECTED):
            hint = suggest(arrow.target, [*states, END, REJECTED, *_WRITTEN_POLICIES])
            raise MachineError(
                f"State {arrow.origin!r} leads to {arrow.target!r}, which is no state. {hint}"
            )
    forward = [(arrow.origin, arrow.target) for arrow in found]
    unreached = sorted(states.keys() - reached({plan.start}, forward))
    if unreached:
        raise MachineError(f"State {unreached[0]!r} cannot be reached from {plan.start!r}.")
    # A rejection or a failure also ends a run, but is no way for it to finish its job.
    intended = [
        (arrow.target, arrow.origin)
        for arrow in found
        if arrow.label not in ("rejected", "failed") or arrow.produces
    ]
    trapped = sorted(states.keys() - reached({END, REJECTED}, intended))
    if trapped:
        raise MachineError(f"There is no way to END from {', '.join(map(repr, trapped))}.")
    _check_reads(plan, found)


def _check_reads(plan: Plan, found: list[Arrow]) -> None:
    certain = _certain_outputs(plan, found, plan.start, set())
    backwards = [(arrow.target, arrow.origin) for arrow in found]
    for state in states_of(plan):
        predecessors = {arrow.origin for arrow in found if arrow.target == state.name}
        possible = reached(predecessors, backwards)
        for step in family(plan, state):
            for source in step.needs:
                if source.root in (INPUT, ITEM):
                    continue
                reads = f"State {step.name!r} reads {source.root!r}"
                if source.root not in possible:
                    raise MachineError(f"{reads}, which cannot have run before it.")
                if not source.optional and source.root not in certain[state.name]:
                    raise MachineError(
                        f"{reads}, which may have no output by then. "
                        f"Write '{source.path}?' in `sees`, "
                        "or give the function's parameter a default."
                    )


def ahead(plan: Plan, states: set[str]) -> list[Step]:
    """Every step that a run in these states may still come to."""
    names = reached(states, [(arrow.origin, arrow.target) for arrow in arrows(plan)])
    return [
        step for state in states_of(plan) if state.name in names for step in family(plan, state)
    ]


def outputs_before(plan: Plan, state: str) -> set[str]:
    """The states that are sure to have an output when a run enters one."""
    return _certain_outputs(plan, arrows(plan), plan.start, set())[state]


def lacking(plan: Plan, start: str, outputs: set[str]) -> list[str]:
    """The outputs that a run would need and not have, were it to start in the middle with these."""
    certain = _certain_outputs(plan, arrows(plan), start, outputs)
    missing = set()
    for state in states_of(plan):
        available = {INPUT, ITEM, *certain[state.name]}
        for step in family(plan, state):
            required = {source.root for source in step.needs if not source.optional}
            missing |= required - available
    return sorted(missing)


def _certain_outputs(
    plan: Plan, found: list[Arrow], start: str, outputs: set[str]
) -> dict[str, set[str]]:
    """For each state, the states that have an output on every path to it."""
    everything = set(plan.steps)
    certain = {
        name: outputs if name == start else everything for name in (*everything, END, REJECTED)
    }
    names = reached({start}, [(arrow.origin, arrow.target) for arrow in found])
    reachable = [arrow for arrow in found if arrow.origin in names and not arrow.is_back]
    changed = True
    while changed:
        changed = False
        for arrow in reachable:
            before = certain[arrow.origin]
            after = before | {arrow.origin} if arrow.produces else before - {arrow.origin}
            if not certain[arrow.target] <= after:
                certain[arrow.target] = certain[arrow.target] & after
                changed = True
    return certain


def mermaid(plan: Plan) -> str:
    """A plan as a Mermaid flowchart.

    Nodes get a prefix, since a state may be named like one of Mermaid's keywords.
    """
    found = arrows(plan)
    lines = ["flowchart TD"]
    for step in states_of(plan):
        opening, closing = _MERMAID_BRACKETS[step.kind]
        lines.append(f'    s_{step.name}{opening}"{_node_text(plan, step)}"{closing}')
    for end in (END, REJECTED):
        if any(arrow.target == end for arrow in found):
            lines.append(f'    s_{end}(("{end}"))')
    for arrow in found:
        line = "-->" if arrow.produces else "-.->"
        label = f'|"{_escaped(arrow.label)}"|' if arrow.label else ""
        lines.append(f"    s_{arrow.origin} {line}{label} s_{arrow.target}")
    return "\n".join(lines)


def _node_text(plan: Plan, state: Step) -> str:
    text = state.name
    if state.branches:
        text += f": {', '.join(state.branches)}"
    members = list(family(plan, state))
    children = dict.fromkeys(member.child for member in members if member.child)
    if children:
        text += f"<br>runs {_escaped(', '.join(children))}"
    if state.kind != "staff" and any(member.gates for member in members):
        text += "<br>may ask a person"
    return text


def _escaped(text: str) -> str:
    return "".join(c if c.isalnum() or c in " ()_-" else f"#{ord(c)};" for c in text)


def why_not_from(plan: Plan, state: str, outputs: set[str]) -> str | None:
    """Why a rerun that has some outputs could not start at a state, if it could not."""
    states = [step.name for step in states_of(plan)]
    if state not in states:
        return f"Today's pipeline has no state {state!r}. {suggest(state, states)}"
    if missing := lacking(plan, state, outputs):
        names = ", ".join(missing)
        return f"Today's pipeline needs the output of {names}, which that checkpoint lacks."
    return None
