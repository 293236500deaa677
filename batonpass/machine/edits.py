"""Which parts of a value a reviewer may change."""

from collections.abc import Sequence

from batonpass.protocol.plan import ReviewRule, Step
from batonpass.protocol.values import Json, field_error
from batonpass.protocol.visits import Question

Path = tuple[str | int, ...]


def editable_in(step: Step, rule: ReviewRule, kind: Question, value: Json) -> Sequence[str] | None:
    """The paths that a reviewer may change in what they are shown, or None for all of it.

    A bound argument is never among them.
    """
    bound = step.calling.bind if step.calling and kind == "action" else {}
    if not bound or rule.editable is not None:
        return rule.editable
    assert step.calling is not None
    names = dict.fromkeys([*step.calling.parameters.get("properties", {}), *(value or {})])
    return [name for name in names if name not in bound]


def may_edit(editable: Sequence[str] | None, path: Path) -> bool:
    """Whether the whole value at a path may be changed."""
    return editable is None or any(path[: len(allowed)] == allowed for allowed in _paths(editable))


def leads_to_editable(editable: Sequence[str] | None, path: Path) -> bool:
    """Whether the value at a path, or any part of it, may be changed."""
    if may_edit(editable, path):
        return True
    return any(allowed[: len(path)] == path for allowed in _paths(editable or []))


def _paths(editable: Sequence[str]) -> list[Path]:
    return [tuple(path.split(".")) for path in editable]


def confined(editable: Sequence[str] | None, before: Json, edit: Json, path: Path = ()) -> Json:
    """The edit, with any fixed fields that it left out put back.

    Raises an error for the field if the edit changes one that is not editable.
    """
    if may_edit(editable, path) or edit == before:
        return edit
    if not (isinstance(edit, dict) and isinstance(before, dict)):
        allowed = f"only {', '.join(editable)} can" if editable else "nothing here can"
        raise field_error({".".join(map(str, path)): f"this cannot be edited; {allowed}"})
    merged = {
        name: value for name, value in before.items() if not may_edit(editable, (*path, name))
    }
    for name, value in edit.items():
        if name in before:
            merged[name] = confined(editable, before[name], value, (*path, name))
        else:
            merged[name] = value
    return merged
