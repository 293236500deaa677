"""Circuit breakers, concurrency slots and rate limits, in SQL so that every worker shares them."""

from dataclasses import dataclass, replace
from typing import Literal

from sqlalchemy import Connection, bindparam, delete, insert, select, update

from batonpass.store.database import lock, upsert
from batonpass.store.tables import services, slots

LEASE_SECONDS = 15.0
POLL_SECONDS = 0.1
MAX_PAUSE = 60.0  # That one call's rate limit imposes on every other run.
_SKEW = 5.0
_PACE = "pace:"


@dataclass(frozen=True)
class Target:
    """A breaker guards a model or a service. Limits belong to its provider."""

    name: str
    provider: str
    concurrency: int
    per_minute: float | None
    threshold: int
    cooldown: float


@dataclass(frozen=True)
class Admission:
    verdict: Literal["go", "queue", "paused", "open", "probing"]
    wait: float = 0


@dataclass(frozen=True)
class Breaker:
    failures: int = 0
    open_until: float = 0  # Zero while the breaker is closed.
    probe: str | None = None
    next_call: float = 0

    def within(self, now: float, cooldown: float, pause: float = MAX_PAUSE) -> "Breaker":
        """A time further ahead than any that we set was written by a wrong clock, and counts as passed."""
        open_until = now if self.open_until > now + max(cooldown, MAX_PAUSE) + _SKEW else self.open_until
        return replace(
            self, open_until=open_until, next_call=0 if self.next_call > now + pause + _SKEW else self.next_call
        )


def judge(target: Target, breaker: Breaker, pace: Breaker, holders: list[str], now: float) -> Admission:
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


_SERVICE = select(services.c.failures, services.c.open_until, services.c.probe, services.c.next_call).where(
    services.c.name == bindparam("name")
)
_HOLDERS = select(slots.c.id, slots.c.held_until).where(slots.c.provider == bindparam("provider"))
_TAKE = insert(slots)
_FREE = delete(slots).where(slots.c.id == bindparam("slot"))


def _breaker(connection: Connection, name: str) -> Breaker:
    row = connection.execute(_SERVICE, {"name": name}).first()
    return Breaker(*row) if row else Breaker()


def _save(connection: Connection, name: str, breaker: Breaker, **changes: object) -> None:
    upsert(connection, services, {"name": name} | vars(breaker) | changes)


def admit(connection: Connection, target: Target, slot: str, now: float) -> Admission:
    """Takes a slot if the call may go. When the breaker is half open, that makes it the one probe."""
    lock(connection, "provider", target.provider)
    breaker, pace_name = _breaker(connection, target.name).within(now, target.cooldown), f"{_PACE}{target.provider}"
    pace = _breaker(connection, pace_name).within(now, 0, 60 / target.per_minute) if target.per_minute else Breaker()
    held = connection.execute(_HOLDERS, {"provider": target.provider}).all()
    holders = [row.id for row in held if now < row.held_until <= now + LEASE_SECONDS + _SKEW]
    if expired := [{"slot": row.id} for row in held if row.id not in holders]:
        connection.execute(_FREE, expired)
    admission = judge(target, breaker, pace, holders, now)
    if admission.verdict == "go":
        connection.execute(_TAKE, {"id": slot, "provider": target.provider, "held_until": now + LEASE_SECONDS})
        if breaker.open_until:
            _save(connection, target.name, breaker, probe=slot)
        if target.per_minute:
            _save(connection, pace_name, pace, next_call=now + 60 / target.per_minute)
    return admission


def renew(connection: Connection, slot: str, now: float) -> None:
    connection.execute(update(slots).where(slots.c.id == slot).values(held_until=now + LEASE_SECONDS))


def leave(connection: Connection, target: Target, slot: str, now: float, healthy: bool | None, pause: float) -> None:
    """Frees a slot and tells the breaker how the call went. `healthy` is None if the call showed nothing."""
    lock(connection, "provider", target.provider)
    connection.execute(_FREE, {"slot": slot})
    breaker = _breaker(connection, target.name).within(now, target.cooldown)
    if breaker.open_until and breaker.probe != slot:
        return  # A call from before the breaker opened; only the probe may close it.
    if pause:
        _save(connection, target.name, breaker, next_call=max(breaker.next_call, now + min(pause, MAX_PAUSE)))
    elif healthy and breaker.failures:
        _save(connection, target.name, Breaker(next_call=breaker.next_call))
    elif healthy is False:
        opens = breaker.failures + 1 >= target.threshold
        open_until = now + target.cooldown if opens else 0
        _save(connection, target.name, breaker, failures=breaker.failures + 1, open_until=open_until, probe=None)


def not_closed(connection: Connection, now: float) -> dict[str, str]:
    """Each model or service to which calls are being held back, and why."""
    found = {}
    for row in connection.execute(select(services).where(~services.c.name.startswith(_PACE))):
        if row.open_until:
            found[row.name] = "open" if row.open_until > now else "half open"
        elif 0 < row.next_call - now <= MAX_PAUSE + _SKEW:
            found[row.name] = f"paused for {row.next_call - now:.0f} s by a rate limit"
    return found


def clear(connection: Connection) -> None:
    connection.execute(delete(services))
