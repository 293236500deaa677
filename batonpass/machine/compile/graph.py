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

POLICIES = ("park", "skip", "ask", "default")


@dataclass(frozen=True)
class Arrow:
    origin: str
    target: str
    label: str = ""
    produces: bool = True  # Whether the origin has an output when the run goes this way.
    is_back: bool = False  # It is taken only to an agent that has held the thread.


def states_of(plan: Plan) -> list[Step]:
    """The steps that a run can be in by themselves: no branches and no tools."""
    branches = {name for step in plan.steps.values() for name in step.branches}
    steps = sorted(plan.steps.values(), key=lambda step: step.place)
    return [step for step in steps if step.kind != "tool" and step.name not in branches]


def family(plan: Plan, step: Step) -> Iterator[Step]:
    """A step with its branches and tools."""
    yield step
    for name in [*step.branches, *(step.prompting.tools if step.prompting else [])]:
        yield from family(plan, plan.steps[name])


def arrows(plan: Plan) -> list[Arrow]:
    """`BACK` is an arrow to each agent that may have held the thread by then."""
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
    return [step.name for step in states_of(plan) if step.prompting and step.prompting.holds_thread]


def declared_arrows(plan: Plan) -> list[Arrow]:
    found: list[Arrow] = []
    for state in states_of(plan):
        for value, edge in state.then.edges.items():
            label = "" if len(state.then.edges) == 1 and value == OTHERWISE else value
            found += _along(state, edge, label, produces=state.on_failure != "skip")
        if state.on_timeout:
            found += _along(state, state.on_timeout, "timeout", produces=False)
        for target in state.prompting.handoffs if state.prompting else []:
            found.append(Arrow(state.name, target, "handoff", produces=False))
        for step in family(plan, state):
            gates = [
                gate for gate in step.gates if step.kind != "staff" or gate.on_deadline == "reject"
            ]
            exits = [(gate.rejected, "rejected") for gate in gates] + [(step.on_failure, "failed")]
            found += [
                Arrow(state.name, to, why, False)
                for to, why in exits
                if to not in (AGAIN, *POLICIES)
            ]
    return list(dict.fromkeys(found))


def _along(state: Step, edge: Edge, label: str, *, produces: bool) -> list[Arrow]:
    if edge.otherwise is None:
        return [Arrow(state.name, edge.to, label, produces)]
    return [
        Arrow(state.name, edge.to, f"{label} (up to {edge.times} times)".strip(), produces),
        Arrow(state.name, edge.otherwise, f"{label} (after that)".strip(), produces),
    ]


def reached(starts: set[str], pairs: list[tuple[str, str]]) -> set[str]:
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
            hint = suggest(arrow.target, [*states, END, REJECTED, *POLICIES[:3]])
            raise MachineError(
                f"State {arrow.origin!r} leads to {arrow.target!r}, which is no state. {hint}"
            )
    forward = [(arrow.origin, arrow.target) for arrow in found]
    if unreached := sorted(states.keys() - reached({plan.start}, forward)):
        raise MachineError(f"State {unreached[0]!r} cannot be reached from {plan.start!r}.")
    # A rejection or a failure also ends a run, but is no way for it to finish its job.
    intended = [
        (arrow.target, arrow.origin)
        for arrow in found
        if arrow.label not in ("rejected", "failed") or arrow.produces
    ]
    if trapped := sorted(states.keys() - reached({END, REJECTED}, intended)):
        raise MachineError(f"There is no way to END from {', '.join(map(repr, trapped))}.")
    certain = _certain(plan, found, plan.start, set())
    for name, state in states.items():
        possible = reached(
            {origin for origin, to in forward if to == name}, [(b, a) for a, b in forward]
        )
        for step in family(plan, state):
            for source in step.needs:
                if source.root in (INPUT, ITEM):
                    continue
                reads = f"State {step.name!r} reads {source.root!r}"
                if source.root not in possible:
                    raise MachineError(f"{reads}, which cannot have run before it.")
                if not source.optional and source.root not in certain[name]:
                    raise MachineError(
                        f"{reads}, which may have no output by then. Write '{source.path}?' in `sees`, "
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
    return _certain(plan, arrows(plan), plan.start, set())[state]


def lacking(plan: Plan, start: str, outputs: set[str]) -> list[str]:
    """The outputs that a run would need and not have, were it to start in the middle with these."""
    certain = _certain(plan, arrows(plan), start, outputs)
    return sorted(
        {
            source.root
            for state in states_of(plan)
            for step in family(plan, state)
            for source in step.needs
            if not source.optional and source.root not in {INPUT, ITEM, *certain[state.name]}
        }
    )


def _certain(plan: Plan, found: list[Arrow], start: str, outputs: set[str]) -> dict[str, set[str]]:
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
    """A flowchart.

    Nodes get a prefix, since a state may be named like one of Mermaid's keywords.
    """
    found = arrows(plan)
    lines = ["flowchart TD"]
    for step in states_of(plan):
        opening, closing = {
            "agent": "()",
            "task": "[]",
            "classify": ("{{", "}}"),
            "wait": ("[/", "/]"),
            "staff": ("([", "])"),
            "parallel": ("[[", "]]"),
        }[step.kind]
        text = step.name + (f": {', '.join(step.branches)}" if step.branches else "")
        if children := dict.fromkeys(filter(None, (member.child for member in family(plan, step)))):
            text += f"<br>runs {_escaped(', '.join(children))}"
        if step.kind != "staff" and any(member.gates for member in family(plan, step)):
            text += "<br>may ask a person"
        lines.append(f'    s_{step.name}{opening}"{text}"{closing}')
    lines += [
        f'    s_{end}(("{end}"))' for end in (END, REJECTED) if any(a.target == end for a in found)
    ]
    for arrow in found:
        label = f'|"{_escaped(arrow.label)}"|' if arrow.label else ""
        lines.append(
            f"    s_{arrow.origin} {'-->' if arrow.produces else '-.->'}{label} s_{arrow.target}"
        )
    return "\n".join(lines)


def _escaped(text: str) -> str:
    return "".join(c if c.isalnum() or c in " ()_-" else f"#{ord(c)};" for c in text)


def why_not_from(plan: Plan, state: str, outputs: set[str]) -> str | None:
    """Why a rerun that has some outputs could not start at a state, if it could not."""
    if state not in (states := [step.name for step in states_of(plan)]):
        return f"Today's pipeline has no state {state!r}. {suggest(state, states)}"
    if missing := lacking(plan, state, outputs):
        return f"Today's pipeline needs the output of {', '.join(missing)}, which that checkpoint lacks."
    return None
