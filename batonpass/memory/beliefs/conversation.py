"""The user's own sentences in a conversation, which are the only evidence that extraction may use."""

import json
import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime

from batonpass.errors import InputError
from batonpass.machine.files import FILE
from batonpass.memory.words import fold, sentences, words
from batonpass.protocol.values import Json, digest, text_of, unfit

MAX_SENTENCE = 600

_USERS = ("user", "human", "customer", "client", "me", "you", "visitor")
_OTHERS: tuple[str, ...] = (
    "assistant",
    "ai",
    "agent",
    "bot",
    "chatbot",
    "system",
    "tool",
    "support",
    "document",
    "retrieved",
)
_OTHERS += ("chatgpt", "claude", "gemini", "copilot")
_CLOCK = r"\d{1,2}[:.]\d\d(?::\d\d)?(?:\.\d+)?(?: *[ap]m|z)?"
_STAMP = rf"(?:(?P<date>\d{{1,4}}[/.-]\d\d?[/.-]\d{{1,4}}),?(?: +|T))?{_CLOCK}"
_LABEL = re.compile(
    rf"^[ >#*\u200e-]*(?P<stamp>[\[(]?{_STAMP}[\])]?(?: +-)? *)?[*\[]*"
    r"(?P<name>[^\W\d][\w.'\u2019@ -]{0,40}?|\+\d[\d ()-]{5,20})"
    rf"(?: +said)?(?P<later> +[\[(]{_CLOCK}[\])])?[*\]]* *:(?![/\d])[* ]*",
    re.IGNORECASE | re.MULTILINE,
)
_INLINE = re.compile(r"(?<=[.!?]) (?=(?:User|Assistant):)")
_CUE = re.compile(r"^ *(?:WEBVTT.*|(?:\d+ *\n *)?(?P<times>[\d:.,]+ +--> .*))$|</v>", re.MULTILINE)
_SPACE = re.compile(r"[^\S\n ]")
_INK = re.compile(r"\S")
_JSON = re.compile(r"\s*+(?:(?:```|//|#).*\n\s*+)*+(?=[\[\s]*+\{\s*+[\"']|\[\s*+\")")  # After any fence or comment.
_PASTED = re.compile(r"```.*?(?:```|\Z)|^[ \t]*>.*?$|data:[\w/+-]{1,40};base64,\S+", re.DOTALL | re.MULTILINE)
_SMALL_TALK = frozenset(
    words(
        "hi hello hey there good morning afternoon evening thanks thank you so much a lot ok okay yes yeah no sure "
        "great cool nice bye goodbye cheers please um uh hmm er well wait how are is it going today doing i i'm am "
        "fine never mind sorry oh right looks sounds"
    )
)


class UnknownSpeakerError(InputError):
    """The user cannot be told from the others."""


@dataclass(frozen=True)
class Sentence:
    text: str
    id: str  # A digest of all that the user said up to here, so it is the same when a chat is sent again, longer.
    at: float | None = None  # If the transcript says.


@dataclass(frozen=True)
class _Turn:
    speaker: str | None  # None if it has no label.
    text: str
    at: float | None = None


def _turns(conversation: Json) -> list[_Turn]:
    if isinstance(conversation, str) and (before := _JSON.match(conversation)):
        conversation = _parsed(conversation.rstrip().removesuffix("```").rstrip(), before.end())
    if messages := _messages(conversation):
        return [_Turn(_speaker(message), _said(message), _time(message)) for message in messages]
    return _labelled(text_of(_without_files(conversation)).replace("\r\n", "\n").replace("\r", "\n"))


def _parsed(text: str, at: int) -> Json:
    """JSON or JSON Lines. Read as prose, damaged JSON would make everybody's words the user's."""
    values, decoder = [], json.JSONDecoder(strict=False)
    try:
        while at < len(text):
            value, end = decoder.raw_decode(text, at)
            values.append(value)
            at = following.start() if (following := _INK.search(text, end)) else len(text)
    except (ValueError, RecursionError) as error:
        raise UnknownSpeakerError(f"the transcript's JSON cannot be read ({error}), so nothing was learned") from None
    if problem := unfit(values):
        raise UnknownSpeakerError(f"in the transcript, {problem}, so nothing was learned")
    return values if values[1:] else values[0]


def _messages(value: Json, *, expected: bool = True) -> list[Json]:
    """Wherever an export nests them. A list that is not `expected` to hold messages does if the user speaks in it."""
    if isinstance(value, dict):
        return [one for key, inner in value.items() for one in _messages(inner, expected=key == "messages")]
    if not isinstance(value, list):
        return []
    spoken = [item for item in value if _speaker(item) and "messages" not in item]
    if (expected and len(spoken) == len(value)) or any(fold(str(_speaker(item))) in _USERS for item in spoken):
        return spoken
    return [one for item in value for one in _messages(item, expected=False)]


def _without_files(value: Json) -> Json:
    if isinstance(value, dict):
        return None if FILE in value else list(map(_without_files, value.values()))
    return list(map(_without_files, value)) if isinstance(value, list) else value


def _speaker(message: Json) -> str | None:
    names = (
        [message.get(key) for key in ("role", "speaker", "sender", "author", "from", "type")]
        if isinstance(message, dict)
        else []
    )
    return next(
        (
            text_of(name.get("role") or name.get("name")) if isinstance(name, dict) else str(name)
            for name in names
            if name
        ),
        None,
    )


def _said(part: Json) -> str:
    """Only text parts: a tool's result or an image may also come under the user's role."""
    if isinstance(part, list):
        return "\n".join(
            _said(item)
            for item in part
            if not isinstance(item, dict) or item.get("type", "text") in ("text", "input_text")
        )
    if isinstance(part, dict):
        return _said(next((part[key] for key in ("content", "text", "parts", "message", "data") if part.get(key)), ""))
    return part if isinstance(part, str) else ""


def _time(message: dict[str, Json]) -> float | None:
    for given in (message[key] for key in ("at", "timestamp", "created_at", "create_time", "date") if key in message):
        with suppress(ValueError, TypeError, OverflowError, OSError):
            at = (
                datetime.fromisoformat(given)
                if isinstance(given, str)
                else datetime.fromtimestamp(given / 1000 if given > 1e11 else given, UTC)
            )
            return at.replace(tzinfo=at.tzinfo or UTC).timestamp()
    return None


def _labelled(text: str) -> list[_Turn]:
    """`Name:` begins a turn if it is a role, has a time, or takes turns with another. Otherwise it is a field."""
    if captioned := any(cue["times"] for cue in _CUE.finditer(_SPACE.sub(" ", text[:2000]))):
        text = _CUE.sub("", re.sub(r"<v ([^>]{1,40})>", r"\1: ", _SPACE.sub(" ", text)))
    text = _INLINE.sub("\n", text)
    found = list(_LABEL.finditer(_SPACE.sub(" ", text)))
    names = [fold(label["name"]) for label in found]
    counts, roles = Counter(names), set(names).intersection(_USERS + _OTHERS)
    everyone = captioned or (not roles and len(counts) > 1 and max(counts.values()) > 1)
    # What follows the user's turn is a reply if it is a sentence, and their own field if it is not.
    labels = [
        (label, name)
        for label, name in zip(found, names, strict=True)
        if everyone
        or name in roles
        or label["stamp"]
        or label["later"]
        or (len(name.split()) < 4 and (len(counts) > 1 or bool(roles)) and _is_a_sentence(text, label.end()))
    ]
    ends, dates = [label.start() for label, _ in labels] + [len(text)], _dates([label["date"] for label, _ in labels])
    spoken = [
        _Turn(name, text[label.end() : end], at) for (label, name), end, at in zip(labels, ends[1:], dates, strict=True)
    ]
    return [_Turn(None, text[: ends[0]]), *spoken]


def _is_a_sentence(text: str, start: int) -> bool:
    line = text[start : start + 2000].lstrip().partition("\n")[0].rstrip()
    return line.endswith((".", "!", "?")) or len(line.split()) > 6


def _dates(written: list[str | None]) -> list[float | None]:
    """The day comes first, unless one of them shows that it cannot."""
    parts = [[int(number) for number in re.findall(r"\d+", date or "")] for date in written]
    month_first = any(date and date[0] < 32 and date[1] > 12 for date in parts)
    found: list[float | None] = []
    for date in parts:
        found.append(None)
        with suppress(ValueError):
            first, second, third = date
            year, month, day = date if first > 31 else (third, first, second) if month_first else (third, second, first)
            found[-1] = datetime(year + 2000 * (year < 100), month, day, tzinfo=UTC).timestamp()
    return found


def user_sentences(conversation: Json, origin: str = "", speaker: str = "") -> list[Sentence]:
    """Without small talk, code, quoted replies and sentences that trail off. `speaker` is the user's name."""
    turns = _turns(conversation)
    speakers = dict.fromkeys(fold(turn.speaker) for turn in turns if turn.speaker)
    theirs = {fold(speaker)} if fold(speaker) in speakers else speakers.keys() & _USERS
    if not theirs and speakers.keys() - _OTHERS:
        raise UnknownSpeakerError(
            f"the user cannot be told from the other speakers ({len(speakers)} in all), so nothing was learned. "
            "Label the user's turns `User:`, or give their name as the speaker"
        )
    found, so_far = [], origin
    for turn in turns:
        is_theirs = fold(turn.speaker) in theirs if turn.speaker else not speakers.keys() - {*_USERS, *_OTHERS}
        for text in sentences(_PASTED.sub("", turn.text)) if is_theirs else ():
            so_far = digest(so_far, text)
            if not set(words(text)) <= _SMALL_TALK and not text.endswith(("...", "…", "--", "—")):
                parts = re.findall(rf".{{1,{MAX_SENTENCE}}}(?:\s|$)|.{{{MAX_SENTENCE}}}", text)
                found += [Sentence(part.strip(), digest(so_far, n), turn.at) for n, part in enumerate(parts)]
    return found
