"""The terms by which a text is found.

They are its words' stems and, in scripts that join words together, the parts of its words.
"""

import re
import zlib
from itertools import pairwise

import numpy as np
from py_rust_stemmers import SnowballStemmer

from batonpass.memory.words import COMMON, stem, words

VERSION = 2  # Raise it when a text's terms change, and the stored ones are made again.
_HANGUL = re.compile("[\uac00-\ud7a3]+")
_HAN = re.compile("[\u3400-\u9fff]")
_HEBREW_PREFIXED = re.compile("^[\u05d1\u05d4\u05d5\u05db\u05dc\u05de\u05e9](?=...)")
_STEMMERS = {
    re.compile("[\u0370-\u03ff]"): SnowballStemmer("greek"),
    re.compile("[\u0400-\u04ff]"): SnowballStemmer("russian"),
    re.compile("[\u0600-\u06ff]"): SnowballStemmer("arabic"),
    re.compile("[\u0b80-\u0bff]"): SnowballStemmer("tamil"),
}


def _parts(word: str) -> list[str]:
    """What a word shares with its other forms, where the English stemmer cannot tell."""
    # A particle follows its noun with no space, as a unit follows its number.
    if runs := _HANGUL.findall(word):
        pairs = [first + second for run in runs for first, second in pairwise(run)]
        return [*pairs, *(run[0] for run in runs), *filter(None, _HANGUL.split(word))]
    if characters := _HAN.findall(word):  # One alone can be a word.
        return characters
    if _HEBREW_PREFIXED.match(word):
        once = word[1:]
        return [once, _HEBREW_PREFIXED.sub("", once)]
    return [
        str(stemmer.stem_word(word)) for script, stemmer in _STEMMERS.items() if script.match(word)
    ]


def terms_of(text: str) -> list[int]:
    """The hashes of a text's terms, in order."""
    found: list[str] = []
    for word in words(text):
        if word not in COMMON:
            parts = [] if word.isascii() else _parts(word)
            found += dict.fromkeys(map(stem, [word, *parts]))
    return [zlib.crc32(term.encode()) for term in found]


def packed_terms(text: str) -> bytes:
    """A text's terms in the form in which they are stored."""
    return np.array(terms_of(text), np.uint32).tobytes()
