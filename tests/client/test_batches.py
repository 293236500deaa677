"""A table's rows as typed inputs."""

from datetime import date, datetime
from decimal import Decimal
from types import SimpleNamespace
from typing import Literal

import pytest
from hypothesis import given, strategies as st
from pydantic import BaseModel

from activities.sales import Lead
from batonpass.client.batches import as_csv, read_batch
from batonpass.gate.history import read_history
from tests.support.files import INPUTS


class Place(BaseModel):
    city: str


class Sale(BaseModel):
    customer: str
    quantity: int | None = None
    amount: float | None = None
    price: Decimal | None = None
    due_date: date | None = None
    seen_at: datetime | None = None
    tags: list[str] = []
    tier: Literal["gold", "silver"] | None = None
    status: str = "new"
    place: Place | None = None


def read(content, *fields, model=Sale, **how):
    """Each good row's fields, and then each bad row's problem."""
    content = (INPUTS / content).read_bytes() if isinstance(content, str) else content
    batch = read_batch(content, "example", model, "ada", **how)
    return [[given[name] for name in fields] for given in batch.inputs.values()] + list(batch.bad_rows.values())


def test_cells_are_read_as_spreadsheets_save_them():
    assert read("typed-as-saved.csv", "quantity", "amount", "due_date") == [
        [1200, 1234.5, "2026-11-25"],
        [3, 19.99, "2026-03-04"],
    ]
    assert read("typed-serial.csv", "seen_at") == [["2026-03-04T12:00:00"], ["2026-03-04T00:00:00"]]
    assert read("typed-lists.csv", "tags", "tier") == [[["red", "blue"], "gold"]] * 2
    assert read(b"customer;quantity;amount\nAna;1.000;19,99\n", "quantity", "amount") == [[1000, 19.99]]
    assert read(b"customer,due_date\nAna,03/04/2026\n", "due_date", dates="day-first") == [["2026-04-03"]]


@pytest.mark.parametrize(
    ("field", "cell", "value"),
    [
        ("quantity", "1,000", 1000),
        ("quantity", "12,34,567", 1234567),
        ("amount", "1.234,50 €", 1234.5),
        ("amount", "CHF 1'234.50", 1234.5),
        ("amount", "1\u202f234,5", 1234.5),
        ("amount", "($12.00)", -12),
        ("amount", "15%", 0.15),
        ("amount", "3.142", 3.142),
        ("amount", "1.2E+3", 1200),
        ("price", "£1,000.10", "1000.10"),
        ("due_date", "25.11.2026", "2026-11-25"),
        ("due_date", "2026/03/04", "2026-03-04"),
        ("due_date", "04-Mar-26", "2026-03-04"),
        ("seen_at", "11/25/2026 2:30 PM", "2026-11-25T14:30:00"),
        ("seen_at", "2026-03-04T10:00:00+01:00", "2026-03-04T10:00:00+01:00"),
        ("tags", "red, blue", ["red", "blue"]),
    ],
)
def test_a_cell_has_its_value(field, cell, value):
    assert read(f'customer,{field}\nAna,"{cell}"\n'.encode(), field) == [[value]]


@pytest.mark.parametrize(
    ("field", "cell", "problem"),
    [
        ("quantity", "1.000", "could be 1 or 1000"),
        ("amount", "1,200", "could be 1.2 or 1200"),
        ("amount", "1,2,3", "valid number"),
        ("amount", "NaN", "amount is not a finite number"),
        ("amount", "inf", "amount is not a finite number"),
        ("due_date", "03/04/2026", "Write it as 2026-04-03 or 2026-03-04"),
        ("due_date", "March 2026", "not a whole date"),
        ("due_date", "4 March", "not a whole date"),
        ("due_date", "2026", "not a whole date"),
        ("seen_at", "2026-03-04 10:00 CST", "time zone"),
    ],
)
def test_what_could_be_read_two_ways_is_refused(field, cell, problem):
    [said] = read(f"customer;{field}\nAna;{cell}\n".encode())
    assert problem in said


@pytest.mark.parametrize(
    ("name", "companies", "warning"),
    [
        ("two-sheets.xlsx", 1, "Choose another with --sheet"),
        ("cover-sheet.xlsx", 1, "only the sheet"),
        ("filtered-rows.xlsx", 1, "hidden rows"),
        ("merged-cells.xlsx", 2, ""),
    ],
)
def test_a_workbook_says_what_is_left_out(name, companies, warning):
    assert read(name, "company", model=Lead, warn=(notes := []).append) == [["North Ltd" * (not warning)]] * companies
    assert [warning in note for note in notes] == [True] * bool(warning)


@pytest.mark.parametrize(("last", "warned"), [("Total,0.30", True), ("Cy,0.40", False)])
def test_a_row_of_totals_is_pointed_out(last, warned):
    read(f"customer,price\nAna,0.10\nBo,0.20\n{last}\n".encode(), warn=(notes := []).append)
    assert [note.startswith("row 4 is the sum") for note in notes] == [True] * warned


def test_labels_that_differ_only_in_case_are_one():
    assert {label for _, label in read_history((INPUTS / "label-case.csv").read_bytes())} == {"billing", "technical"}


words = st.text("ab ;,='\"[-\né", min_size=1).map(lambda text: text.strip() or "a")


@given(
    st.builds(
        Sale,
        customer=words,
        status=words,
        tags=st.lists(words),
        quantity=st.integers(),
        amount=st.floats(-1e30, 1e30).map(lambda number: round(number, 3)),
        due_date=st.dates(date(1900, 1, 1)),
        place=st.builds(Place, city=words),
    )
)
def test_what_is_exported_is_read_back(sale):
    run = SimpleNamespace(id="r", user="bo", status="done", reason="")
    written = as_csv([(run, sale.model_dump(mode="json"), SimpleNamespace(output={"customer": "other"}))])
    [again] = read_batch(written.encode(), "example", Sale, None).inputs.values()
    assert (again["user"], Sale.model_validate(again)) == ("bo", sale)
