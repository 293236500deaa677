"""Which parts of a value a reviewer may change."""

from collections.abc import Sequence

from batonpass.protocol.values import Json, misfit

Path = tuple[str | int, ...]


def may_edit(editable: Sequence[str] | None, path: Path) -> bool:
    """Whether all that is at a path may change."""
    return editable is None or any(path[: len(allowed)] == allowed for allowed in _paths(editable))


def leads_to_editable(editable: Sequence[str] | None, path: Path) -> bool:
    return may_edit(editable, path) or any(allowed[: len(path)] == path for allowed in _paths(editable or []))


def _paths(editable: Sequence[str]) -> list[Path]:
    return [tuple(path.split(".")) for path in editable]


def confined(editable: Sequence[str] | None, before: Json, edit: Json, path: Path = ()) -> Json:
    """The edit, with what it left out of the fixed fields put back. It may not change one of them."""
    if may_edit(editable, path) or edit == before:
        return edit
    if not (isinstance(edit, dict) and isinstance(before, dict)):
        allowed = f"only {', '.join(editable)} can" if editable else "nothing here can"
        raise misfit({".".join(map(str, path)): f"this cannot be edited; {allowed}"})
    fixed = {name: value for name, value in before.items() if not may_edit(editable, (*path, name))}
    return fixed | {
        name: confined(editable, before[name], value, (*path, name)) if name in before else value
        for name, value in edit.items()
    }
