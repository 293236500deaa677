"""The user's own sentences in a conversation, which are the only evidence that extraction may use."""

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

_PASTED = re.compile(
    r"```.*?(?:```|\Z)|^[ \t]*>.*?$|data:[\w/+-]{1,40};base64,\S+", re.DOTALL | re.MULTILINE
)
_SMALL_TALK = frozenset(
    words(
        "hi hello hey there good morning afternoon evening thanks thank you so much a lot ok okay yes yeah no sure "
        "great cool nice bye goodbye cheers please um uh hmm er well wait how are is it going today doing i i'm am "
        "fine never mind sorry oh right looks sounds"
    )
)


@dataclass(frozen=True)
class Sentence:
    text: str
    # A digest of all that the user said up to here, so it is the same when a chat is sent again,
    # longer.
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
    """Without small talk, code, quoted replies and sentences that trail off.

    The user's turns are those of `speaker`, who must appear, or else those under their id or a role
    such as `User`.
    """
    if conversation in (None, [], {}):
        return []
    if isinstance(conversation, list) and all(isinstance(item, str) for item in conversation):
        conversation = "\n".join(conversation)
    utterances = read_transcript(conversation, [speaker or user], warn)
    # A message may quote our reply under `Agent:` after its own words. Above an imported transcript
    # stands its title.
    if is_imported and len(utterances) > 1 and utterances[0].speaker is None:
        title, *utterances = utterances
        if words(title.text):
            warn("what stands before the first name is left out")
    found, so_far = [], origin
    for said in _users_own(utterances, user, speaker):
        is_long = len(said.text) > _LONG_MESSAGE
        for text in sentences(_PASTED.sub("", said.text)):
            so_far = digest(so_far, text)
            if not set(words(text)) <= _SMALL_TALK and not text.endswith(("...", "…", "--", "—")):
                parts = re.findall(rf".{{1,{MAX_SENTENCE}}}(?:\s|$)|.{{{MAX_SENTENCE}}}", text)
                found += [
                    Sentence(part.strip(), digest(so_far, n), said.at, is_long)
                    for n, part in enumerate(parts)
                ]
    return found


def as_conversation(value: Json) -> Json:
    """What a user gave a run, such as a message or a form, is all their own words, unless it holds
    a chat.
    """
    if isinstance(value, str) or chats_in(value, ignore):
        return value
    return text_of(_without_files(value))


def has_speakers(value: Json, names: Collection[str] = ()) -> bool:
    """Whether it is a chat, and not one message. `names` are those that the user may have."""
    return any(said.speaker for said in read_transcript(as_conversation(value), names, ignore))


def _without_files(value: Json) -> Json:
    if isinstance(value, dict):
        return None if FILE in value else list(map(_without_files, value.values()))
    return list(map(_without_files, value)) if isinstance(value, list) else value


def _users_own(utterances: Sequence[Utterance], user: str, speaker: str | None) -> list[Utterance]:
    names = {
        fold(said.speaker): (said.speaker, *said.aliases) for said in utterances if said.speaker
    }
    has_only_roles = names.keys() <= ROLES
    by_role = {name for name, known in names.items() if USER_ROLES.intersection(map(fold, known))}
    theirs = _called(speaker or user, names)
    if not theirs and speaker and not (has_only_roles and by_role):
        raise TranscriptError(
            f"{speaker!r} never speaks in it, so nothing was learned. {_who_does(names)}"
        )
    theirs = theirs or by_role
    if len(theirs) > 1 or (not theirs and names.keys() - OTHER_ROLES):
        raise TranscriptError(
            f"the user cannot be told from the other speakers ({len(names)} in all), so nothing was learned. "
            "Label the user's turns `User:`, or give their name as the speaker"
        )
    return [
        said
        for said in utterances
        if (fold(said.speaker) in theirs if said.speaker else has_only_roles)
    ]


def _called(wanted: str, names: dict[str, tuple[str, ...]]) -> set[str]:
    """Those who have a name.

    Signs around it, such as an emoji or a tilde, count only if somebody has it exactly.
    """
    if fold(wanted) in names:
        return {fold(wanted)}
    if exact := {
        name for name, known in names.items() if wanted and fold(wanted) in map(fold, known)
    }:
        return exact
    return {
        name
        for name, known in names.items()
        if words(wanted) and words(wanted) in map(words, known)
    }


def _who_does(names: dict[str, tuple[str, ...]]) -> str:
    return (
        f"Its speakers are {listed(repr(known[0]) for known in names.values())}"
        if names
        else "No turn has a name before it"
    )
