"""Whether a text is English, which is all that the classifiers can read."""

import re
from collections.abc import Sequence
from functools import cache
from typing import Any

from batonpass.memory.classifier import WEIGHTS
from batonpass.memory.words import fold, stem, words

STEMS = WEIGHTS / "english.txt"  # Of the English words that the classifiers and their embedding model learned from.
_KNOWN_SHARE = 0.75
_SURE = 0.5  # Among 140 languages.
_ADDRESS = re.compile(r"\S+@\S+|(?:https?://|www\.)\S+")


@cache
def _identifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)


@cache
def _stems() -> frozenset[str]:
    return frozenset(STEMS.read_text(encoding="utf-8").split())


def _language(sentence: str) -> str | None:
    """By its letters. That takes several words, so there is none for "Stop" or "Thanks"."""
    language, chance = _identifier().classify(fold(sentence)[:1000])
    return str(language) if chance >= _SURE else None


def looks_english(sentence: str) -> bool:
    return _language(sentence) == "en"


def looks_foreign(sentence: str) -> bool:
    return _language(sentence) not in ("en", None)


def _is_english(sentence: str) -> bool:
    """A capitalised word after the first may be a name, and so says nothing of the language."""
    first, *rest = _ADDRESS.sub("", sentence).split() or [""]
    plain = " ".join([first, *(word for word in rest if not word.istitle())])
    spelt = [word for word in words(plain) if not any(map(str.isdigit, word))]
    known = [word for word in spelt if word.isascii() and stem(word) in _stems()]
    return len(known) >= _KNOWN_SHARE * len(spelt) or looks_english(sentence)


def is_all_english(parts: Sequence[str]) -> bool:
    """Of a text's sentences and lines. A name may stand before a comma at the top, or anywhere after some English."""
    has_begun = False
    for part in parts:
        is_greeting = part.endswith(",")
        if _is_english(part):
            has_begun = has_begun or not is_greeting
        elif not (_is_like_a_name(part) and (has_begun or is_greeting)):
            return False
    return True


def _is_like_a_name(part: str) -> bool:
    initials = [word[0] for word in part.split() if word[0].isalpha()]
    return all(map(str.isupper, initials)) and not part.isupper() and not part.endswith((".", "!", "?"))
