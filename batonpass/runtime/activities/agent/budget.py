"""How many tokens an agent's prompt may take, and what in it must then stay whole."""

from collections.abc import Sequence
from dataclasses import replace

from batonpass.memory.working import Piece, cost_of, least_budget
from batonpass.models.registry import provider_of
from batonpass.protocol.plan import Prompting

SMALL_MODEL_TOKENS = 6000  # Its context is 8,192, and the answer needs room too.


def capacity_of(model: str) -> int | None:
    """The most that a model can be sent.

    Only the provider knows that of a hosted one, and refuses what is more.
    """
    return SMALL_MODEL_TOKENS if provider_of(model) == "local" else None


def within(tokens: int, capacity: int | None) -> int:
    return tokens if capacity is None else min(tokens, capacity)


def allot(
    pieces: Sequence[Piece], message: int, prompting: Prompting, capacity: int | None
) -> tuple[list[Piece], int]:
    """The pieces, marked where they must stay whole, and the budget that they share with a
    History's older turns.

    `message` is the tokens of the user's latest message, which is always sent whole.
    """
    usual, marked = prompting.prompt_tokens, list(pieces)
    budget = within(usual, capacity)
    if prompting.whole_inputs:
        given = message + cost_of(piece for piece in pieces if piece.declared)
        budget = within(max(usual, given + usual // 2), capacity)
        whole = [replace(piece, whole=piece.declared) for piece in pieces]
        if least_budget(whole) + message <= budget:
            marked = whole
    # A long message may push the prompt over its budget, but may not push out what the agent has
    # just looked up.
    results = min(cost_of(piece for piece in pieces if piece.kind == "results"), budget // 4)
    needed = min(least_budget(marked) + results, budget)
    return marked, max(budget - message, needed)
