"""Looking for a target in a value: as a whole field, or as whole words of its text."""

import json
import re
import string
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from urllib.parse import quote, unquote

from batonpass.machine.files import FILE
from batonpass.protocol.values import Json, leaves, reveal

# How deep JSON inside JSON is unpacked. Each level is one more pass over the text.
_JSON_LEVELS = 3
# All of an address or an id, but only a URL's scheme and host.
_HEAD = re.compile(r"(?:[A-Za-z][A-Za-z0-9+.-]*+://)?[^/?#]*")
_WORD = re.compile(r"[^\W_]+")
# A letter or a digit, but not of Thai or CJK, which put no space before an address.
_LETTER = r"[^\W\u0e00-\u0eff\u2e80-\ud7ff\uf900-\uffef]"
_JOINS = r"\-.+@/\\?=&%~"  # Punctuation that can make a match part of a longer address or URL.
_GOES_ON = re.compile(rf"[{_JOINS}:#]{{0,8}}{_LETTER}")
_BEGAN_EARLIER = re.compile(rf"(?:{_LETTER}[{_JOINS}']{{0,8}}|://|@)\Z")
# Less punctuation joins an id to its neighbours: "no.1001" has the id 1001, and "A1/A2" has two.
_ID = re.compile(r"[\w-]+")
_ID_GOES_ON = re.compile(rf"-?{_LETTER}|@|(?<=\d)\.\d")
_ID_BEGAN_EARLIER = re.compile(rf"(?:{_LETTER}-?|\d\.)\Z")
_LONG = 6  # With this many letters and digits, a match that ignores punctuation is no accident.


def fold(text: str) -> str:
    """Lower case for ASCII alone.

    Unicode's rules would make the Kelvin sign a "k", and so one address another.
    """
    return text.encode(errors="surrogatepass").lower().decode(errors="surrogatepass")


@dataclass(frozen=True)
class Spelling:
    """A way to write a target: a `head` in lower case, and a `tail` whose case counts.

    Letter case means nothing in an address, an id or a host. In a URL's path or query it can carry
    data.
    """

    head: str
    tail: str

    @classmethod
    def of(cls, text: str) -> "Spelling":
        text = text.strip()
        match = _HEAD.match(text)
        assert match is not None
        head = text[: match.end()]
        tail = text[match.end() :]
        if head and (tail == "/" or tail.startswith("/?")):
            tail = tail[1:]
        return cls(fold(head), tail)

    def __str__(self) -> str:
        return self.head + self.tail


@dataclass(frozen=True)
class Target:
    """A value that says whom or what a call acts on, with the name of its argument."""

    argument: str
    value: str

    @cached_property
    def spellings(self) -> list[Spelling]:
        """The ways in which a source may have written the target.

        People write a web address with no scheme and no escapes, and models and validators put
        those in.
        """
        whole = Spelling.of(self.value)
        scheme, _, host = whole.head.partition("://")
        if scheme not in ("http", "https") or "." not in host:
            return [whole]
        tails = [whole.tail]
        if whole.tail.startswith("?"):
            tails.append(f"/{whole.tail}")
        plain = unquote(whole.tail)
        escaped_again = quote(plain, safe=string.punctuation, errors="replace")
        if plain != whole.tail and escaped_again == whole.tail:
            tails.append(plain)
        return [Spelling(head, tail) for head in (whole.head, host) for tail in tails]

    @cached_property
    def words(self) -> frozenset[str]:
        return words_of(str(self.spellings[-1]))


def words_of(text: str) -> frozenset[str]:
    return frozenset(_WORD.findall(text.casefold()))


def _squashed(text: str) -> str:
    """A text in lower case, with only its letters, digits and line breaks."""
    return re.sub(r"(?:[^\w\n]|_)+", "", text.casefold())


def as_text(leaf: Json) -> str:
    if isinstance(leaf, float) and leaf.is_integer():
        return str(int(leaf))
    return str(leaf)


def unpacked(value: Json, levels: int = _JSON_LEVELS) -> Json:
    """A value in which each text that is all JSON is replaced by what it encodes."""
    if isinstance(value, dict):
        return {name: unpacked(inner, levels) for name, inner in value.items()}
    if isinstance(value, list):
        return [unpacked(inner, levels) for inner in value]
    if levels and isinstance(value, str) and value.lstrip().startswith(("{", "[", '"')):
        with suppress(ValueError, RecursionError):
            return unpacked(json.loads(value), levels - 1)
    return value


def _without_files(value: Json) -> Json:
    if isinstance(value, dict):
        if FILE in value:
            return None
        return {name: _without_files(inner) for name, inner in value.items()}
    if isinstance(value, list):
        return list(map(_without_files, value))
    return value


def fields_of(value: Json) -> Iterator[tuple[str, str]]:
    """The name and the text of each field.

    A key counts as one, since many services list things by their ids.
    """
    pending = [("", value)]
    while pending:
        name, inner = pending.pop()
        if isinstance(inner, dict):
            yield from ((name, key) for key in inner)
            pending += reversed(inner.items())
        elif isinstance(inner, list):
            pending += ((name, item) for item in reversed(inner))
        elif inner is not None and not isinstance(inner, bool):
            yield name, as_text(inner)


class Content:
    """A value, indexed once however many targets are looked for in it."""

    def __init__(self, value: Json) -> None:
        self.value = value

    @property
    def _unpacked(self) -> Json:
        """The value to search. Not cached, since JSON's objects take far more memory than text."""
        return unpacked(_without_files(reveal(self.value)))

    @cached_property
    def _fields(self) -> dict[str, str]:
        """The name of the first field that has each spelling."""
        names: dict[str, str] = {}
        for name, text in fields_of(self._unpacked):
            names.setdefault(str(Spelling.of(text)), name)
        return names

    @property
    def texts(self) -> list[str]:
        return list(map(as_text, leaves(self._unpacked)))

    @cached_property
    def text(self) -> str:
        return "\n".join(self.texts)

    @cached_property
    def _folded(self) -> str:
        return fold(self.text)

    @property
    def all_text(self) -> str:
        """As `text`, with the keys of objects too."""
        return "\n".join(text for _, text in fields_of(self._unpacked))

    @cached_property
    def _words(self) -> frozenset[str]:
        return words_of(self.all_text)

    @cached_property
    def _squashed(self) -> str:
        return _squashed(f"\n{self.all_text}\n")

    def field_of(self, target: Target) -> str | None:
        """The name of a field that is the target and nothing more.

        The name is empty for a value that is in no object.
        """
        for spelling in target.spellings:
            name = self._fields.get(str(spelling))
            if name is not None:
                return name
        return None

    def span_of(self, target: Target) -> tuple[int, int] | None:
        """Where `text` has the target, other than as part of a longer address, URL or id."""
        if not target.words:
            return None
        for spelling in target.spellings:
            wanted = fold(str(spelling))
            start = self._folded.find(wanted)
            while start >= 0:
                end = start + len(wanted)
                if self.text.endswith(spelling.tail, start, end) and self._stands_alone(start, end):
                    return start, end
                start = self._folded.find(wanted, end)
        return None

    def _stands_alone(self, start: int, end: int) -> bool:
        before = self.text[max(start - 10, 0) : start]
        if _ID.fullmatch(self.text, start, end):
            return not (_ID_BEGAN_EARLIER.search(before) or _ID_GOES_ON.match(self.text, end))
        return not (_BEGAN_EARLIER.search(before) or _GOES_ON.match(self.text, end))

    def has(self, target: Target) -> bool:
        return self.span_of(target) is not None

    def could_spell(self, target: Target) -> bool:
        """Whether code could make the target from this value.

        It could do so by joining the value's words, or by changing their punctuation.
        """
        if any(words_of(str(spelling)) <= self._words for spelling in target.spellings):
            return True
        squashed = _squashed(str(target.spellings[-1]))
        if len(squashed) < _LONG:
            squashed = f"\n{squashed}\n"
        return squashed in self._squashed
