"""The user's own sentences in a conversation: the only evidence that extraction may use."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from batonpass.machine.files import FILE
from batonpass.memory.words import fold, sentences, words
from batonpass.protocol.values import Json, digest, text_of
from batonpass.reading.chats.shapes import chats_in, read_transcript
from batonpass.reading.chats.turns import OTHER_ROLES, ROLES, USER_ROLES, TranscriptError, Utterance
from batonpass.reading.text import Warn, ignore, listed

MAX_SENTENCE = 600
_LONG_MESSAGE = 500  # Characters.

# Code blocks, quoted lines and data URLs.
_PASTED = re.compile(
    r"```.*?(?:```|\Z)|^[ \t]*>.*?$|data:[\w/+-]{1,40};base64,\S+", re.DOTALL | re.MULTILINE
)
_SMALL_TALK = frozenset(
    words(
        "hi hello hey there good morning afternoon evening thanks thank you so much a lot ok okay "
        "yes yeah no sure great cool nice bye goodbye cheers please um uh hmm er well wait how are "
        "is it going today doing i i'm am fine never mind sorry oh right looks sounds"
    )
)


@dataclass(frozen=True)
class Sentence:
    text: str
    # A digest of all that the user said up to here. It stays the same when a chat is sent again
    # with more turns.
    id: str
    at: float | None = None  # If the transcript says.
    in_long_message: bool = False


def user_sentences(
    conversation: Json,
    origin: str = "",
    user: str = "",
    *,
    speaker: str | None = None,
    is_imported: bool = False,
    warn: Warn = ignore,
) -> list[Sentence]:
    """The user's sentences, without small talk, code, quoted replies and those that trail off.

    The user's turns are those of `speaker`, who must appear. Without a `speaker`, they are those
    under the user's id, or under a role such as `User`.
    """
    if conversation in (None, [], {}):
        return []
    if isinstance(conversation, list) and all(isinstance(item, str) for item in conversation):
        conversation = "\n".join(conversation)
    utterances = read_transcript(conversation, [speaker or user], warn)
    # Text before the first name is a title in an imported transcript. In a message it is the user's
    # own words, which may go on to quote our reply under `Agent:`.
    if is_imported and len(utterances) > 1 and utterances[0].speaker is None:
        title, *utterances = utterances
        if words(title.text):
            warn("what stands before the first name is left out")
    found = []
    so_far = origin
    for said in _users_own(utterances, user, speaker):
        is_long = len(said.text) > _LONG_MESSAGE
        for text in sentences(_PASTED.sub("", said.text)):
            so_far = digest(so_far, text)
            is_small_talk = set(words(text)) <= _SMALL_TALK
            trails_off = text.endswith(("...", "…", "--", "—"))
            if is_small_talk or trails_off:
                continue
            for n, part in enumerate(_split_if_long(text)):
                found.append(Sentence(part.strip(), digest(so_far, n), said.at, is_long))
    return found


def _split_if_long(text: str) -> list[str]:
    """Parts of up to `MAX_SENTENCE` characters, split at a space where there is one."""
    return re.findall(rf".{{1,{MAX_SENTENCE}}}(?:\s|$)|.{{{MAX_SENTENCE}}}", text)


def as_conversation(value: Json) -> Json:
    """What a user gave a run, such as a message or a form, as a conversation.

    All of its text counts as the user's own words, unless it holds a chat.
    """
    if isinstance(value, str) or chats_in(value, ignore):
        return value
    return text_of(_without_files(value))


def has_speakers(value: Json, names: Collection[str] = ()) -> bool:
    """Whether a value is a chat rather than one message. `names` are the user's possible names."""
    return any(said.speaker for said in read_transcript(as_conversation(value), names, ignore))


def _without_files(value: Json) -> Json:
    if isinstance(value, dict):
        return None if FILE in value else list(map(_without_files, value.values()))
    if isinstance(value, list):
        return list(map(_without_files, value))
    return value


def _users_own(utterances: Sequence[Utterance], user: str, speaker: str | None) -> list[Utterance]:
    """The user's turns. Raises `TranscriptError` unless it is clear which speaker the user is."""
    # Each speaker's name and aliases, by their folded name.
    names = {
        fold(said.speaker): (said.speaker, *said.aliases) for said in utterances if said.speaker
    }
    has_only_roles = names.keys() <= ROLES
    by_role = {name for name, known in names.items() if USER_ROLES.intersection(map(fold, known))}
    by_name = _speakers_called(speaker or user, names)
    role_is_enough = has_only_roles and by_role
    if speaker and not by_name and not role_is_enough:
        raise TranscriptError(
            f"{speaker!r} never speaks in it, so nothing was learned. {_describe_speakers(names)}"
        )
    candidates = by_name or by_role
    has_unknown_speakers = bool(names.keys() - OTHER_ROLES)
    if len(candidates) > 1 or (not candidates and has_unknown_speakers):
        raise TranscriptError(
            f"the user cannot be told from the other speakers ({len(names)} in all), "
            "so nothing was learned. "
            "Label the user's turns `User:`, or give their name as the speaker"
        )

    def is_the_users(said: Utterance) -> bool:
        return fold(said.speaker) in candidates if said.speaker else has_only_roles

    return [said for said in utterances if is_the_users(said)]


def _speakers_called(wanted: str, names: dict[str, tuple[str, ...]]) -> set[str]:
    """The speakers who have `wanted` as their name or as an alias.

    If nobody has it exactly, signs around a name, such as an emoji or a tilde, are ignored.
    """
    folded = fold(wanted)
    if folded in names:
        return {folded}
    if not wanted:
        return set()
    exact = {name for name, known in names.items() if folded in map(fold, known)}
    if exact or not words(wanted):
        return exact
    return {name for name, known in names.items() if words(wanted) in map(words, known)}


def _describe_speakers(names: dict[str, tuple[str, ...]]) -> str:
    if not names:
        return "No turn has a name before it"
    return f"Its speakers are {listed(repr(known[0]) for known in names.values())}"
