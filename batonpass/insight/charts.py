"""Line charts of shares and bar charts of amounts, as SVG with no script, font or stylesheet."""

import math
from collections.abc import Callable, Mapping, Sequence
from html import escape

_COLOURS = ("#2563eb", "#d97706", "#0d9488", "#9333ea")
_REST = "#9aa3b2"
_DASHES = ("none", "7 4", "2 3", "10 3 2 3")
_WIDTH = 640
_HEIGHT = 250  # Of one panel.
_LEFT = 50
_TOP = 56
_PLOT = 160  # The height of the plotted area.
_MAX_LABELS = 8
_INK = "#7b8494"  # Legible on light and on dark.

# Title, labels along the bottom, lines.
Panel = tuple[str, Sequence[str], Mapping[str, Sequence[float | None]]]


def _text(x: float, y: float, text: str, anchor: str = "start", more: str = "") -> str:
    attributes = f'x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}" fill="{_INK}"{more}'
    return f"<text {attributes}>{escape(text)}</text>"


def _gridline(left: int, y: float, label: str) -> str:
    line = f'<path d="M{left} {y:.0f}H{_WIDTH - 10}" stroke="{_INK}" opacity=".3"/>'
    return line + _text(left - 6, y + 4, label, "end")


def _is_label_shown(index: int, count: int) -> bool:
    return index % math.ceil(count / _MAX_LABELS) == 0


def _panel(title: str, labels: Sequence[str], lines: Mapping[str, Sequence[float | None]]) -> str:
    highest = max(
        (value for values in lines.values() for value in values if value is not None), default=1
    )
    top = next(limit for limit in (0.1, 0.2, 0.5, 1, highest) if highest <= limit)
    step = (_WIDTH - _LEFT - 80) / max(len(labels) - 1, 1)

    def x(index: int) -> float:
        return _LEFT + 30 + index * step

    def y(value: float) -> float:
        return _TOP + _PLOT * (1 - value / top)

    parts = [_text(8, 18, title, more=' font-weight="bold" font-size="14"')]
    for value in (0, top / 2, top):
        parts.append(_gridline(_LEFT, y(value), f"{value:.0%}"))
    for at, label in enumerate(labels):
        if _is_label_shown(at, len(labels)):
            parts.append(_text(x(at), _TOP + _PLOT + 20, label[:14], "middle"))
    for number, (name, values) in enumerate(lines.items()):
        points = [(x(at), y(value)) for at, value in enumerate(values) if value is not None]
        parts.append(_line(number, name, points))
    return "".join(parts)


def _line(number: int, name: str, points: list[tuple[float, float]]) -> str:
    """A panel's nth line, and its entry in the legend."""
    colour = _COLOURS[number % len(_COLOURS)]
    dashes = _DASHES[number % len(_DASHES)]
    pen = f'fill="none" stroke="{colour}" stroke-width="2.5" stroke-dasharray="{dashes}"'
    coordinates = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
    parts = [f'<polyline points="{coordinates}" {pen}/>']
    if len(points) < 16:
        parts += [f'<circle cx="{x:.1f}" cy="{y:.1f}" r="3" fill="{colour}"/>' for x, y in points]
    left = _LEFT + 180 * number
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
    magnitude = 10 ** math.floor(math.log10(highest))
    limits = [factor * magnitude for factor in (1, 2, 4, 6, 8, 10)]
    top = next(limit for limit in limits if highest <= limit)
    left = _LEFT + 20
    bottom = 12 + _PLOT
    step = (_WIDTH - left - 10) / len(labels)
    parts = []
    for value in (0, top / 2, top):
        parts.append(_gridline(left, bottom - _PLOT * value / top, write(value)))
    for at, label in enumerate(labels):
        x, y = left + at * step, float(bottom)
        if _is_label_shown(at, len(labels)):
            parts.append(_text(x + step / 2, bottom + 18, label, "middle"))
        for colour, (name, values) in zip(bar_colours(stacks), stacks.items(), strict=True):
            height = _PLOT * values[at] / top
            y -= height
            if height:
                corner = f'x="{x + step * 0.15:.1f}" y="{y:.1f}"'
                size = f'width="{step * 0.7:.1f}" height="{height:.1f}"'
                tooltip = escape(f"{name}: {write(values[at])}")
                parts.append(
                    f'<rect {corner} {size} fill="{colour}"><title>{tooltip}</title></rect>'
                )
    return _svg(title, bottom + 26, "".join(parts))


def bar_colours(stacks: Mapping[str, object]) -> Sequence[str]:
    return (*_COLOURS, _REST)[: len(stacks)]


def _svg(title: str, height: int, body: str) -> str:
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {height}" role="img" '
        f'aria-label="{escape(title)}" font-family="sans-serif" font-size="12">{body}</svg>'
    )
