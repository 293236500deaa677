"""An HTML page as Markdown: headings, lists, links, quotes and tables, without emphasis."""

import re
import warnings
from typing import Any

from bs4 import BeautifulSoup, Tag
from markdownify import MarkdownConverter

from batonpass.errors import InputError
from batonpass.reading.text import Warn, ignore, listed

_UNSEEN = ["script", "style", "template", "noscript", "svg", "nav", "title"]
_MAX_SPAN = 100


class _Converter(MarkdownConverter):
    def convert_sup(self, el: Tag, text: str, parent_tags: Any) -> str:
        return f"^{text}" if re.fullmatch(r"[-\u2212]?\d+|[a-z]", text) else text

    def convert_img(self, el: Tag, text: str, parent_tags: Any) -> str:
        return str(el.get("alt") or "")

    def convert_a(self, el: Tag, text: str, parent_tags: Any) -> str:
        address = str(el.get("href") or "").removeprefix("mailto:")
        return text if address[:1] in ("", "#") or text.strip() in address else f"[{text}]({address})"

    def convert_table(self, el: Tag, text: str, parent_tags: Any) -> str:
        return f"\n\n{text.strip()}\n\n"

    def convert_tr(self, el: Tag, text: str, parent_tags: Any) -> str:
        return text.strip().removesuffix("|").strip() + "\n"


_CONVERTER = _Converter(
    heading_style="atx",
    bullets="-",
    strip=["b", "strong", "i", "em"],
    escape_asterisks=False,
    escape_underscores=False,
)


def parse_html(page: str) -> BeautifulSoup:
    with warnings.catch_warnings(action="ignore"):  # That the page looks like XML, or like a file's name.
        return BeautifulSoup(page, "lxml")


def html_text(page: BeautifulSoup, warn: Warn = ignore) -> str:
    for unseen in page.find_all(_UNSEEN):
        unseen.extract()
    if struck := [text for tag in page.find_all(["s", "del", "strike"]) if (text := tag.extract().get_text().strip())]:
        warn(f"text that is struck out is left out: {listed(map(repr, struck))}")
    for table in page.find_all("table"):
        _square(table)
    try:
        text = _CONVERTER.convert_soup(page)
    except RecursionError:
        raise InputError("its HTML is nested too deeply") from None
    return re.sub(r"\n{3,}", "\n\n", "\n".join(map(str.rstrip, text.replace("\xa0", " ").split("\n")))).strip()


def _square(table: Tag) -> None:
    """Repeats a cell in each row that it spans. A table that only lays a page out becomes plain blocks."""
    rows = [row for row in table.find_all("tr") if row.find_parent("table") is table]
    grid = [list(row.find_all(["td", "th"], recursive=False)) for row in rows]
    if table.find(["table", "h1", "h2", "h3", "blockquote"]) or max(map(len, grid), default=0) < 2:
        for tag in (table, *rows, *(cell for cells in grid for cell in cells)):
            tag.name = "div"
        return
    spanning: dict[int, tuple[int, Tag]] = {}  # By column: the last row that a cell reaches.
    for y, (row, cells) in enumerate(zip(rows, grid, strict=True)):
        x, above = 0, {column: cell for column, (last, cell) in spanning.items() if last >= y}
        while cells or above:
            x = x if cells else min(above)
            cell = above.pop(x).__copy__() if x in above else cells.pop(0)
            down, across = (
                min(int(span), _MAX_SPAN) if (span := str(cell.get(name))).isdecimal() else 1
                for name in ("rowspan", "colspan")
            )
            if cell.parent and down > 1:
                spanning[x] = y + down - 1, cell
            row.append(cell)
            x += max(across, 1)
