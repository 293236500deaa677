"""The half of `Memory` that holds beliefs: stating, reading and explaining them, within a grant."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import starmap
from uuid import uuid4

from sqlalchemy import Connection

from batonpass.errors import InputError, NotFoundError, RefusedError
from batonpass.memory.beliefs.derivation import (
    FIRM,
    Belief,
    Kind,
    Observation,
    Voice,
    Where,
    amended,
    identity,
    limits,
)
from batonpass.memory.beliefs.profiles import Profiles
from batonpass.memory.beliefs.validation import check_key, checked_context, typed
from batonpass.memory.search.knowledge import began, current_run
from batonpass.protocol.keys import OTHER, Grant
from batonpass.protocol.values import Json, bad_name, digest, why_unstorable
from batonpass.step import CURRENT, is_rehearsing, note_recalled
from batonpass.store import audit, links, observations
from batonpass.store.database import Database, lock
from batonpass.store.erasures import require_present
from batonpass.store.observations import MASK_ONLY

MAX_WORDS_CHARACTERS = 10_000
_READS_SHOWN = 20
_CONFIRMED = 0.8
_Amending = Callable[[list[Observation], Observation], list[Observation]]
_RECORDED = {
    "set": "set a rule for",
    "corrected": "corrected a belief of",
    "unset": "retracted a belief of",
}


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
    voice: Voice | None = None
    wish: bool = False
    where: Where = field(default_factory=dict, hash=False)
    expires: datetime | None = None
    inherited: str | None = None
    fact: bool = False
    ended: datetime | None = None
    """When it was replaced or withdrawn."""

    @property
    def scope(self) -> str:
        """Its standing, and how far it reaches, for people."""
        notes = [f"{self.standing} on {self.ended:%Y-%m-%d}" if self.ended else self.standing]
        if self.fact:
            notes.append("fact")
        elif self.wish:
            notes.append("wish")
        return ", ".join(notes + limits(self.where, self.expires, self.inherited))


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
    if problem := why_unstorable(text):
        raise InputError(f"{what}: {problem}.")


def seconds(at: datetime | None) -> float:
    """A time without a zone is taken as UTC."""
    if at is not None and not isinstance(at, datetime):
        raise InputError(f"A time must be a datetime, not {type(at).__name__}.")
    return time.time() if at is None else at.replace(tzinfo=at.tzinfo or UTC).timestamp()


def expiry(expires: datetime | timedelta | None, at: float) -> float | None:
    """A duration counts from the observation."""
    until = (
        at + expires.total_seconds()
        if isinstance(expires, timedelta)
        else None
        if expires is None
        else seconds(expires)
    )
    if until is not None and until <= at:
        raise InputError(
            f"`expires` ({_time(until):%Y-%m-%d %H:%M}) is not after the observation ({_time(at):%Y-%m-%d %H:%M})."
        )
    return until


def _time(at: float) -> datetime:
    return datetime.fromtimestamp(at, UTC)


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
        where: Mapping[str, Json] | None = None,
        expires: datetime | timedelta | None = None,
    ) -> None:
        """Adds evidence for a value.

        The same `quote` again, or the same call, adds no confidence.
        """
        if (
            isinstance(confidence, bool)
            or not isinstance(confidence, int | float)
            or not 0 <= confidence <= 1
        ):
            raise InputError(f"A confidence must be a number from 0 to 1, not {confidence!r}.")
        check_text("quote", quote, MAX_WORDS_CHARACTERS)
        check_text("context", context, MAX_WORDS_CHARACTERS)
        firm = confidence >= FIRM if firm is None else bool(firm)
        like = Observation(
            "",
            key,
            None,
            "stated",
            confidence,
            firm,
            when := seconds(at),
            context=context,
            quote=quote,
        )
        await self._add(
            user, replace(like, expires=expiry(expires, when)), [("stated", value)], where
        )

    async def set(
        self,
        user: str,
        key: str,
        *values: Json,
        where: Mapping[str, Json] | None = None,
        expires: datetime | timedelta | None = None,
    ) -> None:
        """States a firm rule, in place of any earlier one.

        Nothing that is observed can override it.
        """
        self._unrestricted("set a rule")
        check_key(key)
        if not values or (len(values) > 1 and not (await self.profiles.schema()).spec(key).many):
            raise InputError(f"{key} needs {'exactly one value' if values else 'a value'}.")
        like = Observation(
            "", key, None, "set", 1, True, now := time.time(), expires=expiry(expires, now)
        )
        await self._add(user, like, [("set", value) for value in values], where)

    async def amend_rules(
        self,
        user: str,
        key: str,
        value: Json,
        *,
        was: Json = None,
        where: Mapping[str, Json] | None = None,
    ) -> None:
        """As `set`, but a key with several keeps its other rules.

        The value expires when `was` would have.
        """
        self._unrestricted("set a rule")
        spec, like = (
            (await self.profiles.schema()).spec(key),
            Observation("", key, None, "set", 1, True, time.time()),
        )
        await self._add(user, like, [("set", value)], where, partial(amended, spec, was))

    async def correct(
        self,
        user: str,
        key: str,
        value: Json,
        *,
        was: Json = None,
        firm: bool = False,
        where: Mapping[str, Json] | None = None,
    ) -> None:
        """Replaces a key's value at once, even a rule's.

        Of a key with several, `was` names the one.
        """
        self._unrestricted("correct a belief")
        check_key(key)
        if was is None and (await self.profiles.schema()).spec(key).many:
            raise InputError(f"{key} holds several values, so say which one it was.")
        like = Observation("", key, None, "corrected", 0.95, firm, time.time())
        await self._add(user, like, [("unset", was), ("corrected", value)], where or {})

    async def confirm(self, user: str, remark: str) -> None:
        """Makes a belief of a remark.

        It is not firm, keeps its date, and is still its speaker's to withdraw.
        """
        self._unrestricted("confirm a remark")
        check_user(user)
        check_text("The remark", remark, MAX_WORDS_CHARACTERS)
        since, profile = began(), await self.profiles.of(user)
        said = [
            o
            for o in profile.own(OTHER)
            if o.kind == "remarked" and identity(o.value) == identity(remark)
        ]
        if not said:
            raise NotFoundError(f"{user!r} has no such remark. `batonpass memory show` lists them.")
        changes: dict[str, Json] = {
            "kind": "stated",
            "confidence": _CONFIRMED,
            "wish": False,
            "source": self._source(),
        }
        confirmed = [replace(o, id=digest(o.id, "confirmed"), **changes) for o in said]

        def save(connection: Connection) -> None:
            require_present(connection, user, since)
            observations.add(connection, user, map(asdict, confirmed))
            audit.about_user(connection, "confirmed a remark of", user, OTHER, kind="belief")

        if not is_rehearsing():
            await self.database.write(save)

    async def retract(
        self, user: str, key: str, value: Json = None, *, where: Mapping[str, Json] | None = None
    ) -> None:
        """Withdraws one value, or all of a key's, in one context or else in all.

        An agent cannot withdraw a rule.
        """
        kind: Kind = "retracted" if self.grant else "unset"
        await self._add(
            user, Observation("", key, None, kind, 1, False, time.time()), [(kind, value)], where
        )

    async def link(self, user: str, parent: str | None) -> None:
        """Makes a user a member of a team or a brand, whose beliefs they inherit.

        None unlinks them.
        """
        self._unrestricted("link users")
        check_user(user)
        if parent is not None and (problem := bad_name(parent)):
            raise InputError(f"parent: {problem}")
        await self.database.write(links.link, user, parent)

    async def _add(
        self,
        user: str,
        like: Observation,
        said: Sequence[tuple[Kind, Json]],
        where: Mapping[str, Json] | None,
        amend: _Amending | None = None,
    ) -> None:
        check_user(user)
        check_key(key := like.key)
        since, schema, step = began(), await self.profiles.schema(), CURRENT.get()
        if self.grant and not schema.allows(self.grant.writes, key):
            how = " A sensitive key must be named in full." if schema.spec(key).sensitive else ""
            raise RefusedError(f"{self._agent} has no grant to write {key}.{how}")
        # An agent passes on what its user has said.
        wish = bool(self.grant and step and step._attempt and not step._attempt.trusts_user(key))
        voice: Voice = "user" if self.grant else "reviewer" if self._agent else "operator"
        like = replace(
            like,
            source=self._source(),
            voice=voice,
            wish=wish,
            firm=like.firm and not wish,
            where=checked_context(where),
        )
        new = []
        for kind, value in said:
            if value is not None or kind not in ("unset", "retracted"):
                value = typed(key, schema.spec(key), value)
            new.append(replace(like, id=uuid4().hex, kind=kind, value=value))

        def save(connection: Connection) -> None:
            require_present(connection, user, since)
            added = new
            if amend:
                lock(connection, "profile", user)
                stored = list(starmap(Observation, observations.of(connection, user, [key])))
                added = amend(stored, replace(new[0], at=time.time()))
            observations.add(connection, user, map(asdict, added))
            if like.kind in _RECORDED and step is None:
                audit.about_user(connection, _RECORDED[like.kind], user, key, kind="belief")

        if not is_rehearsing():
            await self.database.write(save)

    async def beliefs(
        self, user: str, *, where: Mapping[str, Json] | None = None, at: datetime | None = None
    ) -> list[Belief]:
        """Those that hold in a context, or else the general ones.

        In a Task, the context is its run's unless given.
        """
        check_user(user)
        step = CURRENT.get()
        context = (
            step._attempt.where
            if where is None and step and step._attempt
            else checked_context(where)
        )
        profile = await self.profiles.for_run(
            user, current_run(), None if at is None else seconds(at)
        )
        found = profile.beliefs(self.grant.reads if self.grant else None, where=context)
        await self.profiles.log_reads(
            profile, {belief.key for belief in found}, self._agent or "program"
        )
        note_recalled([belief.value for belief in found])
        return found

    async def why(
        self,
        user: str,
        key: str,
        *,
        where: Mapping[str, Json] | None = None,
        at: datetime | None = None,
    ) -> Why:
        """A key's beliefs in one context or in all, with their arithmetic, and every observation,
        oldest first.
        """
        self._unrestricted("read evidence")
        check_user(user)
        check_key(key)
        profile = await self.profiles.whole(
            user, key=key, as_of=None if at is None else seconds(at)
        )
        counted, ended, seen, evidence = profile.counted(key), profile.ended(key), set(), []
        for owner, o in sorted(profile.observed(key), key=lambda pair: (pair[1].at, pair[1].id)):
            if o.only_run == MASK_ONLY:
                continue
            mark = (owner, str(o.value).casefold(), o.evidence, str(o.where), o.kind == "remarked")
            if o.only_run or o.withdraws:
                standing = "for one run only" if o.only_run else "withdrawal"
            elif o.id not in counted:
                standing = (
                    "expired" if o.expires and o.expires <= seconds(at) else "replaced or withdrawn"
                )
            else:
                standing = "a repeat" if mark in seen else "counted"
                seen.add(mark)
            said = Evidence(
                o.value,
                o.kind,
                o.confidence,
                o.firm,
                _time(o.at),
                o.source,
                o.context,
                o.quote,
                standing,
                o.voice,
            )
            scope: dict[str, Json] = {
                "where": o.where or {},
                "expires": o.expires and _time(o.expires),
            }
            scope |= {"fact": bool(o.fact), "ended": _time(ended[o.id]) if o.id in ended else None}
            evidence.append(
                replace(
                    said, wish=bool(o.wish), inherited=None if owner == user else owner, **scope
                )
            )
        reads = await self.database.read(observations.reads_of, user, key, _READS_SHOWN)
        await self.profiles.log_reads(profile, [key] if evidence else [], self._agent or "program")
        read = [{"reader": row.reader, "run": row.run, "at": _time(row.at)} for row in reads]
        beliefs = (
            profile.everywhere(key)
            if where is None
            else profile.beliefs([key], where=checked_context(where))
        )
        return Why(key, profile.schema.spec(key).merge, beliefs, evidence, read)

    def _source(self) -> str:
        step = CURRENT.get()
        return self._agent or (f"{step.pipeline}.{step.state}" if step else "program")

    def _unrestricted(self, action: str) -> None:
        if self.grant:
            raise RefusedError(f"{self._agent} is an agent, and cannot {action}.")
