"""Admission to a model or a service: this worker's queue, and the shared breaker and limits."""

import asyncio
import random
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from functools import partial

from batonpass.admission import breakers
from batonpass.admission.breakers import CallHealth
from batonpass.admission.leases import Lease
from batonpass.admission.lines import NOBODY, Requester, Ticket, TurnedAwayError, WaitingLine
from batonpass.admission.lingering import Lingering
from batonpass.models.base import CallError
from batonpass.protocol.jobs import QUEUE_SECONDS
from batonpass.protocol.outcomes import waiting
from batonpass.settings import Limits, Settings
from batonpass.store.database import Database

# A little under what each service's free plan allows, in calls a minute.
_PACES = {"hubspot": 540, "notion": 170, "instantly": 5000, "instantly-emails": 18}


class NotAdmittedError(Exception):
    """The call was not made."""

    def __init__(self, cause: str, message: str, *, after: float) -> None:
        super().__init__(message)
        self.failure = waiting(cause, message, after)


def _breaker_open(target: breakers.Destination, admission: breakers.Admission) -> NotAdmittedError:
    """The error for a call that an open breaker stops.

    It has the cause of the failures that open breakers, so that one retry covers a whole outage.
    """
    is_service = target.name == target.provider and target.provider != "local"
    cause = "service_unavailable" if is_service else "model_unavailable"
    message = f"The breaker for {target.name} is open after {target.threshold} failures in a row."
    error = NotAdmittedError(cause, message, after=admission.wait)
    error.failure.breaker_open = True
    if admission.verdict == "open":
        error.failure.retry = "attempt"
    return error


def still_queued(name: str, after: float | None = None) -> NotAdmittedError:
    return NotAdmittedError(
        "queued", f"Still in the queue for {name}.", after=after or random.uniform(1, 10)
    )


async def _admit(
    line: WaitingLine, ticket: Ticket, lease: Lease, target: breakers.Destination, deadline: float
) -> str:
    """Waits for a slot, and returns its id.

    Between its tries a caller stays first in line, unless a live chat's call comes.
    """
    while True:
        async with line.at_the_front(ticket):
            slot, admission = await lease.take(target, is_live=ticket.caller.is_live)
            if admission.verdict == "go":
                line.enter(ticket)
                return slot
        match admission.verdict:
            case "open" | "probing":
                raise _breaker_open(target, admission)
            case "paused":
                raise NotAdmittedError(
                    "rate_limited", f"{target.name} asked us to wait.", after=admission.wait
                )
        if time.monotonic() + admission.wait > deadline:
            raise still_queued(target.provider)
        ticket.until = deadline
        await asyncio.sleep(admission.wait)


@dataclass
class _Provider:
    line: WaitingLine
    lease: Lease
    lingering: Lingering = field(default_factory=Lingering)


@dataclass
class Slot:
    """Permission to make one call."""

    target: breakers.Destination
    id: str
    provider: _Provider
    caller: Requester
    taken_at: float = field(default_factory=time.monotonic)

    async def leave(self, shown: CallHealth) -> None:
        free = partial(self._free, shown, time.monotonic() - self.taken_at)
        has_failed = shown.healthy is False
        if self.caller.is_live and not has_failed and self.provider.line.is_contended:
            is_wanted = partial(self.provider.lease.is_wanted_by_a_chat, self.target)
            self.provider.lingering.keep(free, is_wanted)
        else:
            await free()

    async def _free(self, shown: CallHealth, seconds: float) -> None:
        try:
            await self.provider.lease.leave(self.target, self.id, shown)
        finally:
            self.provider.line.leave(seconds)


class Limiter:
    def __init__(self, settings: Settings, database: Database, *, leases: bool = False) -> None:
        """With `leases`, the limiter keeps its slots between calls, and must be closed."""
        self._settings = settings
        self._database = database
        self._leases = leases
        self._providers: dict[str, _Provider] = {}

    async def aclose(self) -> None:
        for provider in self._providers.values():
            await provider.lingering.aclose()
            await provider.lease.aclose()

    def target(self, name: str, provider: str) -> breakers.Destination:
        settings = self._settings
        limits = settings.limits.get(provider, Limits())
        return breakers.Destination(
            name=name,
            provider=provider,
            # The local model answers one request at a time, and waiting for it must not count as
            # working.
            concurrency=limits.concurrency or (1 if provider == "local" else settings.concurrency),
            per_minute=limits.per_minute or _PACES.get(provider),
            threshold=settings.breaker_threshold,
            cooldown=settings.breaker_seconds,
        )

    async def take(
        self,
        name: str,
        provider: str,
        deadline: float | None = None,
        *,
        patient: bool = True,
        caller: Requester = NOBODY,
    ) -> Slot:
        """Waits for a slot, which the caller must `leave`, or raises `NotAdmittedError`.

        A caller that is not `patient` loses nothing by coming back later, and is told to if the
        line is long.
        """
        target = self.target(name, provider)
        deadline = deadline or time.monotonic() + QUEUE_SECONDS
        if provider not in self._providers:
            self._providers[provider] = _Provider(
                WaitingLine(target), Lease(self._database, self._leases)
            )
        own = self._providers[provider]
        try:
            with own.line.queueing(caller, deadline, patient=patient) as ticket:
                if caller.is_live:
                    own.lingering.free_one()
                id = await _admit(own.line, ticket, own.lease, target, deadline)
                return Slot(target, id, own, caller)
        except TurnedAwayError as away:
            raise still_queued(provider, away.after) from None

    @asynccontextmanager
    async def enter(
        self,
        name: str,
        provider: str,
        deadline: float | None = None,
        *,
        patient: bool = True,
        caller: Requester = NOBODY,
    ) -> AsyncIterator[None]:
        """Holds a slot for one call, and tells the breaker how it went."""
        slot = await self.take(name, provider, deadline, patient=patient, caller=caller)
        shown = CallHealth()
        try:
            yield
            shown = CallHealth(healthy=True)
        except CallError as error:
            healthy = False if error.transient else None
            shown = CallHealth(healthy=healthy, pause=error.pause, cause=error.cause)
            raise
        finally:
            await slot.leave(shown)

    @asynccontextmanager
    async def calling(self, service: str) -> AsyncIterator[None]:
        """As `enter`, for a connector, whose caller expects every failure as a `CallError`."""
        try:
            async with self.enter(service, service):
                yield
        except NotAdmittedError as away:
            pause = max(away.failure.after, 0.1) if away.failure.retry == "wait" else 0
            raise CallError(away.failure.cause, str(away), transient=True, pause=pause) from None
