"""The labels that Word shows before numbered paragraphs.

Its file holds only the rules by which it counts them.
"""

import re
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from batonpass.reading.office import numeral

W = "{http://schemas.openxmlformats.org/wordprocessingml/2006/main}"
_STYLES = {"lowerLetter": "a", "upperLetter": "A", "lowerRoman": "i", "upperRoman": "I"}
_MAX_INHERITANCE = 20


@dataclass(frozen=True)
class _Level:
    start: int
    format: str
    pattern: str  # Such as "%1.%2", for the first two levels' numbers.
    style: str | None  # That of the paragraphs which are at this level without saying so.
    is_legal: bool  # Whether the levels above are shown in digits too.


def value_of(element: Any, *path: str) -> str | None:
    found = None if element is None else element.find("/".join(W + name for name in path))
    return None if found is None else str(found.get(f"{W}val", ""))


def _levels(elements: Any) -> dict[int, _Level]:
    return {
        int(level.get(f"{W}ilvl", 0)): _Level(
            start=int(value_of(level, "start") or 0),
            format=value_of(level, "numFmt") or "decimal",
            pattern=value_of(level, "lvlText") or "",
            style=value_of(level, "pStyle"),
            is_legal=value_of(level, "isLgl") not in (None, "0", "false"),
        )
        for level in elements
    }


class Numbering:
    """Give it a document's paragraphs in order.

    Lists with one definition share a count, unless one restarts it.
    """

    def __init__(self, numbering: Any, styles: Any) -> None:
        self._styles = (
            {} if styles is None else {s.get(f"{W}styleId"): s for s in styles.iter(f"{W}style")}
        )
        self._lists = {found.get(f"{W}numId"): found for found in numbering.iter(f"{W}num")}
        self._definitions = {
            found.get(f"{W}abstractNumId"): found for found in numbering.iter(f"{W}abstractNum")
        }
        self._rules = cache(self._read_rules)
        self._counts: dict[str | None, dict[int, int]] = {}
        self._begun: set[tuple[str, int]] = set()

    def label(self, paragraph: Any) -> str | None:
        """None for a bullet, and for a paragraph that is in no list."""
        style = value_of(paragraph, "pPr", "pStyle")
        id = self._inherited(paragraph, "numId")
        if id is None or id not in self._lists:
            return None
        definition, levels, restarts = self._rules(id)
        of_style = next(
            (depth for depth, level in levels.items() if style and level.style == style), 0
        )
        depth = int(self._inherited(paragraph, "ilvl") or of_style)
        if depth not in levels:
            return None
        counts = self._counts.setdefault(definition, {})
        if depth in restarts and (id, depth) not in self._begun:
            counts.pop(depth, None)
        self._begun.add((id, depth))
        counts[depth] = counts[depth] + 1 if depth in counts else levels[depth].start
        for other in levels:
            if other > depth:
                counts.pop(other, None)
            elif other < depth:
                counts.setdefault(other, levels[other].start)
        return _label(levels, counts, depth)

    def _inherited(self, paragraph: Any, name: str) -> str | None:
        """A numbering property of the paragraph, or else of its style or one that it is based on."""
        owner, parent = paragraph, value_of(paragraph, "pPr", "pStyle")
        for _ in range(_MAX_INHERITANCE):
            if (
                found := value_of(owner, "pPr", "numPr", name)
            ) is not None or parent not in self._styles:
                return found
            owner = self._styles[parent]
            parent = value_of(owner, "basedOn")
        return None

    def _read_rules(self, id: str) -> tuple[str | None, dict[int, _Level], set[int]]:
        """A list's definition, its levels, and those of them at which it starts counting anew."""
        definition = value_of(self._lists[id], "abstractNumId")
        if linked := value_of(self._definitions.get(definition), "numStyleLink"):
            owner = value_of(self._styles.get(linked), "pPr", "numPr", "numId")
            definition = value_of(self._lists.get(owner), "abstractNumId")
        levels = (
            _levels(self._definitions[definition].iter(f"{W}lvl"))
            if definition in self._definitions
            else {}
        )
        levels |= _levels(self._lists[id].iter(f"{W}lvl"))
        restarts = set()
        for override in self._lists[id].iter(f"{W}lvlOverride"):
            depth, start = int(override.get(f"{W}ilvl", 0)), value_of(override, "startOverride")
            if start and depth in levels:
                levels[depth] = replace(levels[depth], start=int(start))
                restarts.add(depth)
        return definition, levels, restarts


def _label(levels: dict[int, _Level], counts: dict[int, int], depth: int) -> str | None:
    def number(place: re.Match[str]) -> str:
        shown = int(place[1]) - 1
        if shown not in counts or shown not in levels:
            return ""
        if levels[shown].format == "decimalZero":
            return f"{counts[shown]:02}"
        return numeral(
            counts[shown], "1" if levels[depth].is_legal else _STYLES.get(levels[shown].format, "1")
        )

    if levels[depth].format == "bullet":
        return None
    return re.sub(r"%(\d)", number, levels[depth].pattern)
