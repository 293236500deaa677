"""One request to a hosted model."""

from contextlib import suppress
from dataclasses import replace
from itertools import takewhile
from typing import Any

import structlog
from cachetools import LRUCache
from pydantic_ai.direct import model_request, model_request_stream
from pydantic_ai.messages import ModelResponse
from pydantic_ai.models import ModelRequestParameters, infer_model
from pydantic_ai.usage import RequestUsage

from batonpass.models.base import CallError, Reply, Request, ToolSpec
from batonpass.models.hosted import messages
from batonpass.models.hosted.errors import setup_error, sort_error
from batonpass.models.hosted.modes import parameters_for, why_refused
from batonpass.models.hosted.transport import limit_client, watching
from batonpass.models.hosted.wholeness import broke_off, fills_a_context, read_too_little
from batonpass.protocol.values import digest
from batonpass.settings import Price

log = structlog.get_logger(__name__)

_MAX_CACHED_TOOLS = 4096
_THINKING = ("thinking", "anthropic_thinking")
_PADDING = " Take your time." * 4  # Harmless words that make a prompt longer.
_BEDROCK_FIELDS = "bedrock_additional_model_requests_fields"


class HostedModel:
    def __init__(self, name: str, price: Price | None = None) -> None:
        self._name = name
        self._price = price
        self._refusals: LRUCache[str, str | None] = LRUCache(_MAX_CACHED_TOOLS)
        try:
            self._model = infer_model(name)
        except Exception as error:  # Each provider's SDK has its own class for a missing key.
            raise setup_error(error, name) from None
        limit_client(self._model)

    async def check(self) -> None: ...

    async def prepare(self) -> None: ...

    async def close(self) -> None: ...

    async def ask(self, request: Request) -> Reply:
        reply = await self._ask(request)
        if await self._dropped_part_of(request, reply.input_tokens):
            message = (
                f"{self._name} read only {reply.input_tokens:,} tokens of the prompt, "
                "and dropped the rest. Start Ollama with a larger OLLAMA_CONTEXT_LENGTH, "
                "such as 32768, or lower the agent's `prompt_tokens`."
            )
            raise CallError("context_too_small", message, transient=False)
        return reply

    async def _ask(self, request: Request) -> Reply:
        settings, parameters = self._prepared(request)
        options: Any = {
            "model_settings": settings,
            "model_request_parameters": parameters,
            "instrument": False,
        }
        output_tools = {tool.name for tool in parameters.output_tools}
        try:
            history = messages.history(request, is_cached=bool(settings.get("cache")))
            with watching() as wire:
                if request.on_text is None:
                    response = await model_request(self._model, history, **options)
                else:
                    async with model_request_stream(self._model, history, **options) as stream:
                        async for text in messages.answer_text(stream, output_tools):
                            request.on_text(text)
                    response = stream.get()
        except Exception as error:
            raise sort_error(error, self._name) from None
        streamed = request.on_text is not None or wire.is_event_stream
        speaks_chat = self._is_a("OpenAIChatModel")
        if broke_off(response, streamed=streamed, closed=wire.closed, speaks_chat=speaks_chat):
            message = f"{self._name}: its reply broke off before the end."
            raise CallError("model_unavailable", message, transient=True)
        cost = self._cost(response)
        return replace(
            messages.read(response, output_tools), cost=cost or 0, priced=cost is not None
        )

    async def _dropped_part_of(self, request: Request, tokens_read: int) -> bool:
        """Whether the model read only a part of the prompt.

        Ollama cuts a prompt that is over its context, and shows that only in its count of tokens.
        """
        if self._model.system != "ollama":  # It may still be Ollama, under `openai-chat`.
            return (
                self._is_a("OpenAIChatModel")
                and fills_a_context(tokens_read)
                and read_too_little(request, tokens_read)
            )
        if read_too_little(request, tokens_read):
            return True
        if not fills_a_context(tokens_read):
            return False
        # A whole prompt can have such a count by chance, so ask again with a longer one. Its count
        # is higher only if nothing was cut.
        longer = replace(
            request,
            system=request.system + _PADDING,
            settings=request.settings | {"max_tokens": 1},
            on_text=None,
        )
        return (await self._ask(longer)).input_tokens <= tokens_read

    def _is_a(self, name: str) -> bool:
        """Whether the model is of a class. By name, since importing the class imports an SDK."""
        return any(kind.__name__ == name for kind in type(self._model).__mro__)

    def mode(self, request: Request) -> str:
        """How this request would ask for its output, without sending it.

        Raises `CallError` if it could not.
        """
        _, parameters = self._prepared(request)
        return parameters.output_mode.replace("auto", "tool")

    def why_not_taken(self, tool: ToolSpec) -> str | None:
        """Why the provider would refuse a tool, or None if it would not.

        Such a tool is left out, since the provider would refuse the whole request for it.
        """
        key = digest(tool.name, tool.parameters)
        if key not in self._refusals:
            problem = why_refused(self._model, tool)
            self._refusals[key] = problem
            if problem:
                log.warning("a tool is left out", model=self._name, tool=tool.name, reason=problem)
        return self._refusals[key]

    def _usable(self, tools: tuple[ToolSpec, ...]) -> tuple[ToolSpec, ...]:
        return tuple(tool for tool in tools if not self.why_not_taken(tool))

    @property
    def priced(self) -> bool:
        """Whether the cost of this model's replies is known."""
        sample = ModelResponse(
            [],
            usage=RequestUsage(input_tokens=1),
            model_name=self._model.model_name,
            provider_name=self._model.system,
            provider_url=self._model.base_url,
        )
        return self._cost(sample) is not None

    def _prepared(self, request: Request) -> tuple[Any, ModelRequestParameters]:
        """The model settings and the request parameters that Pydantic AI is to be given."""
        request = replace(
            request,
            tools=self._usable(request.tools),
            spent_tools=self._usable(request.spent_tools),
        )
        settings = self._defaults(request) | request.settings
        if "claude" in self._name and _follows_other_model(request):
            settings = _without_thinking(settings)
        wanted = settings.pop("output_mode", None)
        try:
            parameters = parameters_for(self._model, request, settings, wanted)
        except Exception as error:
            raise CallError("bad_request", f"{self._name}: {error}", transient=False) from None
        if parameters.function_tools and not request.tools:
            settings["tool_choice"] = "none"
        return settings, parameters

    def _defaults(self, request: Request) -> dict[str, Any]:
        defaults: dict[str, Any] = {}
        if self._model.profile.get("supports_cache"):
            # Writing to a cache costs extra, so messages go there only if they will be sent again.
            defaults["cache"] = {"messages": bool(request.tools) or len(request.turns) > 1}
        if self._is_a("OpenAIResponsesModel"):
            # Or OpenAI keeps the exchange, beyond the reach of `forget`.
            defaults["openai_store"] = False
        return defaults

    def _cost(self, response: ModelResponse) -> float | None:
        usage = response.usage
        if usage.unmeasured_requests:
            return None
        if self._price:
            return self._price.of(
                usage.input_tokens,
                usage.output_tokens,
                usage.cache_read_tokens,
                usage.cache_write_tokens,
            )
        for name in (response.model_name, self._model.model_name):
            with suppress(Exception):  # Bookkeeping never fails a step.
                return float(replace(response, model_name=name).cost().total_price)
        return None


def _without_thinking(settings: dict[str, Any]) -> dict[str, Any]:
    dropped = (*_THINKING, _BEDROCK_FIELDS)
    kept = {name: value for name, value in settings.items() if name not in dropped}
    bedrock_fields = settings.get(_BEDROCK_FIELDS, {})
    other_fields = {name: value for name, value in bedrock_fields.items() if name != "thinking"}
    if other_fields:
        kept[_BEDROCK_FIELDS] = other_fields
    return kept


def _follows_other_model(request: Request) -> bool:
    """Whether another model has made calls since the user's last turn.

    Claude cannot start to think in the middle of such an exchange.
    """
    latest = takewhile(lambda turn: turn.role != "user", reversed(request.turns))
    return any(turn.role == "assistant" and not turn.original for turn in latest)
