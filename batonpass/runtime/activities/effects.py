"""Running an activity through the effect ledger, so that what changes the world does it once."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias
from uuid import uuid4

from batonpass.admission.limiter import Limiter, NotAdmittedError
from batonpass.models.base import CallError
from batonpass.protocol.checkpoint import Given
from batonpass.protocol.jobs import Job
from batonpass.protocol.values import Json, digest
from batonpass.settings import without_secrets
from batonpass.store import blobs, ledger
from batonpass.store.database import Database, DatabaseAwayError

Act: TypeAlias = Callable[[], Awaitable[Json]]

SETTLE_SECONDS = 5  # How long a call that we gave up on is left to land before anybody looks for it.
LINGER_SECONDS = 600  # How long one that is known to be running still is not started again.
_DOUBTS = {
    "unknown": "An earlier attempt may have gone through, and nothing can tell whether it did.",
    "differs": "This was started before under the same key, with other arguments.",
    "erased": "This was done before under the same key, for a user who has since been erased.",
}


@dataclass(frozen=True)
class Stored:
    """The result of an earlier call under the same key."""

    result: Json


class InDoubtError(Exception):
    """Only a person can say whether this effect should run."""

    effect: str | None = None  # Its name and arguments, if it is one inside a Task.
    arguments: Json = None


class StillRunningError(CallError):
    """A blocking activity has run out of time, but nothing can stop its thread."""

    def __init__(self, message: str, result: Act) -> None:
        super().__init__("timeout", message, transient=True, in_doubt=True)
        self.result = result


def claim_for(job: Job, keys: tuple[str, ...], arguments: Json, **options: Any) -> ledger.Claim:
    seconds = (job.step.timeout or LINGER_SECONDS) + SETTLE_SECONDS
    options.setdefault("holder", uuid4().hex)
    return ledger.Claim(keys, digest(arguments), seconds=seconds, user=job.run.user, began=job.run.began, **options)


def _why_in_doubt(answer: ledger.Answer) -> str:
    if answer.verdict == "renamed":
        return (
            f"Its `once` key was used before by {answer.former_name!r}, which this application no longer has. "
            "If that is the same function under an earlier name, this has happened already."
        )
    if answer.verdict == "unknown" and not answer.holders:
        return "This run comes from a backup or from mail, so this may have happened since that copy was made."
    return _DOUBTS[answer.verdict]


def _doubted(error: CallError, claim: ledger.Claim | None, look_up: Act | None) -> Exception:
    if error.in_doubt and claim and not claim.idempotent and not look_up:
        return InDoubtError(f"It failed after it may have gone through. {without_secrets(str(error))}")
    return error


@dataclass(frozen=True)
class Effects:
    database: Database
    limiter: Limiter
    _under_way: set[asyncio.Task[Json]] = field(default_factory=set)

    async def perform(
        self, claim: ledger.Claim | None, act: Act, look_up: Act | None = None, service: str | None = None
    ) -> Json:
        """With no claim, the call has no effect."""
        try:
            async with self._admitted(service):
                # Cancelling a call halfway would only leave its outcome unknown, so it is left to finish.
                return await (asyncio.shield(self._see_through(self._once(claim, act, look_up))) if claim else act())
        except CallError as error:
            raise _doubted(error, claim, look_up) from None

    async def conclude(self, claim: ledger.Claim | None, act: Act, look_up: Act | None) -> Json:
        """The second half of `perform`, for a call that was made under the claim by somebody else."""
        try:
            return await (self._act(claim, act) if claim else act())
        except CallError as error:
            raise _doubted(error, claim, look_up) from None

    async def confirm(self, claim: ledger.Claim, given: Given) -> Json:
        """Takes a person's word that an effect has happened."""
        result = await self.database.read(blobs.load, claim.user, given.value, secrets=True)
        result = ledger.unmistakable(result)
        await self.database.write(ledger.confirm, claim, result)
        return result

    def _see_through(self, work: Coroutine[Any, Any, Json]) -> asyncio.Task[Json]:
        self._under_way.add(task := asyncio.create_task(work))
        task.add_done_callback(self._forget)
        return task

    def _forget(self, task: asyncio.Task[Json]) -> None:
        self._under_way.discard(task)
        if not task.cancelled():
            task.exception()  # Its caller may be gone, and the ledger has the outcome.

    async def finish(self, timeout: float) -> None:
        """Gives calls that are under way time to record their outcome."""
        if self._under_way:
            await asyncio.wait(self._under_way, timeout=timeout)

    @asynccontextmanager
    async def _admitted(self, service: str | None) -> AsyncIterator[None]:
        if service is None:
            yield
            return
        async with self.limiter.enter(service, service):
            yield

    async def _once(self, claim: ledger.Claim, act: Act, look_up: Act | None) -> Json:
        answer = await self._claim(claim)
        if answer.verdict == "unknown" and look_up:
            if (result := await look_up()) is not None:
                return await self._record(claim, result)
            answer = await self._claim(claim, absent=answer.holders)
        if answer.verdict == "done":
            return Stored(answer.result)
        if answer.verdict == "busy":
            raise NotAdmittedError("effect_busy", "Another attempt at this effect may be under way.", after=answer.wait)
        if answer.verdict != "go":
            raise InDoubtError(_why_in_doubt(answer))
        return await self._act(claim, act)

    async def _act(self, claim: ledger.Claim, act: Act) -> Json:
        try:
            result = await act()
        except (InDoubtError, NotAdmittedError):  # About an effect inside it, which has stopped it.
            await self.database.write(ledger.abandon, claim, time.time())
            raise
        except CallError as error:
            await self._give_up(claim, error)
            raise
        return await self._record(claim, result)

    async def _claim(self, claim: ledger.Claim, absent: str | None = None) -> ledger.Answer:
        answer = await self.database.write(lambda c: ledger.claim(c, claim, time.time(), absent=absent))
        if answer.verdict == "go" and time.time() - answer.at > SETTLE_SECONDS / 2:
            # This process has just stalled, so the claim could run out while the call is still under way.
            await self.database.write(ledger.release, claim)
            return replace(answer, verdict="busy")
        return answer

    async def _give_up(self, claim: ledger.Claim, error: CallError) -> None:
        with suppress(DatabaseAwayError):  # The claim then runs out, which leaves the outcome unknown: the safe side.
            if isinstance(error, StillRunningError):
                now = time.time()
                await self.database.write(ledger.abandon, claim, now + SETTLE_SECONDS, now + LINGER_SECONDS)
                self._see_through(self._outlast(claim, error.result))
            elif error.in_doubt:
                await self.database.write(ledger.abandon, claim, time.time() + SETTLE_SECONDS)
            else:
                await self.database.write(ledger.release, claim)

    async def _outlast(self, claim: ledger.Claim, late: Act) -> None:
        try:
            result = await late()
        except Exception:
            await self.database.write(ledger.abandon, claim, time.time() + SETTLE_SECONDS)
        else:
            await self._record(claim, result)

    async def _record(self, claim: ledger.Claim, result: Json) -> Json:
        """Only this process knows the result, so it waits for a database that is away."""
        deadline = time.monotonic() + LINGER_SECONDS
        while True:
            try:
                await self.database.write(ledger.finish, claim, result)
                return result
            except DatabaseAwayError:
                if time.monotonic() > deadline:
                    raise
                await asyncio.sleep(0.5)
