"""A message as it came, read for who sent it, what they said, and whether it was a person at all."""

import re
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from email import policy
from email.message import EmailMessage
from email.utils import getaddresses, parseaddr, parsedate_to_datetime
from typing import Any, Literal

from batonpass.errors import InputError
from batonpass.integrations.mail.intent import opts_out
from batonpass.integrations.mail.replies import from_html, split_body
from batonpass.machine.files import File
from batonpass.protocol.values import clip, digest, printable
from batonpass.reading.mime import parse_message
from batonpass.reading.text import decode, tidy

MAX_MESSAGE_BYTES = 30_000_000
MAX_TEXT = 200_000
_MAX_PARTS = 500
TOKEN = re.compile(r"(?<![0-9a-z])bp([0-9a-f]{32})(?![0-9a-f])")
_AWAY = re.compile(
    r"\W*(auto(matic|mated)?[ -]?(reply|response)|auto:|out of (the )?office|abwesen|automatische antwort|"
    r"réponse automatique|respuesta automática|risposta automatica|automatisch antwoord|автоответ|自动回复|自動返信)",
    re.IGNORECASE,
)
_AUTOMATIC = (
    "x-autoreply",
    "x-autorespond",
    "x-auto-reply",
    "x-apple-action",
    "x-ms-exchange-inbox-rules-loop",
    "list-id",
)

# Status codes of a passing failure, a full mailbox, an oversized message and a policy (RFC 3463).
_PASSING = re.compile(
    r"(?im)(?:^status:\s*|\b[45]\d\d[ -]#?)(?:4\.\d+\.\d|5\.2\.[23]\b|5\.[37]\.\d)"
)
Kind = Literal["personal", "automatic", "bounce", "delay"]


@dataclass(frozen=True)
class Mail:
    id: str
    """The same for every copy of one message."""
    sender: str
    """In lower case. Empty unless there is exactly one."""
    to: list[str]
    subject: str
    text: str
    """Without quotes and signature. What was forwarded follows, with `>` before each line."""
    files: list[File] = field(default_factory=list)
    kind: Kind = "personal"
    tokens: list[str] = field(default_factory=list)
    """Ours, wherever they appear, likeliest first."""
    results: str = ""
    """The topmost Authentication-Results."""
    own_words: str = ""
    """The text without what was forwarded."""
    opts_out: bool | None = False
    """Whether the sender asks to hear no more. None when unsure."""
    undeliverable: bool = False
    """Whether a bounce blames the address itself, and not a full mailbox or this one message."""
    date: datetime | None = None
    """When its sender says that it was sent."""
    sender_name: str = ""
    """As they give it."""

    @staticmethod
    def read(raw: bytes) -> "Mail":
        """A message as a run would be given it.

        It blocks, and raises `InputError` if it cannot be read.
        """
        message = parse(raw)
        try:
            mail = _read(message, raw)
        except InputError:
            raise
        except Exception as error:
            raise InputError(f"its MIME is broken ({type(error).__name__})") from None
        return replace(
            mail,
            opts_out=mail.kind == "personal"
            and opts_out(mail.own_words, own_subject(mail), mail.sender_name),
        )


def own_subject(mail: Mail) -> str:
    """A subject under `Re:` is ours, and so no wish of theirs."""
    return "" if mail.own_words and re.match(r"\w{2,4} ?:", mail.subject) else mail.subject


def parse(raw: bytes) -> EmailMessage:
    if len(raw) > MAX_MESSAGE_BYTES:
        raise InputError(f"it takes {len(raw):,} bytes, and the limit is {MAX_MESSAGE_BYTES:,}")
    if len(re.findall(rb"(?im)^content-type:", raw)) > _MAX_PARTS:
        raise InputError(f"it has more than the limit of {_MAX_PARTS} parts")
    try:
        return parse_message(raw)
    except Exception as error:  # The parser is meant never to raise, and does.
        raise InputError(f"its MIME is broken ({type(error).__name__})") from None


def raw_headers(message: EmailMessage, *names: str) -> list[str]:
    """Unparsed, since the parser of structured headers raises at some that real servers send."""
    values = (str(value) for name, value in message.raw_items() if name.lower() in names)
    return [
        " ".join(value[:20_000].encode(errors="surrogateescape").decode(errors="replace").split())
        for value in values
    ]


def addresses(message: EmailMessage, *names: str) -> list[str]:
    return [
        printable(address.lower())
        for _, address in getaddresses(raw_headers(message, *names))
        if "@" in address
    ]


def _decoded(header: str) -> str:
    return tidy(str(policy.default.header_factory("subject", header)))


def subject_of(message: EmailMessage) -> str:
    return " ".join(_decoded("".join(raw_headers(message, "subject")[:1])).split())


def body_of(message: EmailMessage) -> tuple[str, str]:
    """The text as it was sent, and as plain text."""
    for kind in ("plain", "html"):
        part: Any = message.get_body((kind,))
        if part is None:
            continue
        if (text := _text_of(part)[: 20 * MAX_TEXT]).strip():
            if str(part.get_param("format", "")).lower() == "flowed":
                joint = r"\1" if part.get_param("delsp") == "yes" else r"\1 "
                text = re.sub(r"(?m)^([^>\n].*)(?<!^--) \n(?!>)", joint, text)
            return text, from_html(text) if kind == "html" else text
    if message.get_content_maintype() == "multipart" and not message.is_multipart():
        raise InputError("its MIME is broken: it declares parts, and none can be found")
    return "", ""


def _text_of(part: Any) -> str:
    content = part.get_payload(decode=True) or b""
    try:
        return decode(content, part.get_content_charset())
    except InputError:  # Its label is wrong, and its sender cannot be asked for `--encoding`.
        return decode(content, errors="replace")


def _attached(part: Any) -> File | None:
    name = tidy(part.get_filename() or "").strip()[-255:]
    if part.get_content_type() == "message/rfc822" and part.is_multipart():
        return File.of(name or "forwarded.eml", part.get_payload(0).as_bytes())
    content = part.get_payload(decode=True)
    return (
        File.of(name or "attachment", content)
        if part.get_filename() and isinstance(content, bytes)
        else None
    )


def _read(message: EmailMessage, raw: bytes) -> Mail:
    senders, subject, kind = addresses(message, "from"), subject_of(message), _kind(message, raw)
    unparted = (
        kind != "personal"
        and not message.is_multipart()
        and message.get_content_maintype() == "multipart"
    )
    sent, plain = [tidy(str(message.get_payload()))] * 2 if unparted else body_of(message)
    body = split_body(plain[: 2 * MAX_TEXT], subject)
    threads = " ".join(
        raw_headers(message, "in-reply-to")
        + " ".join(raw_headers(message, "references")).split()[::-1]
    )
    returned = raw[: 10 * MAX_TEXT].decode(errors="replace") if kind == "bounce" else ""
    return Mail(
        id=digest(
            raw_headers(message, "message-id") or raw_headers(message, "date"),
            senders,
            subject,
            sent,
        ),
        sender=senders[0] if len(senders) == 1 == len(raw_headers(message, "from")) else "",
        to=list(dict.fromkeys(addresses(message, "to", "cc", "delivered-to", "x-original-to"))),
        subject=clip(subject, 500),
        text=clip(body.text, MAX_TEXT),
        own_words=clip(body.own, MAX_TEXT),
        undeliverable=kind == "bounce" and not _PASSING.search(returned),
        files=[file for part in message.walk() if (file := _attached(part))],
        kind=kind,
        date=_date(message),
        sender_name=_sender_name(message),
        tokens=list(dict.fromkeys(TOKEN.findall(f"{threads} {subject} {sent} {returned}")))[:20],
        results="".join(raw_headers(message, "authentication-results")[:1]),
    )


def _sender_name(message: EmailMessage) -> str:
    name, _ = parseaddr("".join(raw_headers(message, "from")[:1]))
    return printable(clip(_decoded(name), 200))


def _date(message: EmailMessage) -> datetime | None:
    try:
        date = parsedate_to_datetime("".join(raw_headers(message, "date")[:1]))
    except (ValueError, OverflowError):
        return None
    return date if date.tzinfo else date.replace(tzinfo=UTC)


def _kind(message: EmailMessage, raw: bytes) -> Kind:
    def said(name: str) -> str:
        return " ".join(raw_headers(message, name)).lower()

    daemon = re.search(r"\b(mailer-daemon|postmaster)\b", said("from"))
    if "delivery-status" in said("content-type") or said("x-failed-recipients") or daemon:
        actions = {action.lower() for action in re.findall(rb"(?im)^action:\s*(\w+)", raw)}
        final = (
            b"failed" in actions if actions else not re.search(r"delay|warning", said("subject"))
        )
        return "bounce" if final else "delay"
    automatic = (
        said("auto-submitted").partition(";")[0].strip() not in ("", "no")
        or said("return-path") == "<>"
        or said("precedence") in ("bulk", "junk", "list", "auto_reply")
        or "multipart/report" in said("content-type")
        or raw_headers(message, *_AUTOMATIC, "list-unsubscribe", "list-post")
        or _AWAY.match(subject_of(message))
    )
    return "automatic" if automatic else "personal"


def is_authentic(mail: Mail, server: str | None, *, nameless: bool = False) -> bool:
    """Whether our own server, named `server` or `nameless`, found DMARC or DKIM to pass for the
    sender's domain.
    """
    # Comments and quoted strings can hold text of the sender's choosing.
    results = re.sub(r'"(?:[^"\\]|\\.)*"', "", mail.results.lower())
    while results != (results := re.sub(r"\([^()]*\)", " ", results)):
        continue
    checks = [part.split() for part in results.split(";")]
    author = "".join(checks[0][:1])
    if not (
        mail.sender and (nameless if "=" in author else server and author == server.lower())
    ) or re.search(r'["()]', results):
        return False
    domain = mail.sender.rpartition("@")[2]
    proofs = {
        "dmarc=pass": {f"header.from={domain}"},
        "dkim=pass": {f"header.d={domain}", f"header.i=@{domain}"},
    }
    return any(check and proofs.get(check[0], set()) & set(check[1:]) for check in checks)
