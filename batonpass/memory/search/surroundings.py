"""Scoring a candidate by the texts around it, without which a short message means little.

Distance in a thread is counted in words, so one long turn and the same words in a burst of messages
are treated alike.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batonpass.memory.embedding import Vectors

Scores = NDArray[np.float64]

_BLENDED = 4  # Texts on each side.
# Distances, in words that carry meaning. Over such a distance, a text's weight falls to 1/e.
NEAR = 20
FAR = 100
_APART = 100 * FAR  # Between threads.
_TINY = 1e-9


class Surroundings:
    """Candidates laid out along their threads.

    Every array, given or returned, is in the candidates' own order.
    """

    def __init__(self, rows: Sequence[Any], lengths: Scores) -> None:
        places = [(row.scope, row.thread, row.position) for row in rows]
        self._order = np.array(sorted(range(len(rows)), key=places.__getitem__))
        self._lengths = lengths
        self._starts = np.zeros(len(rows))
        usual_length = lengths.mean() + 1
        end = 0.0
        last_thread = None
        last_position = 0
        for at in self._order:
            scope, thread, position = places[at]
            if thread and last_thread == (scope, thread):
                # Leave room for the texts in between, which are not candidates.
                skipped = max(position - last_position - 1, 0)
                self._starts[at] = end + usual_length * skipped
            else:
                self._starts[at] = end + _APART
            end = float(self._starts[at] + lengths[at] + 1)
            last_thread = (scope, thread)
            last_position = position
        self._ends = self._starts + lengths + 1

    def before(self, scores: Scores, distance: float) -> Scores:
        """For each text, the best score among those before it, faded by how far away they are."""
        return _carried(scores, self._order, self._starts / distance, self._ends / distance)

    def after(self, scores: Scores, distance: float) -> Scores:
        return _carried(scores, self._order[::-1], -self._ends / distance, -self._starts / distance)

    def around(self, scores: Scores, distance: float) -> Scores:
        """For each text, the best of its own score and the faded scores on both sides."""
        best: Scores = np.max(
            [scores, self.before(scores, distance), self.after(scores, distance)], axis=0
        )
        return best

    def blended(self, vectors: Vectors) -> Vectors:
        """Each vector with those near it, which comes close to embedding the texts together."""
        weighted = (vectors * np.sqrt(self._lengths + 1)[:, None]).astype(np.float32)
        total = weighted.copy()
        for offset in range(1, _BLENDED + 1):
            earlier = self._order[:-offset]
            later = self._order[offset:]
            gap = self._starts[later] - self._ends[earlier]
            fading = np.exp(-gap / NEAR).astype(np.float32)[:, None]
            total[later] += fading * weighted[earlier]
            total[earlier] += fading * weighted[later] / 2
        blended: Vectors = total / np.maximum(np.linalg.norm(total, axis=1, keepdims=True), _TINY)
        return blended


def _carried(scores: Scores, order: Any, starts: Scores, ends: Scores) -> Scores:
    """For each text, the best faded score among those that come before it in `order`.

    Among logarithms, fading is a subtraction, so one running maximum does it for every text.
    """
    best = np.maximum.accumulate(np.log(scores[order] + _TINY) + ends[order])
    found = np.zeros(len(scores))
    found[order[1:]] = np.exp(best[:-1] - starts[order[1:]])
    return found
