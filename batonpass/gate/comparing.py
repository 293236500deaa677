"""Comparing two outputs on the fields that matter, or on all fields if none is named."""

from collections.abc import Sequence

from batonpass.memory.words import stems
from batonpass.protocol.values import Json, pick

_PROSE = 60  # Characters, beyond which two right answers need not be the same.


def pairs(one: Json, other: Json, matters: Sequence[str]) -> dict[str, tuple[Json, Json]]:
    """The two outputs' values, side by side, for each field that matters."""
    if not (isinstance(one, dict) and isinstance(other, dict)):
        return {"text": (one, other)}
    fields = matters or [name for name in {**one, **other} if name != "confidence"]
    return {field: (pick(one, field.split(".")), pick(other, field.split("."))) for field in fields}


def _is_same(one: Json, other: Json) -> bool:
    if isinstance(one, str) and isinstance(other, str):
        return one.split() == other.split()
    return bool(one == other)


def differing(one: Json, other: Json, matters: Sequence[str]) -> list[str]:
    """The fields that matter and that differ by more than white space."""
    compared = pairs(one, other, matters)
    return [field for field, (a, b) in compared.items() if not _is_same(a, b)]


def agreement(one: Json, other: Json, matters: Sequence[str]) -> float:
    """How far two outputs agree, from 0 to 1, on the field that agrees least.

    Prose agrees by the share of words in common. That is blind to meaning, so use the result only
    as a signal that reviews calibrate, and never as a verdict.
    """
    return min((_similarity(a, b) for a, b in pairs(one, other, matters).values()), default=1)


def _similarity(one: Json, other: Json) -> float:
    are_texts = isinstance(one, str) and isinstance(other, str)
    if not are_texts or max(len(one), len(other)) <= _PROSE:
        return float(_is_same(one, other))
    first, second = set(stems(one)), set(stems(other))
    return 2 * len(first & second) / max(len(first) + len(second), 1)
