"""Runs in which many things happen at once, with timing drawn from a seeded generator."""

import asyncio
from contextlib import suppress
from datetime import timedelta

from batonpass import END, Agent, Application, BatonpassError, Loop, Message, Parallel, Review, Task, Tool, Wait
from batonpass.testing import ScriptedModel, ToolCall
from tests.support.pipelines import ADA, OK, Answer, Ask, pipeline


class Naps(Ask):
    other: str = ""


async def nap(seconds: str) -> str:
    await asyncio.sleep(abs(float(seconds)))
    if float(seconds) < 0:
        raise ValueError("It failed.")
    return seconds


def napping(item, **options):
    return Task(nap, sees=[item], effect="none", attempts=1, **options)


def ask(**options):
    return Agent("Go.", output=Answer, **options)


WEEK = timedelta(days=7)
_TOOL = Tool(nap, effect="none", local=True)
_CHAT = {
    "hear": Wait(Message, timeout=WEEK, on_timeout=END, then="clerk"),
    "clerk": ask(sees=["hear"], tools=[_TOOL], then=Loop("hear", times=5, otherwise=END)),
}
_LOCAL = {"nap": napping("item", local=True, on_failure="after")}
_MIXED = {
    "near": napping("input.text", local=True, on_failure="after"),
    "far": napping("input.other", on_failure="after"),
    "reviewed": ask(review=Review(remind=WEEK)),
    "quick": ask(local=True),
}
_AFTER = {"after": ask(local=True, then=END)}
_CHILD = pipeline({"inner": ask(local=True, then=END)}, name="child")
APPLICATION = Application(
    [
        pipeline(_CHAT, name="chat"),
        pipeline({"many": Parallel(_LOCAL, each="input.items", limit=4, then="after")} | _AFTER, Naps, name="items"),
        pipeline({"mixed": Parallel(_MIXED, then="after")} | _AFTER, Naps, name="mixed"),
        pipeline({"panel": Parallel({"one": ask(review=Review())}, each="input.items", then=END)}, name="panel"),
        pipeline({"all": Parallel({"one": Task(_CHILD, sees=["input"])}, each="input.items", then=END)}, name="parent"),
        _CHILD,
    ]
)


def model():
    calls = (ToolCall("nap", {"seconds": "0.03"}), ToolCall("nap", {"seconds": "0.01"}))
    turn = lambda request: OK if "0.03" in request.text else calls  # noqa: E731
    return ScriptedModel(dict.fromkeys(["reviewed", "quick", "after", "inner", "one"], OK), clerk=turn)


def _naps(random, count):
    """One in ten fails."""
    return [f"{random.uniform(0.001, 0.08) * random.choice([1] * 9 + [-1]):.3f}" for _ in range(count)]


async def _edit_all(test, run):
    await test.settle(run)
    edit = {"decision": "edit", "output": OK, "by": "sam"}
    await asyncio.gather(*(test.decide(review.id, **edit) for review in await test.reviews(run=run)))


async def burst_of_messages(test, random):
    run = await test.start("chat", ADA)
    for number in range(12):
        await test.send(run, {"text": "Hello.", "id": number // 2})
        await asyncio.sleep(random.uniform(0, 0.02))
    return run


async def local_items(test, random):
    return await test.start("items", ADA | {"items": _naps(random, 10)})


async def mixed_branches(test, random):
    near, far = _naps(random, 2)
    await _edit_all(test, run := await test.start("mixed", ADA | {"text": near, "other": far}))
    return run


async def decisions_at_once(test, random):
    await _edit_all(test, run := await test.start("panel", ADA | {"items": _naps(random, 4)}))
    return run


async def children(test, random):
    return await test.start("parent", ADA | {"items": _naps(random, 3)})


async def cancelled(test, random):
    near, far, *items = _naps(random, 12)
    run = await test.start(random.choice(["items", "mixed"]), ADA | {"text": near, "other": far, "items": items})
    await asyncio.sleep(random.uniform(0, 0.3))
    with suppress(BatonpassError):  # It has ended.
        await test.cancel(run)
    return run


RACES = [burst_of_messages, local_items, mixed_branches, decisions_at_once, children, cancelled]
