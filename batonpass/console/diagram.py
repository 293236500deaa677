"""A machine as a column of states, with arcs for the arrows that skip or go back."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from batonpass.machine.compile import graph
from batonpass.protocol.plan import END, REJECTED, Plan

_WIDTH = 340
_BOX_WIDTH = 150
_BOX_HEIGHT = 30
_ROW_HEIGHT = 50
_LEFT = (_WIDTH - _BOX_WIDTH) // 2


@dataclass(frozen=True)
class StateBox:
    name: str
    x: int
    y: int
    radius: int
    visits: int
    css_class: str


@dataclass(frozen=True)
class Diagram:
    height: int
    boxes: list[StateBox]
    lines: list[tuple[str, bool]]  # An SVG path, and whether the run went that way.


def draw(plan: Plan, path: Sequence[str], current: Sequence[str]) -> Diagram:
    """Lays out a plan. `path` is the states that the run has entered, in order."""
    arrows = graph.arrows(plan)
    kinds = {step.name: step.kind for step in graph.states_of(plan)}
    for end in (END, REJECTED):
        if any(arrow.target == end for arrow in arrows):
            kinds[end] = "wait"
    tops = {name: 4 + _ROW_HEIGHT * at for at, name in enumerate(kinds)}

    taken = set(pairwise(path))
    lines = []
    for origin, target in dict.fromkeys((arrow.origin, arrow.target) for arrow in arrows):
        lines.append((_arrow_path(tops[origin], tops[target]), (origin, target) in taken))
    lines.sort(key=lambda line: line[1])  # The lines that the run took are drawn on top.

    visits = Counter(path)
    boxes = []
    for name, top in tops.items():
        radius = _BOX_HEIGHT // 2 if kinds[name] in ("agent", "classify") else 4
        if name in current:
            css_class = "current"
        elif visits[name]:
            css_class = "taken"
        else:
            css_class = ""
        boxes.append(StateBox(name, _LEFT, top, radius, visits[name], css_class))
    return Diagram(_ROW_HEIGHT * len(tops) - 10, boxes, lines)


def _arrow_path(start: int, end: int) -> str:
    """Returns the SVG path between two boxes, given the top of each.

    It is straight to the next box, an arc on the right to a later one, and otherwise on the left.
    """
    if end - start == _ROW_HEIGHT:
        return f"M{_WIDTH // 2} {start + _BOX_HEIGHT}V{end - 2}"
    bulge = min(26 + abs(end - start) // 4, 118)
    if end > start:
        side = _LEFT + _BOX_WIDTH
        control = side + bulge
        tip = side + 2
    else:
        side = _LEFT
        control = side - bulge
        tip = side - 2
    return f"M{side} {start + 19}C{control} {start + 24} {control} {end + 6} {tip} {end + 11}"
