"""The console's accounts, sessions and login attempts. Tokens are kept only as digests."""

import secrets
import time
from dataclasses import dataclass, field
from typing import Literal

from sqlalchemy import Connection, delete, insert, select, update

from batonpass.protocol.values import digest
from batonpass.store.database import increase, upsert
from batonpass.store.tables import accounts, logins, sessions, tokens

Role = Literal["viewer", "reviewer", "admin", "service"]
Right = Literal["decide", "steer", "operate", "delegate", "see_all"]
RIGHTS: dict[Role, set[Right]] = {
    "viewer": set(),
    "reviewer": {"decide"},
    "admin": {"decide", "steer", "operate", "see_all"},
    "service": {"steer", "delegate", "see_all"},
}
LIFETIMES = {"link": 24 * 3600, "session": 7 * 24 * 3600}
LOGIN_WINDOW = 15 * 60


@dataclass(frozen=True)
class Account:
    name: str
    role: Role
    groups: list[str] = field(default_factory=list)
    sensitive: bool = False
    password: str | None = field(default=None, repr=False)

    def may(self, right: Right) -> bool:
        return right in RIGHTS[self.role]

    def belongs_to(self, group: str | None) -> bool:
        return group is None or self.may("see_all") or group in self.groups


def get(connection: Connection, name: str) -> Account | None:
    row = connection.execute(select(accounts).where(accounts.c.name == name)).first()
    return Account(**row._asdict()) if row else None


def everyone(connection: Connection) -> list[Account]:
    return [Account(**row._asdict()) for row in connection.execute(select(accounts).order_by(accounts.c.name))]


def invite(connection: Connection, account: Account) -> str:
    """Makes or replaces an account, ends its sessions, and returns the token of a one-time link."""
    revoke(connection, account.name)
    connection.execute(insert(accounts), vars(account))
    return issue(connection, account.name, "link")


def invite_first_admin(connection: Connection) -> str | None:
    """Only while no admin has a password, since nobody could then get in."""
    known = everyone(connection)
    admins = [account for account in known if account.role == "admin"]
    if any(admin.password for admin in admins) or (not admins and "admin" in [account.name for account in known]):
        return None
    if not admins:
        return invite(connection, Account("admin", "admin", sensitive=True))
    return issue(connection, admins[0].name, "link")


def revoke(connection: Connection, name: str) -> bool:
    connection.execute(delete(sessions).where(sessions.c.account == name))
    connection.execute(delete(tokens).where(tokens.c.account == name))
    return bool(connection.execute(delete(accounts).where(accounts.c.name == name)).rowcount)


def set_password(connection: Connection, name: str, hashed: str) -> str:
    """Ends the account's sessions and links, and returns a new session's token."""
    connection.execute(update(accounts).where(accounts.c.name == name).values(password=hashed))
    connection.execute(delete(sessions).where(sessions.c.account == name))
    return issue(connection, name, "session")


def issue(connection: Connection, name: str, kind: str) -> str:
    token, now = secrets.token_urlsafe(32), time.time()
    connection.execute(delete(sessions).where(sessions.c.expires < now))
    connection.execute(
        insert(sessions).values(digest=digest(token), account=name, kind=kind, expires=now + LIFETIMES[kind])
    )
    return token


def signed_in(connection: Connection, token: str) -> Account | None:
    live = sessions.c.digest == digest(token), sessions.c.kind == "session", sessions.c.expires > time.time()
    name = connection.scalar(select(sessions.c.account).where(*live))
    account = get(connection, name) if name else None
    return account if account and account.role != "service" else None


def invited(connection: Connection, token: str) -> str | None:
    """Whose link it is, if it is still good."""
    live = sessions.c.digest == digest(token), sessions.c.kind == "link", sessions.c.expires > time.time()
    name: str | None = connection.scalar(select(sessions.c.account).where(*live))
    return name


def use_up(connection: Connection, token: str, kind: str) -> str | None:
    """Deletes a token, and returns its account's name if it was still good."""
    used = delete(sessions).where(sessions.c.digest == digest(token), sessions.c.kind == kind)
    row = connection.execute(used.returning(sessions.c.account, sessions.c.expires)).first()
    return str(row.account) if row and row.expires > time.time() else None


def count_attempt(connection: Connection, *who: str) -> int:
    """Counted before the password is checked, so that guesses sent together are limited too."""
    key, now = digest(*who), time.time()
    connection.execute(delete(logins).where(logins.c.since < now - LOGIN_WINDOW))
    upsert(connection, logins, {"digest": key, "attempts": 0, "since": now}, overwrite=False)
    increase(connection, logins, {"digest": key, "since": now}, {"attempts": 1})
    return int(connection.scalar(select(logins.c.attempts).where(logins.c.digest == key)) or 0)


def clear_attempts(connection: Connection, *who: str) -> None:
    connection.execute(delete(logins).where(logins.c.digest == digest(*who)))
