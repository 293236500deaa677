"""Templates, and the filters that turn users' and models' text into HTML. All of it is escaped."""

import difflib
import re
import time
from datetime import datetime
from typing import Any
from urllib.parse import urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined
from markdown_it import MarkdownIt
from markupsafe import Markup, escape

from batonpass.machine.files import FILE
from batonpass.protocol.values import Json, gist, leaves, titles_first

MAX_RENDERED = 100_000  # Characters. Longer text is shown plain.
_MAX_COMPARED = 6000  # Words.
_CONTEXT = 6  # Unchanged words that are shown on each side of a change.
_UNITS = ((86400, "day"), (3600, "hour"), (60, "minute"))

_markdown = MarkdownIt("js-default", {"breaks": True}).disable("image")


def markdown(text: str) -> Markup:
    """With no raw HTML and no images. Headings start below the page's own."""
    if len(text) > MAX_RENDERED:
        return Markup("<pre>{}</pre>").format(text)
    tokens = _markdown.parse(text)
    for token in tokens:
        token.attrs.pop("style", None)  # A table's alignment, which the content security policy forbids.
        if token.type.startswith("heading_"):
            token.tag = f"h{min(int(token.tag[1]) + 2, 6)}"
    return Markup(_markdown.renderer.render(tokens, _markdown.options, {}))


def changes(before: Json, after: Json) -> Markup | None:
    """Word by word."""
    old, new = (
        re.findall(
            r"\S+\s*",
            "\n\n".join(map(str, leaves(dict(titles_first(value)) if isinstance(value, dict) else value))) + " ",
        )
        for value in (before, after)
    )
    if old == new or max(len(old), len(new)) > _MAX_COMPARED:
        return None
    parts = []
    matcher = difflib.SequenceMatcher(None, [word.strip() for word in old], [word.strip() for word in new])
    for change, a, b, c, d in matcher.get_opcodes():
        gone, come = "".join(old[a:b]), "".join(new[c:d])
        marked = [Markup("<del>{}</del>").format(gone)] * bool(gone) + [Markup("<ins>{}</ins>").format(come)] * bool(
            come
        )
        parts += [escape(_elided(new[c:d]))] if change == "equal" else marked
    return Markup().join(parts)


def _elided(words: list[str]) -> str:
    return "".join(words if len(words) < 3 * _CONTEXT else [*words[:_CONTEXT], "[…] ", *words[-_CONTEXT:]])


def ago(moment: datetime | float) -> str:
    seconds = time.time() - (moment.timestamp() if isinstance(moment, datetime) else moment)
    for size, unit in _UNITS:
        if count := int(abs(seconds) // size):
            span = f"{count} {unit}{'s' * (count > 1)}"
            return f"{span} ago" if seconds > 0 else f"in {span}"
    return "just now" if seconds > 0 else "in under a minute"


def label(name: object) -> str:
    words = re.sub(r"[_.-]+", " ", str(name)).strip()
    return words[:1].upper() + words[1:]


def link(path: str, **query: Any) -> str:
    return f"{path}?{urlencode({name: value for name, value in query.items() if value})}".rstrip("?")


templates = Environment(
    loader=PackageLoader("batonpass.console"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
templates.filters |= {
    "markdown": markdown,
    "ago": ago,
    "label": label,
    "gist": gist,
    "fields": titles_first,
    "percent": "{:.0%}".format,
}
templates.globals |= {"link": link, "FILE": FILE}
