"""Where an end user's words and files go in a pipeline's input, or in a message."""

from collections.abc import Sequence

from batonpass.errors import InputError
from batonpass.machine.files import File
from batonpass.protocol.plan import INPUT, Plan, Shape, Step
from batonpass.protocol.threads import FROM_USER, has_other_waits, sides_of, text_field
from batonpass.protocol.values import Json


def opening(plan: Plan, text: str, files: Sequence[File] = ()) -> dict[str, Json] | None:
    """The input that carries a first message, or None if the pipeline waits for that."""
    if plan.steps[plan.start].kind == "wait":
        return None
    if files and not _takes_files(plan, INPUT, plan.input):
        raise InputError("A file cannot be sent with the first message.")
    return _fields(plan, INPUT, plan.input, text, files)


def message(plan: Plan, text: str, files: Sequence[File] = ()) -> dict[str, Json]:
    """Returns a user's words as a message, which no Wait outside the thread can take."""
    wait = _users_wait(plan)
    if wait is None or wait.output is None:
        raise InputError("This pipeline waits for no messages from its user.")
    if files and not takes_files(plan):
        raise InputError("Files cannot be sent in this chat.")
    payload = _fields(plan, wait.name, wait.output, text, files)
    if has_other_waits(plan):
        payload[FROM_USER] = True
    return payload


def takes_files(plan: Plan) -> bool:
    wait = _users_wait(plan)
    return bool(wait and wait.output and _takes_files(plan, wait.name, wait.output))


def _users_wait(plan: Plan) -> Step | None:
    waits = sides_of(plan).waits
    if not waits:
        return None
    return plan.steps[plan.live or waits[0]]


def _takes_files(plan: Plan, root: str, shape: Shape) -> bool:
    """Whether the shape has a `files` field, and the thread would show what is in it."""
    paths = sides_of(plan).paths("user", root)
    is_shown = any(path in ([], ["text"], ["files"]) for path in paths)
    return is_shown and "files" in shape.json_schema.get("properties", {})


def _fields(
    plan: Plan, root: str, shape: Shape, text: str, files: Sequence[File]
) -> dict[str, Json]:
    paths = sides_of(plan).paths("user", root)
    named = [path[0] for path in paths if len(path) == 1 and path[0] not in ("user", "files")]
    name = next(iter(named), None) or text_field(shape)
    if name is None:
        raise InputError(f"This pipeline's {root} has no text field for a message.")
    if files:
        return {name: text, "files": [file.model_dump() for file in files]}
    return {name: text}
