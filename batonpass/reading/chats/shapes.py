"""Choosing the reader for a transcript.

One of an unknown shape is refused, or everybody's words would be taken for the user's.
"""

import json
import re
from collections.abc import Collection

from batonpass.protocol.values import Json, why_unstorable
from batonpass.reading.chats.exports import read_export
from batonpass.reading.chats.labelled import read_labelled
from batonpass.reading.chats.turns import TranscriptError, Utterance
from batonpass.reading.text import Warn

_NOT_SPACE = re.compile(r"\S")
# Matches up to where JSON begins, after any fence or comment.
_JSON = re.compile(r"\s*+(?:(?:```|//|#).*\n\s*+)*+(?=[\[\s]*+\{\s*+[\"']|\[\s*+\")")
_MARKUP = re.compile(
    r"\s*<(?:[!?]|(?:html|head|body|meta|div|table|p)\b.*</)", re.IGNORECASE | re.DOTALL
)
_KNOWN = "ChatGPT, Claude, Discord, Messenger, Slack, Telegram and WhatsApp"


def unknown_shape(what: str) -> TranscriptError:
    return TranscriptError(
        f"{what} is no transcript that is known, so nothing was learned. "
        f"Give an export of {_KNOWN}, a list of `role` and `content`, "
        "or text with `User:` or a name before each turn"
    )


def read_transcript(transcript: Json, names: Collection[str], warn: Warn) -> list[Utterance]:
    """The turns in a transcript of any known shape. `names` are those that the user may have.

    Plain text is one utterance with no speaker.
    """
    if isinstance(transcript, str):
        text = transcript.removeprefix("\ufeff")
        if _MARKUP.match(text):
            from batonpass.reading.chats.pages import read_page

            if found := read_page(text, warn):
                return found
            raise unknown_shape("its HTML or XML")
        before = _JSON.match(text)
        if not before:
            return read_labelled(text, names, warn)
        transcript = _parsed(text.rstrip().removesuffix("```").rstrip(), before.end())
    if found := chats_in(transcript, warn):
        return found
    raise unknown_shape("its JSON")


def chats_in(value: Json, warn: Warn) -> list[Utterance]:
    try:
        found = read_export(value, warn)
    except (AttributeError, KeyError, TypeError, RecursionError):
        # The file only looked like an export that we know.
        raise unknown_shape("its JSON") from None
    for turn in found:
        if not all(isinstance(text, str) for text in (turn.speaker, turn.text, *turn.aliases)):
            raise unknown_shape("its JSON")
    return found


def _parsed(text: str, at: int) -> Json:
    """Parses JSON or JSON Lines, from the offset `at`."""
    decoder = json.JSONDecoder(strict=False)
    values = []
    try:
        while at < len(text):
            value, end = decoder.raw_decode(text, at)
            values.append(value)
            following = _NOT_SPACE.search(text, end)
            at = following.start() if following else len(text)
    except (ValueError, RecursionError) as error:
        raise TranscriptError(
            f"the transcript's JSON cannot be read ({error}), so nothing was learned"
        ) from None
    if problem := why_unstorable(values):
        raise TranscriptError(f"in the transcript, {problem}, so nothing was learned")
    return values if len(values) > 1 else values[0]
