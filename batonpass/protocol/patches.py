"""What changed between two checkpoints, so that a commit need not grow with its run."""

from collections.abc import Iterator
from typing import Literal, TypeAlias

from pydantic_core import to_json

from batonpass.protocol.values import Json

Path: TypeAlias = list[str | int]
# `set` puts a value at a path, which may be just past a list's end. `drop` removes a key.
# `shift` removes so many items from the front of a list.
Edit: TypeAlias = tuple[Literal["set", "drop", "shift"], Path, Json]
_MAX_SHIFT = 16


def between(old: dict[str, Json], new: dict[str, Json]) -> list[Edit]:
    return list(_object_edits(old, new, []))


def apply(checkpoint: dict[str, Json], patch: list[Edit]) -> None:
    for operation, (*parents, last), value in patch:
        container: Json = checkpoint
        for part in parents:
            container = container[part]
        if operation == "drop":
            del container[last]
        elif operation == "shift":
            del container[last][:value]
        elif isinstance(last, int):
            container[last : last + 1] = [value]
        else:
            container[last] = value


def _same(old: Json, new: Json) -> bool:
    """Whether two values are the same JSON. Python takes 1, 1.0 and True for equal."""
    return old is new or (bool(old == new) and to_json(old) == to_json(new))


def _object_edits(old: dict[str, Json], new: dict[str, Json], path: Path) -> Iterator[Edit]:
    for key in old:
        if key not in new:
            yield "drop", [*path, key], None
    for key, value in new.items():
        before = old.get(key)
        place = [*path, key]
        if key in old and _same(before, value):
            continue
        if isinstance(before, dict) and isinstance(value, dict) and _is_ours(place):
            yield from _object_edits(before, value, place)
        elif isinstance(before, list) and isinstance(value, list):
            yield from _list_edits(before, value, place)
        else:
            yield "set", place, value


def _is_ours(path: Path) -> bool:
    """Whether the object at a path is the engine's own, and so is patched key by key.

    Users' objects are replaced whole, so that their keys keep their order.
    """
    match path:
        case [name]:
            return name != "input"
        case ["active", _] | ["active", _, "attempt" | "payload"]:
            return True
    return False


def _list_edits(old: list[Json], new: list[Json], path: Path) -> Iterator[Edit]:
    """The edits to a list.

    A queue loses items at its front and gains them at its end. Any other list changes in place.
    """
    for gone in range(1, min(len(old), _MAX_SHIFT)):
        if [old[gone]] == new[:1] and _same(old[gone:], new[: len(old) - gone]):
            yield "shift", path, gone
            for at in range(len(old) - gone, len(new)):
                yield "set", [*path, at], new[at]
            return
    if len(new) < len(old):
        yield "set", path, new
    else:
        for at in _changed_indexes(old, new, 0, len(new)):
            yield "set", [*path, at], new[at]


def _changed_indexes(old: list[Json], new: list[Json], start: int, end: int) -> Iterator[int]:
    if _same(old[start:end], new[start:end]):
        return
    if end - start == 1:
        yield start
    else:
        middle = (start + end) // 2
        yield from _changed_indexes(old, new, start, middle)
        yield from _changed_indexes(old, new, middle, end)
