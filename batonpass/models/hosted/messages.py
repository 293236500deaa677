"""Converts our turns to Pydantic AI's messages, and its responses to our replies."""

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
    """A request's turns as messages. Those of one side are merged, as some providers require."""
    cache_end = _cache_end(request.turns) if is_cached else None
    found: list[messages.ModelMessage] = [
        messages.ModelRequest([messages.SystemPromptPart(request.system)])
    ]
    ids: dict[str, str] = {}  # The id that is sent for each call of the latest assistant's turn.
    for index, turn in enumerate(request.turns):
        last = found[-1]
        if turn.role == "assistant":
            ids = {call.id: call.id if turn.original else _portable(call.id) for call in turn.calls}
            response = _response(turn, ids)
            if isinstance(last, ModelResponse) and not turn.calls:
                found[-1] = ModelResponse([TextPart(f"{last.text}\n\n{response.text}")])
            else:
                found.append(response)
        else:
            if not isinstance(last, messages.ModelRequest):
                last = messages.ModelRequest([])
                found.append(last)
            last.parts = [*last.parts, _request_part(turn, ids, ends_cache=index == cache_end)]
    return found


def _request_part(
    turn: Turn, ids: dict[str, str], *, ends_cache: bool
) -> messages.ModelRequestPart:
    files = [
        messages.BinaryContent(file.content, media_type=file.media_type)
        for file in turn.attachments
    ]
    if turn.role == "tool":
        call = turn.calls[0]
        content = [turn.text, *files] if files else turn.text
        return messages.ToolReturnPart(call.tool, content, ids[call.id])
    if ends_cache:
        return messages.UserPromptPart([*files, turn.text, messages.CachePoint()])
    return messages.UserPromptPart([*files, turn.text] if files else turn.text)


def _cache_end(turns: tuple[Turn, ...]) -> int | None:
    """The index of the turn after which a cache should end: the user's last before a `passing` one.

    A cache that included a passing turn would not serve the next prompt.
    """
    first_passing = next((index for index, turn in enumerate(turns) if turn.passing), 0)
    for index in reversed(range(first_passing)):
        if turns[index].role == "user" and turns[index].text:
            return index
    return None


def _portable(id: str) -> str:
    """An id that another provider made, in a form that all of them take."""
    return id if re.fullmatch(r"[\w-]{1,40}", id, re.ASCII) else f"call_{digest(id)}"


def _response(turn: Turn, ids: dict[str, str]) -> ModelResponse:
    calls = [ToolCallPart(call.tool, encode(call.arguments), ids[call.id]) for call in turn.calls]
    if not turn.original:
        text = [TextPart(turn.text)] if turn.text.strip() else []
        parts: list[Any] = [*text, *calls]
        return ModelResponse(parts or [TextPart("(nothing)")])
    [response] = ModelMessagesTypeAdapter.validate_json(turn.original)
    assert isinstance(response, ModelResponse)
    ours = iter(calls)
    parts = [
        _mended(part, next(ours)) if isinstance(part, ToolCallPart) else part
        for part in response.parts
    ]
    return replace(response, parts=parts)


def _mended(theirs: ToolCallPart, ours: ToolCallPart) -> ToolCallPart:
    """A call as the provider sent it, changed only where it would be refused.

    It gets our id, in case its own was used twice, and our arguments if its own were no object.
    """
    with suppress(ValueError, AssertionError):
        theirs.args_as_dict(raise_if_invalid=True)
        return replace(theirs, tool_call_id=ours.tool_call_id)
    return replace(theirs, tool_call_id=ours.tool_call_id, args=ours.args)


def read(response: ModelResponse, output_tools: set[str]) -> Reply:
    """A response as a `Reply`. A call to one of `output_tools` is the answer, and no tool call."""
    answers = [call for call in response.tool_calls if call.tool_name in output_tools]
    calls = [call for call in response.tool_calls if call.tool_name not in output_tools]
    # An answer beside calls was given without their results, so it is dropped.
    if answers and not calls:
        arguments = answers[0].args
        text = arguments if isinstance(arguments, str) else encode(arguments or {})
    else:
        said = [part for part in response.parts if calls or not _is_commentary(part)]
        text = replace(response, parts=said).text or ""
    usage = response.usage
    return Reply(
        text=text,
        calls=tuple(ToolCall(call.tool_name, call.args or {}, call.tool_call_id) for call in calls),
        truncated=response.finish_reason == "length",
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        likelihood=_likelihood(response),
        cached_tokens=usage.cache_read_tokens,
        cache_written_tokens=usage.cache_write_tokens,
        model=response.model_name,
        reasoning_tokens=usage.output_reasoning_tokens,
        original=_original(response, answers) if calls else None,
        refusal=_refusal(response, text),
    )


def _original(response: ModelResponse, answers: list[ToolCallPart]) -> str | None:
    """A response as JSON, without the dropped answers, to be sent back in later requests."""
    parts = [part for part in response.parts if part not in answers]
    # Half of a surrogate pair cannot be stored, and the turn can do without its original.
    with suppress(ValueError):
        kept = replace(response, parts=parts, provider_details=None)
        return ModelMessagesTypeAdapter.dump_json([kept]).decode()
    return None


def _likelihood(response: ModelResponse) -> float | None:
    details = response.provider_details or {}
    # Many providers give no log-probabilities, or give them in another form.
    with suppress(LookupError, TypeError, ZeroDivisionError):
        tokens = details["logprobs"]
        mean: float = sum(token["logprob"] for token in tokens) / len(tokens)
        return mean
    return None


def _refusal(response: ModelResponse, text: str) -> str | None:
    if response.finish_reason != "content_filter":
        return None
    details = response.provider_details or {}
    for key in ("refusal", "block_reason_message", "block_reason"):
        if details.get(key):
            return str(details[key])
    return str(text or details.get("finish_reason") or "no reason was given")


def _is_commentary(part: object) -> bool:
    return isinstance(part, TextPart) and (part.provider_details or {}).get("phase") == "commentary"


async def answer_text(stream: AsyncIterable[object], output_tools: set[str]) -> AsyncIterator[str]:
    """The pieces of a streamed reply that make up its answer."""
    answer_parts = set()  # By their index in the response.
    async for event in stream:
        piece: Any = None
        if isinstance(event, messages.PartStartEvent):
            part = event.part
            if isinstance(part, TextPart) and not _is_commentary(part):
                piece = part.content
            elif isinstance(part, ToolCallPart) and part.tool_name in output_tools:
                piece = part.args or ""
            if piece is not None:
                answer_parts.add(event.index)
        elif isinstance(event, messages.PartDeltaEvent) and event.index in answer_parts:
            delta = event.delta
            piece = getattr(delta, "content_delta", None) or getattr(delta, "args_delta", None)
        if piece:
            yield piece if isinstance(piece, str) else encode(piece)
