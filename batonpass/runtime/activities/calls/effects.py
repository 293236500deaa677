"""The steps that surround the call itself: the limiter, the claim and the record."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from sqlalchemy import Connection
from temporalio import activity

from batonpass.admission.breakers import CallHealth
from batonpass.admission.limiter import Limiter, Slot
from batonpass.admission.lines import NOBODY, Requester
from batonpass.protocol.outcomes import Failed, UnderWay, waiting
from batonpass.protocol.results import Kept, Valid
from batonpass.protocol.values import Json
from batonpass.runtime import cancelling
from batonpass.runtime.activities.calls import wanted
from batonpass.runtime.activities.calls.results import (
    HandedOver,
    InDoubt,
    Raised,
    Result,
    Returned,
    Unfinished,
)
from batonpass.store import carriers, claims, ledger
from batonpass.store.claims import Effect, LedgerEntry
from batonpass.store.database import Database, DatabaseAwayError
from batonpass.store.ledger import Answer, Claim

T = TypeVar("T")

LINGER_SECONDS = 600  # How long a call that is known to be running still is not started again.
_MAX_LOOK_SECONDS = 300
_DOUBTS = {
    "unknown": "An earlier attempt may have gone through, and nothing can tell whether it did.",
    "differs": (
        "This was started before under the same key, with other arguments. "
        "That call has probably happened, so approving this one would do it a second time."
    ),
    "replaces": (
        "This was started with other arguments, before the run was reset or this step was redone."
    ),
    "erased": "This was done before under the same key, for a user who has since been erased.",
}


@dataclass(frozen=True)
class PreparedCall:
    """A call, ready to be made. Its functions get its ledger entry, or None if it has no effect."""

    call: Callable[[LedgerEntry | None], Awaitable[Result]]
    # Finds what became of an earlier attempt, or returns None if the effect has not happened.
    look_up: Callable[[LedgerEntry], Awaitable[Result | None]] | None = None
    on_claim: Callable[[Connection, Claim], None] | None = None  # Runs in the claim's transaction.
    is_inner: bool = False  # The call is an effect inside a Task.


@dataclass(frozen=True)
class Effects:
    database: Database
    limiter: Limiter
    # Calls that have yet to record their outcome.
    _under_way: set[asyncio.Task[Any]] = field(default_factory=set)
    # Tasks that hold a limiter's slot until a carrier ends.
    _watching: set[asyncio.Task[Any]] = field(default_factory=set)

    async def perform(
        self,
        effect: Effect | None,
        prepared: PreparedCall,
        service: str | None = None,
        caller: Requester = NOBODY,
    ) -> Result:
        """Makes a call within its service's limits, and under a claim if it has an `effect`."""
        slot = None
        if service:
            slot = await self.limiter.take(service, service, patient=False, caller=caller)
        if effect is None:
            return await self._holding_slot(slot, prepared.call(None))
        # Cancelling a call halfway would only leave its outcome unknown, so it is left to finish.
        work = self._holding_slot(slot, self._under_claim(effect, prepared))
        return await asyncio.shield(_spawn(self._under_way, work))

    async def confirm(self, effect: Effect, value: Json) -> Returned:
        """Takes a person's word that an effect has happened, with this result."""
        await self.database.write(claims.confirm, effect, Valid(value), time.time())
        return Returned(Valid(value))

    async def finish(self, timeout: float) -> None:
        """Gives calls that are under way time to record their outcome."""
        if self._under_way:
            await asyncio.wait(self._under_way, timeout=timeout)
        for task in self._watching:
            task.cancel()
        await asyncio.gather(*self._watching, return_exceptions=True)

    async def _holding_slot(self, slot: Slot | None, work: Awaitable[Result]) -> Result:
        """Awaits a call, then gives its slot back and tells the breaker how the call went."""
        if slot is None:
            return await work
        result = None
        try:
            result = await work
            return result
        finally:
            if isinstance(result, HandedOver) and result.ending:
                _spawn(self._watching, self._holding_slot(slot, _as_result(result.ending)))
            else:
                await slot.leave(_for_the_breaker(result))

    async def _under_claim(self, effect: Effect, prepared: PreparedCall) -> Result:
        ledger_entry = await self._claim(effect, prepared)
        if (
            prepared.look_up
            and isinstance(ledger_entry, LedgerEntry)
            and ledger_entry.answer.verdict == "unknown"
        ):
            if found := await prepared.look_up(ledger_entry):
                return await self._take_found(effect, found)
            ledger_entry = await self._claim(effect, prepared, absent=ledger_entry.answer.holders)
        if isinstance(ledger_entry, Failed):
            return Unfinished(ledger_entry)
        if ledger_entry.answer.verdict != "go":
            return _result_of_refusal(ledger_entry.answer)
        result = await prepared.call(ledger_entry)
        await self.record(ledger_entry.claim, result)
        return result

    async def _claim(
        self, effect: Effect, prepared: PreparedCall, absent: str | None = None
    ) -> LedgerEntry | Failed:
        """Asks the ledger for a claim, unless the run has stopped wanting the call.

        That is checked at the last moment: with Temporal, and then in the claim's own transaction.
        """
        if refusal := await wanted.refusal(self.database, effect.run, is_inner=prepared.is_inner):
            return refusal
        ledger_entry = await self.database.write(_take_claim, effect, prepared, absent)
        if ledger_entry is None:
            return wanted.CANCELLED
        answer = ledger_entry.answer
        if answer.carrier:
            answer = await self._look_at_carrier(answer, answer.carrier)
        elif answer.verdict == "go" and _has_stalled(ledger_entry):
            await self.database.write(ledger.release, ledger_entry.claim)
            answer = replace(answer, verdict="busy")
        return replace(ledger_entry, answer=answer)

    async def _look_at_carrier(self, busy: Answer, carrier: str) -> Answer:
        """The ledger's `busy` answer, with how long to wait for the carrier that has the claim.

        The carrier may be another run's, which sends this run no signal. The longer it takes, the
        less often this run looks.
        """
        if not await cancelling.is_carrying(activity.client(), self.database, carrier):
            return replace(busy, carrier=None, wait=0.1)
        row = await self.database.read(carriers.get, carrier)
        age = time.time() - row.at if row else 0
        return replace(busy, wait=min(1 + age / 10, _MAX_LOOK_SECONDS))

    async def _take_found(self, effect: Effect, found: Result) -> Result:
        if isinstance(found, Returned):
            await self._until_stored(claims.confirm, effect, found.kept, time.time())
        return found

    async def record(self, claim: Claim, result: Result) -> None:
        match result:
            case Returned():
                await self._until_stored(ledger.finish, claim, result.kept)
            case Raised():
                # Unrecorded, the claim runs out, which leaves the outcome unknown.
                with suppress(DatabaseAwayError):
                    await self._record_failure(claim, result)
            case Unfinished():  # An effect inside the Task has stopped it halfway.
                await self.database.write(ledger.abandon, claim, time.time())

    async def _record_failure(self, claim: Claim, raised: Raised) -> None:
        now = time.time()
        if raised.late:
            await self.database.write(
                ledger.abandon, claim, now + ledger.SETTLE_SECONDS, now + LINGER_SECONDS
            )
            _spawn(self._under_way, self._record_late_result(claim, raised.late))
        elif raised.is_an_answer:
            await self.database.write(ledger.abandon, claim, now)
        elif raised.failure.in_doubt:
            await self.database.write(ledger.abandon, claim, now + ledger.SETTLE_SECONDS)
        else:
            await self.database.write(ledger.release, claim)

    async def _record_late_result(self, claim: Claim, late: Callable[[], Awaitable[Kept]]) -> None:
        try:
            kept = await late()
        except Exception:
            await self.database.write(ledger.abandon, claim, time.time() + ledger.SETTLE_SECONDS)
        else:
            await self._until_stored(ledger.finish, claim, kept)

    async def _until_stored(self, change: Callable[..., None], *arguments: Any) -> None:
        """Writes a result, and waits for a database that is away: only this process knows it."""
        deadline = time.monotonic() + LINGER_SECONDS
        while True:
            try:
                return await self.database.write(change, *arguments)
            except DatabaseAwayError:
                if time.monotonic() > deadline:
                    raise
                await asyncio.sleep(0.5)


def _take_claim(
    connection: Connection, effect: Effect, prepared: PreparedCall, absent: str | None
) -> LedgerEntry | None:
    ledger_entry = claims.claim(connection, effect, time.time(), absent)
    if ledger_entry and ledger_entry.answer.verdict == "go" and prepared.on_claim:
        prepared.on_claim(connection, ledger_entry.claim)
    return ledger_entry


def _has_stalled(ledger_entry: LedgerEntry) -> bool:
    """Whether getting the claim took so long that it could run out while the call is under way."""
    can_run_out = 0 < ledger_entry.claim.seconds < ledger.CARRIED
    return can_run_out and time.time() - ledger_entry.answer.at > ledger.SETTLE_SECONDS / 2


def _spawn(tasks: set[asyncio.Task[Any]], work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
    """Starts a task that may outlive its activity, and keeps it in `tasks` until it ends."""

    def forget(task: asyncio.Task[T]) -> None:
        tasks.discard(task)
        if not task.cancelled():
            # Retrieve any error, since the caller may be gone. The ledger has the outcome.
            task.exception()

    task = asyncio.create_task(work)
    tasks.add(task)
    task.add_done_callback(forget)
    return task


async def _as_result(ending: Callable[[], Awaitable[Failed | None]]) -> Result:
    failure = await ending()
    return Raised(failure) if failure else Returned(Valid(None))


def _for_the_breaker(result: Result | None) -> CallHealth:
    match result:
        case Returned(repeated=False):
            return CallHealth(healthy=True)
        case Raised(failure=Failed(retry="attempt", cause=cause)):
            return CallHealth(healthy=False, cause=cause)
        case Raised(failure=Failed(cause="rate_limited", after=pause)):
            return CallHealth(healthy=False, pause=pause)
        case Raised(failure=Failed(cause=cause)):
            return CallHealth(cause=cause)
    return CallHealth()


def _result_of_refusal(answer: Answer) -> Result:
    """What comes of a call that the ledger does not let through."""
    if answer.result:
        return Returned(answer.result, repeated=True)
    if answer.carrier:
        return Unfinished(UnderWay(kind="under_way", carrier=answer.carrier, look_in=answer.wait))
    if answer.verdict == "busy":
        return Unfinished(
            waiting("effect_busy", "Another attempt at this effect may be under way.", answer.wait)
        )
    if answer.verdict == "foreign":
        reason = (
            "Its `once` key was used before, outside this run's team. "
            "That call's result is not given to this one."
        )
        return InDoubt(reason, for_admins=True)
    if answer.verdict == "renamed":
        return InDoubt(
            f"Its `once` key was used before by {answer.former_name!r}, "
            "which this application no longer has. "
            "If that is the same function under an earlier name, this has happened already."
        )
    if answer.verdict == "unknown" and not answer.holders:
        return InDoubt(
            "This run comes from a backup or from mail, "
            "so this may have happened since that copy was made."
        )
    return InDoubt(_DOUBTS[answer.verdict])
