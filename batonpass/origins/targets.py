"""Which of a call's arguments say whom or what it acts on."""

import re
from collections.abc import Iterator, Sequence

from batonpass.origins.content import Target, as_text, fields_of, unpacked
from batonpass.protocol.values import Json, leaves, reveal

_URL = re.compile(
    r"\W*+(?:[a-z][a-z0-9+.-]*+://|(?:https?|mailto):\S|www\.)|\s*+//\w"
    r"|\s*+(?:(?:[\w-]++\.)++[^\W\d]{2,}+|\d++(?:\.\d++){3})(?::\d++)?[/?]\S*+\s*+\Z",
    re.IGNORECASE,
)
_PART = re.compile(r'(?:"[^"]*+"|[^,;\n])++')  # Of a list of recipients. A quoted name may have a comma.
_TOKEN = re.compile(r'[^\s<>(),;:"]++')
_DOMAIN = re.compile(r"\.[^\W\d]{2}|\[")
_NAMED = re.compile(r"[^<>@]*+<([^<>\s]++)>")


def targets_in(arguments: Json, named: Sequence[str] | None) -> list[Target]:
    """With none `named`, the arguments that are mail addresses or URLs."""
    given = unpacked(reveal(arguments))
    if named is None:
        return list(dict.fromkeys(_by_form(given, "")))
    found: list[Target] = []
    for path in named:
        for value in _at(given, path.split("."), is_argument=True):
            found += (Target(path, part) for leaf in leaves(value) for part in _parts(as_text(leaf)))
            found += _by_form(value, path) if isinstance(value, dict | list) else ()
    return list({target.value: target for target in found}.values())


def _at(value: Json, path: list[str], *, is_argument: bool = False) -> Iterator[Json]:
    """An object that lacks the next field is a target as a whole, since the field may have another name in it."""
    if isinstance(value, list):
        for item in value:
            yield from _at(item, path)
    elif path and isinstance(value, dict) and path[0] in value:
        yield from _at(value[path[0]], path[1:])
    elif not is_argument:
        yield value


def _parts(text: str) -> list[str]:
    """Each recipient in a list of them, without its display name. Any other text is one target."""
    if not text.strip():
        return []
    if "@" not in text or _URL.match(text):
        return [text.strip()]
    parts = filter(None, map(str.strip, _PART.findall(text)))
    return [named[1] if (named := _NAMED.fullmatch(part)) else part for part in parts]


def _by_form(value: Json, argument: str) -> Iterator[Target]:
    for name, text in fields_of(value):
        if _URL.match(text):
            yield Target(argument or name, text.strip())
        elif "@" in text and _is_recipients(text):
            yield from (Target(argument or name, token) for token in _TOKEN.findall(text) if "@" in token)


def _is_recipients(text: str) -> bool:
    """As against prose that mentions an address: it begins with one, or a part of its first line is one."""
    line = text.strip().partition("\n")[0]
    if any(map(_is_address, _TOKEN.findall(line)[:1])):
        return True
    for part in map(str.strip, _PART.findall(line)):
        tokens = _TOKEN.findall(part.rpartition("<")[2] if part.endswith(">") else part.rpartition('"')[2])
        if len(tokens) == 1 and _is_address(tokens[0]):
            return True
    return False


def _is_address(token: str) -> bool:
    return bool(_DOMAIN.search(token.partition("@")[2]))
