"""The half of `Memory` that holds beliefs: stating, reading and explaining them, within a grant."""

import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from uuid import uuid4

from sqlalchemy import Connection

from batonpass.errors import InputError, RefusedError
from batonpass.memory.beliefs.derivation import FIRM, Belief, Kind, Observation
from batonpass.memory.beliefs.profiles import Profiles
from batonpass.memory.beliefs.validation import check_key, typed
from batonpass.memory.search.knowledge import began
from batonpass.protocol.keys import Grant
from batonpass.protocol.values import Json, bad_name, unfit
from batonpass.step import CURRENT
from batonpass.store import observations
from batonpass.store.database import Database
from batonpass.store.erasures import require_present

MAX_WORDS_CHARACTERS = 10_000
_READS_SHOWN = 20


@dataclass(frozen=True)
class Evidence:
    value: Json
    kind: Kind
    confidence: float
    firm: bool
    at: datetime
    source: str
    context: str
    quote: str
    standing: str


@dataclass(frozen=True)
class Why:
    key: str
    merge: str
    beliefs: list[Belief]
    evidence: list[Evidence]
    reads: list[dict[str, Json]]
    """Who last read it, if it is sensitive."""


def check_user(user: str) -> None:
    if problem := bad_name(user):
        raise InputError(f"user: {problem}")


def check_text(what: str, text: object, limit: int) -> None:
    if not isinstance(text, str):
        raise InputError(f"{what} must be a string, not {type(text).__name__}.")
    if len(text) > limit:
        raise InputError(f"{what} has {len(text):,} characters, and the limit is {limit:,}.")
    if problem := unfit(text):
        raise InputError(f"{what}: {problem}.")


def seconds(at: datetime | None) -> float:
    """A time without a zone is taken as UTC."""
    if at is not None and not isinstance(at, datetime):
        raise InputError(f"A time must be a datetime, not {type(at).__name__}.")
    return time.time() if at is None else at.replace(tzinfo=at.tzinfo or UTC).timestamp()


class UserModel:
    database: Database
    profiles: Profiles
    _agent: str | None = None
    grant: Grant | None = None

    async def observe(
        self,
        user: str,
        key: str,
        value: Json,
        *,
        confidence: float = 0.8,
        firm: bool | None = None,
        quote: str = "",
        context: str = "",
        at: datetime | None = None,
    ) -> None:
        """Adds evidence for a value. The same `quote` again, or the same call, adds no confidence."""
        if isinstance(confidence, bool) or not isinstance(confidence, int | float) or not 0 <= confidence <= 1:
            raise InputError(f"A confidence must be a number from 0 to 1, not {confidence!r}.")
        check_text("quote", quote, MAX_WORDS_CHARACTERS)
        check_text("context", context, MAX_WORDS_CHARACTERS)
        firm = confidence >= FIRM if firm is None else bool(firm)
        await self._add(user, key, [("stated", value)], seconds(at), confidence, firm, quote, context)

    async def set(self, user: str, key: str, *values: Json) -> None:
        """States a firm rule, in place of any earlier one. Nothing that is observed can override it."""
        self._unrestricted("set a rule")
        check_key(key)
        if not values or (len(values) > 1 and not (await self.profiles.schema()).spec(key).many):
            raise InputError(f"{key} needs {'exactly one value' if values else 'a value'}.")
        await self._add(user, key, [("set", value) for value in values], time.time(), 1, True)

    async def correct(self, user: str, key: str, value: Json, *, was: Json = None, firm: bool = False) -> None:
        """Replaces a key's value at once, even a rule's. Of a key with several, `was` names the one."""
        self._unrestricted("correct a belief")
        check_key(key)
        if was is None and (await self.profiles.schema()).spec(key).many:
            raise InputError(f"{key} holds several values, so say which one it was.")
        await self._add(user, key, [("unset", was), ("corrected", value)], time.time(), 0.95, firm)

    async def retract(self, user: str, key: str, value: Json = None) -> None:
        """Withdraws one value, or all of a key's. An agent cannot withdraw a rule."""
        await self._add(user, key, [("retracted" if self.grant else "unset", value)], time.time(), 1, False)

    async def _add(
        self,
        user: str,
        key: str,
        said: Sequence[tuple[Kind, Json]],
        at: float,
        confidence: float,
        firm: bool,
        quote: str = "",
        context: str = "",
    ) -> None:
        check_user(user)
        check_key(key)
        since, schema, step = began(), await self.profiles.schema(), CURRENT.get()
        if self.grant and not schema.allows(self.grant.writes, key):
            how = " A sensitive key must be named in full." if schema.spec(key).sensitive else ""
            raise RefusedError(f"{self._agent} has no grant to write {key}.{how}")
        source = self._agent or (f"{step.pipeline}.{step.state}" if step else "program")
        rows = []
        for kind, value in said:
            if value is not None or kind not in ("unset", "retracted"):
                value = typed(key, schema.spec(key), value)
            rows.append(
                asdict(Observation(uuid4().hex, key, value, kind, confidence, firm, at, source, context, quote))
            )

        def save(connection: Connection) -> None:
            require_present(connection, user, since)
            observations.add(connection, user, rows)

        await self.database.write(save)

    async def beliefs(self, user: str) -> list[Belief]:
        check_user(user)
        profile = await self.profiles.of(user)
        found = profile.beliefs(self.grant.reads if self.grant else None)
        await self.profiles.log_reads(profile, {belief.key for belief in found}, self._agent or "program")
        return found

    async def why(self, user: str, key: str) -> Why:
        """A key's beliefs with their arithmetic, and every observation of it, oldest first."""
        self._unrestricted("read evidence")
        check_user(user)
        check_key(key)
        profile = await self.profiles.of(user)
        counted, seen, evidence = profile.counted(key), set(), []
        for o in sorted(profile.observed.get(key, []), key=lambda o: (o.at, o.id)):
            mark = (str(o.value).casefold(), o.evidence)
            if o.only_run or o.kind in ("unset", "retracted"):
                standing = "for one run only" if o.only_run else "withdrawal"
            elif o.id not in counted:
                standing = "replaced or withdrawn"
            else:
                standing = "a repeat" if mark in seen else "counted"
                seen.add(mark)
            at = datetime.fromtimestamp(o.at, UTC)
            evidence.append(Evidence(o.value, o.kind, o.confidence, o.firm, at, o.source, o.context, o.quote, standing))
        reads = await self.database.read(observations.reads_of, user, key, _READS_SHOWN)
        await self.profiles.log_reads(profile, [key] if evidence else [], self._agent or "program")
        spec = profile.schema.spec(key)
        read = [{"reader": row.reader, "run": row.run, "at": datetime.fromtimestamp(row.at, UTC)} for row in reads]
        return Why(key, spec.merge, profile.beliefs([key]), evidence, read)

    def _unrestricted(self, action: str) -> None:
        if self.grant:
            raise RefusedError(f"{self._agent} is an agent, and cannot {action}.")
