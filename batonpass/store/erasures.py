"""The record that a user was erased, which stops work that began earlier from writing them back."""

from sqlalchemy import Connection, bindparam, select

from batonpass.errors import RefusedError
from batonpass.machine.values import digest
from batonpass.store.database import lock, upsert
from batonpass.store.tables import erasures

_ERASED_AT = select(erasures.c.at).where(erasures.c.user_digest == bindparam("digest"))


class ErasedError(RefusedError):
    """The user was erased after this work began."""


def erased_since(connection: Connection, user: str, began: float) -> bool:
    """If not, the user cannot be erased until this transaction ends."""
    lock(connection, "user", user, shared=True)
    at = connection.scalar(_ERASED_AT, {"digest": digest(user)})
    return at is not None and at >= began


def require_present(connection: Connection, user: str, began: float) -> None:
    if erased_since(connection, user, began):
        raise ErasedError("The user was erased after this run began.")


def mark(connection: Connection, user: str, at: float) -> None:
    lock(connection, "user", user)
    upsert(connection, erasures, {"user_digest": digest(user), "at": at})
