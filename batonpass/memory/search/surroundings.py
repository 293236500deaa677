"""What the texts around a candidate say for it. A short message means little without them.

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
# Words that carry meaning. Over such a distance, a text's say falls to about a third.
NEAR, FAR = 20, 100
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
        usual, end, last = lengths.mean() + 1, 0.0, None
        for at in self._order:
            scope, thread, position = places[at]
            if thread and last and last[:2] == (scope, thread):
                # Past those that are no candidates.
                self._starts[at] = end + usual * max(position - last[2] - 1, 0)
            else:
                self._starts[at] = end + _APART
            end, last = float(self._starts[at] + lengths[at] + 1), places[at]
        self._ends = self._starts + lengths + 1

    def before(self, scores: Scores, distance: float) -> Scores:
        """For each text, the best score among those before it, faded by how far away they are."""
        return _carried(scores, self._order, self._starts / distance, self._ends / distance)

    def after(self, scores: Scores, distance: float) -> Scores:
        return _carried(scores, self._order[::-1], -self._ends / distance, -self._starts / distance)

    def around(self, scores: Scores, distance: float) -> Scores:
        """A text's own score counts too."""
        best: Scores = np.max(
            [scores, self.before(scores, distance), self.after(scores, distance)], axis=0
        )
        return best

    def blended(self, vectors: Vectors) -> Vectors:
        """Each vector with those near it, which comes close to embedding the texts together."""
        weighted = (vectors * np.sqrt(self._lengths + 1)[:, None]).astype(np.float32)
        total = weighted.copy()
        for offset in range(1, _BLENDED + 1):
            earlier, later = self._order[:-offset], self._order[offset:]
            say = np.exp((self._ends[earlier] - self._starts[later]) / NEAR).astype(np.float32)[
                :, None
            ]
            total[later] += say * weighted[earlier]
            total[earlier] += say * weighted[later] / 2
        blended: Vectors = total / np.maximum(np.linalg.norm(total, axis=1, keepdims=True), _TINY)
        return blended


def _carried(scores: Scores, order: Any, starts: Scores, ends: Scores) -> Scores:
    """Fading is a subtraction among logarithms, so one running maximum carries every score along."""
    best = np.maximum.accumulate(np.log(scores[order] + _TINY) + ends[order])
    found = np.zeros(len(scores))
    found[order[1:]] = np.exp(best[:-1] - starts[order[1:]])
    return found
