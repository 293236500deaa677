"""Circuit breakers, concurrency slots and rate limits, in SQL so that every worker shares them."""

from dataclasses import dataclass
from typing import Literal

from sqlalchemy import Connection, bindparam, delete, insert, select, update

from batonpass.store.database import lock, upsert
from batonpass.store.tables import services, slots

LEASE_SECONDS = 15.0
POLL_SECONDS = 0.1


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
    breaker, pace_name = _breaker(connection, target.name), f"pace:{target.provider}"
    pace = _breaker(connection, pace_name) if target.per_minute else Breaker()
    held = connection.execute(_HOLDERS, {"provider": target.provider}).all()
    if expired := [{"slot": row.id} for row in held if row.held_until <= now]:
        connection.execute(_FREE, expired)
    admission = judge(target, breaker, pace, [row.id for row in held if row.held_until > now], now)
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
    breaker = _breaker(connection, target.name)
    if breaker.open_until and breaker.probe != slot:
        return  # A call from before the breaker opened; only the probe may close it.
    if pause:
        _save(connection, target.name, breaker, next_call=max(breaker.next_call, now + pause))
    elif healthy and breaker.failures:
        _save(connection, target.name, Breaker(next_call=breaker.next_call))
    elif healthy is False:
        opens = breaker.failures + 1 >= target.threshold
        open_until = now + target.cooldown if opens else 0
        _save(connection, target.name, breaker, failures=breaker.failures + 1, open_until=open_until, probe=None)


def not_closed(connection: Connection, now: float) -> dict[str, str]:
    """Each breaker that is not closed."""
    rows = connection.execute(select(services).where(services.c.open_until > 0))
    return {row.name: "open" if row.open_until > now else "half open" for row in rows}
