"""Which beliefs hold for one reader: by context, by time, and by whom the user belongs to."""

from collections.abc import Iterable, Sequence

from batonpass.memory.beliefs.derivation import Belief, Observation, Where, derive, identity
from batonpass.protocol.keys import OTHER, KeySpec
from batonpass.protocol.values import canonical


def by_context(
    observations: Iterable[Observation], now: float, run: str | None
) -> list[list[Observation]]:
    """Those in force, in a list for each context.

    Once one has expired, it is as if it had never been said.
    """
    contexts, everywhere = dict[str, list[Observation]](), []
    for observation in observations:
        if observation.only_run in (None, run) and (
            observation.expires is None or observation.expires > now
        ):
            if observation.withdraws and observation.where is None:
                everywhere.append(observation)
            else:
                contexts.setdefault(
                    canonical(observation.where) if observation.where else "", []
                ).append(observation)
    return [found + everywhere for _, found in sorted(contexts.items())]


def derive_all(
    key: str, spec: KeySpec, observations: Iterable[Observation], now: float, run: str | None
) -> list[Belief]:
    return [
        belief
        for found in by_context(observations, now, run)
        for belief in derive(spec, found, free=key == OTHER)
    ]


def holding(spec: KeySpec, levels: Sequence[Sequence[Belief]], where: Where) -> list[Belief]:
    """Of one key. `levels` has the user's own beliefs, then their parent's, and so on upwards."""
    matching = [
        (level, b)
        for level, beliefs in enumerate(levels)
        for b in beliefs
        if b.where.items() <= where.items()
    ]
    if len(levels) == 1 and not any(belief.where for _, belief in matching):
        return [belief for _, belief in matching]

    def rank(match: tuple[int, Belief]) -> tuple[object, ...]:
        level, belief = match
        return (
            belief.rule * level,
            spec.many and belief.firm,
            not belief.wish,
            -level,
            len(belief.where),
            belief.at,
        )

    ranked = [belief for _, belief in sorted(matching, key=rank)]
    if not spec.many:
        return ranked[-1:]
    return [
        belief
        for _, belief in sorted({identity(belief.value): belief for belief in ranked}.items())
    ]
