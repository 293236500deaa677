"""Letters that went to people, and mail that came in."""

from collections.abc import Mapping, Sequence
from typing import Any

from sqlalchemy import Connection, func, select

from batonpass.machine.engine.signals import message_digest
from batonpass.protocol.checkpoint import OPEN
from batonpass.protocol.values import digest
from batonpass.store import checkpoints
from batonpass.store.database import upsert
from batonpass.store.erasures import require_present
from batonpass.store.tables import inbound, letters, runs


def keep_letter(connection: Connection, row: Mapping[str, Any], began: float) -> list[str]:
    """Stores a letter, and returns the tokens of the run's earlier letters to the same person."""
    require_present(connection, row["user_id"], began)
    upsert(connection, letters, row)
    earlier = select(letters.c.token).where(
        letters.c.run == row["run"],
        letters.c.recipient == row["recipient"],
        letters.c.review.is_(None),
        letters.c.token != row["token"],
    )
    return list(connection.scalars(earlier.order_by(letters.c.at)))


def letter_for(connection: Connection, tokens: Sequence[str]) -> tuple[str, Any]:
    """The first of some tokens that belongs to a letter, and that letter's row."""
    for token in tokens:
        # A letter that asks for a decision is stored under a digest of its token.
        asks_for_decision = (letters.c.token == digest(token)) & letters.c.review.is_not(None)
        is_ordinary = (letters.c.token == token) & letters.c.review.is_(None)
        row = connection.execute(select(letters).where(asks_for_decision | is_ordinary)).first()
        if row:
            return token, row
    return "", None


def waiting_for(connection: Connection, sender: str, pipeline: str | None) -> str | None:
    """The key of the run that a reply is for, if the reply has lost every token.

    That is the pipeline's latest open run that has written to the sender, or is theirs and waiting.
    """
    written = select(letters.c.run).where(letters.c.recipient == sender, letters.c.review.is_(None))
    theirs = runs.c.key.in_(written) | ((runs.c.user_id == sender) & (runs.c.status == "waiting"))
    query = select(runs.c.key).where(theirs, runs.c.pipeline == pipeline, runs.c.status.in_(OPEN))
    key: str | None = connection.scalar(query.order_by(runs.c.started_at.desc()).limit(1))
    return key


def was_received(connection: Connection, run: str, id: str) -> bool:
    checkpoint = checkpoints.latest(connection, run)
    return checkpoint is not None and message_digest(id) in checkpoint.message_ids


def was_handled(connection: Connection, id: str) -> bool:
    return connection.scalar(select(inbound.c.digest).where(inbound.c.digest == id)) is not None


def handled(connection: Connection, row: Mapping[str, Any]) -> None:
    upsert(connection, inbound, row, overwrite=False)


def taken_from(connection: Connection, sender: str, since: float) -> int:
    """How many of a sender's mails were acted on since some time."""
    query = select(func.count()).where(
        inbound.c.sender == sender, inbound.c.taken, inbound.c.at > since
    )
    return connection.scalar(query) or 0


def latest(connection: Connection, limit: int) -> list[dict[str, Any]]:
    columns = inbound.c["at", "sender", "subject", "taken", "outcome"]
    query = select(*columns).order_by(inbound.c.at.desc()).limit(limit)
    return [row._asdict() for row in connection.execute(query)]


def count_from(connection: Connection, sender: str, since: float) -> int:
    query = select(func.count()).where(inbound.c.sender == sender, inbound.c.at > since)
    return connection.scalar(query) or 0
