"""Comparing two outputs on the fields that matter. With none named, all do."""

from collections.abc import Sequence

from batonpass.memory.words import stems
from batonpass.protocol.values import Json, pick

_PROSE = 60  # Characters, beyond which two right answers need not be the same.


def pairs(one: Json, other: Json, matters: Sequence[str]) -> dict[str, tuple[Json, Json]]:
    if not (isinstance(one, dict) and isinstance(other, dict)):
        return {"text": (one, other)}
    fields = matters or [name for name in {**one, **other} if name != "confidence"]
    return {field: (pick(one, field.split(".")), pick(other, field.split("."))) for field in fields}


def _tidied(value: Json) -> Json:
    return value.split() if isinstance(value, str) else value


def differing(one: Json, other: Json, matters: Sequence[str]) -> list[str]:
    return [
        field for field, (a, b) in pairs(one, other, matters).items() if _tidied(a) != _tidied(b)
    ]


def agreement(one: Json, other: Json, matters: Sequence[str]) -> float:
    """From 0 to 1, for the field that agrees least. Prose agrees by the share of words that it has
    in common.

    That is blind to meaning, so it may only be a signal that reviews calibrate, and never a
    verdict.
    """

    def alike(a: Json, b: Json) -> float:
        if not (isinstance(a, str) and isinstance(b, str) and max(len(a), len(b)) > _PROSE):
            return float(_tidied(a) == _tidied(b))
        first, second = set(stems(a)), set(stems(b))
        return 2 * len(first & second) / max(len(first) + len(second), 1)

    return min((alike(a, b) for a, b in pairs(one, other, matters).values()), default=1)
