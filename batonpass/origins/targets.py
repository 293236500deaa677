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
# One recipient in a list of them. A quoted name may have a comma.
_PART = re.compile(r'(?:"[^"]*+"|[^,;\n])++')
_COMMENT = re.compile(r"\([^()]*+\)")
_TOKEN = re.compile(r'[^\s<>(),;:"]++')
_DOMAIN = re.compile(r"\.[^\W\d]{2}|\[")
# A name, followed by an address in angle brackets.
_NAMED = re.compile(r'(?:"[^"@]*+"|[^\W\d_]|[ \'-]|\.(?= ))*+<([^<>\s]++)>')


def targets_in(
    arguments: Json, named: Sequence[str] | None, parameters: Json = None
) -> list[Target]:
    """A call's targets, each value once.

    They are the arguments at the paths that are `named` or, with None, those that are mail
    addresses or URLs. `parameters` is the arguments' schema.
    """
    given = reveal(arguments)
    found: list[Target] = []
    if named is None:
        for name, text in fields_of(unpacked(given)):
            found += [Target(name, value) for value in _url_or_addresses(text)]
    else:
        declared = set(_declared_names(parameters))
        for path in named:
            for value in _values_at(given, path.split("."), is_argument=True):
                for text in _texts(value, declared):
                    found += [Target(path, part) for part in _parts(text)]
    return list({target.value: target for target in found}.values())


def _declared_names(schema: Json) -> Iterator[str]:
    """The names of all of a schema's fields, at any depth."""
    if isinstance(schema, dict) and isinstance(schema.get("properties"), dict):
        yield from schema["properties"]
    if isinstance(schema, dict | list):
        members = schema.values() if isinstance(schema, dict) else schema
        for inner in members:
            yield from _declared_names(inner)


def _values_at(value: Json, path: list[str], *, is_argument: bool = False) -> Iterator[Json]:
    """The values at a path, through any lists on the way.

    An object that lacks the next field is a target as a whole, since the field may have another
    name in it.
    """
    if isinstance(value, list):
        for item in value:
            yield from _values_at(item, path)
    elif path and isinstance(value, dict) and path[0] in value:
        yield from _values_at(value[path[0]], path[1:])
    elif not is_argument:
        yield value


def _texts(value: Json, declared: set[str]) -> Iterator[str]:
    """The texts in a value, and those of its keys that the caller chose."""
    if isinstance(value, dict):
        yield from (key for key in value if key not in declared)
    if isinstance(value, dict | list):
        members = value.values() if isinstance(value, dict) else value
        for inner in members:
            yield from _texts(inner, declared)
    elif value is not None and not isinstance(value, bool):
        yield as_text(value)


def _parts(text: str) -> list[str]:
    """Each recipient in a list of them, without the person's name. Any other text is one target."""
    if not text.strip():
        return []
    if "@" not in text or _URL.match(text):
        return [text.strip()]
    recipients = []
    for part in map(str.strip, _PART.findall(text)):
        if named := _NAMED.fullmatch(part):
            recipients.append(named[1])
        elif part:
            recipients.append(part)
    return recipients


def _url_or_addresses(text: str) -> list[str]:
    """The URL, or the addresses, that a text is."""
    text = text.strip()
    if _URL.match(text):
        first, *rest = text.split(maxsplit=1)
        is_followed_by_prose = rest and _SENTENCE.match(rest[0]) and "@" not in rest[0]
        return [first] if is_followed_by_prose else [text]
    if "@" in text and _is_recipients(text):
        return [token for token in _TOKEN.findall(text) if "@" in token]
    return []


def _is_recipients(text: str) -> bool:
    """Whether a text is a list of recipients, and not prose that mentions an address.

    It is if it begins with an address, or if a part of its first line is one.
    """
    line = re.sub(r"\r?\n[ \t]", " ", text).partition("\n")[0]  # A header may be folded.
    first = _TOKEN.search(line)
    if first and _is_address(first[0]):
        return True
    if line.endswith(";"):  # A group: "Accounts: a@example.com;"
        line = line.replace(":", ",")
    for part in map(str.strip, _PART.findall(_COMMENT.sub(" ", line))):
        end_of_name = "<" if part.endswith(">") else '"'
        tokens = _TOKEN.findall(part.rpartition(end_of_name)[2])
        if len(tokens) == 1 and _is_address(tokens[0]):
            return True
    return False


def _is_address(token: str) -> bool:
    return bool(_DOMAIN.search(token.partition("@")[2]))
