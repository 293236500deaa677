"""The values that are written in a plain function, which are its author's own."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from types import CodeType
from typing import Any

_DEPTH = 8


def literals_of(function: Callable[..., Any]) -> list[str]:
    """The strings and integers in a function's body, and in the constants that it names."""
    function = inspect.unwrap(function)
    if not inspect.isfunction(function):
        return []
    codes = list(_codes(function.__code__))
    named = [function.__globals__.get(name) for code in codes for name in code.co_names]
    enclosed = list(inspect.getclosurevars(function).nonlocals.values())
    return list(_texts([[code.co_consts for code in codes], named, enclosed], _DEPTH))


def _codes(code: CodeType) -> Iterator[CodeType]:
    """A code object and those nested in it, such as a comprehension's."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)


def _texts(value: object, depth: int) -> Iterator[str]:
    if isinstance(value, str | int):
        yield str(value)
    elif depth and isinstance(value, Mapping):
        yield from _texts(list(value.items()), depth - 1)
    elif depth and isinstance(value, list | tuple | set | frozenset):
        for inner in value:
            yield from _texts(inner, depth - 1)
