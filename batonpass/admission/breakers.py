"""Circuit breakers, concurrency slots and rate limits, in SQL so that every worker shares them."""

from dataclasses import dataclass, fields, replace
from typing import Literal

from sqlalchemy import Connection, bindparam, delete, insert, select, update

from batonpass.store.database import lock, upsert
from batonpass.store.tables import services, slots

LEASE_SECONDS = 15.0
POLL_SECONDS = 0.1
MAX_PAUSE = 60.0  # The longest pause that one call's rate limit imposes on every other run.
_SKEW = 5.0  # The seconds by which workers' clocks may differ.
# Prefixes of a provider's rows in `services` that are no breakers. They use only `next_call`.
_PACE = "pace:"  # When the provider's rate allows the next call.
_WANTED = "wanted:"  # Until when some worker counts as waiting.
_LIVE = "live:"  # Until when a live chat counts as waiting.
_WANTED_SECONDS = 1.0
# The most that a worker leases at once: spare slots, and seconds of the provider's rate.
_BLOCK_SLOTS = 8
_BLOCK_SECONDS = 1.0


@dataclass(frozen=True)
class Destination:
    """A model or a service, which has a breaker, with the limits of its provider."""

    name: str
    provider: str
    concurrency: int
    per_minute: float | None
    threshold: int  # How many failures in a row open the breaker.
    cooldown: float  # The seconds for which it then stays open.

    @property
    def interval(self) -> float:
        """The least seconds between two calls."""
        return 60 / self.per_minute if self.per_minute else 0


@dataclass(frozen=True)
class CallHealth:
    """What a call showed of its model or service."""

    healthy: bool | None = None  # None if the call says nothing either way.
    pause: float = 0  # The seconds for which the service asked to be left alone.
    cause: str | None = None  # Why the call failed, if it did.

    @property
    def trouble(self) -> str | None:
        """The failure's cause, if other calls are likely to fail for it too.

        A refused key opens no breaker, but it fails every call all the same.
        """
        is_lasting = self.cause in ("key_refused", "quota_exceeded")
        is_outage = self.healthy is False and not self.pause
        return self.cause if is_lasting or is_outage else None


@dataclass(frozen=True)
class Admission:
    """Whether a call may go, or else the seconds to `wait`."""

    verdict: Literal["go", "queue", "paused", "open", "probing"]
    wait: float = 0
    spare: tuple[str, ...] = ()  # More slots, for the worker's next calls.
    # From when, and until when, the provider's rate is all this worker's.
    turns: tuple[float, float] = (0, 0)


@dataclass(frozen=True)
class Breaker:
    """A row of `services`."""

    failures: int = 0
    open_until: float = 0  # Zero while the breaker is closed.
    probe: str | None = None  # The slot of the one call that may go while the breaker is half open.
    next_call: float = 0  # When a pause ends.
    trouble: str | None = None  # The cause of the last failure, until a call succeeds.
    trouble_since: float | None = None

    def within(self, now: float, cooldown: float, pause: float = MAX_PAUSE) -> "Breaker":
        """The breaker with its times held to what a worker could have set.

        A time further ahead was written by a wrong clock, and counts as passed.
        """
        open_until = self.open_until
        if open_until > now + max(cooldown, MAX_PAUSE) + _SKEW:
            open_until = now
        next_call = self.next_call
        if next_call > now + pause + _SKEW:
            next_call = 0
        return replace(self, open_until=open_until, next_call=next_call)


def judge(
    target: Destination, breaker: Breaker, pace: Breaker, holders: list[str], now: float
) -> Admission:
    if breaker.open_until > now:
        return Admission("open", breaker.open_until - now)
    if breaker.open_until and breaker.probe in holders:
        return Admission("probing", 1)
    if breaker.next_call > now:
        return Admission("paused", breaker.next_call - now)
    if len(holders) >= target.concurrency:
        return Admission("queue", POLL_SECONDS)
    if target.per_minute and pace.next_call > now:
        return Admission("queue", pace.next_call - now)
    return Admission("go")


_SERVICE = select(*(services.c[field.name] for field in fields(Breaker))).where(
    services.c.name == bindparam("name")
)
_HOLDERS = select(slots.c.id, slots.c.held_until).where(slots.c.provider == bindparam("provider"))
_FREE = delete(slots).where(slots.c.id == bindparam("slot"))


def _breaker(connection: Connection, name: str) -> Breaker:
    row = connection.execute(_SERVICE, {"name": name}).first()
    return Breaker(*row) if row else Breaker()


def _save(connection: Connection, name: str, breaker: Breaker, **changes: object) -> None:
    upsert(connection, services, {"name": name} | vars(breaker) | changes)


def is_calm(connection: Connection, target: Destination, now: float) -> bool:
    """Whether nothing is failing and nobody else is waiting, so a worker may keep its slots."""
    breaker = _breaker(connection, target.name).within(now, target.cooldown)
    wanted = _breaker(connection, f"{_WANTED}{target.provider}").within(now, 0, _WANTED_SECONDS)
    is_failing = breaker.failures or breaker.trouble or breaker.open_until
    is_paused = breaker.next_call > now
    is_wanted = wanted.next_call > now
    return not (is_failing or is_paused or is_wanted)


def admit(
    connection: Connection,
    target: Destination,
    slot: str,
    now: float,
    *,
    block: bool = False,
    is_live: bool = False,
) -> Admission:
    """Takes a slot if the call may go. When the breaker is half open, that makes it the one probe.

    With `block`, and while all is calm, it also takes some of the slots and of the rate that are
    left.
    """
    lock(connection, "provider", target.provider)
    breaker = _breaker(connection, target.name).within(now, target.cooldown)
    pace_name = f"{_PACE}{target.provider}"
    interval = target.interval
    pace = _breaker(connection, pace_name).within(now, 0, interval) if interval else Breaker()
    held = connection.execute(_HOLDERS, {"provider": target.provider}).all()
    holders = [row.id for row in held if now < row.held_until <= now + LEASE_SECONDS + _SKEW]
    free(connection, [row.id for row in held if row.id not in holders])
    admission = judge(target, breaker, pace, holders, now)
    free_slots = target.concurrency - len(holders)
    if admission.verdict == "queue" and (free_slots <= 0 or admission.wait > interval):
        # This makes other workers give back what they have leased.
        _save(connection, f"{_WANTED}{target.provider}", Breaker(next_call=now + _WANTED_SECONDS))
    admission = _live_chats_first(connection, target, admission, now, is_live=is_live)
    if admission.verdict != "go":
        return admission
    block = block and is_calm(connection, target, now)
    spare_count = min(_BLOCK_SLOTS, free_slots // 4) if block else 0
    spare = tuple(f"{slot}.{n}" for n in range(spare_count))
    rows = [
        {"id": id, "provider": target.provider, "held_until": now + LEASE_SECONDS}
        for id in (slot, *spare)
    ]
    connection.execute(insert(slots), rows)
    if breaker.open_until:
        _save(connection, target.name, breaker, probe=slot)
    turns = max(_BLOCK_SECONDS // interval, 1) if block and interval else 1
    until = now + interval * turns
    if interval:
        _save(connection, pace_name, pace, next_call=until)
    return Admission("go", spare=spare, turns=(now + interval, until))


def has_a_chat_waiting(connection: Connection, target: Destination, now: float) -> bool:
    live = _breaker(connection, f"{_LIVE}{target.provider}").within(now, 0, target.interval)
    return live.next_call > now


def _live_chats_first(
    connection: Connection, target: Destination, admission: Admission, now: float, *, is_live: bool
) -> Admission:
    """While a live chat's call is waiting, in any worker, no other call is let in."""
    name = f"{_LIVE}{target.provider}"
    if is_live and admission.verdict == "queue":
        _save(connection, name, Breaker(next_call=now + admission.wait + 2 * POLL_SECONDS))
    elif admission.verdict == "go" and has_a_chat_waiting(connection, target, now):
        if not is_live:
            return Admission("queue", POLL_SECONDS)
        _save(connection, name, Breaker())
    return admission


def take_slot(
    connection: Connection, *, name: str, id: str, limit: int, seconds: float, now: float
) -> bool:
    """Takes a slot of something that has only a limit on its holders. False if none is free."""
    lock(connection, "provider", name)
    held = connection.execute(_HOLDERS, {"provider": name}).all()
    expired = [row.id for row in held if not now < row.held_until <= now + seconds + _SKEW]
    free(connection, expired)
    if len(held) - len(expired) >= limit:
        return False
    connection.execute(insert(slots), {"id": id, "provider": name, "held_until": now + seconds})
    return True


def free(connection: Connection, ids: list[str]) -> None:
    if ids:
        connection.execute(_FREE, [{"slot": id} for id in ids])


def renew(connection: Connection, ids: list[str], now: float) -> list[str]:
    """Extends the leases of some slots, and returns those that had not run out."""
    live = update(slots).where(slots.c.id.in_(ids), slots.c.held_until > now)
    renewal = live.values(held_until=now + LEASE_SECONDS).returning(slots.c.id)
    return list(connection.scalars(renewal))


def leave(
    connection: Connection, target: Destination, slot: str, now: float, shown: CallHealth
) -> None:
    """Frees a slot and tells the breaker how the call went."""
    lock(connection, "provider", target.provider)
    free(connection, [slot])
    breaker = _breaker(connection, target.name).within(now, target.cooldown)
    if breaker.open_until and breaker.probe != slot:
        return  # A call from before the breaker opened; only the probe may close it.
    if shown.trouble not in (None, breaker.trouble):
        breaker = replace(breaker, trouble=shown.trouble, trouble_since=now)
    if shown.pause:
        next_call = max(breaker.next_call, now + min(shown.pause, MAX_PAUSE))
        _save(connection, target.name, breaker, next_call=next_call)
    elif shown.healthy and (breaker.failures or breaker.trouble):
        _save(connection, target.name, Breaker(next_call=breaker.next_call))
    elif shown.healthy is False:
        failures = breaker.failures + 1
        open_until = now + target.cooldown if failures >= target.threshold else 0
        _save(
            connection, target.name, breaker, failures=failures, open_until=open_until, probe=None
        )
    elif shown.trouble:
        _save(connection, target.name, breaker)


def in_trouble(connection: Connection) -> dict[str, Breaker]:
    """Each model or service whose last call failed."""
    failing = services.c.trouble.is_not(None) | (services.c.open_until > 0)
    return {
        name: _breaker(connection, name)
        for name in connection.scalars(select(services.c.name).where(failing))
    }


def not_closed(connection: Connection, now: float) -> dict[str, str]:
    """Each model or service to which calls are being held back, and why."""
    is_breaker = [~services.c.name.startswith(prefix) for prefix in (_PACE, _WANTED, _LIVE)]
    found = {}
    for row in connection.execute(select(services).where(*is_breaker)):
        if row.open_until:
            found[row.name] = "open" if row.open_until > now else "half open"
        elif 0 < row.next_call - now <= MAX_PAUSE + _SKEW:
            found[row.name] = f"paused for {row.next_call - now:.0f} s by a rate limit"
    return found


def clear(connection: Connection) -> None:
    connection.execute(delete(services))
