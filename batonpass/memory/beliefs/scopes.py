"""Which beliefs hold for one reader: by context, by time, and by whom the user belongs to."""

from collections.abc import Iterable, Sequence

from batonpass.memory.beliefs.derivation import Belief, Observation, Where, derive, identity
from batonpass.protocol.keys import OTHER, KeySpec
from batonpass.protocol.values import canonical


def by_context(
    observations: Iterable[Observation], now: float, run: str | None
) -> list[list[Observation]]:
    """The observations that apply now and to this run, in a list for each context.

    Once one has expired, it is as if it had never been made. A withdrawal without a context is in
    every list.
    """
    contexts: dict[str, list[Observation]] = {}
    everywhere = []
    for observation in observations:
        is_for_this_run = observation.only_run in (None, run)
        is_unexpired = observation.expires is None or observation.expires > now
        if not (is_for_this_run and is_unexpired):
            continue
        if observation.withdraws and observation.where is None:
            everywhere.append(observation)
        else:
            context = canonical(observation.where) if observation.where else ""
            contexts.setdefault(context, []).append(observation)
    return [found + everywhere for _, found in sorted(contexts.items())]


def derive_all(
    key: str, spec: KeySpec, observations: Iterable[Observation], now: float, run: str | None
) -> list[Belief]:
    """One key's beliefs in every context."""
    return [
        belief
        for found in by_context(observations, now, run)
        for belief in derive(spec, found, free=key == OTHER)
    ]


def holding(spec: KeySpec, levels: Sequence[Sequence[Belief]], where: Where) -> list[Belief]:
    """The beliefs of one key that hold in a context.

    `levels` has the user's own beliefs, then their parent's, and so on upwards.
    """
    matching = []
    for level, beliefs in enumerate(levels):
        matching += [(level, b) for b in beliefs if b.where.items() <= where.items()]
    if len(levels) == 1 and not any(belief.where for _, belief in matching):
        return [belief for _, belief in matching]

    def rank(match: tuple[int, Belief]) -> tuple[object, ...]:
        level, belief = match
        return (
            level if belief.rule else 0,  # The highest parent's rule wins.
            spec.many and belief.firm,
            not belief.wish,
            -level,  # Then the nearer owner,
            len(belief.where),  # and then the more specific context.
            belief.at,
        )

    ranked = [belief for _, belief in sorted(matching, key=rank)]  # The winner is last.
    if not spec.many:
        return ranked[-1:]
    winners = {identity(belief.value): belief for belief in ranked}
    return [winners[name] for name in sorted(winners)]
