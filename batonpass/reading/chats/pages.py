"""Telegram's export as HTML, which is the only page that is read as a transcript."""

import re
from contextlib import suppress
from datetime import UTC, datetime

from bs4 import Tag

from batonpass.reading.chats.exports import left_out
from batonpass.reading.chats.turns import Utterance
from batonpass.reading.html import parse_html
from batonpass.reading.text import Warn


def read_page(text: str, warn: Warn) -> list[Utterance]:
    """A message with no name is by the last one that had one."""
    found, speaker, forwards = [], None, 0
    for message in parse_html(text).select("div.message.default"):
        forwards += len([body.extract() for body in message.select(".forwarded")])
        if name := message.select_one(".from_name"):
            speaker = next(name.stripped_strings, None)
        if speaker and (said := message.select_one(".text")):
            for quoted in said.select("blockquote, pre, s"):
                quoted.extract()
            for line_break in said.select("br"):
                line_break.replace_with("\n")
            found.append(Utterance(speaker, said.get_text(), _time(message)))
    left_out(forwards, "forwarded messages", warn)
    return found


def _time(message: Tag) -> float | None:
    """Its title is like "14.11.2023 10:00:00 UTC+01:00", and older ones have no zone."""
    date = message.select_one(".date")
    if date and (written := re.match(r"([\d.]+ [\d:]+)(?: UTC(\S+))?", str(date.get("title")))):
        with suppress(ValueError):
            at = datetime.strptime(written[1] + (written[2] or "Z"), "%d.%m.%Y %H:%M:%S%z")
            return at.astimezone(UTC).timestamp()
    return None
