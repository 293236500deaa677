"""Where two outputs differ, and whether each difference is exact or only in wording.

Prose is not judged here: that is left to `judging`.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from batonpass.gate.comparing import pairs
from batonpass.machine.engine.views import as_text
from batonpass.protocol.values import Json, leaves

_ONE_WORD = re.compile(r"[!-~]{0,60}")


@dataclass(frozen=True)
class Mismatch:
    field: str
    found: Json
    expected: Json
    is_prose: bool  # If so, the two may say the same in other words.

    @property
    def texts(self) -> tuple[str, str]:
        return _as_text(self.found), _as_text(self.expected)


def _as_text(value: Json) -> str:
    return value if isinstance(value, str) else as_text(value, 10**6)


def mismatches(
    output: Json, expected: Json, matters: Sequence[str], schema: Json
) -> list[Mismatch]:
    """Lists where an output differs from the expected one, ignoring whitespace.

    A text is prose unless it is one of the schema's choices, or both are single words, such as ids.
    """
    if isinstance(output, str) and isinstance(expected, str):
        if output.split() == expected.split():
            return []
        return [Mismatch("text", output, expected, is_prose=True)]
    choices = set(_choices(schema))
    return [
        mismatch
        for field, (found, wanted) in pairs(output, expected, matters).items()
        for mismatch in _within(field, found, wanted, choices)
    ]


def _within(field: str, found: Json, expected: Json, choices: set[str]) -> Iterator[Mismatch]:
    if isinstance(found, dict) and isinstance(expected, dict):
        for name in {**expected, **found}:
            yield from _within(f"{field}.{name}", found.get(name), expected.get(name), choices)
    elif isinstance(found, list) and isinstance(expected, list) and len(found) == len(expected):
        for at, pair in enumerate(zip(found, expected, strict=True)):
            yield from _within(f"{field}.{at}", *pair, choices)
    elif isinstance(found, str) and isinstance(expected, str) and found.split() == expected.split():
        return
    elif found != expected:
        is_alike = type(found) is type(expected)
        texts = [
            leaf
            for leaf in leaves([found, expected])
            if isinstance(leaf, str) and leaf not in choices
        ]
        is_prose = is_alike and not all(map(_ONE_WORD.fullmatch, texts))
        yield Mismatch(field, found, expected, is_prose)


def _choices(schema: Json) -> Iterator[str]:
    if isinstance(schema, list):
        for part in schema:
            yield from _choices(part)
    elif isinstance(schema, dict):
        listed = [schema.get("const")]
        if isinstance(schema.get("enum"), list):
            listed += schema["enum"]
        yield from (choice for choice in listed if isinstance(choice, str))
        yield from _choices(list(schema.values()))
