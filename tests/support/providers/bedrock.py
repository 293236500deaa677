"""Bedrock's Converse, serving Claude. Shapes, patterns and errors follow botocore's model of bedrock-runtime."""

import json
import struct
import zlib

from tests.support.providers.anthropic import STOPS, Claude, thinks
from tests.support.providers.base import THOUGHT, Asked, Part, Shape, as_text, require

ERRORS = {403: "AccessDenied", 404: "ResourceNotFound", 408: "ModelTimeout", 429: "Throttling"}
ERRORS |= {424: "ModelError", 503: "ServiceUnavailable"}


def parts_of(role, blocks):
    for block in blocks:
        match block:
            case {"text": text}:
                yield Part(role, "text", text)
            case {"reasoningContent": {"reasoningText": thought}}:
                yield Part(role, "thought", thought["text"], signature=thought.get("signature", ""))
            case {"toolUse": call}:
                yield Part(role, "call", json.dumps(call["input"], sort_keys=True), call["toolUseId"], call["name"])
            case {"toolResult": result}:
                text = "\n".join(as_text(item.get("text", item.get("json", ""))) for item in result["content"])
                yield Part("tool", "result", text, result["toolUseId"])
            case {"cachePoint": _}:
                yield Part(role, "marker")


class Bedrock(Claude):
    model = "bedrock:us.anthropic.claude-sonnet-4-6"
    route = "/model/.+/converse(-stream)?"
    stream_type = "application/vnd.amazon.eventstream"
    call_id = r"[a-zA-Z0-9_.:-]{1,64}"
    call_prefix = "tooluse_"

    def variables(self):
        return {
            "AWS_ENDPOINT_URL_BEDROCK_RUNTIME": self.url,
            "AWS_ACCESS_KEY_ID": "only-for-tests",
            "AWS_SECRET_ACCESS_KEY": "only-for-tests",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def read(self, path, body):
        model, _, action = path.removeprefix("/model/").rpartition("/")
        config, extra = body.get("toolConfig", {}), body.get("additionalModelRequestFields", {})
        tools, choice = config.get("tools", []), config.get("toolChoice", {})
        parts = [*parts_of("system", tools), *parts_of("system", body.get("system", []))]
        parts += (part for message in body["messages"] for part in parts_of(message["role"], message["content"]))
        declared = [
            Shape(spec["name"], spec["inputSchema"]["json"], bool(spec.get("strict")), spec.get("description", ""))
            for tool in tools
            if (spec := tool.get("toolSpec"))
        ]
        spec = body.get("outputConfig", {}).get("textFormat")
        native = spec and Shape("output", json.loads(spec["structure"]["jsonSchema"]["schema"]), strict=True)
        only, forced = [choice["tool"]["name"]] if "tool" in choice else None, "any" in choice or "tool" in choice
        if extra.get("tool_choice") == {"type": "none"}:
            only = []
        thinking = thinks(model, extra.get("thinking"), forced)
        return Asked(body, model, parts, declared, native, only, forced, thinking, action == "converse-stream")

    def check(self, asked):
        body = asked.body
        config, extra = body.get("toolConfig", {}), body.get("additionalModelRequestFields", {})
        require(config.get("toolChoice", {}).keys() <= {"auto", "any", "tool"}, "toolChoice is auto, any or tool")
        # These two are from Pydantic AI's BedrockModelProfile.
        require(asked.tools or not asked.of("call", "result"), "The toolConfig field must be defined with tool blocks")
        require(not ("toolChoice" in config and "tool_choice" in extra), "tool_choice conflicts with toolChoice")
        require(body["messages"] and all(message["content"] for message in body["messages"]), "A message is empty")
        max_tokens = body.get("inferenceConfig", {}).get("maxTokens", float("inf"))
        self.check_claude(asked, extra.get("thinking", {}), max_tokens)

    def whole(self, asked, reply):
        thought = {"reasoningContent": {"reasoningText": {"text": THOUGHT, "signature": reply.signature}}}
        content = [thought] if reply.signature else []
        content += ({"text": text} for text in ([reply.say.refusal] if reply.say.refusal else reply.texts))
        content += ({"toolUse": {"toolUseId": id, "name": name, "input": given}} for name, given, id in reply.calls)
        return {
            "output": {"message": {"role": "assistant", "content": content}},
            "stopReason": (STOPS | {"refusal": "content_filtered"})[reply.stop],
            "metrics": {"latencyMs": 1},
            "usage": {
                "inputTokens": reply.prompt - reply.read - reply.written,
                "cacheReadInputTokens": reply.read,
                "cacheWriteInputTokens": reply.written,
                "outputTokens": reply.output,
                "totalTokens": reply.prompt + reply.output,
            },
        }

    def events(self, asked, reply):
        whole = self.whole(asked, reply)
        yield "messageStart", {"role": "assistant"}
        for index, block in enumerate(whole["output"]["message"]["content"]):
            at = {"contentBlockIndex": index}
            if call := block.get("toolUse"):
                deltas = [{"toolUse": {"input": piece}} for piece in reply.pieces(json.dumps(call.pop("input")))]
                yield "contentBlockStart", at | {"start": block}
            elif "text" in block:
                deltas = ({"text": piece} for piece in reply.deltas(block["text"]))
            else:
                deltas = [{"reasoningContent": {"text": piece}} for piece in reply.pieces(THOUGHT)]
                deltas.append({"reasoningContent": {"signature": reply.signature}})
            yield from (("contentBlockDelta", at | {"delta": delta}) for delta in deltas)
            yield "contentBlockStop", at
        yield "messageStop", {"stopReason": whole["stopReason"]}
        yield "metadata", {"usage": whole["usage"], "metrics": whole["metrics"]}

    def frame(self, event):
        """The framing that botocore.eventstream reads: lengths, a CRC, string headers (type 7), payload, a CRC."""
        named = {":event-type": event[0], ":content-type": "application/json", ":message-type": "event"}
        headers = b"".join(
            bytes([len(name)]) + name.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
            for name, value in named.items()
        )
        payload = json.dumps(event[1]).encode()
        prelude = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
        message = prelude + struct.pack(">I", zlib.crc32(prelude)) + headers + payload
        return message + struct.pack(">I", zlib.crc32(message))

    def failure(self, status, message):
        return {"message": message}

    def failure_headers(self, status):
        kind = ERRORS.get(status, "InternalServer" if status >= 500 else "Validation")
        return {"x-amzn-ErrorType": f"{kind}Exception"}
