"""A workbook's sheets, as its user sees them.

Calamine reads the values, and openpyxl how an xlsx shows them.
"""

import io
import re
import zipfile
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from datetime import date
from decimal import ROUND_HALF_UP, Decimal
from typing import Any, Self

from batonpass.errors import InputError
from batonpass.reading.text import Warn, listed, tidy

MAX_ROWS = 1_000_000
OLE = b"\xd0\xcf\x11\xe0"  # Begins an old Office file, and any that has a password.
_DRAWING = re.compile(r"xl/drawings/drawing\d*\.xml")
# A number format: text, digits, text. Dates, fractions and exponents do not match, and are shown
# plain.
_LITERAL = r'(?:"[^"]*"|\\.|\[[^\]]*\]|[_*].|[^0#?@/\w])*+'
_FORMAT = re.compile(rf"({_LITERAL})([#?0,]*[#?0])(?:\.([0#]+))?({_LITERAL})")
# Quoted text, an escape and a currency show as their group. Colours and padding show nothing.
_FORMAT_CODE = re.compile(r'"([^"]*)"|\\(.)|\[\$([^\]-]*)[^\]]*\]|\[[^\]]*\]|[_*].')


class Number(str):
    """A cell as it is shown, which also knows the number that it holds."""

    exact: Decimal

    def holding(self, exact: Decimal) -> Self:
        self.exact = exact
        return self


@dataclass(frozen=True)
class Sheet:
    name: str
    rows: list[tuple[int, list[str]]]  # Those that are not empty, with their numbers.
    notes: tuple[str, ...] = ()
    separator: str | None = None
    hidden: frozenset[int] = frozenset()  # The numbers of rows that are hidden.
    bold: frozenset[int] = frozenset()  # The numbers of rows whose text is all bold.
    # The comments and links of each row's cells.
    asides: dict[int, str] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        name: str,
        lines: Iterable[list[str]],
        notes: Iterable[str] = (),
        separator: str | None = None,
    ) -> Self:
        rows = []
        for number, cells in enumerate(lines, 1):
            if number > MAX_ROWS:
                raise InputError(f"it has more than the limit of {MAX_ROWS:,} rows")
            if any(cells):
                rows.append((number, cells))
        return cls(name, rows, tuple(notes), separator)


def read_workbook(content: bytes, warn: Warn) -> list[Sheet]:
    from python_calamine import CalamineError, CalamineWorkbook, PasswordError, SheetVisibleEnum

    try:
        if content.startswith(OLE) and "EncryptedPackage".encode("utf-16-le") in content:
            raise PasswordError
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
    except PasswordError:
        raise InputError("it is encrypted. Save a copy without its password") from None
    styled = _styled_sheets(content, warn)
    sheets = []
    for about in book.sheets_metadata:
        if about.visible != SheetVisibleEnum.Visible:
            warn(f"the hidden sheet {about.name!r} is left out")
            continue
        try:
            sheet = book.get_sheet_by_name(about.name)
        except CalamineError as error:
            raise InputError(f"its sheet {about.name!r} is damaged or too large: {error}") from None
        values: list[list[Any]] = sheet.to_python(skip_empty_area=False)
        # Repeat a merged cell in each row that it covers.
        for (top, left), (bottom, _) in sheet.merged_cell_ranges or []:
            for row in values[top + 1 : bottom + 1]:
                row[left : left + 1] = values[top][left : left + 1]
        sheets.append(_as_seen(about.name, values, styled.get(about.name)))
    return sheets


def _styled_sheets(content: bytes, warn: Warn) -> dict[str, Any]:
    """The sheets as openpyxl reads them, by name. There are none unless the file is an xlsx."""
    import openpyxl

    try:
        book = openpyxl.load_workbook(io.BytesIO(content), keep_links=False)
        sheets = {sheet.title: sheet for sheet in book}
    except Exception:
        warn(
            "only a plain xlsx tells of comments, hidden rows and how numbers look, "
            "so every row is read as stored"
        )
        return {}
    if sheets and any(map(_DRAWING.fullmatch, zipfile.ZipFile(io.BytesIO(content)).namelist())):
        warn("its charts, pictures and text boxes are not read")
    return sheets


def _as_seen(name: str, values: list[list[Any]], styled: Any) -> Sheet:
    """Calamine's `values`, shown as openpyxl's sheet `styled` says, if there is one."""
    cells = getattr(styled, "_cells", {})  # Not `iter_rows`, which makes a cell for every gap.
    sizes = getattr(styled, "row_dimensions", {})
    shown = [_shown_row(row, y, cells) for y, row in enumerate(values, 1)]
    hidden = {
        y for y, size in sizes.items() if size.hidden and y <= len(shown) and any(shown[y - 1])
    }
    unsaved = [
        cell.coordinate
        for (y, x), cell in cells.items()
        if cell.data_type == "f" and _is_blank(shown, y, x)
    ]
    notes = []
    if hidden:
        notes.append(f"in {name!r}, hidden rows are left out: {listed(sorted(hidden))}")
    if unsaved:
        notes.append(
            f"in {name!r}, a formula has no saved value in {listed(unsaved)}. "
            "Open it and save it again"
        )
    visible = ([] if y in hidden else row for y, row in enumerate(shown, 1))
    sheet = Sheet.of(name, visible, notes)
    plain = {y for (y, _), cell in cells.items() if cell.value is not None and not cell.font.b}
    bold = {y for y, _ in cells} - plain
    return replace(
        sheet, hidden=frozenset(hidden), bold=frozenset(bold), asides=_asides(cells, hidden)
    )


def _shown_row(row: list[Any], y: int, cells: dict[tuple[int, int], Any]) -> list[str]:
    return [
        _shown(value, getattr(cells.get((y, x)), "number_format", ""))
        for x, value in enumerate(row, 1)
    ]


def _is_blank(shown: list[list[str]], y: int, x: int) -> bool:
    """Whether nothing is shown in a row and column, which count from 1."""
    return y > len(shown) or x > len(shown[y - 1]) or not shown[y - 1][x - 1]


def _asides(cells: dict[tuple[int, int], Any], hidden: set[int]) -> dict[int, str]:
    found = defaultdict[int, list[str]](list)
    for (y, _), cell in sorted(cells.items()):
        about = cell.coordinate
        if cell.value is not None and cell.data_type != "f":
            about = f"{cell.coordinate}, {cell.value}"
        if cell.comment:
            found[y].append(f"(Comment on {about}: {tidy(cell.comment.text).strip()})")
        address = cell.hyperlink.target if cell.hyperlink else None
        if address and str(cell.value) not in address:
            found[y].append(f"(Link on {about}: {address})")
    return {y: " ".join(texts) for y, texts in found.items() if y not in hidden}


def _shown(value: object, format: str) -> str:
    if isinstance(value, date):
        return value.isoformat().removesuffix("T00:00:00")
    if isinstance(value, bool) or not isinstance(value, int | float):
        return tidy(str(value)).strip()
    exact = Decimal(int(value) if value % 1 == 0 else f"{value:.15g}")
    return Number(_formatted(exact, format)).holding(exact)


def _formatted(number: Decimal, format: str) -> str:
    """A number as an Excel format shows it, or plain if the format is not understood."""
    parts = _FORMAT.fullmatch(format.partition(";")[0])
    if abs(number) > 1e15 or not parts:
        return f"{number:f}"
    before, whole, decimals, after = parts.groups("")
    if after.startswith(","):  # This format shows thousands or millions.
        return f"{number:f}"
    size = abs(number)
    if "%" in re.sub(r'"[^"]*"|\\.', "", after):
        size *= 100
    size = size.quantize(Decimal(10) ** -min(len(decimals), 10), ROUND_HALF_UP)
    digits = f"{size:,f}" if "," in whole else f"{size:f}"
    integer, point, fraction = digits.partition(".")
    digits = integer.zfill(whole.count("0")) + point + fraction
    template = _FORMAT_CODE.sub(lambda code: "".join(code.groups("")), f"{before}\0{after}")
    sign = "-" if number < 0 else ""
    return (sign + template.replace("\0", digits)).strip()
