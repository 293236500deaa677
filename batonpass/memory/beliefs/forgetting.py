"""What "forget that" refers to."""

from collections.abc import Sequence
from dataclasses import replace

from batonpass.memory.beliefs.derivation import Observation, identity
from batonpass.memory.beliefs.extraction import ExtractionContext
from batonpass.memory.beliefs.picking import Forgetting
from batonpass.memory.beliefs.profiles import Profile
from batonpass.memory.classifier import embedded
from batonpass.protocol.keys import OTHER
from batonpass.protocol.values import digest

_COMPARED = 300  # Of the latest things that were said.
_ALIKE = 0.4  # The least similarity between the request and what it names.
_NEARLY_BEST = 0.8  # As a share of the best similarity, since a request may name two things.


def meant(
    request: str,
    extent: Forgetting,
    just_said: Sequence[str],
    earlier: Sequence[str],
    in_force: Sequence[Observation],
) -> list[str]:
    """The sentences that a request to forget refers to. This blocks, so call it in a thread.

    They are chosen from those `earlier` in the conversation, and the quotes of those `in_force`.
    """
    if extent == "last":
        return list(just_said)
    if on_the_subject := [o.quote for o in in_force if o.fact == extent]:
        return on_the_subject
    said = list(dict.fromkeys([*(o.quote for o in in_force if o.quote), *earlier]))[-_COMPARED:]
    if not said:
        return []
    wanted, *vectors = embedded([request, *said])
    alike = {text: float(wanted @ vector) for vector, text in zip(vectors, said, strict=True)}
    least = max(_ALIKE, _NEARLY_BEST * max(alike.values()))
    return [text for text, similarity in alike.items() if similarity >= least]


def held(profile: Profile, setting: ExtractionContext) -> list[Observation]:
    """This speaker's observations that are in force under the writable keys, oldest first."""
    keys = [key for key in profile.keys if profile.schema.allows(setting.writes, key)]
    own = []
    for key in keys:
        own += [o for o in profile.own(key) if o.speaker == setting.voice and o.kind != "set"]
    return sorted(own, key=lambda observation: observation.at)


def whole_sentences(found: list[Observation], in_force: list[Observation]) -> list[Observation]:
    """More observations to forget, for the sentences in which forgotten values were given.

    Such a sentence may also be kept whole under `other`, where it would still reveal the value.
    """
    said = [*in_force, *(observation for observation in found if not observation.withdraws)]
    whole = {observation.value for observation in said if observation.key == OTHER}
    more = []
    for request in (o for o in found if o.kind == "forgotten" and o.key != OTHER):
        taken = [o for o in said if o.key == request.key]
        if request.value is not None:
            taken = [o for o in taken if identity(o.value) == identity(request.value)]
        for number, quote in enumerate(sorted(whole.intersection(o.quote for o in taken))):
            more.append(replace(request, id=digest(request.id, number), key=OTHER, value=quote))
    return more
