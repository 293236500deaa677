"""One small reader for each export that we know. Each returns None for any other."""

import html
import re
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import TypeAlias

from batonpass.protocol.values import Json, text_of
from batonpass.reading.chats.turns import USER_ROLES, Utterance, moment
from batonpass.reading.text import Warn

_Reader: TypeAlias = Callable[[Json, Warn], list[Utterance] | None]
_SPEAKER_KEYS = ("role", "speaker", "sender", "author", "from", "type")
_TEXT_KEYS = ("content", "text", "parts", "message", "data", "value")
_TIME_KEYS = ("at", "timestamp", "created_at", "create_time", "date")


def _has(value: Json, *keys: str) -> bool:
    return isinstance(value, dict) and all(key in value for key in keys)


def _messages_with(chat: Json, *keys: str) -> list[Json]:
    """A chat's messages, if any of them has some keys.

    Those that lack them are notices, such as of a call.
    """
    messages = chat.get("messages") if isinstance(chat, dict) else chat
    return (
        [message for message in messages if _has(message, *keys)]
        if isinstance(messages, list)
        else []
    )


def left_out(count: int, what: str, warn: Warn) -> None:
    if count:
        warn(f"{what} are left out, and there are {count:,}")


def _chatgpt(chat: Json, warn: Warn) -> list[Utterance] | None:
    """A conversation is a tree, in which each edit of a message begins a branch.

    The last one shown counts.
    """
    if not _has(chat, "mapping") or not isinstance(nodes := chat["mapping"], dict):
        return None
    shown = list(nodes)
    if chat.get("current_node") in nodes and any(node.get("parent") for node in nodes.values()):
        shown = [chat["current_node"]]
        while (parent := nodes[shown[-1]].get("parent")) in nodes and len(shown) < len(nodes):
            shown.append(parent)
        shown.reverse()
    left_out(len(nodes) - len(shown), "messages that were edited or answered again", warn)
    messages = [message for id in shown if (message := nodes[id].get("message"))]
    return [
        Utterance(
            message["author"]["role"],
            "\n".join(
                part for part in message["content"].get("parts") or [] if isinstance(part, str)
            ),
            moment(message.get("create_time") or chat.get("create_time")),
        )
        for message in messages
        if not (message.get("metadata") or {}).get("is_visually_hidden_from_conversation")
    ]


def _messenger(chat: Json, warn: Warn) -> list[Utterance] | None:
    """Instagram's is the same.

    The newest message comes first, and each byte of UTF-8 is written as a character.
    """

    def mended(text: str) -> str:
        with suppress(UnicodeError):
            return text.encode("latin-1").decode()
        return text

    if messages := _messages_with(chat, "senderName", "timestamp"):  # Of an encrypted chat.
        return [
            Utterance(m["senderName"], m.get("text") or "", moment(m["timestamp"]))
            for m in messages
        ]
    if not (messages := _messages_with(chat, "sender_name")):
        return None
    written = [message for message in messages if not {"share", "call_duration"} & message.keys()]
    left_out(len(messages) - len(written), "calls and shared posts", warn)
    return [
        Utterance(
            mended(message["sender_name"]),
            mended(message.get("content") or ""),
            moment(message.get("timestamp_ms")),
        )
        for message in sorted(written, key=lambda message: message.get("timestamp_ms", 0))
    ]


def _telegram(chat: Json, warn: Warn) -> list[Utterance] | None:
    """A text with any formatting is a list of its pieces."""

    def words(piece: Json) -> str:
        if isinstance(piece, str):
            return piece
        return {"blockquote": "\n", "pre": "\n", "strikethrough": ""}.get(
            piece.get("type"), piece.get("text", "")
        )

    messages = _messages_with(chat, "from", "text")
    if not any(
        message.get("type") == "message" or isinstance(message["text"], list)
        for message in messages
    ):
        return None
    own = [message for message in messages if "forwarded_from" not in message]
    left_out(len(messages) - len(own), "forwarded messages", warn)
    return [
        Utterance(
            message["from"] or "Deleted Account",
            "".join(
                map(
                    words,
                    message["text"] if isinstance(message["text"], list) else [message["text"]],
                )
            ),
            moment(message.get("date_unixtime") or message.get("date")),
        )
        for message in own
    ]


def _slack(chat: Json, _warn: Warn) -> list[Utterance] | None:
    """Only some of a person's messages carry their name.

    One with a subtype is mostly a notice, or a bot's.
    """
    if not (messages := _messages_with(chat, "ts", "user", "text")):
        return None
    profiles = {
        message["user"]: message["user_profile"]
        for message in messages
        if message.get("user_profile")
    }
    namesakes = Counter(profile.get("real_name") for profile in profiles.values())
    found = []
    for message in sorted(messages, key=lambda message: moment(message["ts"]) or 0):
        if message.get("subtype") in (None, "thread_broadcast", "file_share", "me_message"):
            profile = profiles.get(message["user"], {})
            names = [
                *filter(None, map(profile.get, ("real_name", "display_name", "name"))),
                message["user"],
            ]
            if namesakes[profile.get("real_name")] > 1:
                names.insert(0, f"{names[0]} ({message['user']})")
            # A link or a mention.
            text = re.sub(r"<(?:[^<>|]*\|)?([^<>]*)>", r"\1", message["text"] or "")
            found.append(
                Utterance(names[0], html.unescape(text), moment(message["ts"]), tuple(names[1:]))
            )
    return found


def _discord(chat: Json, _warn: Warn) -> list[Utterance] | None:
    """As DiscordChatExporter writes it."""
    if not _has(chat, "guild", "channel"):
        return None
    return [
        Utterance(
            m["author"]["name"],
            m["content"],
            moment(m["timestamp"]),
            (m["author"].get("nickname") or "",),
        )
        for m in _messages_with(chat, "author", "content", "timestamp")
        if m.get("type", "Default") in ("Default", "Reply")
    ]


_READERS: tuple[_Reader, ...] = (_chatgpt, _messenger, _telegram, _slack, _discord)


def read_export(value: Json, warn: Warn, *, is_expected: bool = True) -> list[Utterance]:
    """Of every chat, wherever it is nested.

    A list that is not expected to be one is, if the user speaks in it.
    """
    for reader in _READERS:
        if (found := reader(value, warn)) is not None:
            return found
    if isinstance(value, dict):
        return [
            one
            for key, inner in value.items()
            for one in read_export(inner, warn, is_expected=key == "messages")
        ]
    if not isinstance(value, list):
        return []
    spoken = [item for item in value if _is_a_message(item)]
    has_user = any(str(_speaker(item)).casefold() in USER_ROLES for item in spoken)
    if has_user or (is_expected and spoken and len(spoken) == len(value)):
        return list(map(_utterance, spoken))
    return [one for item in value for one in read_export(item, warn, is_expected=False)]


def _is_a_message(item: Json) -> bool:
    """As models' APIs and agent frameworks write one, with a role or a speaker and a content."""
    return (
        bool(_speaker(item)) and "messages" not in item and any(key in item for key in _TEXT_KEYS)
    )


def _utterance(message: dict[str, Json]) -> Utterance:
    """Several people may have the user's role, each with a `name`."""
    role = str(_speaker(message))
    if role.casefold() in USER_ROLES and (name := message.get("name")):
        return Utterance(name, _said(message), _time(message), aliases=(role,))
    return Utterance(role, _said(message), _time(message))


def _speaker(message: Json) -> str | None:
    given = (
        next(filter(None, map(message.get, _SPEAKER_KEYS)), None)
        if isinstance(message, dict)
        else None
    )
    if isinstance(given, dict):
        return text_of(given.get("role") or given.get("name"))
    return None if given is None else str(given)


def _said(part: Json) -> str:
    """Only text parts: a tool's result or an image may also come under the user's role."""
    if isinstance(part, list):
        texts = [
            item
            for item in part
            if not isinstance(item, dict) or item.get("type", "text") in ("text", "input_text")
        ]
        return "\n".join(map(_said, texts))
    if isinstance(part, dict):
        return _said(next(filter(None, map(part.get, _TEXT_KEYS)), ""))
    return part if isinstance(part, str) else ""


def _time(message: dict[str, Json]) -> float | None:
    return next(filter(None, (moment(message.get(key)) for key in _TIME_KEYS)), None)
