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
from batonpass.memory.beliefs.profiles import Profile, Profiles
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
_CONFIRMED = 0.8  # The confidence of a remark that a person has confirmed.
# From a key's stored observations and a new one, to the observations to add.
_Amending = Callable[[list[Observation], Observation], list[Observation]]
_AUDITED_ACTIONS = {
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
        """A few words for people on whether it counts, and where and until when it holds."""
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
    """A time as a Unix timestamp, or now for None. A time without a zone is taken as UTC."""
    if at is not None and not isinstance(at, datetime):
        raise InputError(f"A time must be a datetime, not {type(at).__name__}.")
    return time.time() if at is None else at.replace(tzinfo=at.tzinfo or UTC).timestamp()


def expiry(expires: datetime | timedelta | None, at: float) -> float | None:
    """When an observation made `at` expires. A duration counts from the observation."""
    if expires is None:
        return None
    until = at + expires.total_seconds() if isinstance(expires, timedelta) else seconds(expires)
    if until <= at:
        raise InputError(
            f"`expires` ({_time(until):%Y-%m-%d %H:%M}) is not after "
            f"the observation ({_time(at):%Y-%m-%d %H:%M})."
        )
    return until


def _time(at: float) -> datetime:
    return datetime.fromtimestamp(at, UTC)


def _template(key: str, kind: Kind, *, confidence: float, firm: bool, at: float) -> Observation:
    """An observation for `UserModel._add` to copy, which gives each copy its id and value."""
    return Observation(
        id="", key=key, value=None, kind=kind, confidence=confidence, firm=firm, at=at
    )


def _evidence(profile: Profile, key: str, at: datetime | None) -> list[Evidence]:
    """Every observation of a key, oldest first, with whether it counts as of `at`."""
    counted = profile.counted(key)
    ended = profile.ended(key)
    seen = set()
    evidence = []
    for owner, o in sorted(profile.observed(key), key=lambda pair: (pair[1].at, pair[1].id)):
        if o.only_run == MASK_ONLY:
            continue
        if o.only_run:
            status = "for one run only"
        elif o.withdraws:
            status = "withdrawal"
        elif o.id in counted:
            is_remark = o.kind == "remarked"
            fingerprint = (owner, str(o.value).casefold(), o.evidence, str(o.where), is_remark)
            status = "a repeat" if fingerprint in seen else "counted"
            seen.add(fingerprint)
        elif o.expires and o.expires <= seconds(at):
            status = "expired"
        else:
            status = "replaced or withdrawn"
        evidence.append(
            Evidence(
                value=o.value,
                kind=o.kind,
                confidence=o.confidence,
                firm=o.firm,
                at=_time(o.at),
                source=o.source,
                context=o.context,
                quote=o.quote,
                standing=status,
                voice=o.voice,
                wish=bool(o.wish),
                where=o.where or {},
                expires=_time(o.expires) if o.expires else None,
                inherited=None if owner == profile.user else owner,
                fact=bool(o.fact),
                ended=_time(ended[o.id]) if o.id in ended else None,
            )
        )
    return evidence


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
        """Adds evidence that a user's `key` has a `value`, to be weighed with the rest.

        `confidence` is from 0 to 1. From 0.9 the observation is firm, unless `firm` says otherwise.
        A firm belief outranks the others, never fades, and is enforced.

        `quote` is the user's own words, and `context` says where they were said. The same `quote`
        again, or the same call, adds no confidence. `at` is when it was observed, by default now.

        `where` limits it to a context, such as `{"channel": "email"}`. `expires` is when it stops
        holding, or how long after `at`.

        Raises `InputError` if the value does not fit the key, and `RefusedError` if an agent has no
        grant to write the key.
        """
        is_number = isinstance(confidence, int | float) and not isinstance(confidence, bool)
        if not is_number or not 0 <= confidence <= 1:
            raise InputError(f"A confidence must be a number from 0 to 1, not {confidence!r}.")
        check_text("quote", quote, MAX_WORDS_CHARACTERS)
        check_text("context", context, MAX_WORDS_CHARACTERS)
        firm = confidence >= FIRM if firm is None else bool(firm)
        when = seconds(at)
        template = _template(key, "stated", confidence=confidence, firm=firm, at=when)
        template = replace(template, context=context, quote=quote, expires=expiry(expires, when))
        await self._add(user, template, [("stated", value)], where)

    async def set(
        self,
        user: str,
        key: str,
        *values: Json,
        where: Mapping[str, Json] | None = None,
        expires: datetime | timedelta | None = None,
    ) -> None:
        """Sets a firm rule for a user's key, in place of its earlier rules.

        No observation overrides a rule. Only `set`, `amend_rules`, `correct` and `retract` change
        it. Give several `values` only for a key with `many=True`. `where` and `expires` are as for
        `observe`.
        """
        self._require_unrestricted("set a rule")
        check_key(key)
        if not values:
            raise InputError(f"{key} needs a value.")
        if len(values) > 1 and not (await self.profiles.schema()).spec(key).many:
            raise InputError(f"{key} needs exactly one value.")
        now = time.time()
        template = _template(key, "set", confidence=1, firm=True, at=now)
        template = replace(template, expires=expiry(expires, now))
        await self._add(user, template, [("set", value) for value in values], where)

    async def amend_rules(
        self,
        user: str,
        key: str,
        value: Json,
        *,
        was: Json = None,
        where: Mapping[str, Json] | None = None,
    ) -> None:
        """Sets one rule as `set` does, but keeps the other rules of a key with `many=True`.

        `was` is the rule to replace, if any. The new rule expires when that one would have.
        """
        self._require_unrestricted("set a rule")
        spec = (await self.profiles.schema()).spec(key)
        template = _template(key, "set", confidence=1, firm=True, at=time.time())
        await self._add(user, template, [("set", value)], where, partial(amended, spec, was))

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
        """Replaces the value of a user's key at once, even if the value was set as a rule.

        For a key with `many=True`, `was` must name the value to replace. The new value is not a
        rule, and is enforced only with `firm`. `where` is the context to correct. Without it, only
        the general belief changes.
        """
        self._require_unrestricted("correct a belief")
        check_key(key)
        if was is None and (await self.profiles.schema()).spec(key).many:
            raise InputError(f"{key} holds several values, so say which one it was.")
        template = _template(key, "corrected", confidence=0.95, firm=firm, at=time.time())
        await self._add(user, template, [("unset", was), ("corrected", value)], where or {})

    async def confirm(self, user: str, remark: str) -> None:
        """Makes a belief of a remark: a sentence of the user's that only a classifier had picked.

        The belief is not firm, keeps the remark's date, and can still be withdrawn by whoever said
        it. Raises `NotFoundError` if the user has no remark with that text.
        """
        self._require_unrestricted("confirm a remark")
        check_user(user)
        check_text("The remark", remark, MAX_WORDS_CHARACTERS)
        since = began()
        profile = await self.profiles.of(user)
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
        """Withdraws one value of a user's key or, with no `value`, all of its values.

        It applies in the context `where`, or else in every context. An agent cannot withdraw a
        rule. The evidence is kept, and `why` still shows it.
        """
        kind: Kind = "retracted" if self.grant else "unset"
        template = _template(key, kind, confidence=1, firm=False, at=time.time())
        await self._add(user, template, [(kind, value)], where)

    async def link(self, user: str, parent: str | None) -> None:
        """Makes a user a member of a team or a brand, whose beliefs they then inherit.

        A user has one `parent`, so this replaces any earlier link. None removes the link.
        """
        self._require_unrestricted("link users")
        check_user(user)
        if parent is not None and (problem := bad_name(parent)):
            raise InputError(f"parent: {problem}")
        await self.database.write(links.link, user, parent)

    async def _add(
        self,
        user: str,
        template: Observation,
        said: Sequence[tuple[Kind, Json]],
        where: Mapping[str, Json] | None,
        amend: _Amending | None = None,
    ) -> None:
        """Stores a copy of `template` for each kind and value in `said`, in one transaction."""
        key = template.key
        check_user(user)
        check_key(key)
        since = began()
        schema = await self.profiles.schema()
        step = CURRENT.get()
        if self.grant and not schema.allows(self.grant.writes, key):
            how = " A sensitive key must be named in full." if schema.spec(key).sensitive else ""
            raise RefusedError(f"{self._agent} has no grant to write {key}.{how}")
        # An agent passes on what its user has said, so it is trusted only as far as they are.
        wish = False
        if self.grant and step and step._attempt:
            wish = not step._attempt.trusts_user(key)
        template = replace(
            template,
            source=self._source(),
            voice=self._voice(),
            wish=wish,
            firm=template.firm and not wish,
            where=checked_context(where),
        )
        new = []
        for kind, value in said:
            if value is not None or kind not in ("unset", "retracted"):
                value = typed(key, schema.spec(key), value)
            new.append(replace(template, id=uuid4().hex, kind=kind, value=value))

        def save(connection: Connection) -> None:
            require_present(connection, user, since)
            added = new
            if amend:
                lock(connection, "profile", user)
                stored = list(starmap(Observation, observations.of(connection, user, [key])))
                added = amend(stored, replace(new[0], at=time.time()))
            observations.add(connection, user, map(asdict, added))
            if template.kind in _AUDITED_ACTIONS and step is None:
                audit.about_user(
                    connection, _AUDITED_ACTIONS[template.kind], user, key, kind="belief"
                )

        if not is_rehearsing():
            await self.database.write(save)

    async def beliefs(
        self, user: str, *, where: Mapping[str, Json] | None = None, at: datetime | None = None
    ) -> list[Belief]:
        """What is believed of a user, including what they inherit from their teams.

        `where` is the context, such as `{"channel": "email"}`. Without it, a Task gets the beliefs
        for its run's context, and any other caller gets the general ones. With `at`, the beliefs
        are those of that earlier time. An agent gets only the keys that it may read.
        """
        check_user(user)
        step = CURRENT.get()
        context: Where | None
        if where is None and step and step._attempt:
            context = step._attempt.where
        else:
            context = checked_context(where)
        as_of = None if at is None else seconds(at)
        profile = await self.profiles.for_run(user, current_run(), as_of)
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
        """Explains a user's key: its beliefs with their arithmetic, and all its evidence.

        The evidence is oldest first, and includes what was replaced or withdrawn. The beliefs are
        those for the context `where`, or else for every context. With `at`, all is as it was at
        that earlier time.
        """
        self._require_unrestricted("read evidence")
        check_user(user)
        check_key(key)
        as_of = None if at is None else seconds(at)
        profile = await self.profiles.whole(user, key=key, as_of=as_of)
        evidence = _evidence(profile, key, at)
        reads = await self.database.read(observations.reads_of, user, key, _READS_SHOWN)
        await self.profiles.log_reads(profile, [key] if evidence else [], self._agent or "program")
        read = [{"reader": row.reader, "run": row.run, "at": _time(row.at)} for row in reads]
        if where is None:
            beliefs = profile.everywhere(key)
        else:
            beliefs = profile.beliefs([key], where=checked_context(where))
        return Why(key, profile.schema.spec(key).merge, beliefs, evidence, read)

    def _voice(self) -> Voice:
        if self.grant:
            return "user"
        return "reviewer" if self._agent else "operator"

    def _source(self) -> str:
        step = CURRENT.get()
        return self._agent or (f"{step.pipeline}.{step.state}" if step else "program")

    def _require_unrestricted(self, action: str) -> None:
        """Refuses an action if this is an agent's view of memory, from `as_agent`."""
        if self.grant:
            raise RefusedError(f"{self._agent} is an agent, and cannot {action}.")
