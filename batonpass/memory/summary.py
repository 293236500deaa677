"""What is kept of a conversation's oldest turns. It needs no model."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from batonpass.memory.transcript import said_in
from batonpass.memory.words import sentences, stems
from batonpass.protocol.past import Entry
from batonpass.protocol.plan import Dialogue
from batonpass.protocol.values import gist, hide, text_of

_KEPT_SENTENCES, _READ_CHARACTERS = 60, 5000


class _Sentence(NamedTuple):
    weight: float
    place: tuple[int, int]
    role: str
    text: str


@dataclass
class Summary:
    """The sentences that brought most that was new, as of each entry.

    Names of things, such as ids, count treble.
    """

    _seen: set[str] = field(default_factory=set)
    _best: list[list[_Sentence]] = field(default_factory=lambda: [[]])

    def before(self, end: int, entries: Sequence[Entry], dialogue: Dialogue) -> list[_Sentence]:
        for at in range(len(self._best) - 1, end):
            texts = [
                (said.role, text)
                for said in said_in(entries[at], dialogue)
                for text in sentences(text_of(hide(said.value))[:_READ_CHARACTERS])
            ]
            new = [
                _Sentence(self._weigh(role, text), (at, n), role, gist(text, 300))
                for n, (role, text) in enumerate(texts)
            ]
            ranked = sorted([*self._best[-1], *new], key=lambda sentence: -sentence.weight)
            self._best.append(
                [sentence for sentence in ranked[:_KEPT_SENTENCES] if sentence.weight]
            )
        return self._best[end]

    def _weigh(self, role: str, text: str) -> float:
        words = set(stems(text))
        new = words - self._seen
        self._seen |= new
        news = sum(1 if word.isalpha() or len(word) < 4 else 3 for word in new)
        return news / math.sqrt(len(words) + 1) * (2 if role == "user" else 1)
