"""The text of an HTML page, with its headings, list items and table rows marked as in Markdown."""

import re
from collections.abc import Callable
from html.parser import HTMLParser

from batonpass.reading.text import decode

_HIDDEN = {"script", "style", "template", "noscript", "svg", "nav", "title"}
_BLOCKS = {"p", "section", "article", "blockquote", "pre", "ul", "ol", "dl", "table", "hr", "header", "footer", "main"}
_LINES = {"br", "div", "tr", "dt", "dd", "caption", "figcaption"}
_DECLARED = re.compile(rb"""<meta[^>]{0,200}?charset=["']?([\w-]{1,30})""", re.IGNORECASE)

Skip = Callable[[str, dict[str, str | None]], bool]


class _Reader(HTMLParser):
    def __init__(self, skip: Skip) -> None:
        super().__init__()
        self.parts: list[str] = []
        self._skip, self._skipping, self._depth, self._verbatim = skip, "", 0, False

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if self._skipping:
            self._depth += tag == self._skipping
        elif tag in _HIDDEN or self._skip(tag, dict(attrs)):
            self._skipping, self._depth = tag, 1
        elif re.fullmatch("h[1-6]", tag):
            self.parts.append(f"\n\n{'#' * int(tag[1])} ")
        elif tag in ("td", "th", "li"):
            self.parts.append("\n- " if tag == "li" else " | ")
        else:
            self._break(tag)
            self._verbatim |= tag == "pre"

    def handle_endtag(self, tag: str) -> None:
        if self._skipping:
            self._depth -= tag == self._skipping
            self._skipping = self._skipping if self._depth else ""
        elif tag != "br":
            self._break("p" if re.fullmatch("h[1-6]", tag) else tag)
            self._verbatim &= tag != "pre"

    def _break(self, tag: str) -> None:
        if tag in _BLOCKS:
            self.parts.append("\n\n")
        elif tag == "br" or (tag in _LINES and self.parts and not self.parts[-1].endswith("\n")):
            self.parts.append("\n")

    def handle_data(self, data: str) -> None:
        starts_line = not self.parts or self.parts[-1].endswith("\n")
        if not self._skipping and (data.strip() or not starts_line):
            self.parts.append(data if self._verbatim else re.sub(r"\s+", " ", data))


def html_text(page: str, skip: Skip = lambda _tag, _attributes: False) -> str:
    reader = _Reader(skip)
    reader.feed(page)
    reader.close()
    lines = (" ".join(line.split()).removeprefix("| ") for line in "".join(reader.parts).split("\n"))
    return re.sub(r"\n{3,}", "\n\n", "\n".join(lines)).strip()


def read_html(content: bytes) -> str:
    declared = _DECLARED.search(content[:4000])
    return html_text(decode(content, declared[1].decode() if declared else None))
