"""One user's beliefs. Each key's are derived once, and kept until its observations change."""

import asyncio
import math
import re
import time
from collections.abc import Awaitable, Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple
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
from batonpass.store.observations import ALL_KEYS, SCHEMA_FACT

log = structlog.get_logger(__name__)

QUOTED_REMARKS = 5
_VECTORS_AT_ONCE = 512
_CACHE_BYTES = 200_000_000
_OBSERVATION_BYTES = 1000  # The memory that one takes with its belief, apart from its text.
_VECTOR_BYTES = 2000


def mask_of(schema: Schema, found: Sequence[Observation]) -> Mask:
    """A mask that hides the values of some observations."""
    about = set()
    for observation in found:
        name = observation.key.rpartition(".")[2]
        about.add(f"{name} {schema.spec(observation.key).description} {observation.quote}")
    return Mask((o.value for o in found), re.sub(r"\d", "", " ".join(about)))


def sensitive_mask(connection: Connection, user: str) -> Mask:
    """A mask for all of a user's sensitive values, made without deriving their beliefs."""
    schema = observations.stored_schema(connection)
    rows: list[Any] = []
    for owner in observations.lineage(connection, user):
        rows += observations.of(connection, owner.user_id, schema.sensitive)
    return mask_of(schema, [Observation(*row) for row in rows])


class _DerivedBeliefs(NamedTuple):
    spec: KeySpec
    valid_until: float  # When the next of their observations expires.
    beliefs: list[Belief]


@dataclass
class _Key:
    """One owner's observations of one key."""

    name: str
    observed: list[Observation] = field(default_factory=list)
    _derived: _DerivedBeliefs | None = None

    @cached_property
    def size(self) -> int:
        """The rough size in bytes, allowing for the vector that a free preference may get."""
        each = _OBSERVATION_BYTES + (_VECTOR_BYTES if self.name == OTHER else 0)
        return sum(each + len(str(o.value)) + len(o.quote) for o in self.observed)

    @cached_property
    def _runs(self) -> set[str]:
        return {observation.only_run for observation in self.observed if observation.only_run}

    def beliefs(self, spec: KeySpec, now: float, run: str | None) -> list[Belief]:
        if run in self._runs:  # This run has observations of its own, so the cache is of no use.
            return scopes.derive_all(self.name, spec, self.observed, now, run)
        cached = self._derived
        if cached and cached.spec == spec and now < cached.valid_until:
            return cached.beliefs
        expiries = (o.expires for o in self.observed if o.expires and o.expires > now)
        beliefs = scopes.derive_all(self.name, spec, self.observed, now, None)
        self._derived = _DerivedBeliefs(spec, min(expiries, default=math.inf), beliefs)
        return beliefs


@dataclass(frozen=True)
class _Owner:
    """A user, or a team or brand above them."""

    name: str
    stamp: str = ""  # Changes whenever any of the owner's observations do.
    stamps: dict[str, str] = field(default_factory=dict)  # The same, for each key.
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
    """A user's observations, with those of the teams above them, and the beliefs that follow."""

    user: str
    schema: Schema
    owners: list[_Owner] = field(default_factory=list)
    as_of: float | None = None
    vectors: dict[str, Vectors] | None = None  # Of free preferences, once they have been asked for.
    # A profile of an earlier time keeps today's, so as to mask what has since become sensitive.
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
        """A key's observations, each with the name of its owner."""
        return [
            (owner.name, o)
            for owner in self.owners
            if key in owner.keys
            for o in owner.keys[key].observed
        ]

    def _levels(self, key: str, run: str | None = None) -> list[list[Belief]]:
        """A key's beliefs for each owner, from the user upwards. Remarks are not inherited."""
        spec = self.schema.spec(key)
        now = self.as_of or time.time()
        levels = []
        for owner in self.owners:
            found = []
            if key in owner.keys:
                found = [faded(b, spec, now) for b in owner.keys[key].beliefs(spec, now, run)]
            if owner.name != self.user:
                found = [replace(b, inherited=owner.name) for b in found if not b.remark]
            levels.append(found)
        return levels

    def beliefs(
        self, reads: Iterable[str] | None = None, run: str | None = None, where: Where | None = None
    ) -> list[Belief]:
        """The beliefs that hold in a context, under the keys that `reads` allows, or under all.

        With a `run`, they include what the user asked for in that run alone.
        """
        found = []
        for key in self.keys:
            if reads is None or self.schema.allows(reads, key):
                found += scopes.holding(self.schema.spec(key), self._levels(key, run), where or {})
        return found

    def everywhere(self, key: str | None = None) -> list[Belief]:
        """The beliefs that hold in at least one context, under one key or under all."""
        found = []
        names = [key] if key else self.keys
        for name in names:
            spec = self.schema.spec(name)
            levels = self._levels(name)
            contexts = {tuple(sorted(b.where.items())) for beliefs in levels for b in beliefs}
            for where in map(dict, sorted(contexts)):
                found += [b for b in scopes.holding(spec, levels, where) if b.where == where]
        return found

    def _by_context(self, key: str) -> list[list[Observation]]:
        """A key's observations, in a list for each owner and context."""
        found = []
        for owner in self.owners:
            if key in owner.keys:
                now = self.as_of or time.time()
                found += scopes.by_context(owner.keys[key].observed, now, None)
        return found

    def counted(self, key: str) -> set[str]:
        """The ids of a key's observations that are in force: not expired, withdrawn or replaced."""
        ids: set[str] = set()
        for context in self._by_context(key):
            for found in in_force(self.schema.spec(key), context, free=key == OTHER).values():
                ids.update(observation.id for observation in found)
        return ids

    def ended(self, key: str) -> dict[str, float]:
        """When observations were withdrawn or replaced, by their ids."""
        found: dict[str, float] = {}
        for context in self._by_context(key):
            found |= endings(self.schema.spec(key), context, free=key == OTHER)
        return found

    def own(self, key: str) -> list[Observation]:
        """The user's own observations of a key that are in force, oldest first."""
        counted = self.counted(key)
        found = [o for owner, o in self.observed(key) if owner == self.user and o.id in counted]
        return sorted(found, key=lambda observation: observation.at)

    def mask(self, reads: Iterable[str] = ()) -> Mask:
        """A mask for every value that a sensitive key outside `reads` has ever had."""
        if self.latest:
            return self.latest.mask(reads)
        hidden = tuple(
            key for key in self.schema.sensitive if key in self.keys and key not in reads
        )
        if hidden not in self._masks:
            observed = [o for key in hidden for _, o in self.observed(key)]
            self._masks[hidden] = mask_of(self.schema, observed)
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
        """A mask for the values that were retracted, and the words in which they were given."""
        gone: list[Json] = []
        for key in self.keys:
            observed = [observation for _, observation in self.observed(key)]
            if not any(observation.withdraws for observation in observed):
                continue
            counted = self.counted(key)
            held = {identity(belief.value) for belief in self.everywhere(key)}
            dropped = [o for o in observed if o.id not in counted and identity(o.value) not in held]
            gone += [[o.value, o.quote] for o in dropped if not o.only_run]
        return Mask(gone)


class Profiles:
    """Loads and caches users' profiles.

    Without a `schema`, the one that workers saved is used. A worker gives its own, and takes from
    the saved one only the keys that other applications call sensitive.
    """

    def __init__(self, database: Database, embedder: Embedder, schema: Schema | None) -> None:
        self._database = database
        self._embedder = embedder
        self._own_schema = schema
        # The saved schema as it was last read, and the schema that was made from it.
        self._saved: tuple[Json, Schema] = None, schema or Schema()
        self._cache = LRUCache[str, Profile](_CACHE_BYTES, getsizeof=lambda profile: profile.size)
        self._embedding_locks = WeakValueDictionary[str, asyncio.Lock]()  # By user.

    def _schema(self, connection: Connection) -> Schema:
        saved = facts.get(connection, SCHEMA_FACT)
        last_saved, schema = self._saved
        if saved != last_saved:
            schema = Schema(keys=saved or {})
            if self._own_schema is not None:
                sensitive = {key: schema.keys[key] for key in schema.sensitive}
                schema = Schema(keys=sensitive | self._own_schema.keys)
            self._saved = saved, schema
        return schema

    async def schema(self) -> Schema:
        return await self._database.read(self._schema)

    async def of(self, user: str) -> Profile:
        """A user's current profile. Only what has changed since it was cached is read."""
        known = self._cache.get(user)
        owners = {owner.name: owner for owner in known.owners} if known else {}

        def is_current(lineage: list[Any]) -> bool:
            stored = [(row.user_id, row.stamp) for row in lineage]
            return stored == [(owner.name, owner.stamp) for owner in owners.values()]

        def load(connection: Connection) -> Profile:
            schema = self._schema(connection)
            lineage = observations.lineage(connection, user)
            if known and is_current(lineage) and known.schema is schema:
                return known
            refreshed = [_refreshed(connection, row, owners.get(row.user_id)) for row in lineage]
            profile = Profile(user, schema, refreshed)
            profile.beliefs()  # Derived here, off the event loop.
            return profile

        if self._own_schema is not None:
            lineage = await self._database.peek(observations.lineage, user)
            if is_current(lineage):
                return self._keep(known or Profile(user, self._own_schema))
        return self._keep(await self._database.read(load))

    async def for_run(self, user: str, run: str | None, as_of: float | None = None) -> Profile:
        """A user's profile as one run may see it, now or at an earlier time.

        If the user has left the run's team, the run inherits nothing from their new one.
        """
        profile = await self.of(user)
        if as_of is None:
            as_of = AS_OF.get()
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
        """An uncached profile with every observation made by `as_of`, even the spent ones."""

        def load(connection: Connection) -> Profile:
            profile = Profile(user, self._schema(connection), as_of=as_of)
            for name in (row.user_id for row in observations.lineage(connection, user)):
                rows = observations.of(connection, name, [key] if key else None, spent=True)
                made_by_then = (row for row in rows if as_of is None or row.at <= as_of)
                profile.owners.append(_Owner.of(name, made_by_then))
            profile.beliefs()  # Derived here, off the event loop.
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
        """How similar each free preference is to a text, by the preference's `identity`.

        Preferences are embedded here and not when they are stored, to keep a model out of commits.
        """
        if OTHER not in profile.keys:
            return {}
        if profile.vectors is None:
            vectors: dict[str, Vectors] = {}
            for owner in profile.owners:
                vectors |= await self._vectors(owner.name)
            profile.vectors = vectors
        [wanted] = await self._embedder.embed([text])
        return {said: float(vector @ wanted) for said, vector in profile.vectors.items()}

    async def _vectors(self, user: str) -> dict[str, Vectors]:
        """The vectors of one owner's free preferences, making those that are missing.

        Steps that need the same ones wait for the first. Each batch is stored as soon as it is
        made, in case that step is stopped.
        """
        name = self._embedder.name
        async with self._embedding_locks.setdefault(user, asyncio.Lock()):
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
        """Sorts beliefs for a task: those under a schema's keys first, then the free preferences.

        Free preferences go from the nearest in meaning to the task or, with no task, from the
        latest.
        """
        alike = await self.similarities(profile, task) if task.strip() else {}
        typed = [belief for belief in beliefs if belief.key != OTHER]
        free = [belief for belief in beliefs if belief.key == OTHER]
        free.sort(key=lambda b: (alike.get(identity(b.value), 0), b.at), reverse=True)
        return typed + free

    async def with_few_remarks(
        self,
        profile: Profile,
        beliefs: list[Belief],
        task: Callable[[], Awaitable[str]] | None = None,
    ) -> list[Belief]:
        """The beliefs for a prompt, followed by only the remarks most relevant to its task."""
        remarks = [belief for belief in beliefs if belief.remark]
        if len(remarks) > 1:
            described = await task() if task else ""
            remarks = await self.by_relevance(profile, remarks, described)
        return [belief for belief in beliefs if not belief.remark] + remarks[:QUOTED_REMARKS]

    async def log_reads(
        self, of: Profile, keys: Collection[str], reader: str, run: str | None = None
    ) -> list[str]:
        """Records that the sensitive ones among some keys were read, and returns them."""
        if sensitive := [key for key in of.schema.sensitive if key in keys]:
            log.debug("sensitive keys read", keys=sensitive, reader=reader)
            await self._database.write(observations.log_reads, of.user, sensitive, reader, run)
        return sensitive


def _refreshed(connection: Connection, row: Any, known: _Owner | None) -> _Owner:
    """An owner as of their stored `row`. Only the keys that differ from `known` are read."""
    if known and known.stamp == row.stamp:
        return known
    stamps = row.stamps or {}
    if not known or not stamps or known.stamps.get(ALL_KEYS) != stamps[ALL_KEYS]:
        return _Owner.of(row.user_id, observations.of(connection, row.user_id), row.stamp, stamps)
    changed = [key for key, stamp in stamps.items() if known.stamps.get(key) != stamp]
    rows = observations.of(connection, row.user_id, changed)
    fresh = _Owner.of(row.user_id, rows, row.stamp, stamps)
    return replace(fresh, keys=known.keys | fresh.keys)
