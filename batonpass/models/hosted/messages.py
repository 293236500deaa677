"""Between our turns and Pydantic AI's messages."""

import re
from collections.abc import AsyncIterable, AsyncIterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from pydantic_ai import messages
from pydantic_ai.messages import ModelMessagesTypeAdapter, ModelResponse, TextPart, ToolCallPart

from batonpass.models.base import Reply, Request, ToolCall, Turn
from batonpass.protocol.values import digest, encode


def history(request: Request, *, is_cached: bool) -> list[messages.ModelMessage]:
    lasting = _last_lasting(request.turns) if is_cached else None
    found: list[messages.ModelMessage] = [
        messages.ModelRequest([messages.SystemPromptPart(request.system)])
    ]
    ids: dict[str, str] = {}
    for at, turn in enumerate(request.turns):
        if turn.role == "assistant":
            ids = {call.id: call.id if turn.original else _portable(call.id) for call in turn.calls}
            response = _response(turn, ids)
            if (
                isinstance(before := found[-1], ModelResponse) and not turn.calls
            ):  # Some providers need turns to alternate.
                found[-1] = ModelResponse([TextPart(f"{before.text}\n\n{response.text}")])
            else:
                found.append(response)
            continue
        if not isinstance(found[-1], messages.ModelRequest):
            found.append(messages.ModelRequest([]))
        files = [
            messages.BinaryContent(file.content, media_type=file.media_type)
            for file in turn.attachments
        ]
        part: Any
        if turn.role == "tool":
            call = turn.calls[0]
            part = messages.ToolReturnPart(
                call.tool, [turn.text, *files] if files else turn.text, ids[call.id]
            )
        elif at == lasting:
            part = messages.UserPromptPart([*files, turn.text, messages.CachePoint()])
        else:
            part = messages.UserPromptPart([*files, turn.text] if files else turn.text)
        found[-1].parts = [*found[-1].parts, part]
    return found


def _last_lasting(turns: tuple[Turn, ...]) -> int | None:
    """The user's last turn before a passing one.

    A cache that ends only after that would not serve the next message.
    """
    passing = next((at for at, turn in enumerate(turns) if turn.passing), 0)
    return next(
        (at for at in reversed(range(passing)) if turns[at].role == "user" and turns[at].text), None
    )


def _portable(id: str) -> str:
    """An id that another provider made, in a form that all of them take."""
    return id if re.fullmatch(r"[\w-]{1,40}", id, re.ASCII) else f"call_{digest(id)}"


def _response(turn: Turn, ids: dict[str, str]) -> ModelResponse:
    calls = [ToolCallPart(call.tool, encode(call.arguments), ids[call.id]) for call in turn.calls]
    if not turn.original:
        text = [TextPart(turn.text)] if turn.text.strip() else []
        return ModelResponse([*text, *calls] or [TextPart("(nothing)")])
    [response], ours = ModelMessagesTypeAdapter.validate_json(turn.original), iter(calls)
    parts: Any = [
        _mended(part, next(ours)) if isinstance(part, ToolCallPart) else part
        for part in response.parts
    ]
    assert isinstance(response, ModelResponse)
    return replace(response, parts=parts)


def _mended(theirs: ToolCallPart, ours: ToolCallPart) -> ToolCallPart:
    """Only an id that was used twice, and arguments that were no object, differ from what the
    provider sent.
    """
    with suppress(ValueError, AssertionError):
        theirs.args_as_dict(raise_if_invalid=True)
        return replace(theirs, tool_call_id=ours.tool_call_id)
    return replace(theirs, tool_call_id=ours.tool_call_id, args=ours.args)


def read(response: ModelResponse, output_tools: set[str]) -> Reply:
    answers = [call for call in response.tool_calls if call.tool_name in output_tools]
    calls = [call for call in response.tool_calls if call.tool_name not in output_tools]
    said = [part for part in response.parts if calls or not _is_commentary(part)]
    text, details = replace(response, parts=said).text or "", response.provider_details or {}
    # An answer beside calls was given without their results, so it is dropped.
    if answers and not calls:
        text = (
            answers[0].args if isinstance(answers[0].args, str) else encode(answers[0].args or {})
        )
    words = (details.get(key) for key in ("refusal", "block_reason_message", "block_reason"))
    why = next(filter(None, words), text or details.get("finish_reason"))
    usage, original, likelihood = response.usage, None, None
    # Half of a surrogate pair cannot be stored, and the turn can do without.
    with suppress(ValueError):
        kept = replace(
            response,
            parts=[part for part in response.parts if part not in answers],
            provider_details=None,
        )
        original = ModelMessagesTypeAdapter.dump_json([kept]).decode() if calls else None
    # Each provider has its own form, if any.
    with suppress(LookupError, TypeError, ZeroDivisionError):
        likelihood = sum(token["logprob"] for token in details["logprobs"]) / len(
            details["logprobs"]
        )
    return Reply(
        text=text,
        calls=tuple(ToolCall(call.tool_name, call.args or {}, call.tool_call_id) for call in calls),
        truncated=response.finish_reason == "length",
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        likelihood=likelihood,
        cached_tokens=usage.cache_read_tokens,
        cache_written_tokens=usage.cache_write_tokens,
        model=response.model_name,
        reasoning_tokens=usage.output_reasoning_tokens,
        original=original,
        refusal=str(why or "no reason was given")
        if response.finish_reason == "content_filter"
        else None,
    )


def _is_commentary(part: object) -> bool:
    return isinstance(part, TextPart) and (part.provider_details or {}).get("phase") == "commentary"


async def answer_text(stream: AsyncIterable[object], output_tools: set[str]) -> AsyncIterator[str]:
    """The pieces of a streamed reply that make up its answer."""
    wanted = set()
    async for event in stream:
        piece: Any = None
        if isinstance(event, messages.PartStartEvent):
            if isinstance(part := event.part, TextPart) and not _is_commentary(part):
                piece = part.content
            elif isinstance(part, ToolCallPart) and part.tool_name in output_tools:
                piece = part.args or ""
            wanted |= set() if piece is None else {event.index}
        elif isinstance(event, messages.PartDeltaEvent) and event.index in wanted:
            piece = getattr(event.delta, "content_delta", None) or getattr(
                event.delta, "args_delta", None
            )
        if piece:
            yield piece if isinstance(piece, str) else encode(piece)
