"""A summary of a conversation's oldest turns, made by picking sentences, with no model."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from batonpass.memory.transcript import said_in
from batonpass.memory.words import sentences, stems
from batonpass.protocol.past import Entry
from batonpass.protocol.plan import Dialogue
from batonpass.protocol.values import gist, hide, text_of

_KEPT_SENTENCES = 60
_READ_CHARACTERS = 5000  # Of each turn.


class _Sentence(NamedTuple):
    weight: float
    place: tuple[int, int]  # The index of its entry, and its own among that entry's sentences.
    role: str
    text: str


@dataclass
class Summary:
    """Picks the sentences of a conversation that brought the most new words."""

    _seen: set[str] = field(default_factory=set)  # Stems.
    # Item n has the best sentences of the first n entries.
    _best: list[list[_Sentence]] = field(default_factory=lambda: [[]])

    def before(self, end: int, entries: Sequence[Entry], dialogue: Dialogue) -> list[_Sentence]:
        """The best sentences of `entries[:end]`, best first. Each entry is read only once."""
        for at in range(len(self._best) - 1, end):
            candidates = [*self._best[-1], *self._sentences(entries[at], at, dialogue)]
            best = sorted(candidates, key=lambda sentence: -sentence.weight)[:_KEPT_SENTENCES]
            self._best.append([sentence for sentence in best if sentence.weight])
        return self._best[end]

    def _sentences(self, entry: Entry, at: int, dialogue: Dialogue) -> list[_Sentence]:
        found: list[_Sentence] = []
        for said in said_in(entry, dialogue):
            for text in sentences(text_of(hide(said.value))[:_READ_CHARACTERS]):
                weight = self._weigh(said.role, text)
                found.append(_Sentence(weight, (at, len(found)), said.role, gist(text, 300)))
        return found

    def _weigh(self, role: str, text: str) -> float:
        """Counts a sentence's new words, against its length, and notes them as seen.

        A word that looks like an id counts treble, and the user's sentences count double.
        """
        words = set(stems(text))
        new = words - self._seen
        self._seen |= new
        novelty = sum(1 if word.isalpha() or len(word) < 4 else 3 for word in new)
        weight = novelty / math.sqrt(len(words) + 1)
        return 2 * weight if role == "user" else weight
