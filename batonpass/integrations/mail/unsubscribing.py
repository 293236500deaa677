"""The one-click address of a marketing letter (RFC 8058).

Its token is signed and not stored, so it outlasts a prune, a restore and the erasure of its user.
"""

import hmac
import re
from base64 import urlsafe_b64decode, urlsafe_b64encode
from email.message import EmailMessage
from typing import NamedTuple

from batonpass.settings import Settings
from batonpass.stack.discovery import console_url
from batonpass.store import suppression

PATH = "/unsubscribe/"
ONE_CLICK = "List-Unsubscribe=One-Click"
_MAX_URL = 100  # With the token, its header must fit one line.
_SECURE = r"https://[!-~]+|http://(localhost|127\.0\.0\.1)(:\d+)?"


class Subscription(NamedTuple):
    entry: str  # The recipient's key on the list of suppressed addresses.
    letter: str  # The letter's token.


def _signature(settings: Settings, signed: bytes) -> bytes:
    return hmac.digest(settings.signing_secret(), b"unsubscribe" + signed, "sha256")[:16]


def address_for(settings: Settings, recipient: str, letter: str) -> str:
    signed = bytes.fromhex(suppression.key_of(recipient) + letter)
    token = urlsafe_b64encode(signed + _signature(settings, signed)).decode()
    return f"{_base(settings)}{PATH}{token}"


def _base(settings: Settings) -> str:
    url = settings.mail_unsubscribe_url or console_url(settings)
    return url.rstrip("/").removesuffix(PATH.rstrip("/"))


def subscription_in(settings: Settings, token: str) -> Subscription | None:
    """What a token stands for, or None unless we signed it."""
    if not re.fullmatch(r"[A-Za-z0-9_-]{64}", token):
        return None
    raw = urlsafe_b64decode(token)
    if not hmac.compare_digest(raw[32:], _signature(settings, raw[:32])):
        return None
    return Subscription(raw[:16].hex(), raw[16:32].hex())


def missing_for_marketing(settings: Settings) -> str | None:
    """What must be set before a marketing letter may leave this computer."""
    if not settings.mail_postal_address:
        return "Set BATONPASS_MAIL_POSTAL_ADDRESS to the sender's postal address."
    is_set = settings.mail_unsubscribe_url or settings.console_url
    if not (is_set and re.fullmatch(_SECURE, _base(settings)) and len(_base(settings)) <= _MAX_URL):
        return (
            f"Set BATONPASS_MAIL_UNSUBSCRIBE_URL to an https:// address "
            f"of up to {_MAX_URL} characters, at which recipients can reach the console."
        )
    return None


def offer(message: EmailMessage, address: str) -> None:
    """Adds the headers that make a mail program show its unsubscribe button."""
    message["List-Unsubscribe"] = f"<{address}>"
    message["List-Unsubscribe-Post"] = ONE_CLICK
