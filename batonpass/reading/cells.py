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
_EPOCH, _SERIALS = datetime(1899, 12, 30), range(10_000, 80_000)  # noqa: DTZ001  # Days, from 1927 to 2119.
_GROUPED = r"([1-9]\d{{0,2}}(?:[{other} '\u2019]\d{{2,3}})*[{other} '\u2019]\d{{3}}|\d*)(?:[{mark}](\d*))?(e[+-]?\d\d?)?"
_NUMBERS = {
    mark: re.compile(_GROUPED.format(mark=mark, other=other), re.I) for mark, other in (".,", ",.")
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
    text = _CURRENCY.sub(
        "", unicodedata.normalize("NFKC", cell[:_MAX_LENGTH]).replace("\u2212", "-")
    )
    text = "".join(letter for letter in text if unicodedata.category(letter) != "Sc").strip()
    sign = re.fullmatch(r"-(.*)|(.*)-|\((.*)\)", text)
    digits = (
        ("".join(sign.groups("")) if sign else text.removeprefix("+")).removesuffix("%").strip()
    )
    found: dict[str, Decimal] = {}
    for mark, pattern in _NUMBERS.items():
        if (parts := pattern.fullmatch(digits)) and (parts[1] or parts[2]):
            integer = re.sub(r"\D", "", parts[1])
            number = Decimal(f"{'-' * bool(sign)}{integer}.{parts[2] or ''}{parts[3] or ''}")
            number = number.scaleb(-2) if text.endswith("%") else number
            found |= {mark: number} if not whole or number == int(number) else {}
    return found


@dataclass(frozen=True)
class Conventions:
    """How one file writes its numbers and dates, as far as is known."""

    decimal: str | None = None
    # Between its cells, which a spreadsheet avoids where they mark decimals.
    has_commas: bool = False
    dates: DateOrder | None = None

    @classmethod
    def of(
        cls, cells: Iterable[tuple[str, Json]], separator: str | None, dates: DateOrder | None
    ) -> Self:
        numeric = (
            cell for cell, schema in cells if kind_of(schema).get("type") in ("number", "integer")
        )
        readings = (_numbers(cell, whole=False) for cell in numeric if not isinstance(cell, Number))
        marks = {mark for found in readings if len(found) == 1 for mark in found}
        return cls(
            next(iter(marks)) if len(marks) == 1 else None, separator == "," and not marks, dates
        )

    def typed(self, cell: str, schema: Json) -> Json:
        """What is not understood is passed on as it is, for the model's own validators."""
        own = kind_of(schema)
        kind = own.get("type")
        if choices := own.get("enum") or ("const" in own and [own["const"]]):
            alike = [choice for choice in choices if str(choice).casefold() == cell.casefold()]
            return alike[0] if len(alike) == 1 else cell
        if kind in ("array", "object"):
            with suppress(ValueError, RecursionError):
                if isinstance(parsed := json.loads(cell, parse_float=exact_number), list | dict):
                    return parsed
        if kind == "array":
            items = re.split(r"[;\n]" if re.search(r"[;\n]|\d,\d", cell) else ",", cell)
            return [
                self.typed(item.strip(), own.get("items") or {}) for item in items if item.strip()
            ]
        if kind in ("number", "integer") and len(cell) < _MAX_LENGTH:
            return self._number(cell, whole=kind == "integer")
        if own.get("format") in ("date", "date-time") and len(cell) < _MAX_LENGTH:
            return self._moment(cell)
        return str(cell)

    def _number(self, cell: str, *, whole: bool) -> str:
        found = {".": cell.exact} if isinstance(cell, Number) else _numbers(cell, whole)
        if len(set(found.values())) > 1:
            usual = "." if self.has_commas and not (whole and "." in cell) else None
            if (mark := self.decimal or usual) is None:
                low, high = (
                    f"{number.normalize():f}" for number in sorted(found.values(), key=abs)
                )
                raise InputError(
                    f"{cell!r} is ambiguous: it could be {low} or {high}. Write one of those"
                )
            found = {mark: found[mark]}
        return next((f"{number:f}" for number in found.values()), cell)

    def _moment(self, cell: str) -> str:
        unclear = InputError(f"{clip(cell, 40)!r} is not a whole date. Write it as 2030-12-31")
        if re.fullmatch(r"\d{9,}(\.\d+)?", cell):  # Seconds since 1970.
            return cell
        if re.fullmatch(r"\d{1,7}([.,]\d+)?", cell):
            if int(days := float(cell.replace(",", "."))) not in _SERIALS:
                raise unclear
            return (_EPOCH + timedelta(seconds=round(days * 86400))).isoformat()

        def zone(name: str | None, offset: int | None) -> int | None:
            if name and offset is None:
                raise InputError(
                    f"the time zone {name!r} is ambiguous. Write it as an offset, such as +01:00"
                )
            return offset

        # A year comes before its month, and only those who put the day first write points.
        order = "month-first" if re.match(r"\d{4}", cell) else self.dates
        order = order or ("day-first" if re.match(r"\d\d?\. ?\d\d?\.", cell) else None)
        try:
            found = [
                [
                    parser.parse(cell, default=gaps, dayfirst=dayfirst, tzinfos=zone)
                    for gaps in _FILLERS
                ]
                for dayfirst in ([order == "day-first"] if order else [True, False])
            ]
        except InputError:
            raise
        except (ValueError, OverflowError, ArithmeticError):
            return cell
        if found[0][0] != found[0][1]:
            raise unclear
        if found[0] != found[-1]:
            either = " or ".join(one.date().isoformat() for one, _ in found)
            raise InputError(f"{cell!r} is ambiguous. Write it as {either}, or give --dates")
        return found[0][0].isoformat()


_FILLERS = [_EPOCH, _EPOCH + timedelta(days=2)]  # A date that takes any part from these lacks it.


def as_cell(items: list[Json]) -> str:
    """A list, in a form that `typed` reads back."""
    plain = all(
        isinstance(item, str) and re.fullmatch(r"[^\s;,\[{]([^;,\n]*[^\s;,])?", item)
        for item in items
    )
    return "; ".join(items) if plain and items else encode(items)
