"""Any model that Pydantic AI knows by name. Importing this takes seconds, so it is imported on demand."""

from contextlib import suppress
from typing import Any, cast

from pydantic_ai import exceptions, messages
from pydantic_ai.direct import model_request
from pydantic_ai.models import ModelRequestParameters, infer_model
from pydantic_ai.output import OutputObjectDefinition
from pydantic_ai.settings import ModelSettings
from pydantic_ai.tools import ToolDefinition

from batonpass.errors import SetupError
from batonpass.models.base import CallError, Reply, Request, ToolCall, Turn
from batonpass.protocol.values import encode

DEFAULT_PAUSE = 5.0


class HostedModel:
    def __init__(self, name: str) -> None:
        self._name = name
        try:
            self._model = infer_model(name)
        except Exception as error:  # Each provider's SDK has its own class for a missing key.
            raise SetupError(
                f"Cannot use the model {name!r}: {error} A model is `local`, `local:REPO_OR_FOLDER`, or a "
                "Pydantic AI name like `openai:NAME`, with its provider's key set."
            ) from None
        # Temporal owns retries. An SDK's own would be invisible, and would hide failures from the breaker.
        client: Any = getattr(self._model, "client", None)
        if hasattr(client, "max_retries"):
            client.max_retries = 0

    async def check(self) -> None: ...

    async def prepare(self) -> None: ...

    async def close(self) -> None: ...

    async def ask(self, request: Request) -> Reply:
        native = self._model.profile.get("supports_json_schema_output", False)
        parameters = ModelRequestParameters(
            output_mode="native" if native else "prompted",
            output_object=OutputObjectDefinition(json_schema=request.schema, name=request.name),
            function_tools=[
                ToolDefinition(name=tool.name, description=tool.description, parameters_json_schema=tool.parameters)
                for tool in request.tools
            ],
        )
        try:
            response = await model_request(
                self._model,
                _messages(request),
                model_settings=cast(ModelSettings, request.settings),
                model_request_parameters=parameters,
                instrument=False,
            )
        except Exception as error:
            raise sort_error(error, self._name) from None
        cost, logprobs = 0.0, (response.provider_details or {}).get("logprobs")
        with suppress(LookupError, AssertionError):
            cost = float(response.cost().total_price)
        return Reply(
            text=response.text or "",
            calls=tuple(ToolCall(call.tool_name, call.args or {}, call.tool_call_id) for call in response.tool_calls),
            truncated=response.finish_reason == "length",
            input_tokens=response.usage.input_tokens,
            output_tokens=response.usage.output_tokens,
            cost=cost,
            likelihood=sum(token["logprob"] for token in logprobs) / len(logprobs) if logprobs else None,
        )


def sort_error(error: Exception, model: str) -> CallError:
    status, message = getattr(error, "status_code", None), f"{model}: {str(error) or type(error).__name__}"
    asked = getattr(error, "retry_after", None)
    if isinstance(error, exceptions.ModelQuotaExceededError) or status == 402:
        return CallError("quota_exceeded", message, transient=False)
    if status == 429 or isinstance(error, exceptions.ModelRateLimitError):
        return CallError("rate_limited", message, transient=True, pause=max(asked or DEFAULT_PAUSE, 0.1))
    if status in (401, 403) or isinstance(error, exceptions.ModelAuthenticationError):
        return CallError("key_refused", message, transient=False)
    rejected = exceptions.ModelRequestRejectedError, exceptions.UserError, exceptions.ContentFilterError
    if isinstance(error, rejected) or (status and 400 <= status < 500 and status not in (408, 409, 425)):
        return CallError("bad_request", message, transient=False)
    return CallError("model_unavailable", message, transient=True)


def _messages(request: Request) -> list[messages.ModelMessage]:
    history: list[messages.ModelMessage] = [messages.ModelRequest([messages.SystemPromptPart(request.system)])]
    for turn in request.turns:
        if turn.role == "assistant":
            history.append(messages.ModelResponse(_said(turn)))
            continue
        if not isinstance(history[-1], messages.ModelRequest):
            history.append(messages.ModelRequest([]))
        files = [messages.BinaryContent(file.content, media_type=file.media_type) for file in turn.attachments]
        part: Any = (
            messages.ToolReturnPart(turn.calls[0].tool, turn.text, turn.calls[0].id)
            if turn.role == "tool"
            else messages.UserPromptPart([*files, turn.text] if files else turn.text)
        )
        history[-1].parts = [*history[-1].parts, part]
    return history


def _said(turn: Turn) -> list[messages.ModelResponsePart]:
    if turn.calls:
        return [messages.ToolCallPart(call.tool, encode(call.arguments), call.id) for call in turn.calls]
    return [messages.TextPart(turn.text or "(nothing)")]
