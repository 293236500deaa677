"""Which free preferences say the same thing in other words."""

import re
from collections.abc import Mapping

import numpy as np

from batonpass.memory.embedding import Vectors
from batonpass.memory.words import fold, stems

# No cut-off alone tells a rewording from a neighbour, and joining two preferences would lose one. So texts must
# be close, take the same side, and not each name something that the other lacks, unless they are very close.
CLOSE, VERY_CLOSE = 0.7, 0.92
_AGAINST = re.compile(r"\b(not|no|never|without|dislik\w*|hate\w*|avoid\w*|avers\w*|refus\w*|despis\w*|cannot)\b|n't\b")
_STANCE = frozenset(
    stems(
        "like love enjoy prefer preference want fan favourite favorite keen really strongly much always rather please "
        "not no never without dislike hate avoid aversion refuse despise cannot can't don't won't stand big strong"
    )
)


def _side(text: str) -> tuple[bool, list[str]]:
    return bool(_AGAINST.search(fold(text))), re.findall(r"\d+", text)


def _alike(first: str, second: str, similarity: float) -> bool:
    one, other = ([stem for stem in stems(text) if stem not in _STANCE] for text in (first, second))
    if _side(first) != _side(second):
        return False
    if re.search(r"\b(over|than|to|not|instead)\b", f"{first} {second}") and set(one) == set(other) and one != other:
        return False  # "tea over coffee" is not "coffee over tea".
    return set(one) == set(other) or similarity >= VERY_CLOSE


def rewordings(vectors: Mapping[str, Vectors]) -> dict[str, str]:
    """Maps each text to the first, in alphabetical order, of those that it is linked to."""
    texts = sorted(vectors)
    first = list(range(len(texts)))

    def root(at: int) -> int:
        while first[at] != at:
            at = first[at]
        return at

    matrix = np.array([vectors[text] for text in texts])
    for at, text in enumerate(texts[1:], 1):
        similarities = matrix[:at] @ matrix[at]
        for other in np.flatnonzero(similarities >= CLOSE):
            if _alike(text, texts[other], similarities[other]):
                low, high = sorted((root(at), root(int(other))))
                first[high] = low
    return {text: texts[root(at)] for at, text in enumerate(texts)}
