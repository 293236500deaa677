"""A PowerPoint presentation as Markdown: a section for each slide, with its notes and comments."""

import io
from collections import Counter
from collections.abc import Iterator
from typing import Any

import pptx

from batonpass.errors import InputError
from batonpass.reading.office import (
    DRAWING,
    FALLBACK,
    MATH,
    drawn_texts,
    equation_text,
    numeral,
    parse_xml,
)
from batonpass.reading.text import Warn, escape_markdown, listed
from batonpass.reading.workbooks import OLE

_NUMERALS = {"alphaLc": "a", "alphaUc": "A", "romanLc": "i", "romanUc": "I"}
_UNREAD = {
    "image": "pictures",
    "video": "films",
    "audio": "sounds",
    "oleObject": "embedded files",
    "package": "embedded files",
    "chartEx": "charts of newer kinds",
}


def read_slides(content: bytes, warn: Warn) -> str:
    if content.startswith(OLE):
        raise InputError("it is encrypted, or is an old PowerPoint file. Save it as a plain .pptx")
    sections, hidden, struck, unread = [], [], list[str](), Counter[str]()
    for number, slide in enumerate(pptx.Presentation(io.BytesIO(content)).slides, 1):
        if slide.element.get("show") in ("0", "false"):
            hidden.append(number)
            continue
        title = slide.shapes.title
        heading = (
            " ".join(" ".join(_blocks(title.element, struck)).split()) if title is not None else ""
        )
        blocks = list(
            _blocks(slide.element, struck, besides=title.element if title is not None else None)
        )
        for link in slide.part.rels.values():
            kind = link.reltype.rpartition("/")[2]
            if kind in _UNREAD:
                unread[_UNREAD[kind]] += 1
            elif not link.is_external:
                blocks += _linked(kind, link.target_part, struck)
        if heading or blocks:
            sections += [
                f"# Slide {number}: {heading}".removesuffix(": "),
                *map(escape_markdown, blocks),
            ]
    if not sections:
        raise InputError("its slides have no text, and pictures are not read")
    if hidden:
        warn(f"hidden slides are left out: {listed(hidden)}")
    if struck:
        warn(f"text that is struck out is left out: {listed(map(repr, struck))}")
    for what, count in unread.items():
        warn(f"{what} are not read, and it has {count}")
    return "\n\n".join(sections)


def _linked(kind: str, part: Any, struck: list[str]) -> list[str]:
    """The text of what a slide keeps in a part of its own."""
    match kind:
        case "notesSlide" if (notes := part.notes_slide.notes_placeholder) is not None:
            return [f"Notes: {block}" for block in _blocks(notes.element, struck)]
        case "chart":
            return _chart(part)
        case "diagramData":
            return drawn_texts(part.blob)
        case "comments":
            plain = [comment.text for comment in parse_xml(part.blob).iter("{*}text")]
            return [f"Comment: {text}" for text in plain or drawn_texts(part.blob) if text]
    return []


def _chart(part: Any) -> list[str]:
    """Its titles, and a line for each series, with the values that were last drawn."""

    def points(series: Any, *names: str) -> dict[str, str]:
        found: dict[str, str] = {}
        for point in (point for name in names for point in series.findall(f"{{*}}{name}//{{*}}pt")):
            found[point.get("idx")] = (
                f"{point.findtext('{*}v')} {found.get(point.get('idx'), '')}".strip()
            )
        return found

    lines = []
    for series in parse_xml(part.blob).iter("{*}ser"):
        name, labels = series.findtext("{*}tx//{*}v") or "Values", points(series, "cat", "xVal")
        values = (
            f"{labels.get(at, '')} = {value}".removeprefix(" = ")
            for at, value in points(series, "val", "yVal").items()
        )
        lines.append(f"{name}: {'; '.join(values)}")
    return ["\n".join([f"Chart: {', '.join(drawn_texts(part.blob))}".removesuffix(": "), *lines])]


def _blocks(element: Any, struck: list[str], besides: Any = None) -> Iterator[str]:
    """Each text box and table under an element, in PowerPoint's reading order.

    Struck text goes to `struck`.
    """
    if element is besides or element.tag == FALLBACK:
        return
    if element.tag == f"{DRAWING}tbl":
        yield _table(element, struck)
    elif element.find(f"{DRAWING}p") is not None:
        if text := "\n".join(_paragraphs(element, struck)):
            yield text
    else:
        for child in element:
            yield from _blocks(child, struck, besides)


def _table(table: Any, struck: list[str]) -> str:
    """A merged cell is repeated in each place that it covers."""
    rows: list[list[str]] = []
    for row in table.findall(f"{DRAWING}tr"):
        cells: list[str] = []
        for cell in row.findall(f"{DRAWING}tc"):
            if cell.get("hMerge") in ("1", "true") and cells:
                cells.append(cells[-1])
            elif cell.get("vMerge") in ("1", "true") and rows:
                cells.append(rows[-1][len(cells)])
            else:
                cells.append(" ".join(" ".join(_blocks(cell, struck)).split()))
        rows.append(cells)
    return "\n".join(" | ".join(cells) for cells in rows)


def _paragraphs(box: Any, struck: list[str]) -> Iterator[str]:
    counts: dict[int, int] = {}  # Of the numbered paragraphs so far, by their depth.
    for paragraph in box.findall(f"{DRAWING}p"):
        if not (text := _text(paragraph, struck).strip()):
            continue
        properties = paragraph.find(f"{DRAWING}pPr")
        depth = 0 if properties is None else int(properties.get("lvl", 0))
        numbered = paragraph.find(f"{DRAWING}pPr/{DRAWING}buAutoNum")
        counts = {level: count for level, count in counts.items() if level <= depth}
        if numbered is None:
            counts.pop(depth, None)
        else:
            counts[depth] = counts.get(depth, int(numbered.get("startAt", 1)) - 1) + 1
            text = f"{numeral(counts[depth], _NUMERALS.get(numbered.get('type', '')[:7], '1'))}. {text}"
        yield "  " * depth + text


def _text(element: Any, struck: list[str]) -> str:
    if element.tag == f"{MATH}oMath":
        return equation_text(element)
    if element.tag == f"{DRAWING}br":
        return "\n"
    if element.tag not in (f"{DRAWING}r", f"{DRAWING}fld"):
        return "".join(_text(child, struck) for child in element)
    text, looks = element.findtext(f"{DRAWING}t") or "", element.find(f"{DRAWING}rPr")
    if looks is not None and looks.get("strike", "noStrike") != "noStrike":
        struck.append(text)
        return ""
    if looks is not None and int(looks.get("baseline", 0)) > 0 and text.isdigit():
        return f"^{text}"
    return str(text)
