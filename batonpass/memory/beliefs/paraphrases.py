"""Which free preferences say the same thing in almost the same words.

Joining two preferences would lose one, and no measure of similarity tells a rewording from a
neighbour. So two texts are joined only if they take the same side, and all that differs between
them is how strongly they take it.
"""

import re
from functools import lru_cache

from batonpass.memory.words import located, stem, words

_AGAINST = frozenset(
    map(stem, words("not no never without dislike hate avoid aversion refuse despise cannot"))
)
_FILLER = _AGAINST | frozenset(
    map(
        stem,
        words(
            "i m am a an the do can stand of like love enjoy prefer fan big really strongly much please actually"
        ),
    )
)


def stance(text: str) -> tuple[bool, tuple[str, ...]]:
    """Whether a text is against something, and what."""
    spelt = [
        stem(token)
        for token, _, _ in located(re.sub(r"(?:ca)?n['\u2019]t\b", " not", text.lower()))
    ]
    against = sum(token in _AGAINST for token in spelt) % 2 == 1
    return against, tuple(token for token in spelt if token not in _FILLER and token not in ".,!;'")


@lru_cache(maxsize=50_000)
def sides(text: str) -> tuple[str, str]:
    """A name that a text shares with its rewordings, and the name of its opposite."""
    against, matter = stance(text)
    return (
        (f"{against} {' '.join(matter)}", f"{not against} {' '.join(matter)}")
        if matter
        else (text, "")
    )
