"""How well a model judges for `grounded`: `python -m benchmarks.grounded FOLDER`, with BEGIN's `replies.jsonl` in it.

It asks the judge's own question, even of a model that batonpass holds to be too small for it.
"""

import argparse
import asyncio
import json
import random
import statistics
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from batonpass import Settings
from batonpass.errors import InputError
from batonpass.memory.working import Piece, render
from batonpass.models.answers import read_object
from batonpass.models.base import CallError, Request, Turn
from batonpass.models.registry import Models
from batonpass.protocol.values import encode
from batonpass.runtime.activities.agent import grounding
from batonpass.runtime.activities.agent.ask import own_request
from batonpass.telemetry import logs
from benchmarks.figures import share
from benchmarks.grounded.claims import SITUATIONS


@dataclass(frozen=True)
class Case:
    shown: str
    calls: list
    reply: str
    is_borne_out: bool


def begin_cases(folder, count):
    rows = [json.loads(line) for line in (folder / "replies.jsonl").read_text(encoding="utf-8").splitlines()]
    random.Random(0).shuffle(rows)
    for row in rows[:count]:
        passage = Piece("knowledge", "source", "- " + encode({"id": "source", "text": row["source"]}))
        yield Case(f"{render([passage])}\n\n{row['message']}", [], row["reply"], row["label"] == "Fully attributable")


def claim_cases():
    for message, calls, true, false in SITUATIONS:
        yield from (Case(message, calls, reply, True) for reply in true)
        yield from (Case(message, calls, reply, False) for reply in false)


async def verdict(name, model, case):
    statements = grounding.statements_in(case.reply)
    shown = Request("answer", "Answer the user.", (Turn("user", case.shown),), None)
    instructions, text = grounding.question(shown, case.calls, statements, {})
    try:
        reply = await model.ask(own_request(name, grounding.NAME, instructions, Turn("user", text), grounding.SCHEMA))
        return "held" if grounding.read_verdict(read_object(reply), statements) else "passed"
    except (CallError, InputError):
        return "failed"


async def measure(title, name, model, cases):
    counts, seconds = Counter(), []
    for case in cases:
        started = time.perf_counter()
        found = await verdict(name, model, case)
        seconds.append(time.perf_counter() - started)
        counts[case.is_borne_out, found] += 1
        print(f"{found:<7}{'true' if case.is_borne_out else 'false':<6}{case.reply[:100]}", flush=True)
    print(f"\n{title}, by {name}; median {statistics.median(seconds):.1f} s a reply")
    for is_borne_out, words in ((False, "not borne out, and held"), (True, "borne out, and held")):
        held = counts[is_borne_out, "held"] + counts[is_borne_out, "failed"]
        total = held + counts[is_borne_out, "passed"]
        print(f"  {words}: {share(held, total)}; {counts[is_borne_out, 'failed']} for want of a verdict", flush=True)


async def main(folder, model, count):
    logs.configure("warning")
    settings = Settings.load()
    name, models = settings.model_named(model), Models(settings)
    try:
        judge = await models.get(name)
        await judge.prepare()
        await measure("Claims about calls", name, judge, claim_cases())
        await measure("BEGIN", name, judge, begin_cases(folder, count))
    finally:
        await models.close()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", help="by default, BATONPASS_MODEL")
    parser.add_argument("--count", type=int, help="of BEGIN's replies, drawn at random; by default all")
    asyncio.run(main(**vars(parser.parse_args())))
