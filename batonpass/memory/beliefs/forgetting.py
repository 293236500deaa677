"""What "forget that" refers to, when there is no hosted model to say."""

from collections.abc import Sequence

from batonpass.memory.beliefs.derivation import Observation
from batonpass.memory.beliefs.picking import Forgetting
from batonpass.memory.classifier import embedded

_COMPARED = 300  # Of the latest things that were said.
_ALIKE = 0.4  # The least similarity between the request and what it names.
_NEARLY_BEST = 0.8  # As a share of the best similarity, since a request may name two things.


def meant(
    request: str, extent: Forgetting, just_said: Sequence[str], earlier: Sequence[str], held: Sequence[Observation]
) -> list[str]:
    """The sentences to forget, of those `earlier` in the conversation and those that `held` quotes. It blocks."""
    if extent == "last":
        return list(just_said)
    if on_the_subject := [o.quote for o in held if o.fact == extent]:
        return on_the_subject
    said = list(dict.fromkeys([*(o.quote for o in held if o.quote), *earlier]))[-_COMPARED:]
    if not said:
        return []
    wanted, *vectors = embedded([request, *said])
    alike = {text: float(wanted @ vector) for vector, text in zip(vectors, said, strict=True)}
    least = max(_ALIKE, _NEARLY_BEST * max(alike.values()))
    return [text for text, similarity in alike.items() if similarity >= least]
