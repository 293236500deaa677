"""Where an end user's words go in a pipeline's input, or in a message."""

from batonpass.errors import InputError
from batonpass.protocol.plan import INPUT, Plan, Shape
from batonpass.protocol.threads import FROM_USER, sides_of, text_field
from batonpass.protocol.values import Json


def opening(plan: Plan, text: str) -> dict[str, Json] | None:
    """The input that carries a first message, or None if the pipeline waits for that."""
    if plan.steps[plan.start].kind == "wait":
        return None
    return {_field(plan, INPUT, plan.input): text}


def message(plan: Plan, text: str) -> dict[str, Json]:
    """No Wait outside the thread can take it."""
    waits = sides_of(plan).waits
    if not waits:
        raise InputError("This pipeline waits for no messages from its user.")
    wait = plan.steps[plan.live or waits[0]]
    assert wait.output is not None
    payload: dict[str, Json] = {_field(plan, wait.name, wait.output): text}
    if any(step.kind == "wait" and step.output and step.name not in waits for step in plan.steps.values()):
        payload[FROM_USER] = True
    return payload


def _field(plan: Plan, root: str, shape: Shape) -> str:
    named = [path[0] for path in sides_of(plan).paths("user", root) if len(path) == 1 and path != ["user"]]
    if name := next(iter(named), None) or text_field(shape):
        return name
    raise InputError(f"This pipeline's {root} has no text field for a message.")
