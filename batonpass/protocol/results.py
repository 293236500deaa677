"""A call's result as the ledger keeps it.

Once an effect has happened, its result is kept even if it is wrong.
"""

from dataclasses import dataclass
from typing import TypeAlias

from batonpass.protocol.values import Json

_UNUSABLE, _UNCHECKED = "$unusable", "$unchecked"


@dataclass(frozen=True)
class Valid:
    value: Json


@dataclass(frozen=True)
class Unchecked:
    """Its type has yet to accept it. `done` are the validators that it has been through."""

    value: Json
    done: frozenset[str] = frozenset()
    secondhand: bool = False  # An agent or memory had a part in it, so it is no known origin.


@dataclass(frozen=True)
class Unusable:
    """It could not be kept."""

    reason: str
    cause: str | None = None


Kept: TypeAlias = Valid | Unchecked | Unusable


def to_stored(kept: Kept) -> Json:
    match kept:
        case Unusable():
            return {_UNUSABLE: kept.reason, "cause": kept.cause}
        case Unchecked(secondhand=True):
            return {_UNCHECKED: kept.value, "done": sorted(kept.done), "secondhand": True}
        case Unchecked():
            return {_UNCHECKED: kept.value, "done": sorted(kept.done)}
    if isinstance(kept.value, dict) and kept.value.keys() & {_UNUSABLE, _UNCHECKED}:
        return {_UNCHECKED: kept.value, "done": ["*"]}  # Or its own fields would be taken for ours.
    return kept.value


def from_stored(stored: Json) -> Kept:
    if isinstance(stored, dict) and _UNUSABLE in stored:
        return Unusable(stored[_UNUSABLE], stored.get("cause"))
    if isinstance(stored, dict) and _UNCHECKED in stored:
        return Unchecked(
            stored[_UNCHECKED], frozenset(stored["done"]), stored.get("secondhand", False)
        )
    return Valid(stored)
