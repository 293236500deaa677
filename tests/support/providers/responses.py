"""OpenAI's Responses."""

from tests.support.providers.base import THOUGHT, Asked, Part, as_text, fresh, require
from tests.support.providers.chat import OpenAI, reasons, role_of, shape, tool_choice, words


class Responses(OpenAI):
    model = "openai:gpt-5.6-terra"
    route = "/v1/responses"
    call_id = r".{1,64}"  # Unconfirmed.

    def __init__(self, answer):
        super().__init__(answer)
        self.stored = {}  # id of an item or response -> its encrypted content, if any

    def items(self, body):
        return [{"role": "user", "content": body["input"]}] if isinstance(body["input"], str) else body["input"]

    def read(self, path, body):
        parts = [Part("system", "text", body["instructions"])] if body.get("instructions") else []
        for item in self.items(body):
            match item.get("type", "message"):
                case "message":
                    parts.append(Part(role_of(item), "text", words(item["content"])))
                case "reasoning":
                    signature = item.get("encrypted_content") or self.stored.get(item.get("id")) or ""
                    parts.append(Part("assistant", "thought", signature=signature))
                case "function_call":
                    parts.append(Part("assistant", "call", item["arguments"], item["call_id"], item["name"]))
                case "function_call_output":
                    parts.append(Part("tool", "result", words(item["output"]), item["call_id"]))
        declared = [shape(tool) for tool in body.get("tools") or () if tool["type"] == "function"]
        spec = body.get("text", {}).get("format", {})
        native = shape(spec) if spec.get("type") == "json_schema" else None
        thinking = reasons(body["model"], (body.get("reasoning") or {}).get("effort"))
        streamed = bool(body.get("stream"))
        return Asked(body, body["model"], parts, declared, native, *tool_choice(body), thinking, streamed)

    def check(self, asked):
        require(not asked.body.get("previous_response_id"), "This stand-in does not continue stored responses")
        super().check(asked)
        for item in self.items(asked.body):
            if item.get("type") in ("reasoning", "item_reference") and not item.get("encrypted_content"):
                found = item.get("id") in self.stored and asked.body.get("store") is not False
                reason = "not found. Items are not persisted when `store` is set to false."
                require(found, f"Item with id {item.get('id')!r} {reason}", 404)  # Error text, and its status.
        for signature in asked.signatures:
            require(signature in self.issued, "The encrypted content could not be verified")  # Unconfirmed wording.
        # Error texts. Stricter than OpenAI, which misses the loss if the call comes back without its item id too.
        for run in asked.runs():
            require(self.keeps_its_thought(run), "'function_call' was provided without its required 'reasoning' item")
            require(run[-1].kind != "thought", "'reasoning' was provided without its required following item")
        if asked.body.get("text", {}).get("format", {}).get("type") == "json_object":  # As in Chat.
            require("json" in asked.text.lower(), "Input must contain the word 'json' to use 'json_object'")

    def output(self, asked, reply):
        def message(part, phase):
            head = {"type": "message", "id": fresh("msg_"), "role": "assistant", "status": "completed"}
            return head | {"phase": phase, "content": [part]}

        if reply.signature:  # The SDK's ResponseReasoningItem: encrypted content comes by default.
            wanted = (asked.body.get("reasoning") or {}).get("summary")
            summary = [{"type": "summary_text", "text": THOUGHT}] if wanted else []
            yield {"type": "reasoning", "id": fresh("rs_"), "summary": summary, "encrypted_content": reply.signature}
        if reply.stop == "refusal":
            yield message({"type": "refusal", "refusal": reply.say.refusal}, "final_answer")
        for count, text in enumerate(reply.texts, 1):
            phase = "final_answer" if count == len(reply.texts) and not reply.calls else "commentary"
            yield message({"type": "output_text", "text": text, "annotations": []}, phase)
        for name, arguments, id in reply.calls:
            head = {"type": "function_call", "id": fresh("fc_"), "status": "completed"}
            yield head | {"call_id": id, "name": name, "arguments": as_text(arguments)}

    def whole(self, asked, reply):
        output, cut = list(self.output(asked, reply)), reply.stop == "length"
        if asked.body.get("store") is not False:
            self.stored |= {item["id"]: item.get("encrypted_content") for item in output}
        return {
            "id": fresh("resp_"),
            "object": "response",
            "created_at": 1_790_000_000,
            "model": asked.model,
            "status": "incomplete" if cut else "completed",
            "incomplete_details": {"reason": "max_output_tokens"} if cut else None,
            "output": output,
            "parallel_tool_calls": True,
            "tool_choice": asked.body.get("tool_choice", "auto"),
            "tools": asked.body.get("tools", []),
            "usage": {
                "input_tokens": reply.prompt,
                "input_tokens_details": {"cached_tokens": reply.read, "cache_write_tokens": 0},
                "output_tokens": reply.output,
                "output_tokens_details": {"reasoning_tokens": reply.reasoning},
                "total_tokens": reply.prompt + reply.output,
            },
        }

    def events(self, asked, reply):
        for number, (kind, event) in enumerate(self.steps(self.whole(asked, reply), reply)):
            yield {"type": f"response.{kind}", "sequence_number": number, **event}

    def steps(self, response, reply):
        begun = {"status": "in_progress", "output": [], "usage": None, "incomplete_details": None}
        yield "created", {"response": response | begun}
        for index, item in enumerate(response["output"]):
            # ResponseReasoningItem warns that the encrypted content may be incomplete until the item is done.
            blank = {"content": [], "summary": [], "arguments": "", "encrypted_content": "incomplete"}
            start = {key: blank.get(key, value) for key, value in item.items()}
            yield "output_item.added", {"output_index": index, "item": start}
            at = {"item_id": item["id"], "output_index": index}
            if "arguments" in item:
                yield from self.spell("function_call_arguments", "arguments", item, at, reply.pieces)
            for part in item.get("summary", ()):
                here = at | {"summary_index": 0}
                yield "reasoning_summary_part.added", here | {"part": part | {"text": ""}}
                yield from self.spell("reasoning_summary_text", "text", part, here, reply.pieces)
                yield "reasoning_summary_part.done", here | {"part": part}
            for part in item.get("content", ()):
                key, here = "text" if "text" in part else "refusal", at | {"content_index": 0}
                yield "content_part.added", here | {"part": part | {key: ""}}
                yield from self.spell(part["type"], key, part, here | {"logprobs": []}, reply.deltas)
                yield "content_part.done", here | {"part": part}
            yield "output_item.done", {"output_index": index, "item": item}
        yield response["status"], {"response": response}

    def spell(self, kind, key, holder, at, split):
        yield from ((f"{kind}.delta", at | {"delta": piece}) for piece in split(holder[key]))
        yield f"{kind}.done", at | {key: holder[key]}
