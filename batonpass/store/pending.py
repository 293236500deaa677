"""Decisions that have been sent, and that no worker has answered yet. A review has at most one."""

import time
from collections.abc import Collection
from dataclasses import dataclass

from sqlalchemy import Connection, delete, select, update

from batonpass.protocol.values import Json
from batonpass.store.database import among, lock, upsert
from batonpass.store.tables import pending_decisions, reviews, runs


@dataclass(frozen=True)
class PendingDecision:
    review: str
    user_id: str
    payload: dict[str, Json]
    at: float
    refusal: str | None = None


def of(connection: Connection, ids: Collection[str]) -> dict[str, PendingDecision]:
    rows = connection.execute(
        select(pending_decisions).where(among(connection, pending_decisions.c.review, ids))
    )
    return {row.review: PendingDecision(**row._asdict()) for row in rows}


def add(
    connection: Connection, review: str, user: str, payload: dict[str, Json]
) -> tuple[PendingDecision, bool]:
    """Stores a decision, unless the review has one that was not refused.

    Returns the review's decision, and whether that is this one.
    """
    lock(connection, "user", user, shared=True)
    lock(connection, "decision", review)
    first = of(connection, [review]).get(review)
    if first and first.refusal is None:
        return first, False
    new = PendingDecision(review, user, payload, time.time())
    # The review is gone if its user has just been erased, and then nothing may be stored.
    if connection.scalar(select(reviews.c.id).where(reviews.c.id == review)):
        upsert(connection, pending_decisions, vars(new))
    return new, True


def remove(connection: Connection, decision: PendingDecision) -> None:
    this = pending_decisions.c.review == decision.review, pending_decisions.c.at == decision.at
    connection.execute(delete(pending_decisions).where(*this))


def refuse(connection: Connection, decision: PendingDecision, reason: str) -> None:
    this = pending_decisions.c.review == decision.review, pending_decisions.c.at == decision.at
    connection.execute(update(pending_decisions).where(*this).values(refusal=reason))


def undelivered(connection: Connection, task_queue: str) -> list[tuple[str, PendingDecision]]:
    """The decisions that are still to be delivered, each with its run's key.

    It first deletes those whose reviews have closed.
    """
    is_open = (
        select(reviews.c.id)
        .where(reviews.c.id == pending_decisions.c.review, reviews.c.open)
        .exists()
    )
    connection.execute(delete(pending_decisions).where(~is_open))
    query = (
        select(reviews.c.run, pending_decisions)
        .join(reviews, reviews.c.id == pending_decisions.c.review)
        .join(runs, runs.c.key == reviews.c.run)
        .where(runs.c.task_queue == task_queue, pending_decisions.c.refusal.is_(None))
        .order_by(pending_decisions.c.at)
    )
    return [(run, PendingDecision(*columns)) for run, *columns in connection.execute(query)]
