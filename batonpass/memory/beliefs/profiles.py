"""One user's beliefs. Each key's are derived once, and kept until its observations change."""

import asyncio
import math
import re
import time
from collections.abc import Awaitable, Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import structlog
from cachetools import LRUCache
from sqlalchemy import Connection

from batonpass.memory.beliefs import scopes
from batonpass.memory.beliefs.derivation import (
    Belief,
    Observation,
    Where,
    endings,
    faded,
    identity,
    in_force,
)
from batonpass.memory.beliefs.masking import Mask
from batonpass.memory.embedding import Embedder, Vectors
from batonpass.protocol.keys import OTHER, KeySpec, Schema
from batonpass.protocol.values import Json
from batonpass.step import AS_OF
from batonpass.store import facts, observations, teams
from batonpass.store.database import Database
from batonpass.store.observations import SCHEMA_FACT

log = structlog.get_logger(__name__)

QUOTED_REMARKS = 5
_VECTORS_AT_ONCE = 512
_CACHE_BYTES = 200_000_000
_OBSERVATION_BYTES = 1000  # Of its objects and its belief, beside its text.
_VECTOR_BYTES = 2000


def mask_of(schema: Schema, found: Sequence[Observation]) -> Mask:
    about = {
        f"{o.key.rpartition('.')[2]} {schema.spec(o.key).description} {o.quote}" for o in found
    }
    return Mask((o.value for o in found), re.sub(r"\d", "", " ".join(about)))


def sensitive_mask(connection: Connection, user: str) -> Mask:
    """For every sensitive value of a user's, without deriving their beliefs."""
    schema, owners = observations.stored_schema(connection), observations.lineage(connection, user)
    rows: list[Any] = [
        row
        for owner in owners
        for row in observations.of(connection, owner.user_id, schema.sensitive)
    ]
    return mask_of(schema, [Observation(*row) for row in rows])


@dataclass
class _Key:
    """One owner's observations of one key."""

    name: str
    observed: list[Observation] = field(default_factory=list)
    _derived: tuple[KeySpec, float, list[Belief]] | None = None  # And until when they hold.

    @cached_property
    def size(self) -> int:
        """In bytes, roughly. A free preference may come to have a vector."""
        each = _OBSERVATION_BYTES + (_VECTOR_BYTES if self.name == OTHER else 0)
        return sum(each + len(str(o.value)) + len(o.quote) for o in self.observed)

    @cached_property
    def _runs(self) -> set[str]:
        return {observation.only_run for observation in self.observed if observation.only_run}

    def beliefs(self, spec: KeySpec, now: float, run: str | None) -> list[Belief]:
        if run in self._runs:
            return scopes.derive_all(self.name, spec, self.observed, now, run)
        if not (self._derived and self._derived[0] == spec and now < self._derived[1]):
            until = min(
                (o.expires for o in self.observed if o.expires and o.expires > now),
                default=math.inf,
            )
            self._derived = (
                spec,
                until,
                scopes.derive_all(self.name, spec, self.observed, now, None),
            )
        return self._derived[2]


@dataclass(frozen=True)
class _Owner:
    """A user, or a team or brand above them."""

    name: str
    stamp: str = ""
    stamps: dict[str, str] = field(default_factory=dict)
    keys: dict[str, _Key] = field(default_factory=dict)

    @classmethod
    def of(
        cls, name: str, rows: Iterable[Any], stamp: str = "", stamps: dict[str, str] | None = None
    ) -> "_Owner":
        owner = cls(name, stamp, stamps or {})
        for observation in (Observation(*row) for row in rows):
            if observation.key not in owner.keys:
                owner.keys[observation.key] = _Key(observation.key)
            owner.keys[observation.key].observed.append(observation)
        return owner


@dataclass
class Profile:
    user: str
    schema: Schema
    owners: list[_Owner] = field(default_factory=list)
    as_of: float | None = None
    vectors: dict[str, Vectors] | None = None  # Of free preferences, once they have been asked for.
    # For one of an earlier time. What has since become sensitive is masked too.
    latest: "Profile | None" = None
    _masks: dict[tuple[str, ...], Mask] = field(default_factory=dict)

    @cached_property
    def size(self) -> int:
        return _OBSERVATION_BYTES + sum(
            key.size for owner in self.owners for key in owner.keys.values()
        )

    @cached_property
    def keys(self) -> list[str]:
        return sorted({key for owner in self.owners for key in owner.keys})

    def observed(self, key: str) -> list[tuple[str, Observation]]:
        """Each with its owner."""
        return [
            (owner.name, o)
            for owner in self.owners
            if key in owner.keys
            for o in owner.keys[key].observed
        ]

    def _levels(self, key: str, run: str | None = None) -> list[list[Belief]]:
        spec, now, levels = self.schema.spec(key), self.as_of or time.time(), []
        for owner in self.owners:
            found = (
                [faded(b, spec, now) for b in owner.keys[key].beliefs(spec, now, run)]
                if key in owner.keys
                else []
            )
            if owner.name != self.user:
                found = [
                    replace(belief, inherited=owner.name) for belief in found if not belief.remark
                ]
            levels.append(found)
        return levels

    def beliefs(
        self, reads: Iterable[str] | None = None, run: str | None = None, where: Where | None = None
    ) -> list[Belief]:
        """Those that `reads` gives, or all. A run also has what the user asked of it alone."""
        return [
            belief
            for key in self.keys
            if reads is None or self.schema.allows(reads, key)
            for belief in scopes.holding(self.schema.spec(key), self._levels(key, run), where or {})
        ]

    def everywhere(self, key: str | None = None) -> list[Belief]:
        """Those that hold in any context at all."""
        found = []
        for name in [key] if key else self.keys:
            spec, levels = self.schema.spec(name), self._levels(name)
            contexts = {
                tuple(sorted(belief.where.items())) for beliefs in levels for belief in beliefs
            }
            found += [
                b
                for where in sorted(contexts)
                for b in scopes.holding(spec, levels, dict(where))
                if b.where == dict(where)
            ]
        return found

    def _by_context(self, key: str) -> list[list[Observation]]:
        owned = (owner.keys[key].observed for owner in self.owners if key in owner.keys)
        return [
            found
            for observed in owned
            for found in scopes.by_context(observed, self.as_of or time.time(), None)
        ]

    def counted(self, key: str) -> set[str]:
        """The ids of the observations that are in force, and that nothing has withdrawn or
        replaced.
        """
        return {
            observation.id
            for context in self._by_context(key)
            for found in in_force(self.schema.spec(key), context, free=key == OTHER).values()
            for observation in found
        }

    def ended(self, key: str) -> dict[str, float]:
        """When observations were withdrawn or replaced, by their ids."""
        found: dict[str, float] = {}
        for context in self._by_context(key):
            found |= endings(self.schema.spec(key), context, free=key == OTHER)
        return found

    def own(self, key: str) -> list[Observation]:
        """Those in force that are not inherited, oldest first."""
        counted = self.counted(key)
        found = [o for owner, o in self.observed(key) if owner == self.user and o.id in counted]
        return sorted(found, key=lambda observation: observation.at)

    def mask(self, reads: Iterable[str] = ()) -> Mask:
        """For every value that a sensitive key outside `reads` has ever had."""
        if self.latest:
            return self.latest.mask(reads)
        hidden = tuple(
            key for key in self.schema.sensitive if key in self.keys and key not in reads
        )
        if hidden not in self._masks:
            self._masks[hidden] = mask_of(
                self.schema, [o for key in hidden for _, o in self.observed(key)]
            )
        return self._masks[hidden]

    @cached_property
    def forgot_all_at(self) -> float | None:
        """When the user last asked us to forget everything."""
        requests = (
            o for owner, o in self.observed(OTHER) if owner == self.user and o.kind == "forgotten"
        )
        return max((o.at for o in requests if o.value is None and not o.only_run), default=None)

    @cached_property
    def withdrawn(self) -> Mask:
        """For the values that were retracted, and the words in which they had been given."""
        gone: list[Json] = []
        for key in self.keys:
            if any(o.withdraws for _, o in self.observed(key)):
                counted, held = (
                    self.counted(key),
                    {identity(belief.value) for belief in self.everywhere(key)},
                )
                dropped = [
                    o
                    for _, o in self.observed(key)
                    if o.id not in counted and identity(o.value) not in held
                ]
                gone += [[o.value, o.quote] for o in dropped if not o.only_run]
        return Mask(gone)


class Profiles:
    """Reads the schema that workers saved.

    A worker takes from it only what other applications call sensitive.
    """

    def __init__(self, database: Database, embedder: Embedder, schema: Schema | None) -> None:
        self._database, self._embedder, self._own = database, embedder, schema
        self._saved: tuple[Json, Schema] = None, schema or Schema()
        self._cache = LRUCache[str, Profile](_CACHE_BYTES, getsizeof=lambda profile: profile.size)
        self._embedding = WeakValueDictionary[str, asyncio.Lock]()  # By user.

    def _schema(self, connection: Connection) -> Schema:
        if (saved := facts.get(connection, SCHEMA_FACT)) != self._saved[0]:
            schema = Schema(keys=saved or {})
            if self._own is not None:
                schema = Schema(
                    keys={key: schema.keys[key] for key in schema.sensitive} | self._own.keys
                )
            self._saved = saved, schema
        return self._saved[1]

    async def schema(self) -> Schema:
        return await self._database.read(self._schema)

    async def of(self, user: str) -> Profile:
        known = self._cache.get(user)
        owners = {owner.name: owner for owner in known.owners} if known else {}

        def is_current(lineage: list[Any]) -> bool:
            return [(row.user_id, row.stamp) for row in lineage] == [
                (o.name, o.stamp) for o in owners.values()
            ]

        if self._own is not None and is_current(
            await self._database.peek(observations.lineage, user)
        ):
            return self._keep(known or Profile(user, self._own))

        def load(connection: Connection) -> Profile:
            schema, lineage = self._schema(connection), observations.lineage(connection, user)
            if known and is_current(lineage) and known.schema is schema:
                return known
            profile = Profile(
                user,
                schema,
                [_brought_up(connection, row, owners.get(row.user_id)) for row in lineage],
            )
            profile.beliefs()  # Derived here, off the event loop.
            return profile

        return self._keep(await self._database.read(load))

    async def for_run(self, user: str, run: str | None, as_of: float | None = None) -> Profile:
        """A run of a team that its user has left inherits nothing from their new one."""
        profile, as_of = await self.of(user), AS_OF.get() if as_of is None else as_of
        if as_of is not None and profile.owners:
            profile = replace(await self.whole(user, as_of=as_of), latest=profile)
        if run is None or len(profile.owners) < 2:
            return profile
        names = await self._database.peek(teams.sharing_with, user, run)
        owners = [owner for owner in profile.owners if owner.name == user or owner.name in names]
        if len(owners) == len(profile.owners):
            return profile
        return Profile(user, profile.schema, owners, as_of, latest=profile.latest)

    async def whole(
        self, user: str, *, key: str | None = None, as_of: float | None = None
    ) -> Profile:
        """With every observation, spent or not, that had been made by some time."""

        def load(connection: Connection) -> Profile:
            profile = Profile(user, self._schema(connection), as_of=as_of)
            for name in (row.user_id for row in observations.lineage(connection, user)):
                rows = observations.of(connection, name, [key] if key else None, spent=True)
                profile.owners.append(
                    _Owner.of(name, (row for row in rows if as_of is None or row.at <= as_of))
                )
            profile.beliefs()
            return profile

        return await self._database.read(load)

    def _keep(self, profile: Profile) -> Profile:
        self.drop(profile.user)
        if profile.owners and profile.size <= _CACHE_BYTES:
            self._cache[profile.user] = profile
        return profile

    def drop(self, user: str) -> None:
        self._cache.pop(user, None)

    async def similarities(self, profile: Profile, text: str) -> dict[str, float]:
        """Of each free preference to a text.

        Embedding them only now keeps a model out of commits.
        """
        if OTHER not in profile.keys:
            return {}
        if profile.vectors is None:
            profile.vectors = {
                said: vector
                for o in profile.owners
                for said, vector in (await self._vectors(o.name)).items()
            }
        [wanted] = await self._embedder.embed([text])
        return {said: float(vector @ wanted) for said, vector in profile.vectors.items()}

    async def _vectors(self, user: str) -> dict[str, Vectors]:
        """Steps that need the same ones wait for the first.

        They are stored as they come, in case it is stopped.
        """
        name = self._embedder.name
        async with self._embedding.setdefault(user, asyncio.Lock()):
            found = await self._database.read(observations.vectors, user, OTHER)
            rows = [row for row in found if isinstance(row.value, str)]
            stored = {row.id: row.vector for row in rows if row.embedder == name}
            missing = sorted(
                (row for row in rows if row.id not in stored), key=lambda row: len(row.value)
            )
            for at in range(0, len(missing), _VECTORS_AT_ONCE):
                some = missing[at : at + _VECTORS_AT_ONCE]
                made = await self._embedder.embed([row.value for row in some])
                new = {row.id: vector.tobytes() for row, vector in zip(some, made, strict=True)}
                await self._database.write(observations.keep_vectors, user, name, new)
                stored |= new
        return {identity(row.value): np.frombuffer(stored[row.id], np.float32) for row in rows}

    async def by_relevance(
        self, profile: Profile, beliefs: list[Belief], task: str
    ) -> list[Belief]:
        """Typed beliefs first, then free preferences from the nearest in meaning to a task, or else
        from the latest.
        """
        alike = await self.similarities(profile, task) if task.strip() else {}
        typed = [belief for belief in beliefs if belief.key != OTHER]
        free = [belief for belief in beliefs if belief.key == OTHER]
        return typed + sorted(
            free, key=lambda b: (alike.get(identity(b.value), 0), b.at), reverse=True
        )

    async def with_few_remarks(
        self,
        profile: Profile,
        beliefs: list[Belief],
        task: Callable[[], Awaitable[str]] | None = None,
    ) -> list[Belief]:
        """For a prompt: the beliefs, and then only the remarks that are most relevant to its task."""
        remarks = [belief for belief in beliefs if belief.remark]
        if len(remarks) > 1:
            remarks = await self.by_relevance(profile, remarks, await task() if task else "")
        return [belief for belief in beliefs if not belief.remark] + remarks[:QUOTED_REMARKS]

    async def log_reads(
        self, of: Profile, keys: Collection[str], reader: str, run: str | None = None
    ) -> list[str]:
        """Records that the sensitive ones among some keys were read, and returns them."""
        if sensitive := [key for key in of.schema.sensitive if key in keys]:
            log.debug("sensitive keys read", keys=sensitive, reader=reader)
            await self._database.write(observations.log_reads, of.user, sensitive, reader, run)
        return sensitive


def _brought_up(connection: Connection, row: Any, known: _Owner | None) -> _Owner:
    """Reads only the keys that have changed."""
    if known and known.stamp == row.stamp:
        return known
    stamps = row.stamps or {}
    if not (
        known
        and stamps
        and known.stamps.get(observations.ALL_KEYS) == stamps[observations.ALL_KEYS]
    ):
        return _Owner.of(row.user_id, observations.of(connection, row.user_id), row.stamp, stamps)
    changed = [key for key, stamp in stamps.items() if known.stamps.get(key) != stamp]
    fresh = _Owner.of(
        row.user_id, observations.of(connection, row.user_id, changed), row.stamp, stamps
    )
    return replace(fresh, keys=known.keys | fresh.keys)
