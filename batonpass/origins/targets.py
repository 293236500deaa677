"""Which of a call's arguments say whom or what it acts on."""

import re
from collections.abc import Iterator, Sequence

from batonpass.origins.content import Target, as_text, fields_of, unpacked
from batonpass.protocol.values import Json, reveal

_URL = re.compile(
    r"\W*+(?:[a-z][a-z0-9+.-]*+://|(?:https?|mailto):\S|www\.)|\s*+//\w"
    r"|\s*+(?:(?:[\w-]++\.)++[^\W\d]{2,}+|\d++(?:\.\d++){3})(?::\d++)?[/?]\S*+\s*+\Z",
    re.IGNORECASE,
)
_SENTENCE = re.compile(r"(?:[^\s@/]++\s++){2,}+[^\s@/]+[.!?]")
# Of a list of recipients. A quoted name may have a comma.
_PART = re.compile(r'(?:"[^"]*+"|[^,;\n])++')
_COMMENT = re.compile(r"\([^()]*+\)")
_TOKEN = re.compile(r'[^\s<>(),;:"]++')
_DOMAIN = re.compile(r"\.[^\W\d]{2}|\[")
_NAMED = re.compile(r'(?:"[^"@]*+"|[^\W\d_]|[ \'-]|\.(?= ))*+<([^<>\s]++)>')


def targets_in(
    arguments: Json, named: Sequence[str] | None, parameters: Json = None
) -> list[Target]:
    """With none `named`, the arguments that are mail addresses or URLs.

    `parameters` is their schema.
    """
    if named is None:
        found = [
            Target(name, value)
            for name, text in fields_of(unpacked(reveal(arguments)))
            for value in _form(text)
        ]
    else:
        given, declared = reveal(arguments), set(_declared(parameters))
        found = [
            Target(path, part)
            for path in named
            for value in _at(given, path.split("."), is_argument=True)
            for text in _texts(value, declared)
            for part in _parts(text)
        ]
    return list({target.value: target for target in found}.values())


def _declared(schema: Json) -> Iterator[str]:
    """The names of all its fields."""
    if isinstance(schema, dict) and isinstance(schema.get("properties"), dict):
        yield from schema["properties"]
    if isinstance(schema, dict | list):
        for inner in schema.values() if isinstance(schema, dict) else schema:
            yield from _declared(inner)


def _at(value: Json, path: list[str], *, is_argument: bool = False) -> Iterator[Json]:
    """An object that lacks the next field is a target as a whole, since the field may have another
    name in it.
    """
    if isinstance(value, list):
        for item in value:
            yield from _at(item, path)
    elif path and isinstance(value, dict) and path[0] in value:
        yield from _at(value[path[0]], path[1:])
    elif not is_argument:
        yield value


def _texts(value: Json, declared: set[str]) -> Iterator[str]:
    """Its values, and those of its keys that the caller chose."""
    if isinstance(value, dict):
        yield from (key for key in value if key not in declared)
    if isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _texts(inner, declared)
    elif value is not None and not isinstance(value, bool):
        yield as_text(value)


def _parts(text: str) -> list[str]:
    """Each recipient in a list of them, without the person's name. Any other text is one target."""
    if not text.strip():
        return []
    if "@" not in text or _URL.match(text):
        return [text.strip()]
    parts = filter(None, map(str.strip, _PART.findall(text)))
    return [named[1] if (named := _NAMED.fullmatch(part)) else part for part in parts]


def _form(text: str) -> list[str]:
    """The URL, or the addresses, that a text is."""
    text = text.strip()
    if _URL.match(text):
        first, *rest = text.split(maxsplit=1)
        return [first if rest and _SENTENCE.match(rest[0]) and "@" not in rest[0] else text]
    if "@" in text and _is_recipients(text):
        return [token for token in _TOKEN.findall(text) if "@" in token]
    return []


def _is_recipients(text: str) -> bool:
    """As against prose that mentions an address: it begins with one, or a part of its first line is
    one.
    """
    line = re.sub(r"\r?\n[ \t]", " ", text).partition("\n")[0]  # A header may be folded.
    if any(map(_is_address, _TOKEN.findall(line)[:1])):
        return True
    if line.endswith(";"):  # A group: "Accounts: a@example.com;"
        line = line.replace(":", ",")
    for part in map(str.strip, _PART.findall(_COMMENT.sub(" ", line))):
        tokens = _TOKEN.findall(
            part.rpartition("<")[2] if part.endswith(">") else part.rpartition('"')[2]
        )
        if len(tokens) == 1 and _is_address(tokens[0]):
            return True
    return False


def _is_address(token: str) -> bool:
    return bool(_DOMAIN.search(token.partition("@")[2]))
