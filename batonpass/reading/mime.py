"""Bytes as a mail message."""

from email import message_from_bytes
from email.message import EmailMessage
from email.policy import EmailPolicy
from typing import cast


class _Policy(EmailPolicy):
    def header_source_parse(self, sourcelines: list[str]) -> tuple[str, str]:
        name, value = super().header_source_parse(sourcelines)
        # With a space after `base64`, Python would leave the body encoded.
        return name, value.rstrip()


def parse_message(raw: bytes) -> EmailMessage:
    return cast(EmailMessage, message_from_bytes(raw, policy=_Policy()))
