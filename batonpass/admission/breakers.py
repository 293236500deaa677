"""Circuit breakers, concurrency slots and rate limits, in SQL so that every worker shares them."""

from dataclasses import dataclass, fields, replace
from typing import Literal

from sqlalchemy import Connection, bindparam, delete, insert, select, update

from batonpass.store.database import lock, upsert
from batonpass.store.tables import services, slots

LEASE_SECONDS = 15.0
POLL_SECONDS = 0.1
MAX_PAUSE = 60.0  # That one call's rate limit imposes on every other run.
_SKEW = 5.0
_PACE, _WANTED, _LIVE = "pace:", "wanted:", "live:"
_WANTED_SECONDS = 1.0
_BLOCK_SLOTS, _BLOCK_SECONDS = 8, 1.0


@dataclass(frozen=True)
class Destination:
    """A breaker guards a model or a service. Limits belong to its provider."""

    name: str
    provider: str
    concurrency: int
    per_minute: float | None
    threshold: int
    cooldown: float

    @property
    def interval(self) -> float:
        """The least seconds between two calls."""
        return 60 / self.per_minute if self.per_minute else 0


@dataclass(frozen=True)
class Showing:
    """What a call showed of its model or service."""

    healthy: bool | None = None
    pause: float = 0  # For which it asked to be left alone.
    cause: str | None = None  # If it failed.

    @property
    def trouble(self) -> str | None:
        """A refused key opens no breaker, but it fails every call all the same."""
        is_lasting = self.cause in ("key_refused", "quota_exceeded")
        return self.cause if is_lasting or (self.healthy is False and not self.pause) else None


@dataclass(frozen=True)
class Admission:
    verdict: Literal["go", "queue", "paused", "open", "probing"]
    wait: float = 0
    spare: tuple[str, ...] = ()  # More slots, for the worker's next calls.
    # From when, and until when, the provider's rate is all this worker's.
    turns: tuple[float, float] = (0, 0)


@dataclass(frozen=True)
class Breaker:
    failures: int = 0
    open_until: float = 0  # Zero while the breaker is closed.
    probe: str | None = None
    next_call: float = 0
    trouble: str | None = None  # The cause of the last failure, until a call succeeds.
    trouble_since: float | None = None

    def within(self, now: float, cooldown: float, pause: float = MAX_PAUSE) -> "Breaker":
        """A time further ahead than any that we set was written by a wrong clock, and counts as
        passed.
        """
        open_until = (
            now if self.open_until > now + max(cooldown, MAX_PAUSE) + _SKEW else self.open_until
        )
        return replace(
            self,
            open_until=open_until,
            next_call=0 if self.next_call > now + pause + _SKEW else self.next_call,
        )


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
    """Whether a worker may go on using the slots that it has: nothing is failing, and nobody else
    is waiting.
    """
    breaker = _breaker(connection, target.name).within(now, target.cooldown)
    wanted = _breaker(connection, f"{_WANTED}{target.provider}").within(now, 0, _WANTED_SECONDS)
    return not (
        breaker.failures
        or breaker.trouble
        or breaker.open_until
        or max(breaker.next_call, wanted.next_call) > now
    )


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
    breaker, pace_name = (
        _breaker(connection, target.name).within(now, target.cooldown),
        f"{_PACE}{target.provider}",
    )
    interval = target.interval
    pace = _breaker(connection, pace_name).within(now, 0, interval) if interval else Breaker()
    held = connection.execute(_HOLDERS, {"provider": target.provider}).all()
    holders = [row.id for row in held if now < row.held_until <= now + LEASE_SECONDS + _SKEW]
    free(connection, [row.id for row in held if row.id not in holders])
    admission = judge(target, breaker, pace, holders, now)
    if admission.verdict == "queue" and (
        len(holders) >= target.concurrency or admission.wait > interval
    ):
        _save(connection, f"{_WANTED}{target.provider}", Breaker(next_call=now + _WANTED_SECONDS))
    admission = _live_chats_first(connection, target, admission, now, is_live=is_live)
    if admission.verdict != "go":
        return admission
    block = block and is_calm(connection, target, now)
    spare = tuple(
        f"{slot}.{n}"
        for n in range(block * min(_BLOCK_SLOTS, (target.concurrency - len(holders)) // 4))
    )
    rows = [
        {"id": id, "provider": target.provider, "held_until": now + LEASE_SECONDS}
        for id in (slot, *spare)
    ]
    connection.execute(insert(slots), rows)
    if breaker.open_until:
        _save(connection, target.name, breaker, probe=slot)
    until = now + interval * (max(_BLOCK_SECONDS // interval, 1) if block and interval else 1)
    if interval:
        _save(connection, pace_name, pace, next_call=until)
    return Admission("go", spare=spare, turns=(now + interval, until))


def has_a_chat_waiting(connection: Connection, target: Destination, now: float) -> bool:
    return (
        _breaker(connection, f"{_LIVE}{target.provider}").within(now, 0, target.interval).next_call
        > now
    )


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
    """For what has a limit on its holders, and neither a rate nor a breaker."""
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
    """Returns those that had not run out."""
    live = update(slots).where(slots.c.id.in_(ids), slots.c.held_until > now)
    return list(
        connection.scalars(live.values(held_until=now + LEASE_SECONDS).returning(slots.c.id))
    )


def leave(
    connection: Connection, target: Destination, slot: str, now: float, shown: Showing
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
        _save(
            connection,
            target.name,
            breaker,
            next_call=max(breaker.next_call, now + min(shown.pause, MAX_PAUSE)),
        )
    elif shown.healthy and (breaker.failures or breaker.trouble):
        _save(connection, target.name, Breaker(next_call=breaker.next_call))
    elif shown.healthy is False:
        opens = breaker.failures + 1 >= target.threshold
        open_until = now + target.cooldown if opens else 0
        _save(
            connection,
            target.name,
            breaker,
            failures=breaker.failures + 1,
            open_until=open_until,
            probe=None,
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
    found = {}
    for row in connection.execute(
        select(services).where(
            *(~services.c.name.startswith(own) for own in (_PACE, _WANTED, _LIVE))
        )
    ):
        if row.open_until:
            found[row.name] = "open" if row.open_until > now else "half open"
        elif 0 < row.next_call - now <= MAX_PAUSE + _SKEW:
            found[row.name] = f"paused for {row.next_call - now:.0f} s by a rate limit"
    return found


def clear(connection: Connection) -> None:
    connection.execute(delete(services))
