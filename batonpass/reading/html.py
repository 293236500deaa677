"""An HTML page as Markdown: headings, lists, links, quotes and tables, without emphasis."""

import re
import warnings
from typing import Any

from bs4 import BeautifulSoup, Tag
from markdownify import MarkdownConverter

from batonpass.errors import InputError
from batonpass.reading.office import bracketed, numeral
from batonpass.reading.text import TICKS, Warn, ignore, listed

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
            return TICKS[el.has_attr("checked")]
        return (
            "" if kind in ("hidden", "password", "submit", "button") else str(el.get("value") or "")
        )

    def convert_option(self, el: Tag, text: str, parent_tags: Any) -> str:
        return f" {TICKS[el.has_attr('selected')]} {text.strip()} "

    def convert_a(self, el: Tag, text: str, parent_tags: Any) -> str:
        address = str(el.get("href") or "").removeprefix("mailto:")
        return (
            text if address[:1] in ("", "#") or text.strip() in address else f"[{text}]({address})"
        )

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
    # That the page looks like XML, or like a file's name.
    with warnings.catch_warnings(action="ignore"):
        return BeautifulSoup(page, "lxml")


def html_text(page: BeautifulSoup, warn: Warn = ignore) -> str:
    for unseen in page.find_all(_UNSEEN):
        unseen.extract()
    if struck := [
        text
        for tag in page.find_all(["s", "del", "strike"])
        if (text := tag.extract().get_text().strip())
    ]:
        warn(f"text that is struck out is left out: {listed(map(repr, struck))}")
    for table in page.find_all("table"):
        _square(table)
    for numbered in page.find_all("ol"):
        _write_labels(numbered)
    try:
        for equation in page.find_all("math"):
            equation.replace_with(str(equation.get("alttext") or _equation_text(equation)).strip())
        text = _CONVERTER.convert_soup(page)
    except RecursionError:
        raise InputError("its HTML is nested too deeply") from None
    return re.sub(
        r"\n{3,}", "\n\n", "\n".join(map(str.rstrip, text.replace("\xa0", " ").split("\n")))
    ).strip()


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
    """Markdown's lists only count up in digits, so one that does otherwise becomes paragraphs with
    their labels.
    """
    items, style = numbered.find_all("li", recursive=False), str(numbered.get("type") or "1")
    step = -1 if numbered.has_attr("reversed") else 1
    if style == "1" and step == 1 and not any(item.has_attr("value") for item in items):
        return
    number = _whole(numbered, "start", 1 if step == 1 else len(items))
    for item in items:
        number = _whole(item, "value", number)
        item.insert(0, f"{numeral(number, style)}. ")
        item.name, number = "div", number + step
    numbered.name = "div"


def _whole(tag: Tag, attribute: str, otherwise: int) -> int:
    given = str(tag.get(attribute))
    return int(given) if given.isdecimal() and len(given) < 10 else otherwise


def _heading_rows(grid: list[list[Tag]]) -> int:
    """How many rows name the columns.

    One with a cell across several, such as a title, is not the last.
    """
    for count, cells in enumerate(grid[:_MAX_HEADING_ROWS], 1):
        is_followed = count < len(grid) and all(cell.name == "th" for cell in grid[count])
        if not is_followed and all(_whole(cell, "colspan", 1) < 2 for cell in cells):
            return count
    return 1


def _square(table: Tag) -> None:
    """Repeats a cell in each row that it spans.

    A table that only lays a page out becomes plain blocks.
    """
    rows = [row for row in table.find_all("tr") if row.find_parent("table") is table]
    grid = [list(row.find_all(["td", "th"], recursive=False)) for row in rows]
    if table.find(["table", "h1", "h2", "h3", "blockquote"]) or max(map(len, grid), default=0) < 2:
        for tag in (table, *rows, *(cell for cells in grid for cell in cells)):
            tag.name = "div"
        return
    if 1 < (headings := _heading_rows(grid)) < len(rows):
        rows[headings - 1]["data-ends-headings"] = ""
    spanning: dict[int, tuple[int, Tag]] = {}  # By column: the last row that a cell reaches.
    for y, (row, cells) in enumerate(zip(rows, grid, strict=True)):
        x, above = 0, {column: cell for column, (last, cell) in spanning.items() if last >= y}
        while cells or above:
            x = x if cells else min(above)
            cell = above.pop(x).__copy__() if x in above else cells.pop(0)
            down, across = (
                min(_whole(cell, name, 1), _MAX_SPAN) for name in ("rowspan", "colspan")
            )
            if cell.parent and down > 1:
                spanning[x] = y + down - 1, cell
            row.append(cell)
            x += max(across, 1)
