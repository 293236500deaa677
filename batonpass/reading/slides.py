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
    sections = []
    hidden = []
    struck: list[str] = []
    unread: Counter[str] = Counter()
    for number, slide in enumerate(pptx.Presentation(io.BytesIO(content)).slides, 1):
        if slide.element.get("show") in ("0", "false"):
            hidden.append(number)
            continue
        title_shape = slide.shapes.title
        title = None if title_shape is None else title_shape.element
        heading = "" if title is None else _one_line(title, struck)
        blocks = list(_blocks(slide.element, struck, besides=title))
        for link in slide.part.rels.values():
            kind = link.reltype.rpartition("/")[2]
            if kind in _UNREAD:
                unread[_UNREAD[kind]] += 1
            elif not link.is_external:
                blocks += _linked(kind, link.target_part, struck)
        if heading or blocks:
            sections.append(f"# Slide {number}: {heading}".removesuffix(": "))
            sections += map(escape_markdown, blocks)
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
        case "notesSlide":
            notes = part.notes_slide.notes_placeholder
            if notes is not None:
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
    """A chart's titles, and a line for each series, with the values that were last drawn."""
    lines = []
    for series in parse_xml(part.blob).iter("{*}ser"):
        name = series.findtext("{*}tx//{*}v") or "Values"
        labels = _points(series, "cat", "xVal")
        values = (
            f"{labels.get(index, '')} = {value}".removeprefix(" = ")
            for index, value in _points(series, "val", "yVal").items()
        )
        lines.append(f"{name}: {'; '.join(values)}")
    title = f"Chart: {', '.join(drawn_texts(part.blob))}".removesuffix(": ")
    return ["\n".join([title, *lines])]


def _points(series: Any, *tags: str) -> dict[str, str]:
    """The text of each point under these tags, by its index. Several levels are joined."""
    found: dict[str, str] = {}
    for tag in tags:
        for point in series.findall(f"{{*}}{tag}//{{*}}pt"):
            index = point.get("idx")
            found[index] = f"{point.findtext('{*}v')} {found.get(index, '')}".strip()
    return found


def _one_line(element: Any, struck: list[str]) -> str:
    return " ".join(" ".join(_blocks(element, struck)).split())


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
    """A table's rows as lines. A merged cell is repeated in each place that it covers."""
    rows: list[list[str]] = []
    for row in table.findall(f"{DRAWING}tr"):
        cells: list[str] = []
        for cell in row.findall(f"{DRAWING}tc"):
            if cell.get("hMerge") in ("1", "true") and cells:
                cells.append(cells[-1])
            elif cell.get("vMerge") in ("1", "true") and rows:
                cells.append(rows[-1][len(cells)])
            else:
                cells.append(_one_line(cell, struck))
        rows.append(cells)
    return "\n".join(" | ".join(cells) for cells in rows)


def _paragraphs(box: Any, struck: list[str]) -> Iterator[str]:
    counts: dict[int, int] = {}  # Of the numbered paragraphs so far, by their depth.
    for paragraph in box.findall(f"{DRAWING}p"):
        text = _text(paragraph, struck).strip()
        if not text:
            continue
        properties = paragraph.find(f"{DRAWING}pPr")
        depth = 0 if properties is None else int(properties.get("lvl", 0))
        numbered = paragraph.find(f"{DRAWING}pPr/{DRAWING}buAutoNum")
        counts = {level: count for level, count in counts.items() if level <= depth}
        if numbered is None:
            counts.pop(depth, None)
        else:
            start = int(numbered.get("startAt", 1))
            counts[depth] = counts[depth] + 1 if depth in counts else start
            style = _NUMERALS.get(numbered.get("type", "")[:7], "1")
            text = f"{numeral(counts[depth], style)}. {text}"
        yield "  " * depth + text


def _text(element: Any, struck: list[str]) -> str:
    if element.tag == f"{MATH}oMath":
        return equation_text(element)
    if element.tag == f"{DRAWING}br":
        return "\n"
    if element.tag not in (f"{DRAWING}r", f"{DRAWING}fld"):
        return "".join(_text(child, struck) for child in element)
    text = element.findtext(f"{DRAWING}t") or ""
    properties = element.find(f"{DRAWING}rPr")
    if properties is not None and properties.get("strike", "noStrike") != "noStrike":
        struck.append(text)
        return ""
    if properties is not None and int(properties.get("baseline", 0)) > 0 and text.isdigit():
        return f"^{text}"
    return str(text)
