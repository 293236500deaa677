"""The user schema as data, and which of its keys an agent may read and write."""

import re
from collections.abc import Iterable, Mapping
from typing import Literal

from batonpass.errors import MachineError, suggest
from batonpass.protocol.values import Json, Record

OTHER = "other"  # Preferences that fit no key, in the user's own words.
KEY = re.compile(r"[A-Za-z][\w-]{0,63}(\.[\w-]{1,64}){0,5}", re.ASCII)


class KeySpec(Record):
    """One key of the user schema: a `Key`, as data."""

    json_schema: dict[str, Json] = {}
    description: str = ""
    many: bool = False  # The key holds several values at once.
    sensitive: bool = False
    merge: Literal["weighted", "latest"] = "weighted"
    half_life: float = 90 * 24 * 3600  # Seconds.
    check: str | None = None  # The key's `enforce`: a built-in check, or a user's function by name.


_ANY = KeySpec()
_OTHER = KeySpec(
    json_schema={"type": "string"}, description="any other lasting preference", many=True
)


class Schema(Record):
    """The user schema: the keys under which beliefs about a user are kept."""

    keys: dict[str, KeySpec] = {}

    def spec(self, key: str) -> KeySpec:
        """A key's spec. A key outside the schema holds one value of any type."""
        return _OTHER if key == OTHER else self.keys.get(key) or _ANY

    @property
    def sensitive(self) -> list[str]:
        return [key for key, spec in self.keys.items() if spec.sensitive]

    def matching(self, patterns: Iterable[str]) -> list[str]:
        """The keys that some patterns give, of the schema's own and those named outright."""
        patterns = list(patterns)
        named = [pattern for pattern in patterns if not pattern.endswith("*")]
        return [
            key for key in dict.fromkeys([*self.keys, *named, OTHER]) if self.allows(patterns, key)
        ]

    def allows(self, patterns: Iterable[str], key: str) -> bool:
        """Whether any pattern gives a key. A wildcard never gives a sensitive one."""
        if self.spec(key).sensitive:
            return any(pattern == key for pattern in patterns)
        return any(
            pattern == key or (pattern.endswith("*") and key.startswith(pattern[:-1]))
            for pattern in patterns
        )


class Grant(Record):
    """The patterns of the keys that an agent may read, and may write."""

    reads: list[str] = []
    writes: list[str] = []


def check_patterns(patterns: Iterable[str]) -> list[str]:
    for pattern in patterns:
        if pattern != "*" and not KEY.fullmatch(pattern.removesuffix(".*")):
            raise MachineError(f"{pattern!r} is not a key, a prefix such as 'style.*', or '*'.")
    return list(patterns)


def why_misspelt(schema: Schema, pattern: str) -> str | None:
    """Why a key or a wildcard must be a misspelling, or None.

    Keys outside the schema are allowed, unless they are very like a key in it.
    """
    if pattern.endswith("*"):
        known = {f"{key.rpartition('.')[0]}.*" for key in schema.keys}
        if pattern in known or any(key.startswith(pattern[:-1]) for key in schema.keys):
            return None
        hint = suggest(pattern, known, cutoff=0.85)
    else:
        known = {*schema.keys, OTHER}
        if pattern in known:
            return None
        hint = suggest(pattern, known, cutoff=0.9)
    return f"{pattern!r} is not in the schema. {hint}" if hint.startswith("Did") else None


def check_grants(schema: Schema, grants: Mapping[str, Grant]) -> None:
    for agent, grant in grants.items():
        for pattern in [*grant.reads, *grant.writes]:
            if problem := why_misspelt(schema, pattern):
                raise MachineError(f"In {agent}, {problem}")
