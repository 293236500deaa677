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
    hidden: frozenset[int] = frozenset()  # The numbers of rows that are hidden,
    bold: frozenset[int] = frozenset()  # and of those whose text is all bold.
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
            rows += [(number, cells)] * any(cells)
        return cls(name, rows, tuple(notes), separator)


def read_workbook(content: bytes, warn: Warn) -> list[Sheet]:
    import openpyxl
    from python_calamine import CalamineError, CalamineWorkbook, PasswordError, SheetVisibleEnum

    try:
        if content.startswith(OLE) and "EncryptedPackage".encode("utf-16-le") in content:
            raise PasswordError
        book, sheets = CalamineWorkbook.from_filelike(io.BytesIO(content)), []
    except PasswordError:
        raise InputError("it is encrypted. Save a copy without its password") from None
    try:
        looks = {
            sheet.title: sheet
            for sheet in openpyxl.load_workbook(io.BytesIO(content), keep_links=False)
        }
    except Exception:
        looks = {}
        warn(
            "only a plain xlsx tells of comments, hidden rows and how numbers look, so every row is read as stored"
        )
    if looks and any(
        _DRAWING.fullmatch(name) for name in zipfile.ZipFile(io.BytesIO(content)).namelist()
    ):
        warn("its charts, pictures and text boxes are not read")
    for about in book.sheets_metadata:
        if about.visible != SheetVisibleEnum.Visible:
            warn(f"the hidden sheet {about.name!r} is left out")
            continue
        try:
            sheet = book.get_sheet_by_name(about.name)
        except CalamineError as error:
            raise InputError(f"its sheet {about.name!r} is damaged or too large: {error}") from None
        values: list[list[Any]] = sheet.to_python(skip_empty_area=False)
        for (top, left), (bottom, _) in sheet.merged_cell_ranges or []:
            for row in values[top + 1 : bottom + 1]:
                row[left : left + 1] = values[top][left : left + 1]
        sheets.append(_as_seen(about.name, values, looks.get(about.name)))
    return sheets


def _as_seen(name: str, values: list[list[Any]], looks: Any) -> Sheet:
    # `iter_rows` fills every gap.
    cells, sizes = getattr(looks, "_cells", {}), getattr(looks, "row_dimensions", {})
    shown = [
        [
            _shown(value, getattr(cells.get((y, x)), "number_format", ""))
            for x, value in enumerate(row, 1)
        ]
        for y, row in enumerate(values, 1)
    ]
    hidden = {
        y for y, size in sizes.items() if size.hidden and y <= len(shown) and any(shown[y - 1])
    }
    unsaved = [
        cell.coordinate
        for (y, x), cell in cells.items()
        if cell.data_type == "f"
        and not any(cell for row in shown[y - 1 : y] for cell in row[x - 1 : x])
    ]
    notes = [f"in {name!r}, hidden rows are left out: {listed(sorted(hidden))}"] * bool(hidden)
    if unsaved:
        notes.append(
            f"in {name!r}, a formula has no saved value in {listed(unsaved)}. Open it and save it again"
        )
    sheet = Sheet.of(name, ([] if y in hidden else row for y, row in enumerate(shown, 1)), notes)
    plain = {y for (y, _), cell in cells.items() if cell.value is not None and not cell.font.b}
    bold = {y for y, _ in cells} - plain
    return replace(
        sheet, hidden=frozenset(hidden), bold=frozenset(bold), asides=_asides(cells, hidden)
    )


def _asides(cells: dict[tuple[int, int], Any], hidden: set[int]) -> dict[int, str]:
    found = defaultdict[int, list[str]](list)
    for (y, _), cell in sorted(cells.items()):
        about = (
            cell.coordinate
            if cell.value is None or cell.data_type == "f"
            else f"{cell.coordinate}, {cell.value}"
        )
        if cell.comment:
            found[y].append(f"(Comment on {about}: {tidy(cell.comment.text).strip()})")
        if (address := cell.hyperlink and cell.hyperlink.target) and str(cell.value) not in address:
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
    if (
        abs(number) > 1e15
        or not (parts := _FORMAT.fullmatch(format.partition(";")[0]))
        or parts[4].startswith(",")
    ):
        return f"{number:f}"
    before, whole, decimals, after = parts.groups("")
    size = abs(number) * (100 if "%" in re.sub(r'"[^"]*"|\\.', "", after) else 1)
    size = size.quantize(Decimal(10) ** -min(len(decimals), 10), ROUND_HALF_UP)
    integer, point, fraction = f"{size:{',' * (',' in whole)}f}".partition(".")
    text = f"{before}\0{after}"
    text = re.sub(
        r'"([^"]*)"|\\(.)|\[\$([^\]-]*)[^\]]*\]|\[[^\]]*\]|[_*].',
        lambda m: "".join(m.groups("")),
        text,
    )
    return (
        "-" * (number < 0) + text.replace("\0", integer.zfill(whole.count("0")) + point + fraction)
    ).strip()
