"""A sheet as Markdown.

Each row names its columns, so that it makes sense when it is found alone.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import groupby, zip_longest

from batonpass.reading.tables import header_of, read_sheets
from batonpass.reading.text import Warn, escape_markdown, listed
from batonpass.reading.workbooks import Sheet

_Rows = list[tuple[int, list[str]]]
_FIGURE = re.compile(r"[^\w]*\d[\d\W]*")  # A number, an amount or a date.
_SAMPLE = 20  # Rows.
_YEAR = re.compile(r"(19|20)\d\d")


@dataclass
class _Guesses:
    """The rows where a table was taken to begin or to go on, with no bold headings to show it."""

    begun: list[int] = field(default_factory=list)
    continued: list[int] = field(default_factory=list)


def read_as_text(content: bytes, encoding: str | None, warn: Warn) -> str:
    paragraphs = []
    for sheet in read_sheets(content, encoding, warn):
        if sheet.name:
            paragraphs.append(f"# {sheet.name}")
        asides = dict(sheet.asides)
        guesses = _Guesses()
        for side in _side_by_side(sheet.rows):
            for table in _one_below_another(sheet, side, guesses):
                for number, line in _lines(replace(sheet, rows=table)):
                    words = f"{line} {asides.pop(number, '')}".split()
                    paragraphs.append(escape_markdown(" ".join(words)))
        paragraphs += map(escape_markdown, asides.values())
        where = f"in {sheet.name!r}, " if sheet.name else ""
        if guesses.begun:
            warn(f"{where}another table is taken to begin in row {listed(guesses.begun)}")
        if guesses.continued:
            warn(
                f"{where}what follows a gap is read under the headings above it, "
                f"from row {listed(guesses.continued)}"
            )
        for note in sheet.notes:
            warn(note)
    return "\n\n".join(paragraphs)


def _lines(table: Sheet) -> list[tuple[int, str]]:
    """Each row's number and text, with each cell after its heading."""
    at = header_of(table)
    headings = table.rows[at][1]
    if _width(headings) < 2 or at == len(table.rows) - 1:
        at = len(table.rows)  # It is prose.
    lines = [(number, "; ".join(filter(None, cells))) for number, cells in table.rows[:at]]
    for number, cells in table.rows[at + 1 :]:
        pairs = zip_longest(headings, cells, fillvalue="")
        labelled = [f"{label}: {cell}" if label else cell for label, cell in pairs if cell]
        lines.append((number, "; ".join(labelled)))
    return lines


def _width(cells: list[str]) -> int:
    """How many cells are filled."""
    return sum(map(bool, cells))


def _side_by_side(rows: _Rows) -> list[_Rows]:
    """Splits rows into the tables that stand side by side.

    An empty column parts two tables, unless their rows go together and it is only a spacer.
    """
    filled = {column for _, cells in rows for column, cell in enumerate(cells) if cell}
    for gap in sorted(set(range(min(filled), max(filled))) - filled):
        left = [(number, cells[:gap]) for number, cells in rows if any(cells[:gap])]
        right = [(number, cells[gap + 1 :]) for number, cells in rows if any(cells[gap + 1 :])]
        left_rows = [number for number, cells in left if _width(cells) > 1]
        right_rows = [number for number, cells in right if _width(cells) > 1]
        if len(left_rows) < 2 or len(right_rows) < 2:
            continue
        begin_apart = left_rows[0] != right_rows[0]
        right_stands_alone = _names_its_rows(right) and (
            left_rows != right_rows or (_figure_columns(left[1:]) and _figure_columns(right[1:]))
        )
        if begin_apart or right_stands_alone:
            return [left, *_side_by_side(right)]
    return [rows]


def _names_its_rows(rows: _Rows) -> bool:
    first_cells = (next(filter(None, cells)) for _, cells in rows)
    return not any(map(_FIGURE.fullmatch, first_cells))


def _one_below_another(sheet: Sheet, rows: _Rows, guesses: _Guesses) -> list[_Rows]:
    """Splits rows into the tables that stand one below another.

    An empty row or a title may part two tables, or only two groups of one.
    """
    tables: list[_Rows] = []
    titles: _Rows = []  # They belong to the table that follows, if one does.
    for block, follows_gap in _blocks(rows, sheet.hidden):
        first_number, first_cells = block[0]
        if _width(first_cells) < 2:
            titles += block
            continue
        is_new = _has_headings(sheet, block, tables[-1]) if tables else True
        if is_new is None and follows_gap:
            guesses.continued.append(first_number)
        if is_new and tables and first_number not in sheet.bold:
            guesses.begun.append(first_number)
        if is_new:
            tables.append([])
        tables[-1] += titles + block
        titles = []
    if not titles:
        return tables
    # With no gap before them, they are the last table's own rows, with one cell filled.
    if tables and titles[0][0] == tables[-1][-1][0] + 1:
        tables[-1] += titles
    else:
        tables.append(titles)
    return tables


def _blocks(rows: _Rows, hidden: frozenset[int]) -> Iterator[tuple[_Rows, bool]]:
    """Groups adjacent rows that all have one cell filled, or all have several.

    Each group comes with whether a gap is before it.
    """
    shown = sorted({number for number, _ in rows} | hidden)
    gaps_before = {number: number - place for place, number in enumerate(shown)}
    for _, unbroken in groupby(rows, lambda row: gaps_before[row[0]]):
        for at, (_, block) in enumerate(groupby(unbroken, lambda row: _width(row[1]) > 1)):
            yield list(block), at == 0


def _has_headings(sheet: Sheet, block: _Rows, above: _Rows) -> bool | None:
    """Whether a block begins with headings of its own. None if nothing shows it."""
    number, first = block[0]
    if len(block) < 2:
        return False
    if number in sheet.bold and block[1][0] not in sheet.bold:
        return True
    at = header_of(replace(sheet, rows=above[:_SAMPLE]))
    heading_row, headings = above[at]
    earlier = above[max(at + 1, len(above) - _SAMPLE) :]
    if not earlier:
        return _width(first) > _width(headings)
    has_years = any(
        _YEAR.fullmatch(cell) for _, cells in earlier + block[1:_SAMPLE] for cell in cells
    )
    # A figure is no heading, though a year may be if no cell around it is one.
    figures = filter(_FIGURE.fullmatch, first)
    if any(has_years or not _YEAR.fullmatch(figure) for figure in figures):
        return False
    if heading_row in sheet.bold:
        return False
    over_figures = _figure_columns(block[1:_SAMPLE]) | _figure_columns(earlier)
    pairs = list(zip_longest(first, headings, fillvalue=""))
    # "on request" among prices is a value, and not a heading like the "Price" above it.
    if any(cell[:1].islower() and heading[:1].isupper() for cell, heading in pairs):
        return None
    is_wider = any(cell and not heading for cell, heading in pairs[1:])
    if is_wider or any(cell and column in over_figures for column, cell in enumerate(first)):
        return True
    return None


def _figure_columns(rows: _Rows) -> set[int]:
    """The columns that hold mostly figures."""
    columns = zip_longest(*(cells for _, cells in rows), fillvalue="")
    found = set()
    for at, column in enumerate(columns):
        filled = [cell for cell in column if cell]
        figures = [cell for cell in filled if _FIGURE.fullmatch(cell)]
        if 2 * len(figures) > len(filled):
            found.add(at)
    return found
