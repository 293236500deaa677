"""The user schema as data, and which of its keys an agent may read and write."""

import re
from collections.abc import Iterable, Mapping
from typing import Literal

from batonpass.errors import MachineError, suggest
from batonpass.protocol.values import Json, Record

OTHER = "other"  # Preferences that fit no key, in the user's own words.
KEY = re.compile(r"[A-Za-z][\w-]{0,63}(\.[\w-]{1,64}){0,5}", re.ASCII)


class KeySpec(Record):
    json_schema: dict[str, Json] = {}
    description: str = ""
    many: bool = False
    sensitive: bool = False
    merge: Literal["weighted", "latest"] = "weighted"
    half_life: float = 90 * 24 * 3600
    check: str | None = None  # One of ours, or the name of a user's function.


_ANY = KeySpec()
_OTHER = KeySpec(
    json_schema={"type": "string"}, description="any other lasting preference", many=True
)


class Schema(Record):
    keys: dict[str, KeySpec] = {}

    def spec(self, key: str) -> KeySpec:
        """A key outside the schema holds one value of any type."""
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
        """A wildcard never gives a sensitive key."""
        wild = not self.spec(key).sensitive
        return any(
            p == key or (wild and p.endswith("*") and key.startswith(p[:-1])) for p in patterns
        )


class Grant(Record):
    reads: list[str] = []
    writes: list[str] = []


def check_patterns(patterns: Iterable[str]) -> list[str]:
    for pattern in patterns:
        if pattern != "*" and not KEY.fullmatch(pattern.removesuffix(".*")):
            raise MachineError(f"{pattern!r} is not a key, a prefix such as 'style.*', or '*'.")
    return list(patterns)


def slip(schema: Schema, pattern: str) -> str | None:
    """Keys outside the schema are allowed, but not one so like a key in it that it must be a
    misspelling.
    """
    known = (
        {f"{key.rpartition('.')[0]}.*" for key in schema.keys}
        if pattern.endswith("*")
        else {*schema.keys, OTHER}
    )
    if pattern in known or (
        pattern.endswith("*") and any(key.startswith(pattern[:-1]) for key in schema.keys)
    ):
        return None
    hint = suggest(pattern, known, cutoff=0.85 if pattern.endswith("*") else 0.9)
    return f"{pattern!r} is not in the schema. {hint}" if hint.startswith("Did") else None


def check_grants(schema: Schema, grants: Mapping[str, Grant]) -> None:
    for agent, grant in grants.items():
        for pattern in [*grant.reads, *grant.writes]:
            if problem := slip(schema, pattern):
                raise MachineError(f"In {agent}, {problem}")
