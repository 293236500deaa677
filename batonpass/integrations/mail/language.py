"""Whether a text is English, which is all that the classifiers can read."""

import re
import unicodedata
from collections.abc import Collection, Sequence
from functools import cache
from typing import Any

from batonpass.memory.classifier import WEIGHTS
from batonpass.memory.words import fold, stem, words

# The stems of the English words that the classifiers and their embedding model learned from.
STEMS = WEIGHTS / "english.txt"
_KNOWN_SHARE = 0.75  # A sentence is English if this share of its words is known.
_BEFORE_A_SIGNATURE = 4  # How many English words must come before a name is a signature.
_MAX_CHARACTERS = 1000  # How much of a sentence is read.
_SURE = 0.5  # The probability that a language needs, among 140.
_ADDRESS = re.compile(r"@|://|www\.")


@cache
def _identifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)


@cache
def _stems() -> frozenset[str]:
    return frozenset(STEMS.read_text(encoding="utf-8").split())


def _language(sentence: str) -> str | None:
    """The language that the letters suggest. That takes several words: "Stop" gives None."""
    language, chance = _identifier().classify(fold(sentence[:_MAX_CHARACTERS]))
    return str(language) if chance >= _SURE else None


def looks_english(sentence: str) -> bool:
    return _language(sentence) == "en"


def looks_foreign(sentence: str) -> bool:
    return _language(sentence) not in ("en", None)


def _is_english(sentence: str, name: Collection[str]) -> bool:
    """Whether most of a sentence's words are known, or its letters look English.

    Addresses, numbers and the writer's name say nothing of the language, and nor do a few names
    among English words.
    """
    tokens = [token for token in sentence[:_MAX_CHARACTERS].split() if not _ADDRESS.search(token)]
    known = unknown = capitalised = 0
    for at, token in enumerate(tokens):
        for word in words(token):
            if word in name or any(map(str.isdigit, word)):
                continue
            if word.isascii() and stem(word) in _stems():
                known += 1
            elif at and token.istitle():
                capitalised += 1
            else:
                unknown += 1
    unknown += max(capitalised - known, 0)
    return known >= _KNOWN_SHARE * (known + unknown) or looks_english(sentence)


def is_all_english(parts: Sequence[str], writer: str = "") -> bool:
    """Whether all of a text's sentences and lines are English.

    An unknown name may stand before them as a greeting, or below as a signature.
    """
    name = words(writer)
    english_words = 0
    for at, part in enumerate(parts):
        if _is_english(part, name):
            english_words += len(part.split())
            continue
        is_greeting = at == 0 and len(parts) > 1 and part.endswith(",") and part.isascii()
        may_be_a_name = is_greeting or english_words >= _BEFORE_A_SIGNATURE
        if not (may_be_a_name and _is_like_a_name(part)):
            return False
    return True


def _is_like_a_name(part: str) -> bool:
    initials = [word[0] for word in part.split() if word[0].isalpha()]
    is_latin = all(unicodedata.name(initial, "").startswith("LATIN") for initial in initials)
    return (
        is_latin
        and all(map(str.isupper, initials))
        and not part.isupper()
        and not part.endswith((".", "!", "?"))
    )
