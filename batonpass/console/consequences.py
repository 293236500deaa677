"""What each decision on a review will do, in a reviewer's words."""

from dataclasses import dataclass

from batonpass.machine.compile import graph
from batonpass.machine.engine.reviews import rule_for
from batonpass.protocol.plan import AGAIN, END, REJECTED, Plan, Step
from batonpass.protocol.values import Json, pick
from batonpass.protocol.visits import Question


@dataclass(frozen=True)
class Consequences:
    approve: str
    reject: str
    note: str  # Who reads a rejection's note.
    learns: bool  # Whether an edit's note teaches anything.


def consequences(
    plan: Plan, step: Step, kind: Question, output: Json, *, inner: bool, parent: str | None
) -> Consequences:
    """Describes each decision. `parent` is the pipeline of the parent run, if there is one."""
    rule = rule_for(step, kind)
    learns = bool(step.conduct and step.conduct.grant.writes and (step.review or rule).learn)
    if inner:
        approve = f"`{step.tool_name}` starts again, and its agent may then act on these targets."
    else:
        approve = _approval(plan, step, kind, output, parent)

    returns = step.reviews_after_rejection or bool(step.review and step.review.always)
    reject, reader = _rejection(plan, step, rule.rejected, returns=returns)
    if parent and rule.rejected in (END, REJECTED):
        reject = f"This part stops here, and `{parent}` is told so."
    if learns:
        note = f"{reader} Your note is kept with the run, and teaches the user model."
    else:
        note = f"{reader} Your note is kept with the run."
    return Consequences(approve, reject, note, learns)


def _approval(plan: Plan, step: Step, kind: Question, output: Json, parent: str | None) -> str:
    if kind == "action":
        is_deferred = plan.live and step.kind == "tool"
        when = "as soon as the user has been answered" if is_deferred else "at once"
        return f"`{step.tool_name}` runs {when}, with exactly these values."
    if kind == "effect":
        return f"`{step.tool_name}` runs now. If it had happened already, it happens twice."
    if kind == "failure":
        return f"`{step.name}` is tried again."

    targets = _next_states(plan, step, output)
    if targets == [END] and parent:
        return f"This goes back to `{parent}`, which carries on with it."
    if targets == [END]:
        return "The run ends, with this as it is."
    ways = " or ".join(
        "its end" if target in (END, REJECTED) else f"`{target}`" for target in targets
    )
    if all(name in plan.steps and _has_effect(plan.steps[name]) for name in targets):
        return f"The run goes on to {ways}, which acts on it."
    return f"The run goes on to {ways}."


def _next_states(plan: Plan, step: Step, output: Json) -> list[str]:
    """Returns the state that the output leads to or, if it does not say, all that may follow."""
    outer = plan.parent_of(step.name)
    then = (outer or step).then
    if then.field and not outer:
        route = str(pick(output, then.field.split(".")))
        if edge := then.edges.get(route) or then.edges.get("otherwise"):
            return [edge.to]
    return list(dict.fromkeys(edge.to for edge in then.edges.values()))


def _has_effect(step: Step) -> bool:
    return bool(step.calling and step.calling.effect != "none")


def _rejection(plan: Plan, step: Step, target: str, *, returns: bool) -> tuple[str, str]:
    """Says what a rejection does, and who reads its note.

    `returns` is whether a new attempt comes back for review.
    """
    if target in (END, REJECTED):
        return (
            "The run ends here. Nothing more is done, and nothing is sent to the user.",
            "No agent reads it.",
        )
    if target != AGAIN:
        has_agent = any(member.conduct for member in graph.family(plan, plan.steps[target]))
        if has_agent:
            reader = f"`{target}` reads it, and may repeat it to the user."
        else:
            reader = "No agent reads it."
        return f"This is dropped, and the run goes on to `{target}`.", reader
    if step.kind == "tool":
        return (
            "The call is not made, and the agent carries on.",
            "The agent reads it. It is told that the note is internal, "
            "but a model may still repeat it.",
        )
    if returns:
        again = "The new attempt comes back for review."
    else:
        again = "A confident new attempt goes on unseen."
    return f"`{step.name}` tries again. {again}", f"`{step.name}` reads it."
