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
    """The turns in a page. A message with no name is by the last speaker who had one."""
    found = []
    speaker = None
    forwards = 0
    for message in parse_html(text).select("div.message.default"):
        for forwarded in message.select(".forwarded"):
            forwarded.extract()
            forwards += 1
        if name := message.select_one(".from_name"):
            speaker = next(name.stripped_strings, None)
        said = message.select_one(".text")
        if speaker and said:
            for quoted in said.select("blockquote, pre, s"):
                quoted.extract()
            for line_break in said.select("br"):
                line_break.replace_with("\n")
            found.append(Utterance(speaker, said.get_text(), _time(message)))
    left_out(forwards, "forwarded messages", warn)
    return found


def _time(message: Tag) -> float | None:
    date = message.select_one(".date")
    if not date:
        return None
    # The title is like "14.11.2023 10:00:00 UTC+01:00". Older exports have no zone.
    if written := re.match(r"([\d.]+ [\d:]+)(?: UTC(\S+))?", str(date.get("title"))):
        with suppress(ValueError):
            at = datetime.strptime(written[1] + (written[2] or "Z"), "%d.%m.%Y %H:%M:%S%z")
            return at.astimezone(UTC).timestamp()
    return None
