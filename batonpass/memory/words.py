"""Text as memory compares it: folded, and split into words, stems and sentences."""

import re
import unicodedata
from functools import lru_cache

from py_rust_stemmers import SnowballStemmer

# Scripts that put no spaces between words: Thai, Lao, Myanmar, Khmer, kana and Han.
UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
_LETTER = rf"(?:[^\W_{UNSPACED}]|[\u0300-\u036f\u0900-\u0963\u0970-\u0dff])"  # Vowel signs belong to their word.
_WORD = re.compile(rf"[{UNSPACED}]+|{_LETTER}+(?:'{_LETTER}+)*")
_ASCII_WORD = re.compile(r"[a-z0-9]+(?:'[a-z0-9]+)*")
_FOLDED = str.maketrans(
    dict.fromkeys("\u00ad\u200b\u200c\u200d\u2060\ufeff")
    | dict.fromkeys("\u2018\u2019\u02bc", "'")
    | dict.fromkeys("\u201c\u201d", '"')
    | dict.fromkeys("\u2010\u2011\u2013\u2014", "-")
)
_SENTENCE_END = re.compile(
    r"(?<!\b[a-z]\.[a-z]\.)(?<=[.!?])\s+|(?<=[.!?][\"'\u201d\u2019])\s+|(?<=[\u3002\uff01\uff1f])|\n"
)
_COMMON = """
    a about after again all also am an and any are as at be because been before being both but by can could did do
    does doing during each for from had has have having he her here hers herself him himself his how i i'd i'll i'm
    i've if in into is it it's its just me my myself of on or our ours she should so some such than that that's the
    their theirs them then there these they this those through to too us very was we were what when where which while
    who whom whose why will with would you you're your yours
"""
COMMON = frozenset(_COMMON.split())
_stemmer = SnowballStemmer("english")


def fold(text: str) -> str:
    """One spelling for text that a reader takes for the same."""
    plain = text if text.isascii() else unicodedata.normalize("NFKC", text).translate(_FOLDED)
    return " ".join(plain.casefold().split())


def words(text: str) -> list[str]:
    """Where a script has no spaces, each pair of characters counts as a word."""
    if text.isascii():  # The same words, several times faster.
        return _ASCII_WORD.findall(text.lower())
    found = []
    for word in _WORD.findall(fold(text)):
        unspaced = len(word) > 1 and re.match(f"[{UNSPACED}]", word)
        found += [word[at : at + 2] for at in range(len(word) - 1)] if unspaced else [word]
    return found


@lru_cache(maxsize=100_000)
def stem(word: str) -> str:
    bare = "".join(c for c in unicodedata.normalize("NFKD", word) if not "\u0300" <= c <= "\u036f")
    return str(_stemmer.stem_word(bare))


def stems(text: str) -> list[str]:
    """Of the words that carry meaning."""
    return [stem(word) for word in words(text) if word not in COMMON]


def sentences(text: str) -> list[str]:
    return [part.strip() for part in _SENTENCE_END.split(text) if part.strip()]


def phrase_pattern(phrase: str) -> str:
    """Matches a phrase as whole words, whatever the spaces or hyphens between them."""
    parts = [re.escape(part) for part in re.split(r"[\s-]+", phrase) if part] or [re.escape(phrase)]
    before = f"(?<!{_LETTER})" if re.match(_LETTER, phrase) else ""
    after = f"(?!{_LETTER})" if re.match(_LETTER, phrase[-1:]) else ""
    return before + r"[\s-]+".join(parts) + after
