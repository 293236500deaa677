"""A machine as a column of states, with arcs for the arrows that skip or go back."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from batonpass.machine.compile import graph
from batonpass.protocol.plan import END, REJECTED, Plan

WIDTH, BOX, ROW, TALL = 340, 150, 50, 30
_LEFT = (WIDTH - BOX) // 2


@dataclass(frozen=True)
class Diagram:
    height: int
    boxes: list[dict[str, object]]
    lines: list[tuple[str, bool]]  # An SVG path, and whether the run went that way.


def draw(plan: Plan, path: Sequence[str], current: Sequence[str]) -> Diagram:
    """`path` is the states entered, in order."""
    arrows, visits, taken = graph.arrows(plan), Counter(path), set(pairwise(path))
    kinds = {step.name: step.kind for step in graph.states_of(plan)}
    kinds |= {
        end: "wait" for end in (END, REJECTED) if any(arrow.target == end for arrow in arrows)
    }
    tops = {name: 4 + ROW * at for at, name in enumerate(kinds)}
    lines = []
    for origin, target in dict.fromkeys((arrow.origin, arrow.target) for arrow in arrows):
        start, end = tops[origin], tops[target]
        if end - start == ROW:
            shape = f"M{WIDTH // 2} {start + TALL}V{end - 2}"
        else:
            side, reach = (_LEFT + BOX, 1) if end > start else (_LEFT, -1)
            out = side + reach * min(26 + abs(end - start) // 4, 118)
            shape = f"M{side} {start + 19}C{out} {start + 24} {out} {end + 6} {side + 2 * reach} {end + 11}"
        lines.append((shape, (origin, target) in taken))
    boxes: list[dict[str, object]] = [
        {
            "name": name,
            "x": _LEFT,
            "y": top,
            "round": TALL // 2 if kinds[name] in ("agent", "classify") else 4,
            "visits": visits[name],
            "standing": "current" if name in current else "taken" if visits[name] else "",
        }
        for name, top in tops.items()
    ]
    return Diagram(ROW * len(tops) - 10, boxes, sorted(lines, key=lambda line: line[1]))
