"""Line charts of shares and bar charts of amounts, as SVG that needs no script, font or stylesheet."""

import math
from collections.abc import Callable, Mapping, Sequence
from html import escape

_COLOURS = ("#2563eb", "#d97706", "#0d9488", "#9333ea")
_REST = "#9aa3b2"
_DASHES = ("none", "7 4", "2 3", "10 3 2 3")
_WIDTH, _HEIGHT, _LEFT, _TOP, _PLOT = 640, 250, 50, 56, 160
_INK = "#7b8494"  # Legible on light and on dark.

# Title, labels along the bottom, lines.
Panel = tuple[str, Sequence[str], Mapping[str, Sequence[float | None]]]


def _text(x: float, y: float, text: str, anchor: str = "start", more: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}" fill="{_INK}"{more}>{escape(text)}</text>'


def _panel(title: str, labels: Sequence[str], lines: Mapping[str, Sequence[float | None]]) -> str:
    highest = max(
        (value for values in lines.values() for value in values if value is not None), default=1
    )
    top = next(limit for limit in (0.1, 0.2, 0.5, 1, highest) if highest <= limit)
    step = (_WIDTH - _LEFT - 80) / max(len(labels) - 1, 1)

    def x(place: int) -> float:
        return _LEFT + 30 + place * step

    def y(value: float) -> float:
        return _TOP + _PLOT * (1 - value / top)

    parts = [_text(8, 18, title, more=' font-weight="bold" font-size="14"')]
    for value in (0, top / 2, top):
        parts.append(
            f'<path d="M{_LEFT} {y(value):.0f}H{_WIDTH - 10}" stroke="{_INK}" opacity=".3"/>'
        )
        parts.append(_text(_LEFT - 6, y(value) + 4, f"{value:.0%}", "end"))
    every = -(-len(labels) // 8) or 1
    parts += [
        _text(x(at), _TOP + _PLOT + 20, label[:14], "middle")
        for at, label in enumerate(labels)
        if not at % every
    ]
    for number, (name, values) in enumerate(lines.items()):
        colour, left = _COLOURS[number % 4], _LEFT + 180 * number
        pen = f'fill="none" stroke="{colour}" stroke-width="2.5" stroke-dasharray="{_DASHES[number % 4]}"'
        points = [(x(at), y(value)) for at, value in enumerate(values) if value is not None]
        parts.append(
            f'<polyline points="{" ".join(f"{a:.1f},{b:.1f}" for a, b in points)}" {pen}/>'
        )
        parts += [
            f'<circle cx="{a:.1f}" cy="{b:.1f}" r="3" fill="{colour}"/>'
            for a, b in points
            if len(points) < 16
        ]
        parts += [f'<path d="M{left} 36h24" {pen}/>', _text(left + 30, 40, name)]
    return "".join(parts)


def chart(panels: Sequence[Panel]) -> str:
    body = "".join(
        f'<g transform="translate(0 {n * _HEIGHT})">{_panel(*panel)}</g>'
        for n, panel in enumerate(panels)
    )
    return _svg("; ".join(panel[0] for panel in panels), _HEIGHT * len(panels), body)


def bars(
    title: str,
    labels: Sequence[str],
    stacks: Mapping[str, Sequence[float]],
    write: Callable[[float], str],
) -> str:
    """A bar for each label, in up to five parts. The fifth is grey, for "the rest"."""
    highest = max(map(sum, zip(*stacks.values(), strict=True)), default=0) or 1
    top = next(
        limit
        for step in (1, 2, 4, 6, 8, 10)
        if highest <= (limit := step * 10 ** math.floor(math.log10(highest)))
    )
    left, bottom = _LEFT + 20, 12 + _PLOT
    step, parts = (_WIDTH - left - 10) / len(labels), []
    for value in (0, top / 2, top):
        y = bottom - _PLOT * value / top
        parts.append(f'<path d="M{left} {y:.0f}H{_WIDTH - 10}" stroke="{_INK}" opacity=".3"/>')
        parts.append(_text(left - 6, y + 4, write(value), "end"))
    for at, label in enumerate(labels):
        x, y = left + at * step, float(bottom)
        if at % math.ceil(len(labels) / 8) == 0:
            parts.append(_text(x + step / 2, bottom + 18, label, "middle"))
        for colour, (name, values) in zip(bar_colours(stacks), stacks.items(), strict=True):
            height = _PLOT * values[at] / top
            y -= height
            box = f'x="{x + step * 0.15:.1f}" y="{y:.1f}" width="{step * 0.7:.1f}" height="{height:.1f}"'
            if height:
                parts.append(
                    f'<rect {box} fill="{colour}"><title>{escape(f"{name}: {write(values[at])}")}</title></rect>'
                )
    return _svg(title, bottom + 26, "".join(parts))


def bar_colours(stacks: Mapping[str, object]) -> Sequence[str]:
    return (*_COLOURS, _REST)[: len(stacks)]


def _svg(title: str, height: int, body: str) -> str:
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {height}" role="img" '
        f'aria-label="{escape(title)}" font-family="sans-serif" font-size="12">{body}</svg>'
    )
