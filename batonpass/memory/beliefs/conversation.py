"""The user's own sentences in a conversation, which are the only evidence that extraction may use."""

import re
from dataclasses import dataclass

from batonpass.memory.words import sentences, words
from batonpass.protocol.values import Json, digest, text_of

MAX_SENTENCE = 600
_USERS = ("user", "human", "customer", "client", "me")
_OTHERS = ("assistant", "ai", "agent", "bot", "chatbot", "system", "tool", "support", "model", "document", "retrieved")
_LABEL = re.compile(
    rf"(?:^[ \t>#*\[-]*({'|'.join(_USERS + _OTHERS)})|(?<=[.!?] )(?-i:(User|Assistant)))[*\]]*[ \t]*:[* \t]*",
    re.IGNORECASE | re.MULTILINE,
)
_PASTED = re.compile(r"```.*?(?:```|\Z)|^[ \t]*>.*?$", re.DOTALL | re.MULTILINE)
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
    id: str  # A digest of all that the user said up to here, so it is the same when a chat is sent again, longer.


def user_turns(conversation: Json) -> list[str]:
    """From text with `User:` and `Assistant:` labels, from a list of `role` and `content`, or else all of it."""
    if isinstance(conversation, list) and all(isinstance(turn, dict) and "role" in turn for turn in conversation):
        return [text_of(turn.get("content")) for turn in conversation if str(turn["role"]).lower() in _USERS]
    text = text_of(conversation).replace("\r\n", "\n").replace("\r", "\n")
    labels = list(_LABEL.finditer(text))
    ends = [label.start() for label in labels] + [len(text)]
    spoken = [
        text[label.end() : end]
        for label, end in zip(labels, ends[1:], strict=True)
        if (label[1] or label[2]).lower() in _USERS
    ]
    return [text[: ends[0]], *spoken]


def user_sentences(conversation: Json, origin: str = "") -> list[Sentence]:
    """Without small talk, code, quoted replies and sentences that trail off."""
    found, so_far = [], origin
    for turn in user_turns(conversation):
        for text in sentences(_PASTED.sub("", turn)):
            so_far = digest(so_far, text)
            if not set(words(text)) <= _SMALL_TALK and not text.endswith(("...", "…", "--", "—")):
                parts = re.findall(rf".{{1,{MAX_SENTENCE}}}(?:\s|$)|.{{{MAX_SENTENCE}}}", text)
                found += [Sentence(part.strip(), digest(so_far, n)) for n, part in enumerate(parts)]
    return found
