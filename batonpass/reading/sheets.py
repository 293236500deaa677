"""A sheet as Markdown. Each row names its columns, so that it makes sense when it is found alone."""

import re
from dataclasses import replace
from itertools import groupby, zip_longest

from batonpass.reading.tables import header_of, read_sheets
from batonpass.reading.text import Warn, listed, unmarked
from batonpass.reading.workbooks import Sheet

_Rows = list[tuple[int, list[str]]]
_FIGURE = re.compile(r"[^\w]*\d[\d\W]*")  # A number, an amount or a date.
_SAMPLE = 20  # Rows.


def read_as_text(content: bytes, encoding: str | None, warn: Warn) -> str:
    paragraphs = []
    for sheet in read_sheets(content, encoding, warn):
        if sheet.name:
            paragraphs.append(f"# {sheet.name}")
        asides, doubtful = dict(sheet.asides), list[int]()
        for side in _side_by_side(sheet.rows):
            for table in _one_below_another(sheet, side, doubtful):
                for number, line in _lines(replace(sheet, rows=table)):
                    paragraphs.append(unmarked(" ".join(f"{line} {asides.pop(number, '')}".split())))
        paragraphs += map(unmarked, asides.values())
        if doubtful:
            where = f"in {sheet.name!r}, " if sheet.name else ""
            warn(f"{where}what follows a gap is read under the headings above it, from row {listed(doubtful)}")
        for note in sheet.notes:
            warn(note)
    return "\n\n".join(paragraphs)


def _lines(table: Sheet) -> list[tuple[int, str]]:
    at = header_of(table)
    headings = table.rows[at][1]
    if _width(headings) < 2 or at == len(table.rows) - 1:
        at = len(table.rows)  # It is prose.
    lines = [(number, "; ".join(filter(None, cells))) for number, cells in table.rows[:at]]
    for number, cells in table.rows[at + 1 :]:
        pairs = zip_longest(headings, cells, fillvalue="")
        lines.append((number, "; ".join(f"{label}: {cell}" if label else cell for label, cell in pairs if cell)))
    return lines


def _width(cells: list[str]) -> int:
    return sum(map(bool, cells))


def _side_by_side(rows: _Rows) -> list[_Rows]:
    """An empty column parts two tables, unless their rows go together, so that it only spaces one out."""
    filled = {column for _, cells in rows for column, cell in enumerate(cells) if cell}
    for gap in sorted(set(range(min(filled), max(filled))) - filled):
        left = [(number, cells[:gap]) for number, cells in rows if any(cells[:gap])]
        right = [(number, cells[gap + 1 :]) for number, cells in rows if any(cells[gap + 1 :])]
        numbers = [[number for number, cells in side if _width(cells) > 1] for side in (left, right)]
        # A table of its own names its rows in its first column.
        names = [next(filter(None, cells)) for _, cells in right]
        if min(map(len, numbers)) < 2 or numbers[0] == numbers[1]:
            continue
        if numbers[0][0] != numbers[1][0] or not any(map(_FIGURE.fullmatch, names)):
            return [left, *_side_by_side(right)]
    return [rows]


def _one_below_another(sheet: Sheet, rows: _Rows, doubtful: list[int]) -> list[_Rows]:
    """An empty row may part two tables, or two groups of one. Rows where that is unclear go to `doubtful`."""
    shown = sorted({number for number, _ in rows} | sheet.hidden)
    block_of = {number: number - place for place, number in enumerate(shown)}
    tables: list[_Rows] = []
    titles: _Rows = []  # They belong to the table that follows, if one does.
    for _, found in groupby(rows, lambda row: block_of[row[0]]):
        block = list(found)
        start = next((at for at, (_, cells) in enumerate(block) if _width(cells) > 1), len(block))
        titles += block[:start]
        if not (body := block[start:]):
            continue
        is_new = _has_headings(sheet, body, tables[-1]) if tables else True
        if is_new is None:
            doubtful.append(body[0][0])
        if is_new:
            tables.append([])
        tables[-1] += titles + body
        titles = []
    return [*tables, titles] if titles else tables


def _has_headings(sheet: Sheet, block: _Rows, above: _Rows) -> bool | None:
    """Whether a block begins with headings of its own. None if it is all words, so that nothing shows it."""
    number, first = block[0]
    if len(block) < 2:
        return False
    if number in sheet.bold and block[1][0] not in sheet.bold:
        return True
    at = header_of(replace(sheet, rows=above[:_SAMPLE]))
    (heading_row, headings), earlier = above[at], above[max(at + 1, len(above) - _SAMPLE) :]
    if not earlier:
        return _width(first) > _width(headings)
    if any(cell and not heading for cell, heading in zip_longest(first[1:], headings[1:])) and not _figures([block[0]]):
        return True
    if heading_row in sheet.bold or _figures([block[0]]):
        return False
    columns = {column for column, cell in enumerate(first) if cell}
    return True if columns & (_figures(block[1:_SAMPLE]) | _figures(earlier)) else None


def _figures(rows: _Rows) -> set[int]:
    """The columns that hold mostly figures."""
    columns = zip_longest(*(cells for _, cells in rows), fillvalue="")
    filled = [list(filter(None, column)) for column in columns]
    return {at for at, cells in enumerate(filled) if 2 * sum(bool(_FIGURE.fullmatch(c)) for c in cells) > len(cells)}
