"""What changed between two drafts: by field, then by paragraph, then by word."""

import re
from collections.abc import Iterator
from difflib import SequenceMatcher
from itertools import zip_longest

from markupsafe import Markup, escape

from batonpass.console.rendering import label
from batonpass.protocol.values import Json, titles_first

_MAX_COMPARED = 3000  # Words or paragraphs. More are shown as replaced whole.


def changes(before: Json, after: Json) -> dict[str, list[Markup]]:
    old, new = dict(_fields(before, "")), dict(_fields(after, ""))
    return {
        name or "Text": list(_by_paragraph(old.get(name, ""), new.get(name, "")))
        for name in new | old
        if old.get(name) != new.get(name)
    }


def _fields(value: Json, path: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, list) and not any(isinstance(item, dict | list) for item in value):
        yield path, "\n\n".join(map(str, value))
    elif isinstance(value, dict | list):
        for name, inner in titles_first(value) if isinstance(value, dict) else enumerate(value, 1):
            yield from _fields(inner, f"{path} / {label(name)}" if path else label(name))
    elif value is not None:
        yield path, str(value)


def _opcodes(old: list[str], new: list[str]) -> Iterator[tuple[bool, list[str], list[str]]]:
    if max(len(old), len(new)) > _MAX_COMPARED:
        yield False, old, new
        return
    for change, a, b, c, d in SequenceMatcher(None, old, new).get_opcodes():
        yield change == "equal", old[a:b], new[c:d]


def _by_paragraph(before: str, after: str) -> Iterator[Markup]:
    old, new = (
        [part for part in re.split(r"\n\s*\n|\n(?=\s*(?:[-*|#]|\d+\.))", text) if part.strip()]
        for text in (before, after)
    )
    for same, gone, come in _opcodes(old, new):
        if same:
            yield Markup('<span class="muted">{} unchanged</span>').format(
                f"{len(gone)} paragraph{'s' * (len(gone) > 1)}"
            )
        else:
            yield from (_by_word(*pair) for pair in zip_longest(gone, come, fillvalue=""))


def _by_word(before: str, after: str) -> Markup:
    parts = []
    for same, gone, come in _opcodes(before.split(), after.split()):
        marked = [
            Markup(f"<{tag}>{{}}</{tag}>").format(" ".join(words))
            for tag, words in (("del", gone), ("ins", come))
            if words
        ]
        parts += [escape(" ".join(gone))] if same else marked
    return Markup(" ").join(parts)
