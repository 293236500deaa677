"""The tokens that an airline's conversations take, and how many a provider could serve from its cache.

`python -m benchmarks.airline.tokens FOLDER`. The recordings lack the definitions of their tools, so neither side counts
those.
"""

import argparse
import asyncio
from collections import Counter, defaultdict
from functools import cache
from pathlib import Path

from tokenizers import Tokenizer

from batonpass.protocol.values import encode
from batonpass.telemetry import logs
from batonpass.testing import harness
from benchmarks.airline.recordings import load
from benchmarks.airline.replay import Recorded, application, store

TOKENIZER = "openai-community/gpt2"
PER_MESSAGE = 4  # Tokens that a provider adds.


class Counting(Recorded):
    """It goes by how often it has been asked, so that it can also answer a prompt that was trimmed."""

    def __init__(self, conversations):
        super().__init__(conversations)
        self.prompts = defaultdict(list)

    def place_of(self, number, request):
        answers = answers_in(self.conversations[number]["messages"])
        asked = self.prompts[number]
        if len(asked) == len(answers):
            return len(self.conversations[number]["messages"])
        asked.append([("system", request.system), *map(as_sent, request.turns)])
        return answers[len(asked) - 1]


def answers_in(messages):
    return [place for place, message in enumerate(messages) if message["role"] == "assistant"]


def as_sent(turn):
    calls = turn.calls if turn.role == "assistant" else ()
    return turn.role, turn.text + "".join(call.tool + encode(call.arguments) for call in calls)


def as_recorded(message):
    calls = [call["function"] for call in message.get("tool_calls") or []]
    return message["role"], (message["content"] or "") + "".join(call["name"] + call["arguments"] for call in calls)


def recorded_prompts(policy, messages):
    return [[("system", policy), *map(as_recorded, messages[:place])] for place in answers_in(messages)]


def measure(conversations, count):
    """Each conversation is a list of prompts. A prefix is counted in whole messages."""
    totals = Counter()
    for prompts in conversations:
        for before, prompt in zip([[], *prompts], prompts, strict=False):
            same = next(
                (n for n, (was, now) in enumerate(zip(before, prompt, strict=False)) if was != now), len(before)
            )
            sizes = [count(text) + PER_MESSAGE for _, text in prompt]
            totals.update(requests=1, tokens=sum(sizes), prefix=sum(sizes[:same]), moved=same < len(before))
    return totals


def show(what, totals, recorded):
    print(
        f"{what}: {totals['tokens']:,} tokens in {totals['requests']:,} requests, "
        f"{totals['tokens'] / recorded['tokens']:.3f} of the recording's; "
        f"{totals['prefix'] / totals['tokens']:.1%} are an unchanged prefix, "
        f"{totals['tokens'] - totals['prefix']:,} are not; {totals['moved']} requests change an earlier message"
    )


async def main(options):
    tokenizer, conversations = Tokenizer.from_pretrained(TOKENIZER), load(options.folder)
    count = cache(lambda text: len(tokenizer.encode(text).ids))
    policy = (options.folder / "policy.md").read_text()
    recorded = measure([recorded_prompts(policy, each["messages"]) for each in conversations], count)
    show("The recording", recorded, recorded)
    for budget in options.budgets:
        model = Counting(conversations)
        async with harness(application(options.folder, model, [], budget), model, settings={"index": False}) as test:
            await store(test, conversations, 0)
        show(f"batonpass, prompt_tokens={budget:,}", measure(model.prompts.values(), count), recorded)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--budgets", type=int, nargs="+", default=[32_000, 6000])
    logs.configure("warning")
    asyncio.run(main(parser.parse_args()))
