"""Anthropic's Messages, and the rules that Claude has on Bedrock too."""

import json
import re

from tests.support.providers.base import THOUGHT, Asked, Part, Provider, Refused, Shape, fresh, require, tokens
from tests.support.providers.chat import words
from tests.support.providers.schemas import claude_faults

STOPS = {"end": "end_turn", "calls": "tool_use", "length": "max_tokens", "refusal": "refusal"}
ERRORS = {401: "authentication", 403: "permission", 404: "not_found", 429: "rate_limit", 529: "overloaded"}
# Pydantic AI's profile: these think by default, take no budget and no forced tool, and bind thoughts to their prefix.
NEWEST = ("claude-sonnet-5-5", "claude-opus-5-5", "claude-fable-5-1", "claude-fable-5-2")


def is_newest(model):
    return any(name in model for name in NEWEST)


def thinks(model, thinking, forced):
    """Under a forced tool, adaptive thinking is accepted and does not happen (Pydantic AI's Bedrock model)."""
    return not forced and (thinking["type"] in ("enabled", "adaptive") if thinking else is_newest(model))


class Claude(Provider):
    def check_claude(self, asked, thinking, max_tokens):
        self.check_tools(asked)
        for name in (name for tool in asked.declared for name in tool.schema.get("properties", ())):  # Error text.
            require(re.fullmatch("[a-zA-Z0-9_.-]{1,64}", name), "Property keys should match pattern")
        require(all(part.text.strip() for part in asked.of("text")), "Text content blocks must be non-empty")
        require(asked.cache_markers <= 4, "A maximum of 4 blocks with cache_control may be provided")
        require(sum(tool.strict for tool in asked.declared) <= 20, "Too many strict tools (limit: 20)")
        for fault in claude_faults([shape.schema for shape in asked.strict]):
            raise Refused(fault)
        budgeted = thinking.get("type") == "enabled"
        if budgeted:  # Error text; the SDK's ThinkingConfigEnabledParam.
            require(not asked.forced, "Thinking may not be enabled when tool_choice forces tool use")
            require(1024 <= thinking["budget_tokens"] < max_tokens, "budget_tokens must be from 1024 to max_tokens")
        if is_newest(asked.model):
            require(not asked.forced, "tool_choice: 'any' and 'tool' are not supported for this model")
            require(thinking.get("type") not in ("enabled", "disabled"), "This thinking.type is not supported")
        self.check_thoughts(asked, thinking, budgeted)

    def check_thoughts(self, asked, thinking, budgeted):
        lenient = thinking.get("block_binding", {}).get("prefix_mismatch_behavior") == "drop_block"
        for index, part in enumerate(asked.parts):
            if part.kind != "thought":
                continue
            # The SDK's ThinkingBlockParam: blocks come back unchanged.
            require(part.signature in self.issued and part.text == THOUGHT, "Invalid `signature` in `thinking` block")
            if is_newest(asked.model) and not lenient:
                bound = self.issued[part.signature] == asked.prefix(index)
                require(bound, "Invalid `thinking` block. The block is bound to a different conversation")
        # Stricter than Anthropic may be: with adaptive thinking, it is not known to refuse a lost block.
        last = next((run for run in reversed(asked.runs()) if run[0].role == "assistant"), [])
        if asked.thinking and any(part.kind == "call" for part in last):
            kept = self.keeps_its_thought(last) and (last[0].kind == "thought" or not budgeted)
            require(kept, "A final `assistant` message must start with its thinking block")

    def cache(self, asked):
        """A marker writes its prefix, and reads the longest one written within 20 blocks before it."""
        marks = [index for index, part in enumerate(asked.parts) if part.kind == "marker"]
        if not marks:
            return 0, 0
        near = {asked.prefix(end) for mark in marks for end in range(max(0, mark - 20), mark + 1)}
        read = max(map(tokens, near & set(self.prompts)), default=0)
        self.prompts.extend(asked.prefix(mark) for mark in marks)
        return read, tokens(asked.prefix(marks[-1])) - read


def parts_of(role, content):
    for block in [{"type": "text", "text": content}] if isinstance(content, str) else content:
        match block["type"]:
            case "text":
                yield Part(role, "text", block["text"])
            case "thinking":
                yield Part(role, "thought", block["thinking"], signature=block.get("signature", ""))
            case "tool_use":
                yield Part(role, "call", json.dumps(block["input"], sort_keys=True), block["id"], block["name"])
            case "tool_result":
                yield Part("tool", "result", words(block.get("content")), block["tool_use_id"])
        if block.get("cache_control"):
            yield Part(role, "marker")


class Anthropic(Claude):
    model = "anthropic:claude-sonnet-5-5"
    route = "/v1/messages"
    tool_name = r"[a-zA-Z0-9_-]{1,128}"  # Unconfirmed, as is the next.
    call_id = r"[a-zA-Z0-9_-]+"
    call_prefix = "toolu_"

    def variables(self):
        return {"ANTHROPIC_BASE_URL": self.url, "ANTHROPIC_API_KEY": "only-for-tests"}

    def read(self, path, body):
        tools, choice = body.get("tools", []), body.get("tool_choice", {"type": "auto"})
        parts = [Part("system", "marker") for tool in tools if tool.get("cache_control")]
        parts += parts_of("system", body.get("system") or [])
        parts += (part for message in body["messages"] for part in parts_of(message["role"], message["content"]))
        if body.get("cache_control"):  # Recorded: at the top, it marks the last block.
            parts.append(Part("user", "marker"))
        declared = [
            Shape(tool["name"], tool["input_schema"], bool(tool.get("strict")), tool.get("description", ""))
            for tool in tools
        ]
        spec = body.get("output_config", {}).get("format")
        native = spec and Shape("output", spec["schema"], strict=True)
        only, forced = {"none": [], "tool": [choice.get("name")]}.get(choice["type"]), choice["type"] in ("any", "tool")
        thinking = thinks(body["model"], body.get("thinking"), forced)
        return Asked(body, body["model"], parts, declared, native, only, forced, thinking, bool(body.get("stream")))

    def check(self, asked):
        messages = asked.body["messages"]
        require(messages and all(message["content"] for message in messages), "Messages must have non-empty content")
        self.check_claude(asked, asked.body.get("thinking", {}), asked.body["max_tokens"])

    def whole(self, asked, reply):
        content = [{"type": "thinking", "thinking": THOUGHT, "signature": reply.signature}] if reply.signature else []
        content += ({"type": "text", "text": text} for text in reply.texts)
        content += ({"type": "tool_use", "id": id, "name": name, "input": given} for name, given, id in reply.calls)
        refusal = {"type": "refusal", "category": None, "explanation": reply.say.refusal}  # RefusalStopDetails
        return {
            "id": fresh("msg_"),
            "type": "message",
            "role": "assistant",
            "model": asked.model,
            "content": content,
            "stop_reason": STOPS[reply.stop],
            "stop_details": refusal if reply.stop == "refusal" else None,
            "usage": {
                "input_tokens": reply.prompt - reply.read - reply.written,  # Recorded: without the cached ones.
                "cache_read_input_tokens": reply.read,
                "cache_creation_input_tokens": reply.written,
                "output_tokens": reply.output,
                "output_tokens_details": {"thinking_tokens": reply.reasoning},
            },
        }

    def events(self, asked, reply):
        message = self.whole(asked, reply)
        stop = {key: message[key] for key in ("stop_reason", "stop_details")}
        usage = message["usage"] | {"output_tokens": 1, "output_tokens_details": None}
        yield {"type": "message_start", "message": message | dict.fromkeys(stop) | {"content": [], "usage": usage}}
        for index, block in enumerate(message["content"]):
            blank = {"text": "", "thinking": "", "signature": "", "input": {}}
            start = {key: blank.get(key, value) for key, value in block.items()}
            yield {"type": "content_block_start", "index": index, "content_block": start}
            for delta in self.deltas(block, reply):
                yield {"type": "content_block_delta", "index": index, "delta": delta}
            yield {"type": "content_block_stop", "index": index}
        yield {"type": "message_delta", "delta": stop, "usage": message["usage"]}
        yield {"type": "message_stop"}

    def deltas(self, block, reply):
        if block["type"] == "text":
            yield from ({"type": "text_delta", "text": piece} for piece in reply.deltas(block["text"]))
        elif block["type"] == "thinking":
            yield from ({"type": "thinking_delta", "thinking": piece} for piece in reply.pieces(THOUGHT))
            yield {"type": "signature_delta", "signature": block["signature"]}
        else:
            for piece in reply.pieces(json.dumps(block["input"])):
                yield {"type": "input_json_delta", "partial_json": piece}

    def failure(self, status, message):
        kind = ERRORS.get(status, "api" if status >= 500 else "invalid_request")
        return {"type": "error", "error": {"type": f"{kind}_error", "message": message}}
