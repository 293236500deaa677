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
    return list(_members(old, new, []))


def apply(checkpoint: dict[str, Json], patch: list[Edit]) -> None:
    for operation, (*way, last), value in patch:
        holder: Json = checkpoint
        for part in way:
            holder = holder[part]
        if operation == "drop":
            del holder[last]
        elif operation == "shift":
            del holder[last][:value]
        elif isinstance(last, int):
            holder[last : last + 1] = [value]
        else:
            holder[last] = value


def _same(old: Json, new: Json) -> bool:
    """Python takes 1, 1.0 and True for equal."""
    return old is new or (bool(old == new) and to_json(old) == to_json(new))


def _members(old: dict[str, Json], new: dict[str, Json], path: Path) -> Iterator[Edit]:
    yield from (("drop", [*path, key], None) for key in old if key not in new)
    for key, value in new.items():
        before, place = old.get(key), [*path, key]
        if key in old and _same(before, value):
            continue
        if isinstance(before, dict) and isinstance(value, dict) and _is_ours(place):
            yield from _members(before, value, place)
        elif isinstance(before, list) and isinstance(value, list):
            yield from _items(before, value, place)
        else:
            yield "set", place, value


def _is_ours(path: Path) -> bool:
    """Users' objects are replaced whole, so that their keys keep their order."""
    match path:
        case [name]:
            return name != "input"
        case ["active", _] | ["active", _, "attempt" | "payload"]:
            return True
    return False


def _items(old: list[Json], new: list[Json], path: Path) -> Iterator[Edit]:
    """A queue loses items at its front and gains them at its end.

    Any other list changes in place.
    """
    for gone in range(1, min(len(old), _MAX_SHIFT)):
        if [old[gone]] == new[:1] and _same(old[gone:], new[: len(old) - gone]):
            yield "shift", path, gone
            yield from (("set", [*path, at], new[at]) for at in range(len(old) - gone, len(new)))
            return
    if len(new) < len(old):
        yield "set", path, new
    else:
        yield from (("set", [*path, at], new[at]) for at in _changed(old, new, 0, len(new)))


def _changed(old: list[Json], new: list[Json], start: int, end: int) -> Iterator[int]:
    if _same(old[start:end], new[start:end]):
        return
    if end - start == 1:
        yield start
    else:
        yield from _changed(old, new, start, middle := (start + end) // 2)
        yield from _changed(old, new, middle, end)
