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
    """A chat's messages that have all these keys. The others are notices, such as of a call."""
    messages = chat.get("messages") if isinstance(chat, dict) else chat
    if not isinstance(messages, list):
        return []
    return [message for message in messages if _has(message, *keys)]


def left_out(count: int, what: str, warn: Warn) -> None:
    if count:
        warn(f"{what} are left out, and there are {count:,}")


def _chatgpt(chat: Json, warn: Warn) -> list[Utterance] | None:
    if not _has(chat, "mapping") or not isinstance(chat["mapping"], dict):
        return None
    nodes = chat["mapping"]
    shown = _current_branch(nodes, chat.get("current_node"))
    left_out(len(nodes) - len(shown), "messages that were edited or answered again", warn)
    found = []
    for id in shown:
        message = nodes[id].get("message")
        if not message:
            continue
        if (message.get("metadata") or {}).get("is_visually_hidden_from_conversation"):
            continue
        parts = message["content"].get("parts") or []
        text = "\n".join(part for part in parts if isinstance(part, str))
        at = moment(message.get("create_time") or chat.get("create_time"))
        found.append(Utterance(message["author"]["role"], text, at))
    return found


def _current_branch(nodes: dict[str, Json], current: Json) -> list[str]:
    """The ids of the messages that ChatGPT last showed, oldest first.

    Its conversation is a tree, in which each edit of a message begins a branch.
    """
    if current not in nodes or not any(node.get("parent") for node in nodes.values()):
        return list(nodes)
    branch = [current]
    parent = nodes[current].get("parent")
    while parent in nodes and len(branch) < len(nodes):
        branch.append(parent)
        parent = nodes[parent].get("parent")
    return branch[::-1]


def _messenger(chat: Json, warn: Warn) -> list[Utterance] | None:
    """Reads Messenger's export, and Instagram's, which is the same.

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
    messages = _messages_with(chat, "sender_name")
    if not messages:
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
            _telegram_text(message["text"]),
            moment(message.get("date_unixtime") or message.get("date")),
        )
        for message in own
    ]


def _telegram_text(text: Json) -> str:
    """The writer's own words. A text with any formatting is a list of its pieces."""
    pieces = text if isinstance(text, list) else [text]
    words = []
    for piece in pieces:
        if isinstance(piece, str):
            words.append(piece)
        elif piece.get("type") in {"blockquote", "pre"}:
            words.append("\n")
        elif piece.get("type") != "strikethrough":
            words.append(piece.get("text", ""))
    return "".join(words)


def _slack(chat: Json, _warn: Warn) -> list[Utterance] | None:
    messages = _messages_with(chat, "ts", "user", "text")
    if not messages:
        return None
    # Only some of a person's messages carry their name.
    profiles = {
        message["user"]: message["user_profile"]
        for message in messages
        if message.get("user_profile")
    }
    namesakes = Counter(profile.get("real_name") for profile in profiles.values())
    found = []
    for message in sorted(messages, key=lambda message: moment(message["ts"]) or 0):
        if message.get("subtype") not in (None, "thread_broadcast", "file_share", "me_message"):
            continue  # A notice, or a bot's message.
        profile = profiles.get(message["user"], {})
        names = [profile[key] for key in ("real_name", "display_name", "name") if profile.get(key)]
        names.append(message["user"])
        if namesakes[profile.get("real_name")] > 1:
            names.insert(0, f"{names[0]} ({message['user']})")
        # Of a link or a mention, keep what is shown.
        text = re.sub(r"<(?:[^<>|]*\|)?([^<>]*)>", r"\1", message["text"] or "")
        speaker, *aliases = names
        found.append(Utterance(speaker, html.unescape(text), moment(message["ts"]), tuple(aliases)))
    return found


def _discord(chat: Json, _warn: Warn) -> list[Utterance] | None:
    """Reads what DiscordChatExporter writes."""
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
    """The turns of every chat in `value`, however deeply it is nested.

    A list is a chat if the user speaks in it, or if a chat `is_expected` there and the list holds
    only messages.
    """
    for reader in _READERS:
        if (found := reader(value, warn)) is not None:
            return found
    if isinstance(value, dict):
        nested = []
        for key, inner in value.items():
            nested += read_export(inner, warn, is_expected=key == "messages")
        return nested
    if not isinstance(value, list):
        return []
    spoken = [item for item in value if _is_a_message(item)]
    has_user = any(str(_speaker(item)).casefold() in USER_ROLES for item in spoken)
    if has_user or (is_expected and spoken and len(spoken) == len(value)):
        return list(map(_utterance, spoken))
    return [one for item in value for one in read_export(item, warn, is_expected=False)]


def _is_a_message(item: Json) -> bool:
    """Whether an item has a speaker and a content, as in models' APIs and agent frameworks."""
    return (
        bool(_speaker(item)) and "messages" not in item and any(key in item for key in _TEXT_KEYS)
    )


def _utterance(message: dict[str, Json]) -> Utterance:
    role = str(_speaker(message))
    name = message.get("name")
    if name and role.casefold() in USER_ROLES:  # Several people may have the user's role.
        return Utterance(name, _said(message), _time(message), aliases=(role,))
    return Utterance(role, _said(message), _time(message))


def _first_value(message: dict[str, Json], keys: tuple[str, ...]) -> Json:
    return next((message[key] for key in keys if message.get(key)), None)


def _speaker(message: Json) -> str | None:
    if not isinstance(message, dict):
        return None
    given = _first_value(message, _SPEAKER_KEYS)
    if isinstance(given, dict):
        return text_of(given.get("role") or given.get("name"))
    return None if given is None else str(given)


def _said(part: Json) -> str:
    """A message's text alone: a tool's result or an image may also come under the user's role."""
    if isinstance(part, list):
        texts = [
            item
            for item in part
            if not isinstance(item, dict) or item.get("type", "text") in ("text", "input_text")
        ]
        return "\n".join(map(_said, texts))
    if isinstance(part, dict):
        return _said(_first_value(part, _TEXT_KEYS))
    return part if isinstance(part, str) else ""


def _time(message: dict[str, Json]) -> float | None:
    return next(filter(None, (moment(message.get(key)) for key in _TIME_KEYS)), None)
