"""An HTML page as Markdown: headings, lists, links, quotes and tables, without emphasis."""

import re
import warnings
from typing import Any

from bs4 import BeautifulSoup, Tag
from markdownify import MarkdownConverter

from batonpass.errors import InputError
from batonpass.reading.office import bracketed, numeral
from batonpass.reading.text import Warn, checkbox, ignore, listed

_UNSEEN = ["script", "style", "template", "noscript", "svg", "nav", "title"]
_MAX_SPAN = 100
_MAX_HEADING_ROWS = 3
_MATHML = {
    "mfrac": "{}/{}",
    "msup": "{}^{}",
    "msub": "{}_{}",
    "msubsup": "{}_{}^{}",
    "mroot": "{}^(1/{})",
}


class _Converter(MarkdownConverter):
    def convert_sup(self, el: Tag, text: str, parent_tags: Any) -> str:
        return f"^{text}" if re.fullmatch(r"[-\u2212]?\d+|[a-z]", text) else text

    def convert_img(self, el: Tag, text: str, parent_tags: Any) -> str:
        return str(el.get("alt") or "")

    def convert_input(self, el: Tag, text: str, parent_tags: Any) -> str:
        kind = str(el.get("type") or "text").lower()
        if kind in ("checkbox", "radio"):
            return checkbox(el.has_attr("checked"))
        if kind in ("hidden", "password", "submit", "button"):
            return ""
        return str(el.get("value") or "")

    def convert_option(self, el: Tag, text: str, parent_tags: Any) -> str:
        return f" {checkbox(el.has_attr('selected'))} {text.strip()} "

    def convert_a(self, el: Tag, text: str, parent_tags: Any) -> str:
        address = str(el.get("href") or "").removeprefix("mailto:")
        if not address or address.startswith("#") or text.strip() in address:
            return text
        return f"[{text}]({address})"

    def convert_table(self, el: Tag, text: str, parent_tags: Any) -> str:
        return f"\n\n{text.strip()}\n\n"

    def convert_tr(self, el: Tag, text: str, parent_tags: Any) -> str:
        line = text.strip().removesuffix("|").strip() + "\n"
        return f"{line}--- | ---\n" if el.has_attr("data-ends-headings") else line


_CONVERTER = _Converter(
    heading_style="atx",
    bullets="-",
    strip=["b", "strong", "i", "em"],
    escape_asterisks=False,
    escape_underscores=False,
)


def parse_html(page: str) -> BeautifulSoup:
    # Beautiful Soup warns if the page looks like XML, or like a file's name.
    with warnings.catch_warnings(action="ignore"):
        return BeautifulSoup(page, "lxml")


def html_text(page: BeautifulSoup, warn: Warn = ignore) -> str:
    for unseen in page.find_all(_UNSEEN):
        unseen.extract()
    removed = [tag.extract().get_text().strip() for tag in page.find_all(["s", "del", "strike"])]
    if struck := list(filter(None, removed)):
        warn(f"text that is struck out is left out: {listed(map(repr, struck))}")
    for table in page.find_all("table"):
        _prepare_table(table)
    for numbered in page.find_all("ol"):
        _write_labels(numbered)
    try:
        for equation in page.find_all("math"):
            equation.replace_with(str(equation.get("alttext") or _equation_text(equation)).strip())
        text = _CONVERTER.convert_soup(page)
    except RecursionError:
        raise InputError("its HTML is nested too deeply") from None
    lines = [line.rstrip() for line in text.replace("\xa0", " ").split("\n")]
    return re.sub(r"\n{3,}", "\n\n", "\n".join(lines)).strip()


def _equation_text(element: Tag) -> str:
    children = [
        child
        for child in element.find_all(recursive=False)
        if not child.name.startswith("annotation")
    ]
    parts = [_equation_text(child) for child in children]
    if element.name in _MATHML and len(parts) == _MATHML[element.name].count("{}"):
        return f" {_MATHML[element.name].format(*map(bracketed, parts))} "
    text = "".join(parts) if parts else element.get_text().strip()
    return f" \u221a{bracketed(text)} " if element.name == "msqrt" else text


def _write_labels(numbered: Tag) -> None:
    """Turns a list into labelled paragraphs, unless it counts up in digits as Markdown's do."""
    items = numbered.find_all("li", recursive=False)
    style = str(numbered.get("type") or "1")
    step = -1 if numbered.has_attr("reversed") else 1
    if style == "1" and step == 1 and not any(item.has_attr("value") for item in items):
        return
    number = _int_attribute(numbered, "start", 1 if step == 1 else len(items))
    for item in items:
        number = _int_attribute(item, "value", number)
        item.insert(0, f"{numeral(number, style)}. ")
        item.name = "div"
        number += step
    numbered.name = "div"


def _int_attribute(tag: Tag, attribute: str, otherwise: int) -> int:
    given = str(tag.get(attribute))
    return int(given) if given.isdecimal() and len(given) < 10 else otherwise


def _heading_rows(grid: list[list[Tag]]) -> int:
    """How many rows name the columns.

    A row with a cell across several columns, such as a title, is not the last of them.
    """
    for count, cells in enumerate(grid[:_MAX_HEADING_ROWS], 1):
        is_followed = count < len(grid) and all(cell.name == "th" for cell in grid[count])
        if not is_followed and all(_int_attribute(cell, "colspan", 1) < 2 for cell in cells):
            return count
    return 1


def _prepare_table(table: Tag) -> None:
    """Fits a table to Markdown. One that only lays a page out becomes plain blocks."""
    rows = [row for row in table.find_all("tr") if row.find_parent("table") is table]
    grid = [list(row.find_all(["td", "th"], recursive=False)) for row in rows]
    if table.find(["table", "h1", "h2", "h3", "blockquote"]) or max(map(len, grid), default=0) < 2:
        for tag in (table, *rows, *(cell for cells in grid for cell in cells)):
            tag.name = "div"
        return
    headings = _heading_rows(grid)
    if 1 < headings < len(rows):
        rows[headings - 1]["data-ends-headings"] = ""
    _repeat_spanning_cells(rows, grid)


def _repeat_spanning_cells(rows: list[Tag], grid: list[list[Tag]]) -> None:
    """Copies a cell into each row that it spans."""
    spanning: dict[int, tuple[int, Tag]] = {}  # By column: the last row that a cell reaches.
    for y, (row, cells) in enumerate(zip(rows, grid, strict=True)):
        above = {column: cell for column, (last, cell) in spanning.items() if last >= y}
        x = 0
        while cells or above:
            if not cells:
                x = min(above)
            cell = above.pop(x).__copy__() if x in above else cells.pop(0)
            down = min(_int_attribute(cell, "rowspan", 1), _MAX_SPAN)
            across = min(_int_attribute(cell, "colspan", 1), _MAX_SPAN)
            if cell.parent and down > 1:  # A copy has no parent yet.
                spanning[x] = y + down - 1, cell
            row.append(cell)
            x += max(across, 1)
