"""Whether a text is English, which is all that the classifiers can read."""

import re
import unicodedata
from collections.abc import Collection, Sequence
from functools import cache
from typing import Any

from batonpass.memory.classifier import WEIGHTS
from batonpass.memory.words import fold, stem, words

# Of the English words that the classifiers and their embedding model learned from.
STEMS = WEIGHTS / "english.txt"
_KNOWN_SHARE = 0.75
_BEFORE_A_SIGNATURE = 4  # Words of English.
_READ = 1000  # Characters of a sentence.
_SURE = 0.5  # Among 140 languages.
_ADDRESS = re.compile(r"@|://|www\.")


@cache
def _identifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)


@cache
def _stems() -> frozenset[str]:
    return frozenset(STEMS.read_text(encoding="utf-8").split())


def _language(sentence: str) -> str | None:
    """By its letters. That takes several words, so there is none for "Stop" or "Thanks"."""
    language, chance = _identifier().classify(fold(sentence[:_READ]))
    return str(language) if chance >= _SURE else None


def looks_english(sentence: str) -> bool:
    return _language(sentence) == "en"


def looks_foreign(sentence: str) -> bool:
    return _language(sentence) not in ("en", None)


def _is_english(sentence: str, name: Collection[str]) -> bool:
    """Addresses, numbers and the writer's name say nothing of the language.

    Nor do a few names among English words.
    """
    tokens = [token for token in sentence[:_READ].split() if not _ADDRESS.search(token)]
    known, unknown, capitalised = 0, 0, 0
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
    """Of a text's sentences and lines.

    An unknown name may stand before them as a greeting, or below as a signature.
    """
    name, english_words = words(writer), 0
    for at, part in enumerate(parts):
        if _is_english(part, name):
            english_words += len(part.split())
            continue
        is_greeting = at == 0 and len(parts) > 1 and part.endswith(",") and part.isascii()
        if not (_is_like_a_name(part) and (is_greeting or english_words >= _BEFORE_A_SIGNATURE)):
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
