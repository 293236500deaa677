"""Reading a raw message: who sent it, what they said, and whether they were a person at all."""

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
    r"\W*(auto(matic|mated)?[ -]?(reply|response)|auto:|out of (the )?office|abwesen|"
    r"automatische antwort|réponse automatique|respuesta automática|risposta automatica|"
    r"automatisch antwoord|автоответ|自动回复|自動返信)",
    re.IGNORECASE,
)
_AUTOMATIC_HEADERS = (
    "x-autoreply",
    "x-autorespond",
    "x-auto-reply",
    "x-apple-action",
    "x-ms-exchange-inbox-rules-loop",
    "list-id",
    "list-unsubscribe",
    "list-post",
)

# Status codes that do not blame the address: a temporary failure, a full mailbox, an oversized
# message or a policy (RFC 3463).
_NOT_THE_ADDRESS = re.compile(
    r"(?im)(?:^status:\s*|\b[45]\d\d[ -]#?)(?:4\.\d+\.\d|5\.2\.[23]\b|5\.[37]\.\d)"
)
Kind = Literal["personal", "automatic", "bounce", "delay"]


# What a pipeline's `from_mail` is given. A docstring would go into its schema, and so into plans.
@dataclass(frozen=True)
class Mail:
    id: str
    """An id that is the same for every copy of one message."""
    sender: str
    """The sender's address, in lower case. It is empty unless there is exactly one."""
    to: list[str]
    subject: str
    text: str
    """The body without quotes or signature. Anything forwarded follows, with `>` on each line."""
    files: list[File] = field(default_factory=list)
    kind: Kind = "personal"
    tokens: list[str] = field(default_factory=list)
    """Any tokens of our own letters that it holds, the likeliest to be the one answered first."""
    results: str = ""
    """The topmost Authentication-Results header."""
    own_words: str = ""
    """The text without what was forwarded."""
    opts_out: bool | None = False
    """Whether the sender asks to hear no more. None when unsure."""
    undeliverable: bool = False
    """Whether a bounce blames the address itself, and not a full mailbox or this one message."""
    date: datetime | None = None
    """When its sender says that it was sent."""
    sender_name: str = ""
    """The name that the sender gives."""

    @staticmethod
    def read(raw: bytes) -> "Mail":
        """Parses a raw message, or raises `InputError` if it cannot be read. This blocks."""
        message = parse(raw)
        try:
            mail = _read(message, raw)
        except InputError:
            raise
        except Exception as error:
            raise InputError(f"its MIME is broken ({type(error).__name__})") from None
        if mail.kind != "personal":
            return mail
        return replace(mail, opts_out=opts_out(mail.own_words, own_subject(mail), mail.sender_name))


def own_subject(mail: Mail) -> str:
    """The subject, if the sender wrote it. One after `Re:` is ours, and says nothing of them."""
    is_reply = mail.own_words and re.match(r"\w{2,4} ?:", mail.subject)
    return "" if is_reply else mail.subject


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
    """The values of the headers with these lower-case names, each on one line.

    They are not parsed, since Python's parser raises at some that real servers send.
    """
    found = []
    for name, value in message.raw_items():
        if name.lower() in names:
            text = str(value)[:20_000].encode(errors="surrogateescape").decode(errors="replace")
            found.append(" ".join(text.split()))
    return found


def _first_header(message: EmailMessage, name: str) -> str:
    values = raw_headers(message, name)
    return values[0] if values else ""


def addresses(message: EmailMessage, *names: str) -> list[str]:
    return [
        printable(address.lower())
        for _, address in getaddresses(raw_headers(message, *names))
        if "@" in address
    ]


def _decoded(header: str) -> str:
    return tidy(str(policy.default.header_factory("subject", header)))


def subject_of(message: EmailMessage) -> str:
    return " ".join(_decoded(_first_header(message, "subject")).split())


def body_of(message: EmailMessage) -> tuple[str, str]:
    """The text as it was sent, and as plain text."""
    for kind in ("plain", "html"):
        part: Any = message.get_body((kind,))
        if part is None:
            continue
        text = _text_of(part)[: 20 * MAX_TEXT]
        if not text.strip():
            continue
        if str(part.get_param("format", "")).lower() == "flowed":
            # In this format, a line that ends in a space goes on in the next.
            joined = r"\1" if part.get_param("delsp") == "yes" else r"\1 "
            text = re.sub(r"(?m)^([^>\n].*)(?<!^--) \n(?!>)", joined, text)
        plain = from_html(text) if kind == "html" else text
        return text, plain
    if _lacks_its_parts(message):
        raise InputError("its MIME is broken: it declares parts, and none can be found")
    return "", ""


def _lacks_its_parts(message: EmailMessage) -> bool:
    return message.get_content_maintype() == "multipart" and not message.is_multipart()


def _text_of(part: Any) -> str:
    content = part.get_payload(decode=True) or b""
    try:
        return decode(content, part.get_content_charset())
    except InputError:  # The declared charset is wrong, and nobody can be asked for another.
        return decode(content, errors="replace")


def _attached(part: Any) -> File | None:
    name = tidy(part.get_filename() or "").strip()[-255:]
    if part.get_content_type() == "message/rfc822" and part.is_multipart():
        return File.of(name or "forwarded.eml", part.get_payload(0).as_bytes())
    content = part.get_payload(decode=True)
    if part.get_filename() and isinstance(content, bytes):
        return File.of(name or "attachment", content)
    return None


def _read(message: EmailMessage, raw: bytes) -> Mail:
    senders = addresses(message, "from")
    subject = subject_of(message)
    kind = _kind(message, raw)
    if kind != "personal" and _lacks_its_parts(message):
        sent = plain = tidy(str(message.get_payload()))
    else:
        sent, plain = body_of(message)
    body = split_body(plain[: 2 * MAX_TEXT], subject)
    references = " ".join(raw_headers(message, "references")).split()
    answered = " ".join([*raw_headers(message, "in-reply-to"), *reversed(references)])
    returned = raw[: 10 * MAX_TEXT].decode(errors="replace") if kind == "bounce" else ""
    tokens = TOKEN.findall(f"{answered} {subject} {sent} {returned}")
    id_or_date = raw_headers(message, "message-id") or raw_headers(message, "date")
    has_one_sender = len(senders) == 1 and len(raw_headers(message, "from")) == 1
    return Mail(
        id=digest(id_or_date, senders, subject, sent),
        sender=senders[0] if has_one_sender else "",
        to=list(dict.fromkeys(addresses(message, "to", "cc", "delivered-to", "x-original-to"))),
        subject=clip(subject, 500),
        text=clip(body.text, MAX_TEXT),
        own_words=clip(body.own, MAX_TEXT),
        undeliverable=kind == "bounce" and not _NOT_THE_ADDRESS.search(returned),
        files=list(filter(None, map(_attached, message.walk()))),
        kind=kind,
        date=_date(message),
        sender_name=_sender_name(message),
        tokens=list(dict.fromkeys(tokens))[:20],
        results=_first_header(message, "authentication-results"),
    )


def _sender_name(message: EmailMessage) -> str:
    name, _ = parseaddr(_first_header(message, "from"))
    return printable(clip(_decoded(name), 200))


def _date(message: EmailMessage) -> datetime | None:
    try:
        date = parsedate_to_datetime(_first_header(message, "date"))
    except (ValueError, OverflowError):
        return None
    return date if date.tzinfo else date.replace(tzinfo=UTC)


def _kind(message: EmailMessage, raw: bytes) -> Kind:
    def header(name: str) -> str:
        return " ".join(raw_headers(message, name)).lower()

    daemon = re.search(r"\b(mailer-daemon|postmaster)\b", header("from"))
    if "delivery-status" in header("content-type") or header("x-failed-recipients") or daemon:
        actions = {action.lower() for action in re.findall(rb"(?im)^action:\s*(\w+)", raw)}
        if actions:
            return "bounce" if b"failed" in actions else "delay"
        return "delay" if re.search(r"delay|warning", header("subject")) else "bounce"
    automatic = (
        header("auto-submitted").partition(";")[0].strip() not in ("", "no")
        or header("return-path") == "<>"
        or header("precedence") in ("bulk", "junk", "list", "auto_reply")
        or "multipart/report" in header("content-type")
        or raw_headers(message, *_AUTOMATIC_HEADERS)
        or _AWAY.match(subject_of(message))
    )
    return "automatic" if automatic else "personal"


def is_authentic(mail: Mail, server: str | None, *, nameless: bool = False) -> bool:
    """Whether our own server found DMARC or DKIM to pass for the sender's domain.

    The results must begin with the name `server`, or with no name if `nameless` allows that.
    """
    results = _without_comments(mail.results.lower())
    if not mail.sender or re.search(r'["()]', results):
        return False
    checks = [part.split() for part in results.split(";")]
    author = checks[0][0] if checks[0] else ""
    has_no_name = "=" in author  # The first word is a check already.
    is_ours = nameless if has_no_name else server and author == server.lower()
    if not is_ours:
        return False
    domain = mail.sender.rpartition("@")[2]
    proofs = {
        "dmarc=pass": {f"header.from={domain}"},
        "dkim=pass": {f"header.d={domain}", f"header.i=@{domain}"},
    }
    for result, *properties in filter(None, checks):
        if proofs.get(result, set()) & set(properties):
            return True
    return False


def _without_comments(header: str) -> str:
    """Drops quoted strings and nested comments, which can hold text of the sender's choosing."""
    header = re.sub(r'"(?:[^"\\]|\\.)*"', "", header)
    while True:
        header, count = re.subn(r"\([^()]*\)", " ", header)
        if not count:
            return header
