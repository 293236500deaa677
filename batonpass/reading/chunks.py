"""Splitting Markdown into passages that follow its structure.

Each passage begins with the headings that it stands under.
"""

import re
from collections.abc import Iterator
from itertools import groupby, pairwise
from typing import NamedTuple

from markdown_it import MarkdownIt
from markdown_it.token import Token

from batonpass.protocol.values import clip

PASSAGE = 900  # Characters. The default embedding model reads about 1,000.
# Only headings and fenced blocks matter. Raw HTML and deep nesting would swallow the headings that
# follow them.
_MARKDOWN = MarkdownIt("commonmark").disable(["blockquote", "html_block", "list", "reference"])
_TABLE_RULE = re.compile(r"[ |:]*-[ |:-]*|\+=[=+]*")
_MAX_HEADINGS = 2000  # Characters of a table's headings that are worth repeating.
# From the best place to cut to the worst.
_BREAKS = (r"\n", r"(?<=[.!?\u3002\uff01\uff1f])", r"(?<=\s)")


class _Outline(list[Token]):
    """A list for the parser's tokens that keeps only fences, and headings with their text.

    All the tokens of a long table would take gigabytes.
    """

    def append(self, token: Token) -> None:
        if token.type in ("fence", "heading_open") or (self and self[-1].type == "heading_open"):
            super().append(token)


def _paragraphs(text: str) -> Iterator[tuple[int, str]]:
    """Each paragraph, after its level if it is a heading and 0 if not.

    A blank line in a fenced block ends no paragraph.
    """
    lines = [line.rstrip() for line in text.split("\n")]
    outline = _Outline()
    _MARKDOWN.block.parse(text, _MARKDOWN, {}, outline)
    fenced: set[int] = set()
    for token in outline:
        if token.type == "fence" and token.map:
            fenced.update(range(*token.map))

    def is_in_paragraph(number: int) -> bool:
        return bool(lines[number]) or number in fenced

    def between(start: int, end: int) -> Iterator[tuple[int, str]]:
        for is_text, numbers in groupby(range(start, end), is_in_paragraph):
            if is_text:
                yield 0, "\n".join(lines[number] for number in numbers)

    done = 0
    for token, content in pairwise(outline):
        if token.type == "heading_open" and token.map:
            yield from between(done, token.map[0])
            yield int(token.tag[1]), " ".join(content.content.split())
            done = token.map[1]
    yield from between(done, len(lines))


def _packed(parts: list[str], size: int, separator: str) -> list[str]:
    """Joins neighbouring parts for as long as they fit in `size`."""
    packed: list[str] = []
    for part in parts:
        if packed and len(packed[-1]) + len(separator) + len(part) <= size:
            packed[-1] += separator + part
        else:
            packed.append(part)
    return packed


def _split(text: str, size: int, depth: int = 0) -> list[str]:
    if len(text) <= size:
        return [text]
    if depth == len(_BREAKS):
        return [text[at : at + size] for at in range(0, len(text), size)]
    parts = []
    for part in re.split(_BREAKS[depth], text):
        parts += _split(part, size, depth + 1)
    return _packed(parts, size, "" if depth else "\n")


def _split_table(lines: list[str], size: int) -> list[str]:
    """Splits a table, repeating its headings: the rows above its rule, or else its first."""
    # A grid of reStructuredText begins with a border.
    first_row = 2 if lines[0].startswith("+-") else 1
    count = next(
        (at for at, line in enumerate(lines[:5], 1) if _TABLE_RULE.fullmatch(line)), first_row
    )
    headings, rows = "\n".join(lines[:count]), "\n".join(lines[count:])
    if not rows or len(headings) > _MAX_HEADINGS:
        return _split("\n".join(lines), size)
    room = max(size - len(headings) - 1, size // 2)
    return [f"{headings}\n{part}" for part in _split(rows, room) if part.strip()]


def _is_table_line(line: str) -> bool:
    return "|" in line or line.startswith(("+-", "+="))


def _split_paragraph(text: str, size: int) -> list[str]:
    if len(text) <= size or text.lstrip().startswith(("```", "~~~")):
        return _split(text, size)
    parts = []
    for is_table, found in groupby(text.split("\n"), _is_table_line):
        lines = list(found)
        if is_table:
            parts += _split_table(lines, size)
        else:
            parts += _split("\n".join(lines), size)
    return parts


class _Section(NamedTuple):
    headings: dict[int, str]  # Its own and those above it, by level.
    body: list[str]


def _sections(text: str, size: int) -> list[_Section]:
    sections = [_Section({}, [])]
    for level, paragraph in _paragraphs(text):
        headings, body = sections[-1]
        if not level:
            parts = _split_paragraph(paragraph, size)
            body.extend(part.strip("\n ") for part in parts if part.strip())
            continue
        if not paragraph:
            continue
        if not body and all(above < level for above in headings):
            sections.pop()  # That section has only subsections, which carry its heading.
        parents = {above: name for above, name in headings.items() if above < level}
        sections.append(_Section(parents | {level: paragraph}, []))
    return sections


def chunks(text: str, size: int = PASSAGE) -> list[str]:
    """Passages of up to about `size` characters, not counting the headings before each."""
    passages = []
    for headings, body in _sections(text, size):
        names = list(headings.values())
        title = " > ".join(clip(name, size // 3) for name in names)
        if names and len(names[-1]) > size // 3:  # The title clips it, so the body has it whole.
            body = _split(names[-1], size) + body
        parts = _packed(body, size, "\n\n") or [""]
        passages += [f"{title}\n\n{part}".strip() for part in parts]
    return list(filter(None, passages))
