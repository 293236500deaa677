"""Rows from a CSV file or a workbook, as a spreadsheet or a CRM exports them."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice, zip_longest
from statistics import median_low

from batonpass.errors import InputError
from batonpass.reading.apart import apart
from batonpass.reading.text import Warn, decode, ignore, listed
from batonpass.reading.workbooks import OLE, Sheet, read_workbook

EXPORTED = ("run", "user", "status", "reason")  # The first columns of what `--out` writes.
_SEPARATORS = ",;\t|"
_HEADER_WITHIN = 20  # Rows.
_FORMULA = re.compile(r"'*(?:[\t\r]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20])")
csv.field_size_limit(2**24)


@dataclass(frozen=True)
class Row:
    number: int  # As a spreadsheet shows it.
    cells: dict[str, str]
    problem: str | None = None


@dataclass(frozen=True)
class Table:
    headings: dict[str, str]  # As they are written, by `column_name`.
    rows: list[Row]
    separator: str | None


def column_name(heading: str) -> str:
    """A heading in snake case, so that `First Name`, `firstName` and `first_name` are one."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", heading)
    return "_".join(re.findall(r"[^\W_]+", spaced.casefold()))


def read_sheets(
    content: bytes, encoding: str | None, warn: Warn, known: Collection[str] = ()
) -> list[Sheet]:
    """A file's sheets that have anything in them. `known` names the columns that are expected."""
    if content.startswith((OLE, b"PK\x03\x04")):
        sheets = apart(read_workbook, content, warn)
    else:
        sheets = [_csv(decode(content, encoding, warn), known)]
    if not any(sheet.rows for sheet in sheets):
        raise InputError("it is empty")
    return [sheet for sheet in sheets if sheet.rows]


def read_table(
    content: bytes,
    required: Collection[str] = (),
    spellings: Mapping[str, str] = {},
    *,
    encoding: str | None = None,
    sheet: str | None = None,
    warn: Warn = ignore,
) -> Table:
    """The table in the named sheet, or else in the first with most of the `required` columns.

    `spellings` maps other names of columns to their own. Titles above the columns are skipped.
    """
    known = {*required, *spellings}
    sheets = read_sheets(content, encoding, warn, known)

    def fit(one: Sheet) -> tuple[int, bool]:
        _, headings = one.rows[header_of(one, known)]
        names = {spellings.get(name, name) for name in map(column_name, headings)}
        return len(names & {*required}), bool(names & known)

    chosen: Sheet | None
    if sheet is None:
        chosen = max(sheets, key=fit)
    else:
        chosen = next((one for one in sheets if one.name == sheet), None)
    if chosen is None:
        raise InputError(f"it has no sheet {sheet!r} with anything in it")
    for note in chosen.notes:
        warn(note)
    others = [repr(one.name) for one in sheets if one is not chosen]
    if sheet is None and others:
        warn(
            f"only the sheet {chosen.name!r} is read, and not {listed(others)}. "
            "Choose another with --sheet"
        )
    return _table(chosen.rows[header_of(chosen, known) :], required, spellings, chosen.separator)


def _table(
    rows: list[tuple[int, list[str]]],
    required: Collection[str],
    spellings: Mapping[str, str],
    separator: str | None,
) -> Table:
    number, headings = rows[0]
    names = [column_name(heading) for heading in headings]
    # A column under its own name comes before one that only stands for it.
    for place, name in enumerate(names):
        if name in spellings and spellings[name] not in names:
            names[place] = spellings[name]
    for name in required:
        if names.count(name) != 1:
            how = "no column" if name not in names else "two columns"
            columns = listed(filter(None, headings))
            raise InputError(f"row {number} has {how} {name!r}; its columns are: {columns}")
    names = _distinct(names)
    return Table(
        dict(zip(names, headings, strict=True)),
        [_row(n, cells, names) for n, cells in rows[1:]],
        separator,
    )


def _distinct(names: list[str]) -> list[str]:
    """Adds the column's number to each name that is empty or a repeat."""
    distinct = []
    for at, name in enumerate(names):
        if name and names.index(name) == at:
            distinct.append(name)
        else:
            distinct.append(f"{name or 'column'}_{at + 1}")
    return distinct


def _row(number: int, cells: list[str], names: list[str]) -> Row:
    named = dict(zip_longest(names, cells[: len(names)], fillvalue=""))
    extra = list(filter(None, cells[len(names) :]))
    for column, cell in enumerate(extra, len(names) + 1):
        named[f"column_{column}"] = cell
    return Row(number, named, "it has more cells than there are columns" if extra else None)


def header_of(sheet: Sheet, known: Collection[str] = ()) -> int:
    """The index of a sheet's row of headings.

    That is the row with most of the `known` columns, or else the first that is about as full as
    most rows are.
    """
    top = [cells for _, cells in sheet.rows[:_HEADER_WITHIN]]
    named = [len({*map(column_name, cells)} & set(known)) for cells in top]
    if max(named):
        return named.index(max(named))
    widths = [sum(map(bool, cells)) for cells in top]
    usual = median_low([width for width in widths if width > 1] or [1])
    return next(at for at, width in enumerate(widths) if 2 * width > usual)


def _csv(text: str, required: Collection[str]) -> Sheet:
    def fit(separator: str) -> tuple[int, int, int]:
        top = list(islice(csv.reader(io.StringIO(text[:200_000]), delimiter=separator), 50))
        named = max((len({*map(column_name, cells)} & set(required)) for cells in top), default=0)
        widths = Counter(len(cells) for cells in top if len(cells) > 1)
        width, rows = widths.most_common(1)[0] if widths else (0, 0)
        return named, rows, width

    # CSV that was copied from a chat may still be in its Markdown fence.
    if fenced := re.fullmatch(r"(\s*)```\w*(\n.*\n)```", text.rstrip(), re.DOTALL):
        text = fenced[1] + fenced[2]
    if hint := re.match(r'"?sep=(.)"?[^\S\n]*\n', text):  # Excel's own note of the separator.
        separator = hint[1]
        text = text[hint.end() :]
    else:
        separator = max(_SEPARATORS, key=fit)
    lines = _lines(text, separator)
    if text.startswith(f"{separator.join(EXPORTED)}{separator}input."):
        lines = _inputs(list(lines))
    return Sheet.of("", lines, separator=separator)


def _inputs(exported: list[list[str]]) -> Iterator[list[str]]:
    """What `--out` wrote, without how each run went."""
    kept = [
        at
        for at, heading in enumerate(exported[0])
        if heading == "user" or heading.startswith("input.")
    ]
    yield [exported[0][at].removeprefix("input.") for at in kept]
    for cells in exported[1:]:
        yield [cells[at] for at in kept if at < len(cells)]


def _lines(text: str, separator: str) -> Iterator[list[str]]:
    # An unclosed quote would silently swallow every later row. A last line of our own shows whether
    # one did.
    reader = csv.reader(
        io.StringIO(text + "\n\0"), delimiter=separator, skipinitialspace=separator != "\t"
    )
    try:
        for number, cells in enumerate(reader, 1):
            if cells and cells[-1].endswith("\0"):
                if cells != ["\0"]:
                    raise InputError(f"row {number} opens a quotation mark that is never closed")
                return
            yield [_undo_inert(cell).strip() for cell in cells]
    except csv.Error as error:
        raise InputError(f"line {reader.line_num} is not CSV: {error}") from None


def inert(cell: object) -> object:
    """A cell for a CSV file that no spreadsheet will run as a formula."""
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def _undo_inert(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell
