"""Deciding a review, so that the first decision is the one that counts even while no worker
answers.
"""

import asyncio
from dataclasses import dataclass

from temporalio.client import Client

from batonpass.client.updates import UpdatePlaces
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
        self._temporal, self._database, self._places = temporal, database, UpdatePlaces(database)

    async def decide(self, id: str, payload: dict[str, Json], seconds: float) -> None:
        attempt = _Attempt(await self._open_review(id), payload)
        if await self._database.read(family.is_called_off, attempt.review.run_key):
            raise RefusedError("Nothing was decided, because the run has been cancelled.")
        try:
            async with (
                self._places.place_at(attempt.review.run_key, seconds),
                asyncio.timeout(seconds),
            ):
                await self._send(attempt)
        except DatabaseAwayError:
            raise
        except (TimeoutError, SetupError) as error:
            raise _unanswered(attempt, str(error) or "No worker answered.") from None
        except (NotFoundError, RefusedError):
            await self._open_review(id)  # If another decision has just closed it, say whose.
            raise

    async def _send(self, attempt: _Attempt) -> None:
        review, database = attempt.review, self._database
        while True:
            attempt.first, is_ours = await database.write(
                pending.add, review.id, review.user, attempt.payload
            )
            if is_ours:
                break
            await deliver_for_another(self._temporal, database, review.run_key, attempt.first)
            await self._open_review(review.id)
        try:
            await deliver(self._temporal, database, review.run_key, attempt.first)
        except (RefusedError, NotFoundError):
            await database.write(pending.remove, attempt.first)
            raise
        await database.write(pending.remove, attempt.first)

    async def _open_review(self, id: str) -> ReviewInfo:
        for review in await self._database.read(records.list_reviews, id=id):
            if review.open:
                return review
            how = f"decided by {review.by} ({review.decision})" if review.decision else "closed"
            raise RefusedError(f"Review {id} was already {how}.")
        raise NotFoundError(f"There is no review {id!r}. `batonpass reviews` lists them.")


def _unanswered(attempt: _Attempt, why: str) -> Exception:
    if attempt.first is None:
        return SetupError("The database was too slow, and nothing was decided. Try again.")
    if attempt.first.payload == attempt.payload:
        return OnItsWayError(f"{why} The decision is kept, and takes effect when a worker has it.")
    by, decision = attempt.first.payload["by"], attempt.first.payload["decision"]
    return RefusedError(
        f"Nothing was decided, because a decision by {by} ({decision}) is already on its way."
    )
