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
    """Text that is safe in a header: short, and with no control codes or encoded words."""
    words = re.sub(r"[\x00-\x1f\x7f]", " ", text).split()
    # An encoded word would be decoded again on the way out, line breaks and all.
    return clip(" ".join(words).replace("=?", "= ?"), 200)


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
    """Builds a plain-text message.

    `sender` and `to` are each a name and an address. `thread` is the ids of the messages before.
    """
    message = EmailMessage(_POLICY)
    for header, (name, address) in (("From", sender), ("To", to)):
        message[header] = Address(one_line(name), *checked(address).split("@"))
    message["Subject"] = one_line(f"Re: {subject}" if thread else subject)
    message["Date"] = at
    message["Message-ID"] = id
    if thread:
        first, *later = thread
        message["In-Reply-To"] = thread[-1]
        message["References"] = " ".join([first, *later[-30:]])
    message["Auto-Submitted"] = "auto-generated"
    message.set_content(text)
    return message
