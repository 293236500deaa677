"""The labels that Word shows before numbered paragraphs.

A document holds only the rules by which Word counts them.
"""

import re
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, NamedTuple

from batonpass.reading.office import numeral

W = "{http://schemas.openxmlformats.org/wordprocessingml/2006/main}"
_STYLES = {"lowerLetter": "a", "upperLetter": "A", "lowerRoman": "i", "upperRoman": "I"}
_MAX_INHERITANCE = 20


@dataclass(frozen=True)
class _Level:
    start: int
    format: str
    pattern: str  # Such as "%1.%2", for the first two levels' numbers.
    style: str | None  # Paragraphs of this style are at this level without saying so.
    is_legal: bool  # Whether the levels above are shown in digits too.


class _ListRules(NamedTuple):
    definition: str | None  # The id of its abstract definition.
    levels: dict[int, _Level]
    restarts: set[int]  # The levels at which it starts counting anew.


def value_of(element: Any, *path: str) -> str | None:
    """The `w:val` of the element at `path`: "" if it has none, and None if it is missing."""
    if element is None:
        return None
    found = element.find("/".join(W + name for name in path))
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
    """Counts numbered paragraphs. Call `label` with a document's paragraphs in order.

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
        """A label such as "4.2", or None for a bullet or a paragraph that is in no list."""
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
        """A numbering property of the paragraph, or else of its style or that style's bases."""
        owner = paragraph
        parent = value_of(paragraph, "pPr", "pStyle")
        for _ in range(_MAX_INHERITANCE):
            found = value_of(owner, "pPr", "numPr", name)
            if found is not None or parent not in self._styles:
                return found
            owner = self._styles[parent]
            parent = value_of(owner, "basedOn")
        return None

    def _read_rules(self, id: str) -> _ListRules:
        definition = value_of(self._lists[id], "abstractNumId")
        if linked := value_of(self._definitions.get(definition), "numStyleLink"):
            owner = value_of(self._styles.get(linked), "pPr", "numPr", "numId")
            definition = value_of(self._lists.get(owner), "abstractNumId")
        levels = {}
        if definition in self._definitions:
            levels = _levels(self._definitions[definition].iter(f"{W}lvl"))
        levels |= _levels(self._lists[id].iter(f"{W}lvl"))
        restarts = set()
        for override in self._lists[id].iter(f"{W}lvlOverride"):
            depth = int(override.get(f"{W}ilvl", 0))
            start = value_of(override, "startOverride")
            if start and depth in levels:
                levels[depth] = replace(levels[depth], start=int(start))
                restarts.add(depth)
        return _ListRules(definition, levels, restarts)


def _label(levels: dict[int, _Level], counts: dict[int, int], depth: int) -> str | None:
    def number(place: re.Match[str]) -> str:
        shown = int(place[1]) - 1
        if shown not in counts or shown not in levels:
            return ""
        if levels[shown].format == "decimalZero":
            return f"{counts[shown]:02}"
        style = "1" if levels[depth].is_legal else _STYLES.get(levels[shown].format, "1")
        return numeral(counts[shown], style)

    if levels[depth].format == "bullet":
        return None
    return re.sub(r"%(\d)", number, levels[depth].pattern)
