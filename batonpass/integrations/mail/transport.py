"""SMTP and IMAP, and a folder that stands in for both.

All of it blocks, so callers use a thread.
"""

import ipaddress
import os
import smtplib
import ssl
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from copy import deepcopy
from dataclasses import dataclass, field
from email.headerregistry import Address
from email.message import EmailMessage
from pathlib import Path
from typing import Any, Protocol
from urllib.parse import unquote, urlsplit

from batonpass.errors import InputError
from batonpass.integrations.mail.reading import (
    MAX_MESSAGE_BYTES,
    body_of,
    parse,
    raw_headers,
    subject_of,
)
from batonpass.models.base import CallError

TIMEOUT = 30
# A keyword on the server, so that a message stays handled even if our database is lost.
HANDLED = "$Batonpass"
RUN_HEADER = "X-Batonpass-Run"
_BATCH = 50
_PORTS = {"smtp": 587, "smtps": 465, "imap": 143, "imaps": 993}

Cursor = tuple[int, int]  # UIDVALIDITY, and the last UID seen.


class Mailbox(Protocol):
    def unhandled(self, cursor: Cursor) -> tuple[Cursor, list[tuple[int, bytes | None]]]:
        """The next messages from people, by UID. One that is too large is None."""

    def mark_handled(self, validity: int, uids: Sequence[int]) -> None: ...

    def with_header(self, name: str, value: str, limit: int, text: str = "") -> list[bytes]:
        """The latest, oldest first."""


@dataclass(frozen=True)
class Server:
    url: str = field(repr=False)
    login: str
    password: str | None = field(repr=False)
    token: str | None = field(repr=False)
    ca_file: Path | None

    @classmethod
    def at(
        cls, url: str, address: str, password: str | None, token: str | None, ca_file: Path | None
    ) -> "Server":
        parts = urlsplit(url)
        login = unquote(parts.username or "").replace("{address}", address)
        return cls(
            url, login, password or (parts.password and unquote(parts.password)), token, ca_file
        )

    @property
    def place(self) -> tuple[str, int]:
        parts = urlsplit(self.url)
        return parts.hostname or "", parts.port or _PORTS[parts.scheme]

    @property
    def wrapped(self) -> bool:
        return urlsplit(self.url).scheme.endswith("s")

    @property
    def upgrades(self) -> bool:
        """Only this computer is spoken to without TLS."""
        with suppress(ValueError):
            return not (
                self.wrapped
                or self.place[0] == "localhost"
                or ipaddress.ip_address(self.place[0]).is_loopback
            )
        return True

    @property
    def tls(self) -> ssl.SSLContext:
        return ssl.create_default_context(cafile=self.ca_file)

    def failure(
        self, error: Exception, *, refused: bool = False, in_doubt: bool = False
    ) -> CallError:
        message = f"The mail server {':'.join(map(str, self.place))}: {type(error).__name__}: {str(error)[:200]}"
        return CallError(
            "key_refused" if refused else "service_unavailable",
            message,
            transient=not refused,
            in_doubt=in_doubt,
        )


@contextmanager
def smtp_session(server: Server) -> Iterator[smtplib.SMTP]:
    options: Any = {"timeout": TIMEOUT, "local_hostname": "localhost"} | (
        {"context": server.tls} if server.wrapped else {}
    )
    smtp = None
    try:
        smtp = (smtplib.SMTP_SSL if server.wrapped else smtplib.SMTP)(*server.place, **options)
        if server.upgrades:
            smtp.starttls(context=server.tls)
        smtp.ehlo_or_helo_if_needed()
        if server.token:
            bearer = f"user={server.login}\1auth=Bearer {server.token}\1\1"
            smtp.auth("XOAUTH2", lambda challenge=None: bearer if challenge is None else "")
        elif server.password:
            smtp.login(server.login, server.password)
        yield smtp
        with suppress(OSError):
            smtp.quit()
    except OSError as error:  # smtplib's errors are among these.
        raise server.failure(
            error, refused=isinstance(error, smtplib.SMTPAuthenticationError)
        ) from None
    finally:
        if smtp:
            smtp.close()


def send(server: Server, message: EmailMessage, sender: str, recipients: Sequence[str]) -> None:
    """Microsoft 365 sends only as the account that signed in, so replies find their way by
    Reply-To.
    """
    if "@" not in server.login or server.login.lower() == sender:
        return _submit(server, message, sender, recipients)
    message = deepcopy(message)
    message["Reply-To"] = message["From"]
    try:
        return _submit(server, message, sender, recipients)
    except _RefusedError:
        message.replace_header(
            "From", Address(message["From"].addresses[0].display_name, addr_spec=server.login)
        )
        return _submit(server, message, server.login, recipients)


class _RefusedError(CallError):
    """The server has said for good that it will not take the message."""


def _submit(server: Server, message: EmailMessage, sender: str, recipients: Sequence[str]) -> None:
    """Only a connection that is lost while the message itself is on its way leaves the outcome in
    doubt.
    """

    def accepted(code: int, said: bytes) -> None:
        answer = f"The mail server answered {code}: {said.decode(errors='replace')[:200]}"
        if code >= 500:
            raise _RefusedError("bad_request", answer, transient=False)
        if code >= 400:
            raise CallError("service_unavailable", answer, transient=True)

    with smtp_session(server) as smtp:
        accepted(*smtp.mail(sender))
        for recipient in recipients:
            accepted(*smtp.rcpt(recipient))
        try:
            accepted(*smtp.data(message.as_bytes()))
        except OSError as error:
            raise server.failure(
                error, in_doubt=not isinstance(error, smtplib.SMTPDataError)
            ) from None


@dataclass(frozen=True)
class Imap:
    server: Server

    @contextmanager
    def _inbox(self) -> Iterator[tuple[Any, int]]:
        from imapclient import IMAPClient, exceptions

        server = self.server
        try:
            with IMAPClient(
                *server.place,
                ssl=server.wrapped,
                ssl_context=server.tls if server.wrapped else None,
                timeout=TIMEOUT,
            ) as imap:
                if server.upgrades:
                    imap.starttls(server.tls)
                imap.oauth2_login(server.login, server.token) if server.token else imap.login(
                    server.login, server.password or ""
                )
                yield (
                    imap,
                    imap.select_folder(unquote(urlsplit(server.url).path.strip("/")) or "INBOX")[
                        b"UIDVALIDITY"
                    ],
                )
        except (OSError, exceptions.IMAPClientError) as error:
            raise server.failure(error, refused=isinstance(error, exceptions.LoginError)) from None

    def unhandled(self, cursor: Cursor) -> tuple[Cursor, list[tuple[int, bytes | None]]]:
        with self._inbox() as (imap, validity):
            last = cursor[1] if cursor[0] == validity else 0
            # `n:*` gives the last message even when that is below n.
            if not (
                new := sorted(uid for uid in imap.search(["UID", f"{last + 1}:*"]) if uid > last)[
                    : 20 * _BATCH
                ]
            ):
                return (validity, last), []
            # Microsoft 365 refuses to search by keyword, so the flags are read instead.
            theirs = imap.search(["UID", f"{new[0]}:{new[-1]}", "NOT", "HEADER", RUN_HEADER, "."])
            wanted = sorted(
                uid
                for uid, flags in imap.get_flags(theirs).items()
                if HANDLED.encode() not in flags
            )
            found, room = [], 2 * MAX_MESSAGE_BYTES
            for uid, about in sorted(imap.fetch(wanted[:_BATCH], ["RFC822.SIZE"]).items()):
                fits = about[b"RFC822.SIZE"] <= MAX_MESSAGE_BYTES
                found.append((uid, self._fetch(imap, [uid])[0] if fits else None))
                if (room := room - fits * about[b"RFC822.SIZE"]) < 0:
                    break
            return (
                validity,
                found[-1][0] if found and len(found) < len(wanted) else new[-1],
            ), found

    def _fetch(self, imap: Any, uids: Sequence[int]) -> list[bytes]:
        fetched = imap.fetch(uids, ["BODY.PEEK[]"])
        return [fetched.get(uid, {}).get(b"BODY[]") or b"" for uid in uids]

    def mark_handled(self, validity: int, uids: Sequence[int]) -> None:
        from imapclient import exceptions

        # Not every server keeps keywords.
        with self._inbox() as (imap, now), suppress(exceptions.IMAPClientError):
            if now == validity:
                imap.add_flags(uids, [HANDLED])

    def with_header(self, name: str, value: str, limit: int, text: str = "") -> list[bytes]:
        words = text.replace("\0", "").lower().split()[:8]
        # Microsoft 365 takes no other.
        plain = [part for word in words if word.isascii() for part in ("TEXT", word)]
        with self._inbox() as (imap, _):
            uids = imap.search(["HEADER", name, value, "SMALLER", MAX_MESSAGE_BYTES, *plain])
            found = self._fetch(imap, sorted(uids)[-limit:])
        return [
            raw
            for raw in found
            if all(word.isascii() or word in _searchable(raw) for word in words)
        ]


def _searchable(raw: bytes) -> str:
    with suppress(InputError):
        return f"{subject_of(message := parse(raw))} {body_of(message)[1]}".lower()
    return ""


@dataclass(frozen=True)
class Folder:
    """A message a file, which any mail client opens."""

    path: Path

    def deliver(self, raw: bytes) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=self.path, prefix=".") as new:
            new.write(raw)
            new.flush()
            os.link(new.name, self.path / f"{time.time_ns()}.eml")

    def _files(self) -> list[Path]:
        return sorted(path for path in self.path.glob("*.eml") if path.stem.isdigit())

    def unhandled(self, cursor: Cursor) -> tuple[Cursor, list[tuple[int, bytes | None]]]:
        # Another writer may still be linking an earlier name.
        settled = time.time_ns() - 200_000_000
        new = [path for path in self._files() if cursor[1] < int(path.stem) < settled][:_BATCH]
        found: list[tuple[int, bytes | None]] = [
            (int(p.stem), p.read_bytes()) for p in new if not p.with_suffix(".handled").exists()
        ]
        ours = f"\n{RUN_HEADER}:".encode()
        return (0, int(new[-1].stem)) if new else cursor, [
            (n, raw) for n, raw in found if raw and ours not in raw.partition(b"\r\n\r\n")[0]
        ]

    def mark_handled(self, validity: int, uids: Sequence[int]) -> None:
        for uid in uids:
            (self.path / f"{uid}.handled").touch()

    def with_header(self, name: str, value: str, limit: int, text: str = "") -> list[bytes]:
        wanted = [word.lower().encode() for word in (value, *text.split())]
        likely = (
            raw
            for raw in map(Path.read_bytes, self._files())
            if all(word in raw.lower() for word in wanted)
        )
        return [
            raw
            for raw in likely
            if value.lower() in " ".join(raw_headers(parse(raw), name.lower())).lower()
        ][-limit:]
