"""Rows from a CSV file or a workbook, as a spreadsheet or a CRM exports them."""

import csv
import io
import re
import zipfile
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from itertools import islice

from batonpass.errors import InputError
from batonpass.protocol.values import clip
from batonpass.reading.text import decode, tidy

MAX_ROWS = 1_000_000
MAX_UNPACKED = 200_000_000
OLE = b"\xd0\xcf\x11\xe0"  # Begins an old Office file, and any that has a password.
_SEPARATORS = ",;\t|"
_HEADER_WITHIN = 20
csv.field_size_limit(2**24)


@dataclass(frozen=True)
class Row:
    number: int  # As a spreadsheet shows it.
    cells: dict[str, str]
    problem: str | None = None


def column_name(heading: str) -> str:
    """`First Name`, `firstName` and `first_name` are one column."""
    return "_".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", heading).casefold()))


def read_table(
    content: bytes, required: Collection[str] = (), spellings: Mapping[str, str] = {}
) -> tuple[list[str], list[Row]]:
    """The headings as written, and the rows that are not empty, by `column_name`. Titles above them are skipped."""
    known = {*required, *spellings}
    if content.startswith(OLE):
        raise InputError("it is an old Excel file, or has a password. Save it as CSV or as a plain .xlsx")
    lines = _sheet(content) if content.startswith(b"PK\x03\x04") else _csv(decode(content), known)
    filled = [(n, [cell.strip() for cell in cells]) for n, cells in enumerate(islice(lines, MAX_ROWS + 1), 1)]
    if len(filled) > MAX_ROWS:
        raise InputError(f"it has more than the limit of {MAX_ROWS:,} rows")
    if not (filled := [(number, cells) for number, cells in filled if any(cells)]):
        raise InputError("it is empty")
    at = _header([cells for _, cells in filled[:_HEADER_WITHIN]], known)
    number, headings = filled[at]
    names = [column_name(heading) for heading in headings]
    for place, name in enumerate(names):  # A column under its own name comes before one that only stands for it.
        names[place] = name if spellings.get(name, name) in names else spellings[name]
    for name in required:
        if names.count(name) != 1:
            found = clip(", ".join(filter(None, headings)), 300)
            how = "no column" if name not in names else "two columns"
            raise InputError(f"row {number} has {how} {name!r}; its columns are: {found}")
    names = [name if name and names.index(name) == n else f"{name or 'column'}_{n + 1}" for n, name in enumerate(names)]
    return headings, [_row(number, cells, names) for number, cells in filled[at + 1 :]]


def _row(number: int, cells: list[str], names: list[str]) -> Row:
    extra = list(filter(None, cells[len(names) :]))
    padded = [*cells[: len(names)], *[""] * (len(names) - len(cells))]
    named = dict(zip(names, padded, strict=True)) | {
        f"column_{len(names) + n}": cell for n, cell in enumerate(extra, 1)
    }
    return Row(number, named, "it has more cells than there are columns" if extra else None)


def _header(top: list[list[str]], required: Collection[str]) -> int:
    named = [len({*map(column_name, cells)} & set(required)) for cells in top]
    if max(named):
        return named.index(max(named))
    widths = [sum(map(bool, cells)) for cells in top]
    return next(at for at, width in enumerate(widths) if 2 * width > max(widths))


def _csv(text: str, required: Collection[str]) -> Iterator[list[str]]:
    def fit(separator: str) -> tuple[int, int, int]:
        top = list(islice(csv.reader(io.StringIO(text[:200_000]), delimiter=separator), 50))
        named = max((len({*map(column_name, cells)} & set(required)) for cells in top), default=0)
        width, rows = next(iter(Counter(len(cells) for cells in top if len(cells) > 1).most_common(1)), (0, 0))
        return named, rows, width

    if fenced := re.fullmatch(r"(\s*)```\w*(\n.*\n)```", text.rstrip(), re.DOTALL):  # As copied from a chat.
        text = fenced[1] + fenced[2]
    if hint := re.match(r'"?sep=(.)"?[^\S\n]*\n', text):  # Excel's own note of the separator.
        separator, text = hint[1], text[hint.end() :]
    else:
        separator = max(_SEPARATORS, key=fit)
    # An unclosed quote would silently swallow every later row. A last line of our own shows whether one did.
    reader = csv.reader(io.StringIO(text + "\n\0"), delimiter=separator, skipinitialspace=separator != "\t")
    try:
        for number, cells in enumerate(reader, 1):
            if cells and cells[-1].endswith("\0"):
                if cells != ["\0"]:
                    raise InputError(f"row {number} opens a quotation mark that is never closed")
                return
            yield cells
    except csv.Error as error:
        raise InputError(f"line {reader.line_num} is not CSV: {error}") from None


def check_archive(content: bytes) -> None:
    try:
        size = sum(member.file_size for member in zipfile.ZipFile(io.BytesIO(content)).infolist())
    except (zipfile.BadZipFile, ValueError, NotImplementedError):
        raise InputError("it is damaged, or is not the kind of file that its name says") from None
    if size > MAX_UNPACKED:
        raise InputError(f"it unpacks to {size:,} bytes, and the limit is {MAX_UNPACKED:,}")


def _sheet(content: bytes) -> Iterator[list[str]]:
    """The first visible sheet that has anything in it."""
    import openpyxl

    check_archive(content)
    try:
        book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
        for sheet in (sheet for sheet in book.worksheets if sheet.sheet_state == "visible"):
            sheet.reset_dimensions()  # Some programs record a wrong size, which would hide rows.
            rows = [list(map(_cell, row)) for row in islice(sheet.iter_rows(values_only=True), MAX_ROWS + 1)]
            if any(map(any, rows)):
                return iter(rows)
    except Exception as error:
        raise InputError(f"it is damaged, or is not a workbook ({type(error).__name__})") from None
    return iter([])


def _cell(value: object) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, datetime):
        value = value.isoformat().removesuffix("T00:00:00")
    return "" if value is None else tidy(str(value))


def inert(cell: object) -> object:
    """A cell for a CSV file that no spreadsheet will run as a formula."""
    return (
        f"'{cell}" if isinstance(cell, str) and re.match(r"[\t\r]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]", cell) else cell
    )
