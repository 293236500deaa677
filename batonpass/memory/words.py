"""Text as memory compares it: folded, and split into words, stems and sentences."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any

from py_rust_stemmers import SnowballStemmer

# Scripts that put no spaces between words: Thai, Lao, Myanmar, Khmer, kana and Han.
UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
# Vowel signs belong to their word.
_LETTER = rf"(?:[^\W_{UNSPACED}]|[\u0300-\u036f\u0900-\u0963\u0970-\u0dff])"
_WORD = re.compile(rf"[{UNSPACED}]+|{_LETTER}+(?:'{_LETTER}+)*")
# Korean joins its particles to a word, so each syllable stands alone too.
_ALONE = rf"[{UNSPACED}\uac00-\ud7a3]"
# A syllable spelt in Korean letters, a character that stands alone, a word, or a sign.
_TOKEN = re.compile(
    rf"[\u1100-\u1112][\u1161-\u11c2]+|{_ALONE}[\u3099\u309a]?"
    rf"|(?:[^\W_{UNSPACED}\uac00-\ud7a3\u1100-\u11ff]|[\u0300-\u036f\u0900-\u0963\u0970-\u0dff\u00ad\u200b-\u200d\u2060])+"
    r"|[^\s_\u2010-\u2014-]"
)
_ARABIC_ARTICLE = re.compile("^[\u0648\u0641]?(?:[\u0628\u0643]?\u0627\u0644|\u0644\u0644)(?=..)")
_ASCII_WORD = re.compile(r"[a-z0-9]+(?:'[a-z0-9]+)*")
# Drops invisible characters, and makes quotation marks and dashes plain.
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
    a about after again all also am an and any are as at be because been before being both but by
    can could did do does doing during each for from had has have having he her here hers herself
    him himself his how i i'd i'll i'm i've if in into is it it's its just me my myself of on or our
    ours she should so some such than that that's the their theirs them then there these they this
    those through to too us very was we were what when where which while who whom whose why will
    with would you you're your yours
"""
COMMON = frozenset(_COMMON.split())
_END_OF_PHRASE = ""  # A key in the trie of `Phrases`. No token is empty.
_stemmer = SnowballStemmer("english")


def fold(text: str) -> str:
    """One spelling for text that a reader takes for the same."""
    plain = text if text.isascii() else unicodedata.normalize("NFKC", text).translate(_FOLDED)
    return " ".join(plain.casefold().split())


def words(text: str) -> list[str]:
    """A text's words, folded. In a script without spaces, each pair of characters is a word."""
    if text.isascii():  # The same words, several times faster.
        return _ASCII_WORD.findall(text.lower())
    found = []
    for word in _WORD.findall(fold(text)):
        if len(word) > 1 and re.match(f"[{UNSPACED}]", word):
            found += [word[at : at + 2] for at in range(len(word) - 1)]
        else:
            found.append(word)
    return found


@lru_cache(maxsize=100_000)
def stem(word: str) -> str:
    """A word's English stem, without accents."""
    bare = "".join(c for c in unicodedata.normalize("NFKD", word) if not "\u0300" <= c <= "\u036f")
    return str(_stemmer.stem_word(bare))


def stems(text: str) -> list[str]:
    """The stems of a text's words, leaving out common words."""
    return [stem(word) for word in words(text) if word not in COMMON]


def sentences(text: str) -> list[str]:
    return [part.strip() for part in _SENTENCE_END.split(text) if part.strip()]


@lru_cache(maxsize=100_000)
def _spelling(token: str) -> str:
    # Turkish has a dotted and a dotless i.
    plain = fold(token).replace("i\u0307", "i").replace("\u0131", "i")
    return _ARABIC_ARTICLE.sub("", plain)


def located(text: str) -> Iterator[tuple[str, int, int]]:
    """Each word and punctuation mark, spelt as it is compared, with its start and end.

    Spaces, hyphens and underscores only separate tokens.
    """
    for match in _TOKEN.finditer(text):
        if spelling := _spelling(match[0]):
            yield spelling, *match.span()


class Phrases:
    """Finds any number of phrases, as whole words, in one pass over a text."""

    def __init__(self, phrases: Iterable[str]) -> None:
        self._trie: dict[str, Any] = {}  # Keyed by token.
        self.longest = 0  # In tokens.
        for phrase in phrases:
            tokens = [spelling for spelling, _, _ in located(phrase)]
            if not tokens:
                continue
            node = self._trie
            for token in tokens:
                node = node.setdefault(token, {})
            node[_END_OF_PHRASE] = True
            self.longest = max(self.longest, len(tokens))

    def spans(self, text: str) -> Iterator[tuple[int, int]]:
        """The start and end of each phrase found in a text. Spans may overlap."""
        if not self._trie:
            return
        # The matches under way, each as its node in the trie and its start in the text.
        partial: list[tuple[dict[str, Any], int]] = []
        for token, start, end in located(text):
            if partial or token in self._trie:
                partial.append((self._trie, start))
                partial = [(node[token], at) for node, at in partial if token in node]
                yield from ((at, end) for node, at in partial if _END_OF_PHRASE in node)
