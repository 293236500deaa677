"""Kept requests to models, and their replies."""

import time
from uuid import uuid4

from sqlalchemy import Connection, func, insert, select

from batonpass.errors import NotFoundError
from batonpass.protocol.exchanges import Exchange
from batonpass.protocol.jobs import RunRef
from batonpass.store.erasures import erased_since
from batonpass.store.records import RunInfo, require_unpruned
from batonpass.store.tables import prompts


def add(connection: Connection, run: RunRef, exchange: Exchange) -> None:
    if not erased_since(connection, run.user, run.began):
        row = {
            "run": run.key,
            "id": uuid4().hex,
            "user_id": run.user,
            "at": time.time(),
            "exchange": exchange.data(),
        }
        connection.execute(insert(prompts), row)


def count(connection: Connection, run: str) -> int:
    return connection.scalar(select(func.count()).where(prompts.c.run == run)) or 0


def of(
    connection: Connection, run: RunInfo, offset: int = 0, limit: int | None = None
) -> list[Exchange]:
    """A run's kept exchanges, oldest first."""
    if not count(connection, run.key):
        require_unpruned(connection, run)
        raise NotFoundError(
            f"No prompts were kept for {run.id!r}. Workers keep them under "
            "`batonpass up --reload`, or with BATONPASS_KEEP_PROMPTS=true."
        )
    query = (
        select(prompts.c.exchange)
        .where(prompts.c.run == run.key)
        .order_by(prompts.c.at, prompts.c.id)
        .offset(offset)
        .limit(limit)
    )
    return [Exchange.model_validate(kept) for kept in connection.scalars(query)]
