"""Markdown in passages that follow its structure.

Each begins with the headings that it stands under.
"""

import re
from collections.abc import Iterator
from itertools import groupby, pairwise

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
    """Keeps only fences, and headings with their text.

    All the tokens of a long table would take gigabytes.
    """

    def append(self, token: Token) -> None:
        if token.type in ("fence", "heading_open") or (self and self[-1].type == "heading_open"):
            super().append(token)


def _paragraphs(text: str) -> Iterator[tuple[int, str]]:
    """Each with its level if it is a heading, and 0 if not.

    A blank line in a fenced block ends no paragraph.
    """
    lines = [line.rstrip() for line in text.split("\n")]
    outline = _Outline()
    _MARKDOWN.block.parse(text, _MARKDOWN, {}, outline)
    fenced = {
        number
        for token in outline
        if token.type == "fence" and token.map
        for number in range(*token.map)
    }

    def between(start: int, end: int) -> Iterator[tuple[int, str]]:
        for is_text, numbers in groupby(
            range(start, end), lambda number: bool(lines[number]) or number in fenced
        ):
            if is_text:
                yield 0, "\n".join(lines[number] for number in numbers)

    done = 0
    for token, content in pairwise(outline):
        if token.type == "heading_open" and token.map:
            yield from between(done, token.map[0])
            yield int(token.tag[1]), " ".join(content.content.split())
            done = token.map[1]
    yield from between(done, len(lines))


def _packed(parts: list[str], size: int, joint: str) -> list[str]:
    packed: list[str] = []
    for part in parts:
        if packed and len(packed[-1]) + len(joint) + len(part) <= size:
            packed[-1] += joint + part
        else:
            packed.append(part)
    return packed


def _split(text: str, size: int, depth: int = 0) -> list[str]:
    if len(text) <= size:
        return [text]
    if depth == len(_BREAKS):
        return [text[at : at + size] for at in range(0, len(text), size)]
    parts = [
        piece for part in re.split(_BREAKS[depth], text) for piece in _split(part, size, depth + 1)
    ]
    return _packed(parts, size, "" if depth else "\n")


def _split_table(lines: list[str], size: int) -> list[str]:
    """Each part begins with the table's headings: the rows above its rule, or else its first."""
    # A grid of reStructuredText begins with a border.
    first_row = 2 if lines[0].startswith("+-") else 1
    count = next(
        (at for at, line in enumerate(lines[:5], 1) if _TABLE_RULE.fullmatch(line)), first_row
    )
    headings, rows = "\n".join(lines[:count]), "\n".join(lines[count:])
    if not rows or len(headings) > _MAX_HEADINGS:
        return _split("\n".join(lines), size)
    return [
        f"{headings}\n{part}"
        for part in _split(rows, max(size - len(headings) - 1, size // 2))
        if part.strip()
    ]


def _split_paragraph(text: str, size: int) -> list[str]:
    if len(text) <= size or text.lstrip().startswith(("```", "~~~")):
        return _split(text, size)
    parts = []
    for is_table, found in groupby(
        text.split("\n"), lambda line: "|" in line or line.startswith(("+-", "+="))
    ):
        lines = list(found)
        parts += _split_table(lines, size) if is_table else _split("\n".join(lines), size)
    return parts


def chunks(text: str, size: int = PASSAGE) -> list[str]:
    sections: list[tuple[dict[int, str], list[str]]] = [({}, [])]
    for level, paragraph in _paragraphs(text):
        headings, body = sections[-1]
        if not level:
            body += [
                part.strip("\n ") for part in _split_paragraph(paragraph, size) if part.strip()
            ]
            continue
        if not paragraph:
            continue
        if not body and all(above < level for above in headings):
            sections.pop()  # It has only subsections, which carry its heading.
        sections.append(
            (
                {above: name for above, name in headings.items() if above < level}
                | {level: paragraph},
                [],
            )
        )
    found = []
    for headings, body in sections:
        title = " > ".join(clip(heading, size // 3) for heading in headings.values())
        whole = [heading for heading in list(headings.values())[-1:] if len(heading) > size // 3]
        parts = _packed(
            [*(part for heading in whole for part in _split(heading, size)), *body], size, "\n\n"
        )
        found += [f"{title}\n\n{part}".strip() for part in parts or [""]]
    return list(filter(None, found))
