"""How many tokens an agent's prompt may take, and what is kept of it within that budget."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from batonpass.errors import InputError
from batonpass.memory import history
from batonpass.memory.working import Piece, cost_of, fit, least_budget, share_for_history
from batonpass.models.base import Turn
from batonpass.models.registry import provider_of
from batonpass.protocol.outcomes import Briefing
from batonpass.protocol.plan import Prompting
from batonpass.runtime.activities.code import CodeError

SMALL_MODEL_TOKENS = 6000  # Of a context of 8,192, since the answer needs room too.


class FittedPrompt(NamedTuple):
    """What is left of a prompt's pieces, and of its conversation, within the budget."""

    pieces: list[Piece | None]  # Each in its place: as it was, shortened, or None if left out.
    conversation: list[Turn]
    briefing: Briefing


def capacity_of(model: str) -> int | None:
    """The most tokens that a model can be sent, or None for a hosted model.

    Only its provider knows a hosted model's capacity, and refuses a request that is over it.
    """
    return SMALL_MODEL_TOKENS if provider_of(model) == "local" else None


def within(tokens: int, capacity: int | None) -> int:
    return tokens if capacity is None else min(tokens, capacity)


def message_tokens(transcript: history.Transcript | None) -> int:
    """The tokens of the user's latest message, which is always sent whole."""
    return sum(map(history.cost, transcript.message)) if transcript else 0


def fit_to_budget(
    pieces: list[Piece],
    transcript: history.Transcript | None,
    prompting: Prompting,
    capacity: int | None,
    fixed_tokens: int,
) -> FittedPrompt:
    """Shares the budget between the pieces and the conversation.

    `fixed_tokens` is what every request takes, before any of its turns.
    """
    message = message_tokens(transcript)
    pieces, budget = _allot(pieces, message, prompting, capacity)
    window = history.Window([], 0, None)
    if transcript:
        share = share_for_history(pieces, budget)
        usual = within(prompting.prompt_tokens, capacity) - fixed_tokens
        window = transcript.window(max(share, 0), max(usual, 0))
    # The least that is kept of a conversation may be more than its share, and must not push out
    # the instructions.
    least = min(least_budget(pieces), budget)
    try:
        kept, briefing = fit(pieces, max(budget - window.tokens, least))
    except InputError as error:
        raise CodeError("prompt_too_large", str(error)) from None
    if window.left_out:
        briefing.left_out["history"] = window.left_out
    if window.turns:
        briefing.tokens["history"] = window.tokens + message
    return FittedPrompt(kept, window.turns, briefing)


def _allot(
    pieces: Sequence[Piece], message: int, prompting: Prompting, capacity: int | None
) -> tuple[list[Piece], int]:
    """The pieces, with `whole` set on inputs that must not be cut, and their budget.

    They share that budget with a History's older turns. `message` is as in `message_tokens`.
    """
    usual = prompting.prompt_tokens
    allotted = list(pieces)
    budget = within(usual, capacity)
    if prompting.whole_inputs:
        given = message + cost_of(piece for piece in pieces if piece.declared)
        budget = within(max(usual, given + usual // 2), capacity)
        whole = [replace(piece, whole=piece.declared) for piece in pieces]
        if least_budget(whole) + message <= budget:
            allotted = whole
    # A long message may push the prompt over its budget, but may not push out what the agent has
    # just looked up.
    results = min(cost_of(piece for piece in pieces if piece.kind == "results"), budget // 4)
    needed = min(least_budget(allotted) + results, budget)
    return allotted, max(budget - message, needed)
