"""What a span says of a request to a model, or of a call, by OpenTelemetry's GenAI conventions."""

import os

from batonpass.machine.files import map_files
from batonpass.memory.beliefs.masking import Mask
from batonpass.models.base import Reply, Request, ToolCall, Turn
from batonpass.protocol.jobs import Job
from batonpass.protocol.values import Json, clip, encode, hide, printable
from batonpass.telemetry.spans import Attributes

# The conventions' names for providers, by how Pydantic AI's name begins. Other names are the same.
_PROVIDERS = {
    "openai": "openai",
    "google-cloud": "gcp.vertex_ai",
    "google": "gcp.gemini",
    "bedrock": "aws.bedrock",
    "azure": "azure.ai.openai",
    "mistral": "mistral_ai",
    "xai": "x_ai",
}
_SETTINGS = ("temperature", "max_tokens", "top_p", "seed", "frequency_penalty", "presence_penalty")
_CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
# Limits on a span's content, since a receiver refuses a whole batch that is too large.
_TURNS = 20
_CHARACTERS = 4000


def captures_content() -> bool:
    return os.environ.get(_CAPTURE, "").lower() in ("true", "span_only", "span_and_event")


def of_request(model: str, request: Request) -> Attributes:
    provider, _, name = model.removeprefix("gateway/").partition(":")
    about: Attributes = {
        "gen_ai.provider.name": _provider_name(provider),
        "gen_ai.request.model": name or model,
        "gen_ai.output.type": "json" if request.schema else "text",
    }
    for setting in _SETTINGS:
        if setting in request.settings:
            about[f"gen_ai.request.{setting}"] = request.settings[setting]
    return about


def _provider_name(provider: str) -> str:
    for start, name in _PROVIDERS.items():
        if provider.startswith(start):
            return name
    return provider


def of_reply(reply: Reply) -> Attributes:
    about = {
        "gen_ai.response.model": reply.model,
        "gen_ai.response.finish_reasons": [_finish_reason(reply)],
        "gen_ai.usage.input_tokens": reply.input_tokens,
        "gen_ai.usage.output_tokens": reply.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": reply.cached_tokens or None,
        "gen_ai.usage.cache_creation.input_tokens": reply.cache_written_tokens or None,
        "gen_ai.usage.reasoning.output_tokens": reply.reasoning_tokens or None,
        # Not in the conventions, but Langfuse reads it.
        "gen_ai.usage.cost": reply.cost if reply.priced else None,
    }
    return {name: value for name, value in about.items() if value is not None}


def _finish_reason(reply: Reply) -> str:
    if reply.refusal:
        return "content_filter"
    if reply.truncated:
        return "length"
    return "tool_call" if reply.calls else "stop"


def of_call(job: Job) -> Attributes:
    name = job.step.tool_name if job.step.kind == "tool" else job.step.name
    return {
        "gen_ai.tool.name": name,
        "gen_ai.tool.type": "extension" if job.step.callee else "function",
    }


def request_content(request: Request, mask: Mask) -> Attributes:
    instructions = [{"type": "text", "content": _shown(request.system, mask)}]
    messages = [_message(turn, mask) for turn in request.turns[-_TURNS:]]
    return {
        "gen_ai.system_instructions": encode(instructions),
        "gen_ai.input.messages": encode(messages),
    }


def reply_content(reply: Reply, mask: Mask) -> Attributes:
    said = _message(Turn("assistant", reply.text, reply.calls), mask)
    return {"gen_ai.output.messages": encode([said | {"finish_reason": _finish_reason(reply)}])}


def call_content(part: str, value: Json, mask: Mask) -> Attributes:
    """The attribute for one `part` of a call: its `arguments` or its `result`.

    Files are given without their content, since no mask reaches into a file.
    """
    named = map_files(hide(value), lambda file: file.model_copy(update={"base64": None}))
    return {f"gen_ai.tool.call.{part}": _shown(encode(mask.value(named)), mask)}


def _message(turn: Turn, mask: Mask) -> dict[str, Json]:
    text = _shown(turn.text, mask)
    if turn.role == "tool":
        return {
            "role": "tool",
            "parts": [{"type": "tool_call_response", "id": turn.calls[0].id, "response": text}],
        }
    parts = [{"type": "text", "content": text}] if text else []
    return {"role": turn.role, "parts": [*parts, *(_call(call, mask) for call in turn.calls)]}


def _call(call: ToolCall, mask: Mask) -> dict[str, Json]:
    text = call.arguments if isinstance(call.arguments, str) else encode(mask.value(call.arguments))
    return {
        "type": "tool_call",
        "id": printable(call.id),
        "name": printable(call.tool),
        "arguments": _shown(text, mask),
    }


def _shown(text: str, mask: Mask) -> str:
    """A text masked and then cut. In the other order, the mask would miss half of a value."""
    return clip(printable(mask.text(text[: 2 * _CHARACTERS])), _CHARACTERS)
