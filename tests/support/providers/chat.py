"""OpenAI's Chat Completions, and the dialects of Groq and Ollama."""

from dataclasses import replace

from tests.support.providers.base import THOUGHT, Asked, Part, Provider, Refused, Shape, as_text, fresh, require
from tests.support.providers.schemas import openai_faults

STOPS = {"end": "stop", "calls": "tool_calls", "length": "length", "refusal": "stop"}


def words(content):
    return content if isinstance(content, str) else "\n".join(part.get("text", "") for part in content or ())


def role_of(message):
    return "system" if message["role"] == "developer" else message["role"]


def shape(spec):
    schema = spec.get("parameters") or spec.get("schema") or {}
    return Shape(spec.get("name", ""), schema, bool(spec.get("strict")), spec.get("description") or "")


def tool_choice(body):
    """The tools that it leaves, and whether one must be called. Chat nests what Responses has flat."""
    choice = body.get("tool_choice") or "auto"
    if isinstance(choice, str):
        return [] if choice == "none" else None, choice == "required"
    choice = choice.get("allowed_tools", choice)
    return [tool.get("function", tool)["name"] for tool in choice.get("tools", [choice])], choice.get("mode") != "auto"


def reasons(model, effort):
    """From GPT-5.5 on, a model reasons unless told not to (Pydantic AI's profile)."""
    return effort != "none" if effort else model.startswith(("gpt-5.5", "gpt-5.6", "gpt-6"))


class OpenAI(Provider):
    def variables(self):
        return {"OPENAI_BASE_URL": f"{self.url}/v1", "OPENAI_API_KEY": "sk-only-for-tests"}

    def check(self, asked):
        self.check_tools(asked)
        for strict in asked.strict:
            for fault in openai_faults(strict.schema):
                raise Refused(f"Invalid schema for {strict.name!r}: {fault}")

    def failure(self, status, message):
        kind = "server_error" if status >= 500 else "tokens" if status == 429 else "invalid_request_error"
        code = {401: "invalid_api_key", 429: "rate_limit_exceeded"}.get(status)
        return {"error": {"message": message, "type": kind, "param": None, "code": code}}


class Chat(OpenAI):
    model = "openai-chat:gpt-5.2"  # Later models refuse tools with reasoning here: see `check`.
    route = "/v1/chat/completions"
    call_id = r".{1,40}"  # Unconfirmed.
    shows_reasoning = False

    def read(self, path, body):
        parts = []
        for message in body["messages"]:
            role, text = role_of(message), words(message.get("content"))
            if role == "tool":
                parts.append(Part(role, "result", text, message.get("tool_call_id", "")))
            elif text or not message.get("tool_calls"):
                parts.append(Part(role, "text", text))
            for call in message.get("tool_calls") or ():
                parts.append(Part(role, "call", call["function"]["arguments"], call["id"], call["function"]["name"]))
        declared = [shape(tool["function"]) for tool in body.get("tools") or ()]
        spec = body.get("response_format", {}).get("json_schema")
        thinking = "gpt-oss" in body["model"] or reasons(body["model"], body.get("reasoning_effort"))
        native, streamed = spec and shape(spec), bool(body.get("stream"))
        return Asked(body, body["model"], parts, declared, native, *tool_choice(body), thinking, streamed)

    def check(self, asked):
        super().check(asked)
        body = asked.body
        # The SDK's ChatCompletionAssistantMessageParam and ResponseFormatJSONObject.
        for message in body["messages"]:
            require(message.get("content") is not None or message.get("tool_calls"), "A message needs 'content'")
        if body.get("response_format", {}).get("type") == "json_object":
            require("json" in asked.text.lower(), "'messages' must contain the word 'json' to use 'json_object'")
        # Pydantic AI's OpenAIModelProfile, checked live by its authors.
        if asked.model.startswith(("gpt-5.4", "gpt-5.6", "gpt-6")):
            require(not (asked.tools and asked.thinking), "Function tools with reasoning need /v1/responses")

    def message(self, reply):
        message = {"role": "assistant", "content": "\n".join(reply.texts) or None}
        if reply.stop == "refusal":
            message["refusal"] = reply.say.refusal
        if reply.signature and self.shows_reasoning:
            message["reasoning"] = THOUGHT
        if reply.calls:
            message["tool_calls"] = [
                {"id": id, "type": "function", "function": {"name": name, "arguments": as_text(arguments)}}
                for name, arguments, id in reply.calls
            ]
        return message

    def usage(self, reply):
        return {
            "prompt_tokens": reply.prompt,
            "completion_tokens": reply.output,
            "total_tokens": reply.prompt + reply.output,
            "prompt_tokens_details": {"cached_tokens": reply.read},
            "completion_tokens_details": {"reasoning_tokens": reply.reasoning},
        }

    def finish_reason(self, reply):
        return STOPS[reply.stop] if reply.say.finish_reason == "usual" else reply.say.finish_reason

    def head(self, asked, kind):
        return {"id": fresh("chatcmpl-"), "object": kind, "created": 1_790_000_000, "model": asked.model}

    def whole(self, asked, reply):
        choice = {"index": 0, "message": self.message(reply), "finish_reason": self.finish_reason(reply)}
        usage = {"usage": self.usage(reply)} if reply.say.usage else {}
        return self.head(asked, "chat.completion") | {"choices": [choice]} | usage

    def events(self, asked, reply):
        head, message = self.head(asked, "chat.completion.chunk"), self.message(reply)

        def chunk(finish=None, **delta):
            return head | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}

        yield chunk(role="assistant")
        for key in ("reasoning", "refusal"):
            yield from (chunk(**{key: piece}) for piece in reply.pieces(message.get(key, "")))
        yield from (chunk(content=piece) for piece in reply.deltas(message["content"] or ""))
        for index, call in enumerate(message.get("tool_calls", ())):
            yield chunk(tool_calls=[call | {"index": index, "function": call["function"] | {"arguments": ""}}])
            for piece in reply.pieces(call["function"]["arguments"]):
                yield chunk(tool_calls=[{"index": index, "function": {"arguments": piece}}])
        yield from self.ending(asked, reply, chunk(self.finish_reason(reply)))
        yield "[DONE]"

    def ending(self, asked, reply, last):
        yield last
        if reply.say.usage and asked.body.get("stream_options", {}).get("include_usage"):
            yield last | {"choices": [], "usage": self.usage(reply)}


class Dialect(Chat):
    call_id = r".+"
    shows_reasoning = True  # Recorded.

    def compose(self, asked, say):
        """Neither has a form for a refusal: it is ordinary text."""
        if say.refusal is not None:
            say = replace(say, text=say.refusal, refusal=None, output=None, calls=[])
        return super().compose(asked, say)


class Groq(Dialect):
    model = "groq:openai/gpt-oss-120b"
    route = "/openai/v1/chat/completions"

    def variables(self):
        return {"GROQ_BASE_URL": self.url, "GROQ_API_KEY": "only-for-tests"}

    def check(self, asked):
        wants_json = asked.body.get("response_format", {}).get("type", "text") != "text"
        require(not (wants_json and asked.tools), "json mode cannot be combined with tool/function calling")  # Its text
        super().check(asked)

    def ending(self, asked, reply, last):
        """The SDK's ChatCompletionChunk has the usage under `x_groq`."""
        yield last | {"x_groq": {"id": fresh("req_"), "usage": self.usage(reply) if reply.say.usage else None}}


class Ollama(Dialect):
    model = "ollama:gpt-oss:20b"
    context = 4096
    keeps = 2050  # Of a longer prompt. Releases before 2026 kept the whole context (both reported to Ollama).

    def variables(self):
        return {"OLLAMA_BASE_URL": f"{self.url}/v1", "OLLAMA_API_KEY": "only-for-tests"}

    def read(self, path, body):
        asked = super().read(path, body)
        if asked.format:
            asked.format.strict = True  # A format is always a grammar.
        if self.has_grammar(asked):
            asked.allowed, asked.may_call = [], False
        return asked

    def has_grammar(self, asked):
        """A grammar leaves no way to spell a call, and nothing says so (reported to Ollama)."""
        return asked.body.get("response_format", {}).get("type", "text") != "text"

    def check(self, asked):
        """It is not known to refuse any of what the others do."""

    def compose(self, asked, say):
        if say.calls and self.has_grammar(asked):
            say = replace(say, calls=[], text="", output=say.output or {})
        return super().compose(asked, say)

    def usage(self, reply):
        if reply.prompt > self.context:
            reply = replace(reply, prompt=self.keeps)
        return {key: count for key, count in super().usage(reply).items() if not key.endswith("details")}  # Recorded.
