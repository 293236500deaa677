"""The console's accounts, sessions and login attempts. Tokens are kept only as digests."""

import secrets
import time
from dataclasses import dataclass, field, replace
from typing import Literal

from sqlalchemy import Connection, delete, insert, select, update

from batonpass.errors import NotFoundError
from batonpass.protocol.values import digest
from batonpass.store import audit
from batonpass.store.database import increase, lock, upsert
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
OIDC_SESSION = 12 * 3600
LOGIN_WINDOW = 15 * 60


@dataclass(frozen=True)
class Account:
    name: str
    role: Role
    groups: list[str] = field(default_factory=list)
    sensitive: bool = False
    password: str | None = field(default=None, repr=False)
    team: str | None = None
    subject: str | None = None

    @property
    def sees_everything(self) -> bool:
        return self.may("see_all") and self.team is None

    @property
    def rights(self) -> str:
        """The account's role and limits, as text for people."""
        parts = [self.role, *(f"group {group}" for group in self.groups)]
        if self.team:
            parts.append(f"team {self.team}")
        if self.sensitive:
            parts.append("sensitive")
        return ", ".join(parts)

    def may(self, right: Right) -> bool:
        return right in RIGHTS[self.role]

    def belongs_to(self, group: str | None) -> bool:
        return group is None or self.may("see_all") or group in self.groups


def get(connection: Connection, name: str) -> Account | None:
    row = connection.execute(select(accounts).where(accounts.c.name == name)).first()
    return Account(**row._asdict()) if row else None


def everyone(connection: Connection) -> list[Account]:
    rows = connection.execute(select(accounts).order_by(accounts.c.name))
    return [Account(**row._asdict()) for row in rows]


def invite(connection: Connection, account: Account) -> str:
    """Makes or replaces an account, and returns the token of a one-time link.

    It also ends the account's sessions and its lockout.
    """
    action = "replaced" if _delete(connection, account.name) else "added"
    connection.execute(insert(accounts), vars(account))
    clear_attempts(connection, "name", account.name)
    audit.about_account(connection, action, account.name, account.team, account.rights)
    return issue(connection, account.name, "link")


def invite_first_admin(connection: Connection) -> str | None:
    """Returns the token of an admin's link, but only while no admin has a way to sign in."""
    known = everyone(connection)
    admins = [account for account in known if account.role == "admin" and account.team is None]
    if any(admin.password or admin.subject for admin in admins):
        return None
    if admins:
        return issue(connection, admins[0].name, "link")
    if "admin" in [account.name for account in known]:
        return None
    return invite(connection, Account("admin", "admin", sensitive=True))


def with_subject(connection: Connection, subject: str) -> Account | None:
    row = connection.execute(select(accounts).where(accounts.c.subject == subject)).first()
    return Account(**row._asdict()) if row else None


def follow_provider(connection: Connection, wanted: Account) -> Account:
    """Makes or updates an account, with the rights that the identity provider gives it.

    A new account never takes over another's name.
    """
    subject = wanted.subject
    assert subject is not None
    lock(connection, "accounts")
    known = with_subject(connection, subject)
    if known:
        wanted = replace(wanted, name=known.name)
    elif get(connection, wanted.name):
        wanted = replace(wanted, name=f"{wanted.name} ({subject[:8]})")
    if wanted != known:
        upsert(connection, accounts, vars(wanted))
        action = "changed" if known else "added"
        audit.about_account(connection, action, wanted.name, wanted.team, wanted.rights)
    return wanted


def revoke(connection: Connection, name: str) -> bool:
    if account := get(connection, name):
        audit.about_account(connection, "revoked", name, account.team)
    return _delete(connection, name)


def _delete(connection: Connection, name: str) -> bool:
    connection.execute(delete(sessions).where(sessions.c.account == name))
    connection.execute(delete(tokens).where(tokens.c.account == name))
    return bool(connection.execute(delete(accounts).where(accounts.c.name == name)).rowcount)


def set_password(connection: Connection, account: Account, hashed: str) -> str:
    """Ends the account's sessions, links and lockout, and returns a new session's token."""
    connection.execute(
        update(accounts).where(accounts.c.name == account.name).values(password=hashed)
    )
    connection.execute(delete(sessions).where(sessions.c.account == account.name))
    clear_attempts(connection, "name", account.name)
    audit.about_account(connection, "set the password of", account.name, account.team)
    return issue(connection, account.name, "session")


def sign_in(connection: Connection, name: str) -> str:
    """Returns a new session's token.

    A session that an identity provider vouched for is short, so that the provider is soon asked
    again.
    """
    account = get(connection, name)
    if account is None:
        raise NotFoundError("That account has just been revoked.")
    clear_attempts(connection, "name", name)
    audit.about_account(connection, "signed in as", name, account.team)
    return issue(connection, name, "session", OIDC_SESSION if account.subject else None)


def issue(connection: Connection, name: str, kind: str, seconds: float | None = None) -> str:
    token = secrets.token_urlsafe(32)
    now = time.time()
    expires = now + (seconds or LIFETIMES[kind])
    connection.execute(delete(sessions).where(sessions.c.expires < now))
    connection.execute(
        insert(sessions).values(digest=digest(token), account=name, kind=kind, expires=expires)
    )
    return token


def signed_in(connection: Connection, token: str) -> Account | None:
    name = _owner_of(connection, token, "session")
    account = get(connection, name) if name else None
    if account is None or account.role == "service":
        return None
    return account


def invited(connection: Connection, token: str) -> str | None:
    """The name of the account that a link is for, if the link is still good."""
    return _owner_of(connection, token, "link")


def _owner_of(connection: Connection, token: str, kind: str) -> str | None:
    query = select(sessions.c.account).where(
        sessions.c.digest == digest(token),
        sessions.c.kind == kind,
        sessions.c.expires > time.time(),
    )
    name: str | None = connection.scalar(query)
    return name


def use_up(connection: Connection, token: str, kind: str) -> str | None:
    """Deletes a token, and returns its account's name if it was still good."""
    used = delete(sessions).where(sessions.c.digest == digest(token), sessions.c.kind == kind)
    row = connection.execute(used.returning(sessions.c.account, sessions.c.expires)).first()
    return str(row.account) if row and row.expires > time.time() else None


def count_attempt(connection: Connection, *who: str) -> int:
    """Counts an attempt to sign in, and returns how many there have been in the window.

    Call it before checking the password, so that guesses sent together are limited too.
    """
    key = digest(*who)
    now = time.time()
    connection.execute(delete(logins).where(logins.c.since < now - LOGIN_WINDOW))
    upsert(connection, logins, {"digest": key, "attempts": 0, "since": now}, overwrite=False)
    increase(connection, logins, {"digest": key, "since": now}, {"attempts": 1})
    return int(connection.scalar(select(logins.c.attempts).where(logins.c.digest == key)) or 0)


def clear_attempts(connection: Connection, *who: str) -> None:
    connection.execute(delete(logins).where(logins.c.digest == digest(*who)))
