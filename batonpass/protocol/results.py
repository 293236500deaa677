"""A call's result as the ledger keeps it.

Once an effect has happened, its result is kept even if it is wrong.
"""

from dataclasses import dataclass
from typing import TypeAlias

from batonpass.protocol.values import Json

_UNUSABLE = "$unusable"
_UNCHECKED = "$unchecked"


@dataclass(frozen=True)
class Valid:
    """A result that its type has accepted."""

    value: Json


@dataclass(frozen=True)
class Unchecked:
    """A result that its type has yet to accept."""

    value: Json
    done: frozenset[str] = frozenset()  # The validators that the value has been through.
    # An agent or memory had a part in the value, so it is no known origin.
    secondhand: bool = False


@dataclass(frozen=True)
class Unusable:
    """Stands for a result that could not be kept."""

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
        # Wrapped, or the value's own fields would be taken for these keys.
        return {_UNCHECKED: kept.value, "done": ["*"]}
    return kept.value


def from_stored(stored: Json) -> Kept:
    if isinstance(stored, dict) and _UNUSABLE in stored:
        return Unusable(stored[_UNUSABLE], stored.get("cause"))
    if isinstance(stored, dict) and _UNCHECKED in stored:
        return Unchecked(
            stored[_UNCHECKED], frozenset(stored["done"]), stored.get("secondhand", False)
        )
    return Valid(stored)
