"""Making a message. Whatever goes into a header is first put on one line."""

import re
from collections.abc import Sequence
from datetime import datetime
from email.headerregistry import Address
from email.message import EmailMessage
from email.policy import SMTP

from batonpass.errors import InputError
from batonpass.protocol.values import clip

ADDRESS = re.compile(
    r"[\w!#$%&'*+/=?^`{|}~-]+(\.[\w!#$%&'*+/=?^`{|}~-]+)*@[a-z0-9-]+(\.[a-z0-9-]+)*",
    re.ASCII | re.IGNORECASE,
)
_POLICY = SMTP.clone(cte_type="7bit", max_line_length=200)  # Ids must not be folded or encoded.


def one_line(text: str) -> str:
    """An encoded word would be decoded again on the way out, line breaks and all."""
    return clip(" ".join(re.sub(r"[\x00-\x1f\x7f]", " ", text).split()).replace("=?", "= ?"), 200)


def checked(address: str) -> str:
    if len(address) > 254 or not ADDRESS.fullmatch(address) or "=?" in address:
        raise InputError(f"{clip(address, 80)!r} is not a mail address.")
    return address


def compose(
    *,
    sender: tuple[str, str],
    to: tuple[str, str],
    subject: str,
    text: str,
    id: str,
    at: datetime,
    thread: Sequence[str] = (),
) -> EmailMessage:
    """`sender` and `to` are names with addresses.

    `thread` is the ids of the messages before this one.
    """
    message = EmailMessage(_POLICY)
    for header, (name, address) in (("From", sender), ("To", to)):
        message[header] = Address(one_line(name), *checked(address).split("@"))
    message["Subject"], message["Date"], message["Message-ID"] = (
        one_line("Re: " * bool(thread) + subject),
        at,
        id,
    )
    if thread:
        message["In-Reply-To"], message["References"] = (
            thread[-1],
            " ".join([*thread[:1], *thread[1:][-30:]]),
        )
    message["Auto-Submitted"] = "auto-generated"
    message.set_content(text)
    return message
