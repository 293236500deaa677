"""One user's beliefs, derived once and kept until their observations change."""

import re
import time
from collections import OrderedDict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from operator import itemgetter
from typing import Any

import numpy as np
import structlog
from sqlalchemy import Connection, Row

from batonpass.memory.beliefs.derivation import Belief, Observation, derive, faded, identity, standing
from batonpass.memory.beliefs.masking import Mask
from batonpass.memory.beliefs.paraphrases import rewordings
from batonpass.memory.embedding import Embedder, Vectors
from batonpass.protocol.keys import OTHER, Schema
from batonpass.protocol.values import Json
from batonpass.store import facts, observations
from batonpass.store.database import Database

log = structlog.get_logger(__name__)

SCHEMA_FACT = "schema"
_CACHED_OBSERVATIONS = 200_000
_FIELDS = itemgetter(*(observations.COLUMNS.index(item.name) for item in fields(Observation)))


def mask_of(schema: Schema, found: Sequence[Observation]) -> Mask:
    about = {f"{o.key.rpartition('.')[2]} {schema.spec(o.key).description} {o.quote}" for o in found}
    return Mask((o.value for o in found), re.sub(r"\d", "", " ".join(about)))


def sensitive_mask(connection: Connection, user: str) -> Mask:
    """For every sensitive value of a user's, without deriving their beliefs."""
    schema = Schema(keys=facts.get(connection, SCHEMA_FACT) or {})
    return mask_of(schema, [Observation(*_FIELDS(row)) for row in observations.of(connection, user, schema.sensitive)])


@dataclass
class Profile:
    user: str
    schema: Schema
    stamp: str | None = None
    observed: dict[str, list[Observation]] = field(default_factory=dict)  # By key.
    vectors: dict[str, Vectors] = field(default_factory=dict)  # Of free preferences.
    _masks: dict[tuple[str, ...], Mask] = field(default_factory=dict)

    @cached_property
    def size(self) -> int:
        return 1 + sum(map(len, self.observed.values()))

    @cached_property
    def _aliases(self) -> dict[str, str]:
        return rewordings(identity(o.value) for o in self.observed.get(OTHER, []) if isinstance(o.value, str))

    def _derive(self, key: str, run: str | None) -> list[Belief]:
        return derive(self.schema.spec(key), self._in_force(key, run), self._aliases if key == OTHER else {})

    def _in_force(self, key: str, run: str | None) -> list[Observation]:
        return [observation for observation in self.observed.get(key, []) if observation.only_run in (None, run)]

    @cached_property
    def _lasting(self) -> dict[str, list[Belief]]:
        return {key: self._derive(key, None) for key in sorted(self.observed)}

    @cached_property
    def _exceptions(self) -> set[tuple[str | None, str]]:
        return {(o.only_run, key) for key, found in self.observed.items() for o in found if o.only_run}

    def beliefs(self, reads: Iterable[str] | None = None, run: str | None = None) -> list[Belief]:
        """Those that `reads` gives, or all. A run also has what the user asked of it alone."""
        now = time.time()
        return [
            faded(belief, self.schema.spec(key), now)
            for key, lasting in self._lasting.items()
            if reads is None or self.schema.allows(reads, key)
            for belief in (self._derive(key, run) if (run, key) in self._exceptions else lasting)
        ]

    def similarity(self, preference: Belief, vector: Vectors) -> float:
        own = self.vectors.get(identity(preference.value))
        return 0 if own is None else float(own @ vector)

    def counted(self, key: str) -> set[str]:
        """The ids of the observations that nothing has withdrawn or replaced."""
        live = standing(self.schema.spec(key), self._in_force(key, None), self._aliases if key == OTHER else {})
        return {observation.id for found in live.values() for observation in found}

    def mask(self, reads: Iterable[str] = ()) -> Mask:
        """For every value that a sensitive key outside `reads` has ever had."""
        hidden = tuple(key for key in self.schema.sensitive if key in self.observed and key not in reads)
        if hidden not in self._masks:
            self._masks[hidden] = mask_of(self.schema, [o for key in hidden for o in self.observed[key]])
        return self._masks[hidden]

    @cached_property
    def withdrawn(self) -> Mask:
        """For the values that were retracted, and the words in which they had been given."""
        gone: list[Json] = []
        for key, found in self.observed.items():
            if any(o.kind in ("retracted", "unset") for o in found):
                counted, held = self.counted(key), {identity(belief.value) for belief in self._lasting[key]}
                dropped = [o for o in found if o.id not in counted and identity(o.value) not in held]
                gone += [[o.value, o.quote] for o in dropped if not o.only_run]
        return Mask(gone)


class Profiles:
    """Reads the schema that workers saved. A worker takes from it only what other applications call sensitive."""

    def __init__(self, database: Database, embedder: Embedder, schema: Schema | None) -> None:
        self._database, self._embedder, self._own = database, embedder, schema
        self._saved: tuple[Json, Schema] = None, schema or Schema()
        self._cache: OrderedDict[str, Profile] = OrderedDict()
        self._cached = 0

    def _schema(self, connection: Connection) -> Schema:
        if (saved := facts.get(connection, SCHEMA_FACT)) != self._saved[0]:
            schema = Schema(keys=saved or {})
            if self._own is not None:
                schema = Schema(keys={key: schema.keys[key] for key in schema.sensitive} | self._own.keys)
            self._saved = saved, schema
        return self._saved[1]

    async def schema(self) -> Schema:
        return await self._database.read(self._schema)

    async def of(self, user: str) -> Profile:
        known = self._cache.get(user)
        if self._own is not None and (known and known.stamp) == await self._database.peek(observations.stamp, user):
            return self._keep(known or Profile(user, self._own))

        def load(connection: Connection) -> tuple[Profile, list[Row[Any]]]:
            schema, stamp = self._schema(connection), observations.stamp(connection, user)
            if known and known.stamp == stamp and known.schema is schema:
                return known, []
            profile, free = Profile(user, schema, stamp), []
            for row in observations.of(connection, user) if stamp else []:
                observation = Observation(*_FIELDS(row))
                profile.observed.setdefault(observation.key, []).append(observation)
                free += [row] if observation.key == OTHER and isinstance(observation.value, str) else []
            profile.beliefs()  # Derived here, off the event loop.
            return profile, free

        profile, free = await self._database.read(load)
        if free:
            profile.vectors = await self._vectors(user, free)
        return self._keep(profile)

    def _keep(self, profile: Profile) -> Profile:
        self.drop(profile.user)
        if profile.stamp:
            self._cache[profile.user] = profile
            self._cached += profile.size
        while self._cached > _CACHED_OBSERVATIONS and len(self._cache) > 1:
            self.drop(next(iter(self._cache)))
        return profile

    def drop(self, user: str) -> None:
        if profile := self._cache.pop(user, None):
            self._cached -= profile.size

    async def _vectors(self, user: str, rows: list[Row[Any]]) -> dict[str, Vectors]:
        """Free preferences are embedded when they are first read, which keeps a model out of the commit."""
        name = self._embedder.name
        stored = {row.id: row.vector for row in rows if row.embedder == name}
        if missing := [row for row in rows if row.id not in stored]:
            made = await self._embedder.embed([row.value for row in missing])
            new = {row.id: vector.tobytes() for row, vector in zip(missing, made, strict=True)}
            await self._database.write(observations.keep_vectors, user, name, new)
            stored |= new
        return {identity(row.value): np.frombuffer(stored[row.id], np.float32) for row in rows}

    async def by_relevance(self, profile: Profile, beliefs: list[Belief], task: str) -> list[Belief]:
        """Typed beliefs first, then free preferences from the nearest in meaning to a task."""
        if not profile.vectors:
            return beliefs
        [wanted] = await self._embedder.embed([task])
        return sorted(beliefs, key=lambda belief: -profile.similarity(belief, wanted) if belief.key == OTHER else -2)

    async def log_reads(self, of: Profile, keys: Collection[str], reader: str, run: str | None = None) -> list[str]:
        """Records that the sensitive ones among some keys were read, and returns them."""
        if sensitive := [key for key in of.schema.sensitive if key in keys]:
            log.debug("sensitive keys read", keys=sensitive, reader=reader)
            await self._database.write(observations.log_reads, of.user, sensitive, reader, run)
        return sensitive
