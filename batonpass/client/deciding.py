"""Deciding a review. The first decision is the one that counts, even while no worker answers."""

import asyncio
from dataclasses import dataclass

from temporalio.client import Client

from batonpass.client.updates import UpdateSlots
from batonpass.errors import NotFoundError, RefusedError, SetupError
from batonpass.protocol.values import Json
from batonpass.runtime.deciding import deliver, deliver_for_another
from batonpass.store import family, pending, records
from batonpass.store.database import Database, DatabaseAwayError
from batonpass.store.records import ReviewInfo


class OnItsWayError(SetupError):
    """The decision is kept, and takes effect when a worker answers."""


@dataclass
class _Attempt:
    review: ReviewInfo
    payload: dict[str, Json]
    # The decision that is on its way, which may be this one.
    first: pending.PendingDecision | None = None


class Decider:
    def __init__(self, temporal: Client, database: Database) -> None:
        self._temporal = temporal
        self._database = database
        self._slots = UpdateSlots(database)

    async def decide(self, id: str, payload: dict[str, Json], seconds: float) -> None:
        attempt = _Attempt(await self._require_open(id), payload)
        if await self._database.read(family.is_called_off, attempt.review.run_key):
            raise RefusedError("Nothing was decided, because the run has been cancelled.")
        try:
            async with (
                self._slots.acquire(attempt.review.run_key, seconds),
                asyncio.timeout(seconds),
            ):
                await self._send(attempt)
        except DatabaseAwayError:
            raise
        except (TimeoutError, SetupError) as error:
            raise _unanswered(attempt, str(error) or "No worker answered.") from None
        except (NotFoundError, RefusedError):
            await self._require_open(id)  # If another decision has just closed it, say whose.
            raise

    async def _send(self, attempt: _Attempt) -> None:
        """Stores and delivers a decision, after delivering any that was stored before it."""
        review = attempt.review
        database = self._database
        while True:
            attempt.first, is_ours = await database.write(
                pending.add, review.id, review.user, attempt.payload
            )
            if is_ours:
                break
            await deliver_for_another(self._temporal, database, review.run_key, attempt.first)
            await self._require_open(review.id)
        try:
            await deliver(self._temporal, database, review.run_key, attempt.first)
        except (RefusedError, NotFoundError):
            await database.write(pending.remove, attempt.first)
            raise
        await database.write(pending.remove, attempt.first)

    async def _require_open(self, id: str) -> ReviewInfo:
        found = await self._database.read(records.list_reviews, id=id)
        if not found:
            raise NotFoundError(f"There is no review {id!r}. `batonpass reviews` lists them.")
        review = found[0]
        if not review.open:
            how = f"decided by {review.by} ({review.decision})" if review.decision else "closed"
            raise RefusedError(f"Review {id} was already {how}.")
        return review


def _unanswered(attempt: _Attempt, why: str) -> Exception:
    """Returns the error for an attempt that no worker answered, by how far it got."""
    if attempt.first is None:
        return SetupError("The database was too slow, and nothing was decided. Try again.")
    if attempt.first.payload == attempt.payload:
        return OnItsWayError(f"{why} The decision is kept, and takes effect when a worker has it.")
    by = attempt.first.payload["by"]
    decision = attempt.first.payload["decision"]
    return RefusedError(
        f"Nothing was decided, because a decision by {by} ({decision}) is already on its way."
    )
