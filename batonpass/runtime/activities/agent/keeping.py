"""Keeping each request and its reply, for `batonpass show --prompts`."""

from collections.abc import Sequence
from contextlib import suppress

from batonpass.models.base import CallError, Reply, Request, ToolCall, Turn
from batonpass.protocol.exchanges import Exchange, ExchangeTurn
from batonpass.protocol.values import Json, printable, why_unstorable
from batonpass.runtime.activities.context import StepContext
from batonpass.settings import without_secrets
from batonpass.store import prompts
from batonpass.store.database import DatabaseAwayError


async def keep(
    context: StepContext, model: str, request: Request, answer: Reply | CallError
) -> None:
    exchange = Exchange(
        state=context.step.name,
        visit=context.job.visit.id,
        name=request.name,
        model=model,
        request=[ExchangeTurn(role="system", text=request.system), *map(_as_stored, request.turns)],
        tools=list(map(vars, request.tools)),
        output_schema=request.schema,
    )
    if isinstance(answer, Reply):
        exchange.reply = _as_stored(Turn("assistant", answer.text, answer.calls))
        problem = answer.refusal
    else:
        problem = f"{answer.cause}: {answer}"
    if problem:
        exchange.error = printable(without_secrets(problem))
    with suppress(DatabaseAwayError):  # Better to lose this copy than an answer that was paid for.
        await context.services.database.write_lightly(
            lambda connection: prompts.add(connection, context.job.run, exchange)
        )


def _as_stored(turn: Turn) -> ExchangeTurn:
    attachments = [f"{file.media_type}, {len(file.content):,} bytes" for file in turn.attachments]
    return ExchangeTurn(
        role=turn.role, text=printable(turn.text), calls=_calls(turn.calls), attachments=attachments
    )


def _calls(calls: Sequence[ToolCall]) -> list[dict[str, Json]]:
    """A turn's calls as JSON. Arguments that a provider gave as text stay text."""
    return [
        {
            "tool": printable(call.tool),
            "arguments": why_unstorable(call.arguments) or call.arguments,
        }
        for call in calls
    ]
