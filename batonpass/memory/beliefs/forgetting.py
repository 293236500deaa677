"""What "forget that" refers to."""

from collections.abc import Sequence
from dataclasses import replace

from batonpass.memory.beliefs.derivation import Observation, identity
from batonpass.memory.beliefs.extraction import Setting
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
    standing: Sequence[Observation],
) -> list[str]:
    """The sentences to forget, of those `earlier` in the conversation and those that are
    `standing`. It blocks.
    """
    if extent == "last":
        return list(just_said)
    if on_the_subject := [o.quote for o in standing if o.fact == extent]:
        return on_the_subject
    said = list(dict.fromkeys([*(o.quote for o in standing if o.quote), *earlier]))[-_COMPARED:]
    if not said:
        return []
    wanted, *vectors = embedded([request, *said])
    alike = {text: float(wanted @ vector) for vector, text in zip(vectors, said, strict=True)}
    least = max(_ALIKE, _NEARLY_BEST * max(alike.values()))
    return [text for text, similarity in alike.items() if similarity >= least]


def held(profile: Profile, setting: Setting) -> list[Observation]:
    """What this speaker has said that still stands, under the keys that may be written.

    Oldest first.
    """
    keys = [key for key in profile.keys if profile.schema.allows(setting.writes, key)]
    own = [
        o
        for key in keys
        for o in profile.own(key)
        if o.speaker == setting.voice and o.kind != "set"
    ]
    return sorted(own, key=lambda observation: observation.at)


def whole_sentences(found: list[Observation], standing: list[Observation]) -> list[Observation]:
    """More to forget: a value's sentence may also be kept whole under `other`, where it would still
    tell it.
    """
    said = [*standing, *(observation for observation in found if not observation.withdraws)]
    whole = {observation.value for observation in said if observation.key == OTHER}
    more = []
    for request in (o for o in found if o.kind == "forgotten" and o.key != OTHER):
        taken = [o for o in said if o.key == request.key]
        if request.value is not None:
            taken = [o for o in taken if identity(o.value) == identity(request.value)]
        for number, quote in enumerate(sorted(whole.intersection(o.quote for o in taken))):
            more.append(replace(request, id=digest(request.id, number), key=OTHER, value=quote))
    return more
