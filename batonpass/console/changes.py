"""What changed between two drafts: by field, then by paragraph, then by word."""

import re
from collections.abc import Iterator
from difflib import SequenceMatcher
from itertools import zip_longest
from typing import NamedTuple

from markupsafe import Markup, escape

from batonpass.console.rendering import label
from batonpass.protocol.values import Json, titles_first

_MAX_COMPARED = 3000  # Words or paragraphs. More are shown as replaced whole.
# A blank line, or the start of a list item, a table row or a heading.
_PARAGRAPH_BREAK = re.compile(r"\n\s*\n|\n(?=\s*(?:[-*|#]|\d+\.))")


class _DiffBlock(NamedTuple):
    is_equal: bool
    old: list[str]
    new: list[str]


def changes(before: Json, after: Json) -> dict[str, list[Markup]]:
    """Returns the paragraphs of each changed field, as HTML."""
    old = dict(_fields(before, ""))
    new = dict(_fields(after, ""))
    return {
        name or "Text": list(_by_paragraph(old.get(name, ""), new.get(name, "")))
        for name in new | old
        if old.get(name) != new.get(name)
    }


def _fields(value: Json, path: str) -> Iterator[tuple[str, str]]:
    """Yields the label and the text of each leaf. A list of plain values is one leaf."""
    if isinstance(value, list) and not any(isinstance(item, dict | list) for item in value):
        yield path, "\n\n".join(map(str, value))
    elif isinstance(value, dict | list):
        children = titles_first(value) if isinstance(value, dict) else enumerate(value, 1)
        for name, inner in children:
            inner_path = f"{path} / {label(name)}" if path else label(name)
            yield from _fields(inner, inner_path)
    elif value is not None:
        yield path, str(value)


def _diff(old: list[str], new: list[str]) -> Iterator[_DiffBlock]:
    if max(len(old), len(new)) > _MAX_COMPARED:
        yield _DiffBlock(False, old, new)
        return
    for tag, old_from, old_to, new_from, new_to in SequenceMatcher(None, old, new).get_opcodes():
        yield _DiffBlock(tag == "equal", old[old_from:old_to], new[new_from:new_to])


def _paragraphs(text: str) -> list[str]:
    return [part for part in _PARAGRAPH_BREAK.split(text) if part.strip()]


def _by_paragraph(before: str, after: str) -> Iterator[Markup]:
    for block in _diff(_paragraphs(before), _paragraphs(after)):
        if block.is_equal:
            count = len(block.old)
            noun = "paragraphs" if count > 1 else "paragraph"
            yield Markup('<span class="muted">{} {} unchanged</span>').format(count, noun)
        else:
            for old, new in zip_longest(block.old, block.new, fillvalue=""):
                yield _by_word(old, new)


def _by_word(before: str, after: str) -> Markup:
    parts = []
    for block in _diff(before.split(), after.split()):
        if block.is_equal:
            parts.append(escape(" ".join(block.old)))
            continue
        if block.old:
            parts.append(Markup("<del>{}</del>").format(" ".join(block.old)))
        if block.new:
            parts.append(Markup("<ins>{}</ins>").format(" ".join(block.new)))
    return Markup(" ").join(parts)
