"""What each decision on a review will do, in a reviewer's words."""

from dataclasses import dataclass

from batonpass.machine.compile import graph
from batonpass.machine.engine.reviews import gate_of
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
    """`parent` is the pipeline of the run that started this one, if one did."""
    rule = gate_of(step, kind)
    when = (
        "as soon as the user has been answered" if plan.live and step.kind == "tool" else "at once"
    )
    learns = bool(step.conduct and step.conduct.grant.writes and (step.review or rule).learn)
    approve = {
        "action": f"`{step.tool_name}` runs {when}, with exactly these values.",
        "effect": f"`{step.tool_name}` runs now. If it had happened already, it happens twice.",
        "failure": f"`{step.name}` is tried again.",
    }.get(kind) or _onward(plan, step, output, parent)
    if inner:
        approve = f"`{step.tool_name}` starts again, and its agent may then act on these targets."
    reject, reader = _rejection(
        plan,
        step,
        rule.rejected,
        returns=step.reviews_after_rejection or bool(step.review and step.review.always),
    )
    if parent and rule.rejected in (END, REJECTED):
        reject = f"This part stops here, and `{parent}` is told so."
    note = f"{reader} Your note is kept with the run" + (
        ", and teaches the user model." if learns else "."
    )
    return Consequences(approve, reject, note, learns)


def _onward(plan: Plan, step: Step, output: Json, started_by: str | None) -> str:
    step, edges = (parent := plan.parent_of(step.name)) or step, (parent or step).then.edges
    chosen = (
        step.then.field and not parent and edges.get(str(pick(output, step.then.field.split("."))))
    )
    if step.then.field and not parent and not chosen:
        chosen = edges.get("otherwise")
    targets = dict.fromkeys(edge.to for edge in ([chosen] if chosen else edges.values()))
    if list(targets) == [END] and started_by:
        return f"This goes back to `{started_by}`, which carries on with it."
    if list(targets) == [END]:
        return "The run ends, with this as it is."
    ways = " or ".join(
        "its end" if target in (END, REJECTED) else f"`{target}`" for target in targets
    )
    acts = [name for name in targets if name in plan.steps and _acts(plan.steps[name])]
    return f"The run goes on to {ways}" + (", which acts on it." if acts == list(targets) else ".")


def _acts(step: Step) -> bool:
    return bool(step.calling and step.calling.effect != "none")


def _rejection(plan: Plan, step: Step, target: str, *, returns: bool) -> tuple[str, str]:
    if target in (END, REJECTED):
        return (
            "The run ends here. Nothing more is done, and nothing is sent to the user.",
            "No agent reads it.",
        )
    if target != AGAIN:
        asks = any(member.conduct for member in graph.family(plan, plan.steps[target]))
        reader = (
            f"`{target}` reads it, and may repeat it to the user." if asks else "No agent reads it."
        )
        return f"This is dropped, and the run goes on to `{target}`.", reader
    if step.kind == "tool":
        return (
            "The call is not made, and the agent carries on.",
            "The agent reads it. It is told that the note is internal, but a model may still repeat it.",
        )
    again = (
        "The new attempt comes back for review."
        if returns
        else "A confident new attempt goes on unseen."
    )
    return f"`{step.name}` tries again. {again}", f"`{step.name}` reads it."
