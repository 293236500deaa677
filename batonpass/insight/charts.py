"""ModelClient charts of shares, as SVG that needs no script, font or stylesheet."""

from collections.abc import Mapping, Sequence
from html import escape

_COLOURS = ("#2563eb", "#d97706", "#0d9488", "#9333ea")
_DASHES = ("none", "7 4", "2 3", "10 3 2 3")
_WIDTH, _HEIGHT, _LEFT, _TOP, _PLOT = 640, 250, 50, 56, 160
_INK = "#7b8494"  # Legible on light and on dark.

Panel = tuple[str, Sequence[str], Mapping[str, Sequence[float | None]]]  # Title, labels along the bottom, lines.


def _text(x: float, y: float, text: str, anchor: str = "start", more: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}" fill="{_INK}"{more}>{escape(text)}</text>'


def _panel(title: str, labels: Sequence[str], lines: Mapping[str, Sequence[float | None]]) -> str:
    highest = max((value for values in lines.values() for value in values if value is not None), default=1)
    top = next(limit for limit in (0.1, 0.2, 0.5, 1, highest) if highest <= limit)
    step = (_WIDTH - _LEFT - 80) / max(len(labels) - 1, 1)

    def x(place: int) -> float:
        return _LEFT + 30 + place * step

    def y(value: float) -> float:
        return _TOP + _PLOT * (1 - value / top)

    parts = [_text(8, 18, title, more=' font-weight="bold" font-size="14"')]
    for value in (0, top / 2, top):
        parts.append(f'<path d="M{_LEFT} {y(value):.0f}H{_WIDTH - 10}" stroke="{_INK}" opacity=".3"/>')
        parts.append(_text(_LEFT - 6, y(value) + 4, f"{value:.0%}", "end"))
    every = -(-len(labels) // 8) or 1
    parts += [
        _text(x(at), _TOP + _PLOT + 20, label[:14], "middle") for at, label in enumerate(labels) if not at % every
    ]
    for number, (name, values) in enumerate(lines.items()):
        colour, left = _COLOURS[number % 4], _LEFT + 180 * number
        pen = f'fill="none" stroke="{colour}" stroke-width="2.5" stroke-dasharray="{_DASHES[number % 4]}"'
        points = [(x(at), y(value)) for at, value in enumerate(values) if value is not None]
        parts.append(f'<polyline points="{" ".join(f"{a:.1f},{b:.1f}" for a, b in points)}" {pen}/>')
        parts += [f'<circle cx="{a:.1f}" cy="{b:.1f}" r="3" fill="{colour}"/>' for a, b in points if len(points) < 16]
        parts += [f'<path d="M{left} 36h24" {pen}/>', _text(left + 30, 40, name)]
    return "".join(parts)


def chart(panels: Sequence[Panel]) -> str:
    body = "".join(f'<g transform="translate(0 {n * _HEIGHT})">{_panel(*panel)}</g>' for n, panel in enumerate(panels))
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {_HEIGHT * len(panels)}" role="img" '
        f'aria-label="{escape("; ".join(panel[0] for panel in panels))}" '
        f'font-family="sans-serif" font-size="12">{body}</svg>'
    )
