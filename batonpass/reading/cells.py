"""A cell's text as the value that a field's schema asks for.

What could be read two ways is refused.
"""

import json
import re
import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Literal, Self

from dateutil import parser

from batonpass.errors import InputError
from batonpass.protocol.values import Json, clip, encode, exact_number
from batonpass.reading.workbooks import Number

DateOrder = Literal["day-first", "month-first"]
_MAX_LENGTH = 100  # Of a number or a date.
# A spreadsheet stores a date as the days since its epoch. These serials are from 1927 to 2119.
_EPOCH = datetime(1899, 12, 30)  # noqa: DTZ001
_SERIALS = range(10_000, 80_000)
# Two defaults for the parser. A date that comes out differently with each is not whole.
_FILLERS = [_EPOCH, _EPOCH + timedelta(days=2)]
# A number's digits, perhaps in groups, its decimals and its exponent.
_GROUPED = (
    r"([1-9]\d{{0,2}}(?:[{other} '\u2019]\d{{2,3}})*[{other} '\u2019]\d{{3}}|\d*)"
    r"(?:[{mark}](\d*))?(e[+-]?\d\d?)?"
)
_NUMBERS = {  # By decimal mark.
    ".": re.compile(_GROUPED.format(mark=".", other=","), re.I),
    ",": re.compile(_GROUPED.format(mark=",", other="."), re.I),
}
_CURRENCY = re.compile(r"^[A-Z]{1,3}(?=\s*[$\d.-])|(?<=[\d\s])[A-Z]{3}$")


def kind_of(schema: Json) -> Json:
    """The one part of a schema that is not null.

    A Decimal's is a number, and any other union is left to its model.
    """
    options = [option for option in schema.get("anyOf", [schema]) if option.get("type") != "null"]
    is_decimal = [option.get("type") for option in options] == ["number", "string"]
    return options[0] if len(options) == 1 or is_decimal else {}


def _numbers(cell: str, whole: bool) -> dict[str, Decimal]:
    """What a cell means under each decimal mark that it can be read with."""
    text = unicodedata.normalize("NFKC", cell[:_MAX_LENGTH]).replace("\u2212", "-")
    text = _CURRENCY.sub("", text)
    text = "".join(letter for letter in text if unicodedata.category(letter) != "Sc").strip()
    if negative := re.fullmatch(r"-(.*)|(.*)-|\((.*)\)", text):
        sign, digits = "-", "".join(negative.groups(""))
    else:
        sign, digits = "", text.removeprefix("+")
    digits = digits.removesuffix("%").strip()
    found: dict[str, Decimal] = {}
    for mark, pattern in _NUMBERS.items():
        parts = pattern.fullmatch(digits)
        if not parts:
            continue
        grouped, decimals, exponent = parts.groups("")
        if not (grouped or decimals):
            continue
        integer = re.sub(r"\D", "", grouped)
        number = Decimal(f"{sign}{integer}.{decimals}{exponent}")
        if text.endswith("%"):
            number = number.scaleb(-2)
        if not whole or number == int(number):
            found[mark] = number
    return found


@dataclass(frozen=True)
class Conventions:
    """How one file writes its numbers and dates, as far as is known."""

    decimal: str | None = None
    # Whether commas separate its cells, which a spreadsheet avoids where they mark decimals.
    has_commas: bool = False
    dates: DateOrder | None = None

    @classmethod
    def of(
        cls, cells: Iterable[tuple[str, Json]], separator: str | None, dates: DateOrder | None
    ) -> Self:
        """Infers conventions from the numbers that can be read in only one way."""
        marks: set[str] = set()
        for cell, schema in cells:
            is_numeric = kind_of(schema).get("type") in ("number", "integer")
            if is_numeric and not isinstance(cell, Number):
                readings = _numbers(cell, whole=False)
                if len(readings) == 1:
                    marks.update(readings)
        decimal = next(iter(marks)) if len(marks) == 1 else None
        return cls(decimal, has_commas=separator == "," and not marks, dates=dates)

    def typed(self, cell: str, schema: Json) -> Json:
        """A cell as the value that its schema asks for.

        What is not understood is passed on as it is, for the Pydantic model's own validators.
        """
        own = kind_of(schema)
        kind = own.get("type")
        choices = own.get("enum")
        if not choices and "const" in own:
            choices = [own["const"]]
        if choices:
            alike = [choice for choice in choices if str(choice).casefold() == cell.casefold()]
            return alike[0] if len(alike) == 1 else cell
        if kind in ("array", "object"):
            with suppress(ValueError, RecursionError):
                parsed = json.loads(cell, parse_float=exact_number)
                if isinstance(parsed, list | dict):
                    return parsed
        if kind == "array":
            separator = r"[;\n]" if re.search(r"[;\n]|\d,\d", cell) else ","
            items = re.split(separator, cell)
            return [
                self.typed(item.strip(), own.get("items") or {}) for item in items if item.strip()
            ]
        if kind in ("number", "integer") and len(cell) < _MAX_LENGTH:
            return self._number(cell, whole=kind == "integer")
        if own.get("format") in ("date", "date-time") and len(cell) < _MAX_LENGTH:
            return self._date(cell)
        return str(cell)

    def _number(self, cell: str, *, whole: bool) -> str:
        found = {".": cell.exact} if isinstance(cell, Number) else _numbers(cell, whole)
        values = list(found.values())
        if not values:
            return cell
        if len(set(values)) == 1:
            return f"{values[0]:f}"
        if self.decimal:
            return f"{found[self.decimal]:f}"
        if self.has_commas and not (whole and "." in cell):
            return f"{found['.']:f}"
        low, high = (f"{number.normalize():f}" for number in sorted(values, key=abs))
        raise InputError(f"{cell!r} is ambiguous: it could be {low} or {high}. Write one of those")

    def _date(self, cell: str) -> str:
        incomplete = InputError(f"{clip(cell, 40)!r} is not a whole date. Write it as 2030-12-31")
        if re.fullmatch(r"\d{9,}(\.\d+)?", cell):  # Seconds since 1970.
            return cell
        if re.fullmatch(r"\d{1,7}([.,]\d+)?", cell):
            days = float(cell.replace(",", "."))
            if int(days) not in _SERIALS:
                raise incomplete
            return (_EPOCH + timedelta(seconds=round(days * 86400))).isoformat()
        order = self._order_of(cell)
        day_first_options = [order == "day-first"] if order else [True, False]
        try:
            readings = [_parse_twice(cell, day_first) for day_first in day_first_options]
        except InputError:
            raise
        except (ValueError, OverflowError, ArithmeticError):
            return cell
        date, with_other_filler = readings[0]
        if date != with_other_filler:
            raise incomplete
        if readings[0] != readings[-1]:
            either = " or ".join(one.date().isoformat() for one, _ in readings)
            raise InputError(f"{cell!r} is ambiguous. Write it as {either}, or give --dates")
        return date.isoformat()

    def _order_of(self, cell: str) -> DateOrder | None:
        if re.match(r"\d{4}", cell):  # After a year comes its month.
            return "month-first"
        if self.dates:
            return self.dates
        if re.match(r"\d\d?\. ?\d\d?\.", cell):  # Only those who put the day first write points.
            return "day-first"
        return None


def _parse_twice(cell: str, day_first: bool) -> list[datetime]:
    return [
        parser.parse(cell, default=filler, dayfirst=day_first, tzinfos=_offset_only)
        for filler in _FILLERS
    ]


def _offset_only(name: str | None, offset: int | None) -> int | None:
    if name and offset is None:
        raise InputError(
            f"the time zone {name!r} is ambiguous. Write it as an offset, such as +01:00"
        )
    return offset


def as_cell(items: list[Json]) -> str:
    """A list, in a form that `typed` reads back."""
    plain = all(
        isinstance(item, str) and re.fullmatch(r"[^\s;,\[{]([^;,\n]*[^\s;,])?", item)
        for item in items
    )
    return "; ".join(items) if plain and items else encode(items)
