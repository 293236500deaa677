"""Which free preferences say the same thing in almost the same words.

Joining two preferences would lose one, and no measure of similarity tells a rewording from a
neighbour. So two texts are joined only if they take the same side, and all that differs between
them is how strongly they take it.
"""

import re
from functools import lru_cache

from batonpass.memory.words import located, stem, words

_AGAINST_WORDS = "not no never without dislike hate avoid aversion refuse despise cannot"
_FILLER_WORDS = (
    "i m am a an the do can stand of like love enjoy prefer fan big really strongly much please "
    "actually"
)
_AGAINST = frozenset(map(stem, words(_AGAINST_WORDS)))
_FILLER = _AGAINST | frozenset(map(stem, words(_FILLER_WORDS)))


def stance(text: str) -> tuple[bool, tuple[str, ...]]:
    """Whether a text is against something, and the stems that say what."""
    uncontracted = re.sub(r"(?:ca)?n['\u2019]t\b", " not", text.lower())
    tokens = [stem(token) for token, _, _ in located(uncontracted)]
    against = sum(token in _AGAINST for token in tokens) % 2 == 1
    subject = tuple(token for token in tokens if token not in _FILLER and token not in ".,!;'")
    return against, subject


@lru_cache(maxsize=50_000)
def sides(text: str) -> tuple[str, str]:
    """A name that a text shares with its rewordings, and the name of its opposite."""
    against, subject = stance(text)
    if not subject:
        return text, ""
    joined = " ".join(subject)
    return f"{against} {joined}", f"{not against} {joined}"
