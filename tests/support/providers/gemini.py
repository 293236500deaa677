"""Gemini's generateContent."""

import base64
import json
from collections import Counter

from tests.support.providers.base import THOUGHT, Asked, Part, Provider, Shape, as_text, fresh, require

STOPS = {"end": "STOP", "calls": "STOP", "length": "MAX_TOKENS", "refusal": "SAFETY"}
ERRORS = {401: "UNAUTHENTICATED", 403: "PERMISSION_DENIED", 404: "NOT_FOUND", 429: "RESOURCE_EXHAUSTED"}
ERRORS |= {503: "UNAVAILABLE", 504: "DEADLINE_EXCEEDED"}
# For calls that Gemini did not make (its guide to thought signatures). Clients send them bare or in base64.
DUMMIES = {"skip_thought_signature_validator", "context_engineering_is_the_way_to_go"}
DUMMIES |= {base64.b64encode(dummy.encode()).decode() for dummy in DUMMIES}


def field(holder, name, default=None):
    """Protobuf's JSON takes either spelling of a name, and the SDK sends both (recorded)."""
    snake = "".join(f"_{letter.lower()}" if letter.isupper() else letter for letter in name)
    return holder.get(name, holder.get(snake, default))


def parts_of(role, content):
    for part in content.get("parts", ()):
        signature = part.get("thoughtSignature", "")
        if signature not in DUMMIES:
            signature = signature.replace("-", "+").replace("_", "/")  # It takes either base64 alphabet too.
        if call := part.get("functionCall"):
            yield Part(role, "call", json.dumps(call.get("args")), call.get("id", ""), call["name"], signature)
        elif result := part.get("functionResponse"):
            value = result["response"]  # It must be an object, so Pydantic AI wraps other values (recorded).
            text = as_text(value.get("return_value", value.get("output", value.get("error", value))))
            yield Part("tool", "result", text, result.get("id", ""), result["name"])
        elif "text" in part:
            yield Part(role, "thought" if part.get("thought") else "text", part["text"], signature=signature)


class Gemini(Provider):
    model = "google:gemini-3.8-flash"
    route = "/v1(beta)?/models/[^/]+:(generateContent|streamGenerateContent)"
    tool_name = r"[a-zA-Z_][a-zA-Z0-9_.:-]{0,127}"  # The SDK's FunctionDeclaration.

    def variables(self):
        return {"GOOGLE_GEMINI_BASE_URL": self.url, "GOOGLE_API_KEY": "only-for-tests"}

    def read(self, path, body):
        model, _, action = path.rpartition("/")[2].partition(":")
        parts = list(parts_of("system", body.get("systemInstruction", {})))
        for content in body["contents"]:
            parts += parts_of("assistant" if content.get("role") == "model" else "user", content)
        counts = Counter()
        for part in parts:  # Ids are optional: without them, results follow their calls by name and order.
            if part.kind in ("call", "result") and not part.id:
                counts[part.kind, part.name] += 1
                part.id = f"{part.name} {counts[part.kind, part.name]}"
        declared = [
            Shape(spec["name"], field(spec, "parametersJsonSchema", {}), description=spec.get("description", ""))
            for tool in body.get("tools", ())
            for spec in tool.get("functionDeclarations", ())
        ]
        config, choice = body.get("generationConfig", {}), body.get("toolConfig", {}).get("functionCallingConfig", {})
        schema = config.get("responseJsonSchema")
        native = Shape("output", schema, strict=True) if schema else None
        only = [] if choice.get("mode") == "NONE" else choice.get("allowedFunctionNames")
        # Gemini 2.5 Flash thinks unless its budget is 0; later models always sign.
        thinking = not model.startswith("gemini-2") or field(config.get("thinkingConfig", {}), "thinkingBudget") != 0
        forced, streamed = choice.get("mode") == "ANY", action.startswith("stream")
        return Asked(body, model, parts, declared, native, only, forced, thinking, streamed)

    def check(self, asked):
        self.check_tools(asked)
        runs, config = asked.runs(), asked.body.get("generationConfig", {})
        # Pydantic AI's Google model. An empty text is accepted (recorded).
        require(runs and all(content.get("parts") for content in asked.body["contents"]), "contents must not be empty")
        contents = asked.body["contents"]
        for before, content in zip([{"role": "model"}, *contents], contents, strict=False):  # Error text.
            is_a_call = any("functionCall" in part for part in content["parts"])
            problem = "A function call turn must come immediately after a user turn or a function response turn"
            require(not (is_a_call and before.get("role") == "model"), problem)
        for signature in asked.signatures:
            require(signature in self.issued or signature in DUMMIES, "Corrupted thought signature")  # Error text.
        wants_json = config.get("responseMimeType") == "application/json"
        unsupported = "with a response mime type: 'application/json' is unsupported"  # Error texts.
        if asked.model.startswith("gemini-2"):
            require(not (wants_json and asked.tools), f"Function calling {unsupported}")
            level = field(config.get("thinkingConfig", {}), "thinkingLevel")
            require(not level, "Thinking level is not supported for this model")  # Unconfirmed.
            return
        require(not (wants_json and asked.forced), f"Forced function calling (ANY mode) {unsupported}")
        # The guide to thought signatures: the first call of each step of the current turn must have one.
        for run in reversed(runs):
            if run[0].role == "user":
                break
            first = next((part for part in run if part.kind == "call"), None)
            require(not first or first.signature, "Function call is missing a thought_signature in functionCall parts")

    def parts(self, asked, reply, split):
        config = asked.body.get("generationConfig", {}).get("thinkingConfig", {})
        if reply.signature and field(config, "includeThoughts"):
            yield {"text": THOUGHT, "thought": True}
        # Recorded: calls have no id, and only the first is signed. Without calls, the last part is (the guide).
        signed = {"thoughtSignature": reply.signature} if reply.signature else {}
        on_text = signed if reply.texts and not reply.calls and not asked.model.startswith("gemini-2") else {}
        for piece in split("\n".join(reply.texts)) if reply.texts else ():
            yield {"text": piece} | ({} if asked.streamed else on_text)
        if on_text and asked.streamed:
            yield {"text": ""} | on_text
        for index, (name, given, _) in enumerate(reply.calls):
            yield {"functionCall": {"name": name, "args": given}} | ({} if index else signed)

    def ending(self, asked, reply, parts):
        candidate = {"content": {"role": "model", "parts": parts} if parts else {}, "finishReason": STOPS[reply.stop]}
        if reply.stop == "refusal":
            rating = {"category": "HARM_CATEGORY_DANGEROUS_CONTENT", "probability": "HIGH", "blocked": True}
            candidate |= {"finishMessage": reply.say.refusal, "safetyRatings": [rating]}
        usage = {
            "promptTokenCount": reply.prompt,
            "cachedContentTokenCount": reply.read,
            "candidatesTokenCount": reply.output - reply.reasoning,  # Recorded: thoughts are counted apart.
            "thoughtsTokenCount": reply.reasoning,
            "totalTokenCount": reply.prompt + reply.output,
        }
        return {"candidates": [candidate], "usageMetadata": usage, "modelVersion": asked.model, "responseId": fresh("")}

    def whole(self, asked, reply):
        return self.ending(asked, reply, list(self.parts(asked, reply, lambda text: [text])))

    def events(self, asked, reply):
        held = []
        for part in self.parts(asked, reply, reply.deltas):
            if held:
                yield {"candidates": [{"content": {"role": "model", "parts": held}}], "modelVersion": asked.model}
            held = [part]
        yield self.ending(asked, reply, held)

    def failure(self, status, message):
        kind = ERRORS.get(status, "INTERNAL" if status >= 500 else "INVALID_ARGUMENT")
        return {"error": {"code": status, "message": message, "status": kind}}
