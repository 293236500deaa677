"""The process that holds the local model.

It answers each line of JSON with another, after any streamed pieces. Usage:

    python -m batonpass.models.local_process quantise FOLDER TARGET
    python -m batonpass.models.local_process serve FOLDER
"""

import json
import os
import queue
import sys
import threading
from pathlib import Path
from typing import Any, TextIO

from mistralrs import ChatCompletionRequest, ModelDType, Runner, Which


def quantise(folder: str, target: str) -> None:
    # From 16-bit weights this peaks at 6.7 GB for the 1.7B model, and from 32-bit ones at 10 GB.
    which: Any = Which.Plain(
        model_id=folder, write_uqff=str(Path(target) / "model.uqff"), dtype=ModelDType.BF16
    )
    Runner(which=which, in_situ_quant="Q4K", token_source="none")


def serve(folder: str, requests: "queue.Queue[str]") -> None:
    # Anything that the library prints must not be taken for an answer.
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    quantised = sorted(map(str, Path(folder).glob("*.uqff"))) or None
    which: Any = Which.Plain(model_id=folder, from_uqff=quantised, dtype=ModelDType.F32)
    # No prefix cache: whatever its size is set to, it never evicts, and grows by 0.3 GB a request.
    runner = Runner(which=which, max_seqs=1, prefix_cache_n=0, token_source="none")
    print(json.dumps({"ready": True}), file=answers)
    while True:
        try:
            request = json.loads(requests.get())
            response = runner.send_chat_completion_request(
                ChatCompletionRequest(model="default", **request)
            )
            answer = _streamed(response, answers) if request["stream"] else _whole(response)
        except Exception as error:
            answer = {"error": str(error)}
        print(json.dumps(answer), file=answers)


def _whole(response: Any) -> dict[str, Any]:
    choice = response.choices[0]
    tokens = getattr(choice.logprobs, "content", None) or []
    logprobs = [token.logprob for token in tokens]
    likelihood = sum(logprobs) / len(logprobs) if logprobs else None
    return _ending(response) | {"text": choice.message.content or "", "likelihood": likelihood}


def _streamed(chunks: Any, answers: TextIO) -> dict[str, Any]:
    text = ""
    for chunk in chunks:
        piece = chunk.choices[0].delta.content or ""
        text += piece
        print(json.dumps(piece), file=answers)
    return _ending(chunk) | {"text": text}


def _ending(last: Any) -> dict[str, Any]:
    """The fields of a `Reply` that come from a response, or from a stream's last chunk."""
    fields = {}
    if last.usage:
        fields["input_tokens"] = last.usage.prompt_tokens
        fields["output_tokens"] = last.usage.completion_tokens
    fields["truncated"] = last.choices[0].finish_reason == "length"
    return fields


def read_until_orphaned(requests: "queue.Queue[str]") -> None:
    for line in sys.stdin:
        requests.put(line)
    os._exit(1)  # The worker is gone, and gigabytes should not outlive it.


if __name__ == "__main__":
    lines: "queue.Queue[str]" = queue.Queue()
    threading.Thread(target=read_until_orphaned, args=(lines,), daemon=True).start()
    if sys.argv[1] == "quantise":
        quantise(sys.argv[2], sys.argv[3])
    else:
        serve(sys.argv[2], lines)
    os._exit(0)
