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
        """A new cursor, and the next messages that are not our own, with their UIDs.

        A message that is too large is None.
        """

    def mark_handled(self, validity: int, uids: Sequence[int]) -> None: ...

    def with_header(self, name: str, value: str, limit: int, text: str = "") -> list[bytes]:
        """The latest messages with `value` in a header and all the words of `text`, in order."""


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
        in_url = parts.password and unquote(parts.password)
        return cls(url, login, password or in_url, token, ca_file)

    @property
    def host_and_port(self) -> tuple[str, int]:
        parts = urlsplit(self.url)
        return parts.hostname or "", parts.port or _PORTS[parts.scheme]

    @property
    def has_implicit_tls(self) -> bool:
        return urlsplit(self.url).scheme.endswith("s")

    @property
    def needs_starttls(self) -> bool:
        """Whether to upgrade the connection. Only this computer is spoken to without TLS."""
        if self.has_implicit_tls:
            return False
        try:
            host, _ = self.host_and_port
            return not (host == "localhost" or ipaddress.ip_address(host).is_loopback)
        except ValueError:  # The host is a name.
            return True

    @property
    def tls(self) -> ssl.SSLContext:
        return ssl.create_default_context(cafile=self.ca_file)

    def failure(
        self, error: Exception, *, refused: bool = False, in_doubt: bool = False
    ) -> CallError:
        host, port = self.host_and_port
        return CallError(
            "key_refused" if refused else "service_unavailable",
            f"The mail server {host}:{port}: {type(error).__name__}: {str(error)[:200]}",
            transient=not refused,
            in_doubt=in_doubt,
        )


@contextmanager
def smtp_session(server: Server) -> Iterator[smtplib.SMTP]:
    connect: type[smtplib.SMTP] = smtplib.SMTP
    options: dict[str, Any] = {"timeout": TIMEOUT, "local_hostname": "localhost"}
    if server.has_implicit_tls:
        connect = smtplib.SMTP_SSL
        options["context"] = server.tls
    smtp = None
    try:
        smtp = connect(*server.host_and_port, **options)
        if server.needs_starttls:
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
        refused = isinstance(error, smtplib.SMTPAuthenticationError)
        raise server.failure(error, refused=refused) from None
    finally:
        if smtp:
            smtp.close()


def send(server: Server, message: EmailMessage, sender: str, recipients: Sequence[str]) -> None:
    """Sends a message, as the account that signed in if the server refuses `sender`.

    Microsoft 365 sends only as that account. Replies then find their way by Reply-To.
    """
    if "@" not in server.login or server.login.lower() == sender:
        return _submit(server, message, sender, recipients)
    message = deepcopy(message)
    message["Reply-To"] = message["From"]
    try:
        return _submit(server, message, sender, recipients)
    except _RefusedError:
        name = message["From"].addresses[0].display_name
        message.replace_header("From", Address(name, addr_spec=server.login))
        return _submit(server, message, server.login, recipients)


class _RefusedError(CallError):
    """The server has said for good that it will not take the message."""


def _submit(server: Server, message: EmailMessage, sender: str, recipients: Sequence[str]) -> None:
    """Hands a message to the server.

    The outcome is in doubt only if the connection is lost while the message itself is on its way.
    """

    def check(code: int, reply: bytes) -> None:
        answer = f"The mail server answered {code}: {reply.decode(errors='replace')[:200]}"
        if code >= 500:
            raise _RefusedError("bad_request", answer, transient=False)
        if code >= 400:
            raise CallError("service_unavailable", answer, transient=True)

    with smtp_session(server) as smtp:
        check(*smtp.mail(sender))
        for recipient in recipients:
            check(*smtp.rcpt(recipient))
        try:
            check(*smtp.data(message.as_bytes()))
        except OSError as error:
            was_answered = isinstance(error, smtplib.SMTPDataError)
            raise server.failure(error, in_doubt=not was_answered) from None


@dataclass(frozen=True)
class Imap:
    server: Server

    @contextmanager
    def _inbox(self) -> Iterator[tuple[Any, int]]:
        """A connection with the folder selected, and that folder's UIDVALIDITY."""
        from imapclient import IMAPClient, exceptions

        server = self.server
        try:
            with IMAPClient(
                *server.host_and_port,
                ssl=server.has_implicit_tls,
                ssl_context=server.tls if server.has_implicit_tls else None,
                timeout=TIMEOUT,
            ) as imap:
                if server.needs_starttls:
                    imap.starttls(server.tls)
                if server.token:
                    imap.oauth2_login(server.login, server.token)
                else:
                    imap.login(server.login, server.password or "")
                folder = unquote(urlsplit(server.url).path.strip("/")) or "INBOX"
                yield imap, imap.select_folder(folder)[b"UIDVALIDITY"]
        except (OSError, exceptions.IMAPClientError) as error:
            raise server.failure(error, refused=isinstance(error, exceptions.LoginError)) from None

    def unhandled(self, cursor: Cursor) -> tuple[Cursor, list[tuple[int, bytes | None]]]:
        with self._inbox() as (imap, validity):
            known_validity, last = cursor
            if known_validity != validity:
                last = 0
            # `n:*` gives the last message even when that is below n.
            new = sorted(uid for uid in imap.search(["UID", f"{last + 1}:*"]) if uid > last)
            new = new[: 20 * _BATCH]
            if not new:
                return (validity, last), []
            theirs = imap.search(["UID", f"{new[0]}:{new[-1]}", "NOT", "HEADER", RUN_HEADER, "."])
            # Microsoft 365 refuses to search by keyword, so the flags are read instead.
            flags = imap.get_flags(theirs)
            wanted = sorted(uid for uid in flags if HANDLED.encode() not in flags[uid])
            found = self._fetch_batch(imap, wanted)
            stopped_early = found and len(found) < len(wanted)
            last = found[-1][0] if stopped_early else new[-1]
            return (validity, last), found

    def _fetch_batch(self, imap: Any, uids: list[int]) -> list[tuple[int, bytes | None]]:
        """The first few of these messages, bounded in number and in bytes."""
        found: list[tuple[int, bytes | None]] = []
        room = 2 * MAX_MESSAGE_BYTES
        for uid, about in sorted(imap.fetch(uids[:_BATCH], ["RFC822.SIZE"]).items()):
            size = about[b"RFC822.SIZE"]
            if size > MAX_MESSAGE_BYTES:
                found.append((uid, None))
                continue
            found.append((uid, self._fetch(imap, [uid])[0]))
            room -= size
            if room < 0:
                break
        return found

    def _fetch(self, imap: Any, uids: Sequence[int]) -> list[bytes]:
        fetched = imap.fetch(uids, ["BODY.PEEK[]"])
        return [fetched.get(uid, {}).get(b"BODY[]") or b"" for uid in uids]

    def mark_handled(self, validity: int, uids: Sequence[int]) -> None:
        from imapclient import exceptions

        # Not every server keeps keywords.
        with self._inbox() as (imap, current), suppress(exceptions.IMAPClientError):
            if current == validity:
                imap.add_flags(uids, [HANDLED])

    def with_header(self, name: str, value: str, limit: int, text: str = "") -> list[bytes]:
        words = text.replace("\0", "").lower().split()[:8]
        criteria = ["HEADER", name, value, "SMALLER", MAX_MESSAGE_BYTES]
        for word in filter(str.isascii, words):
            criteria += ["TEXT", word]
        with self._inbox() as (imap, _):
            uids = imap.search(criteria)
            found = self._fetch(imap, sorted(uids)[-limit:])
        # Microsoft 365 searches only for ASCII, so other words are looked for here.
        others = [word for word in words if not word.isascii()]
        return [raw for raw in found if all(word in _searchable(raw) for word in others)]


def _searchable(raw: bytes) -> str:
    with suppress(InputError):
        message = parse(raw)
        return f"{subject_of(message)} {body_of(message)[1]}".lower()
    return ""


@dataclass(frozen=True)
class Folder:
    """A mailbox on disk, with one `.eml` file for each message. The file's name is its UID."""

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
        our_header = f"\n{RUN_HEADER}:".encode()
        found: list[tuple[int, bytes | None]] = []
        for path in new:
            if path.with_suffix(".handled").exists():
                continue
            raw = path.read_bytes()
            headers = raw.partition(b"\r\n\r\n")[0]
            if raw and our_header not in headers:
                found.append((int(path.stem), raw))
        if new:
            cursor = (0, int(new[-1].stem))
        return cursor, found

    def mark_handled(self, validity: int, uids: Sequence[int]) -> None:
        for uid in uids:
            (self.path / f"{uid}.handled").touch()

    def with_header(self, name: str, value: str, limit: int, text: str = "") -> list[bytes]:
        wanted = [word.lower().encode() for word in (value, *text.split())]
        found = []
        for raw in map(Path.read_bytes, self._files()):
            if not all(word in raw.lower() for word in wanted):  # Far quicker than parsing.
                continue
            header = " ".join(raw_headers(parse(raw), name.lower()))
            if value.lower() in header.lower():
                found.append(raw)
        return found[-limit:]
