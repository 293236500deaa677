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
        request=[ExchangeTurn(role="system", text=request.system), *map(_said, request.turns)],
        tools=list(map(vars, request.tools)),
        output_schema=request.schema,
    )
    if isinstance(answer, Reply):
        exchange.reply = _said(Turn("assistant", answer.text, answer.calls))
    if problem := answer.refusal if isinstance(answer, Reply) else f"{answer.cause}: {answer}":
        exchange.error = printable(without_secrets(problem))
    with suppress(DatabaseAwayError):  # An answer that was paid for matters more.
        await context.services.database.write_lightly(
            lambda c: prompts.add(c, context.job.run, exchange)
        )


def _said(turn: Turn) -> ExchangeTurn:
    attachments = [f"{file.media_type}, {len(file.content):,} bytes" for file in turn.attachments]
    return ExchangeTurn(
        role=turn.role, text=printable(turn.text), calls=_calls(turn.calls), attachments=attachments
    )


def _calls(calls: Sequence[ToolCall]) -> list[dict[str, Json]]:
    """Arguments that a provider gave as text stay text."""
    return [
        {
            "tool": printable(call.tool),
            "arguments": why_unstorable(call.arguments) or call.arguments,
        }
        for call in calls
    ]
