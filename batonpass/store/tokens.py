"""The HTTP API's tokens. Only their digests are kept."""

import secrets
import time
from collections.abc import Collection
from dataclasses import dataclass

from sqlalchemy import Connection, delete, insert, select

from batonpass.errors import NotFoundError, RefusedError
from batonpass.protocol.values import Json, digest
from batonpass.store import accounts, audit
from batonpass.store.accounts import Account
from batonpass.store.database import among
from batonpass.store.tables import tokens

CONSOLE = "console"  # The issuer of a token with which an admin tries a pipeline.
_ID_LENGTH = 8


@dataclass(frozen=True)
class Token:
    digest: str
    account: str
    at: float
    issuer: str | None
    user_id: str | None
    pipeline: str | None
    input: Json
    expires: float | None

    @property
    def id(self) -> str:
        return self.digest[:_ID_LENGTH]


def issue(connection: Connection, /, account: str, **for_a_user: Json) -> str:
    """Makes a token for an account or, with the columns in `for_a_user`, for an end user."""
    owner = accounts.get(connection, account)
    if owner is None:
        raise NotFoundError(
            f"There is no account {account!r}. Add it: batonpass accounts add NAME --role service"
        )
    if owner.subject and not for_a_user:
        raise RefusedError(
            f"{account} signs in through the identity provider, and a token would outlive that."
        )
    token = f"bp_{secrets.token_urlsafe(32)}"
    now = time.time()
    if not for_a_user:
        id = digest(token)[:_ID_LENGTH]
        audit.about_account(connection, "made a token for", account, owner.team, id)
    connection.execute(delete(tokens).where(tokens.c.expires < now))
    connection.execute(
        insert(tokens), {"digest": digest(token), "account": account, "at": now} | for_a_user
    )
    return token


def holder(connection: Connection, token_digest: str) -> tuple[Token, Account] | None:
    row = connection.execute(select(tokens).where(tokens.c.digest == token_digest)).first()
    if row is None or (row.expires and row.expires < time.time()):
        return None
    account = accounts.get(connection, row.account)
    return (Token(**row._asdict()), account) if account else None


def still_good(connection: Connection, digests: Collection[str]) -> set[str]:
    unexpired = tokens.c.expires.is_(None) | (tokens.c.expires >= time.time())
    query = select(tokens.c.digest).where(among(connection, tokens.c.digest, digests), unexpired)
    return set(connection.scalars(query))


def lasting(connection: Connection) -> list[Token]:
    """The accounts' own tokens, without those that were made for end users."""
    query = select(tokens).where(tokens.c.issuer.is_(None)).order_by(tokens.c.account, tokens.c.at)
    return [Token(**row._asdict()) for row in connection.execute(query)]


def revoke(connection: Connection, account: str, id: str) -> bool:
    """Revokes a token, and those that it made for end users. Returns whether there was one."""
    found = [
        token.digest for token in lasting(connection) if (token.account, token.id) == (account, id)
    ]
    connection.execute(
        delete(tokens).where(tokens.c.digest.in_(found) | tokens.c.issuer.in_(found))
    )
    if not found:
        return False
    if owner := accounts.get(connection, account):
        audit.about_account(connection, "revoked a token of", account, owner.team, id)
    return True
