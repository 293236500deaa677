"""Templates, and the filters that turn users' and models' text into HTML. All of it is escaped."""

import re
import time
from datetime import UTC, datetime
from typing import Any
from urllib.parse import urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined
from markdown_it import MarkdownIt
from markupsafe import Markup, escape

from batonpass.machine.files import FILE
from batonpass.protocol.plan import CONVERSATION
from batonpass.protocol.values import Json, as_shown, gist, is_ref, titles_first
from batonpass.reading.media import IMAGES
from batonpass.store.listing import PAGE

MAX_RENDERED = 100_000  # Characters. Longer text is shown plain.
_MAIN = ("title", "subject", "brief", "message", "text", "reply")
_UNITS = ((86400, "day"), (3600, "hour"), (60, "minute"))
_INVISIBLE = re.compile("([\u200b\u202a-\u202e\u2060-\u2069\ufeff\U000e0000-\U000e007f])")

_markdown = MarkdownIt("js-default", {"breaks": True}).disable("image")


def markdown(text: str) -> Markup:
    """Renders Markdown, with no raw HTML and no images. Headings start below the page's own."""
    if len(text) > MAX_RENDERED:
        return Markup("<pre>{}</pre>").format(text)
    tokens = _markdown.parse(text)
    for token in tokens:
        # A table's alignment, which the content security policy forbids.
        token.attrs.pop("style", None)
        if token.type.startswith("heading_"):
            token.tag = f"h{min(int(token.tag[1]) + 2, 6)}"
    return Markup(_markdown.renderer.render(tokens, _markdown.options, {}))


def exactly(text: str) -> Markup:
    """Escapes text, and shows the code of each character that is invisible or reorders others."""
    parts = _INVISIBLE.split(text)  # Every second part is such a character.
    parts[1::2] = [Markup("<mark>U+{:04X}</mark>").format(ord(hidden)) for hidden in parts[1::2]]
    return Markup().join(parts)


def has_markdown(text: str) -> bool:
    return markdown(text).striptags().split() != text.split()


def clock(when: datetime | float) -> str:
    return f"{moment(when):%Y-%m-%d %H:%M:%S} UTC"


def ago(moment: datetime | float) -> str:
    seconds = time.time() - (moment.timestamp() if isinstance(moment, datetime) else moment)
    for size, unit in _UNITS:
        if count := int(abs(seconds) // size):
            span = f"{count} {unit}s" if count > 1 else f"{count} {unit}"
            return f"{span} ago" if seconds > 0 else f"in {span}"
    return "just now" if seconds > 0 else "in under a minute"


def moment(when: datetime | float) -> datetime:
    return when if isinstance(when, datetime) else datetime.fromtimestamp(when, UTC)


def said(text: str) -> Markup:
    """Renders one of batonpass's own messages, with a capital, and backticks as `<code>`."""
    pieces = re.split(r"`([^`\n]+)`", text[:1].upper() + text[1:])
    parts = [escape(piece) for piece in pieces]
    parts[1::2] = [Markup("<code>{}</code>").format(name) for name in pieces[1::2]]
    return Markup().join(parts)


def headline(value: Json) -> str:
    """A line that tells one value from others of its kind."""
    value = as_shown(value)
    if is_ref(value):
        # A stored value's preview is the start of its JSON, so drop the keys and punctuation.
        return gist(re.sub(r'"\w+":|\\n|[{}"\[\]]', " ", value.get("preview", "")), 140)
    if isinstance(value, dict) and FILE in value:
        return str(value.get("name", ""))
    if not isinstance(value, dict):
        return gist(value, 140).replace("**", "")
    for name in _MAIN:
        if isinstance(value.get(name), str) and value[name]:
            return headline(value[name])
    lines = (headline(inner) for name, inner in value.items() if name != CONVERSATION)
    return headline(" · ".join(filter(None, lines)))


def label(name: object) -> str:
    words = re.sub(r"[_.-]+", " ", str(name)).strip()
    return words[:1].upper() + words[1:]


def link(path: str, **query: Any) -> str:
    """Returns a URL, without the parameters that are empty."""
    given = {name: value for name, value in query.items() if value}
    return f"{path}?{urlencode(given)}".rstrip("?")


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
    "exactly": exactly,
    "clock": clock,
    "ago": ago,
    "moment": moment,
    "said": said,
    "headline": headline,
    "grouped": "{:,}".format,
    "label": label,
    "gist": gist,
    "fields": titles_first,
    "percent": "{:.0%}".format,
}
templates.tests["markdown"] = has_markdown
templates.globals |= {"link": link, "FILE": FILE, "PAGE": PAGE, "PICTURES": IMAGES}
