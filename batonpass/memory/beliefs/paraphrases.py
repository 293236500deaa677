"""Which free preferences say the same thing in almost the same words.

Joining two preferences would lose one, and no measure of similarity tells a rewording from a neighbour. So two texts
are joined only if they take the same side, and all that differs between them is how strongly they take it.
"""

import re
from collections.abc import Iterable

from batonpass.memory.words import located, stem, words

_AGAINST = frozenset(map(stem, words("not no never without dislike hate avoid aversion refuse despise cannot")))
_FILLER = _AGAINST | frozenset(
    map(
        stem,
        words("i m am a an the do can stand of like love enjoy prefer fan big really strongly much please actually"),
    )
)


def stance(text: str) -> tuple[bool, tuple[str, ...]]:
    """Whether a text is against something, and what."""
    spelt = [stem(token) for token, _, _ in located(re.sub(r"(?:ca)?n['\u2019]t\b", " not", text.lower()))]
    against = sum(token in _AGAINST for token in spelt) % 2 == 1
    return against, tuple(token for token in spelt if token not in _FILLER and token not in ".,!;'")


def rewordings(texts: Iterable[str]) -> dict[str, str]:
    """Maps each text to the first, in alphabetical order, of those that say the same."""
    first: dict[object, str] = {}
    return {text: first.setdefault(said if (said := stance(text))[1] else text, text) for text in sorted(set(texts))}
