"""The usage report counts each token once, and kept prompts are content like any other."""

import time

import pytest

from batonpass import END, Agent, Application, Key, NotFoundError, Parallel, Review, Task
from batonpass.insight import usage
from batonpass.models.base import Reply
from batonpass.store import charges, prompts, tables
from batonpass.testing import ScriptedModel
from tests.support.console import console_for
from tests.support.pipelines import ADA, OK, Answer, pipeline

PAID = Reply(text='{"text": "ok", "confidence": 1}', input_tokens=100, output_tokens=10, cost=0.5)


async def test_branches_children_drafts_and_failures_each_count_once(serve, settings):
    child = pipeline({"helper": Agent("Help.", output=Answer, then=END)}, name="child")
    states = {
        "all": Parallel({"one": Agent("Go.", output=Answer, sees=["item"])}, each="input.items", then="delegate"),
        "delegate": Task(child, sees=["input"], then="broken"),
        "broken": Agent("Go.", output=Answer, reasks=0, on_failure="skip", then="writer"),
        "writer": Agent("Write.", output=Answer, review=Review(), then=END),
    }
    model = ScriptedModel(one=PAID, helper=PAID, writer=PAID, broken=Reply(text="?", input_tokens=100, cost=0.5))
    async with serve(pipeline(states), model, settings={"database_url": settings.database_url}) as test:
        for user in ("ada", "bo"):
            review = await test.review(run := await test.start("example", {"user": user, "items": ["a", "b"]}))
        await test.decide(review.id, "approve", by="sam")
        await test.result(run)

        async def costs(by, since=0):
            report = await test.database.read(usage.report, by, since)
            return {row.name: (row.usage.cost, row.review_rate) for row in (*report.rows, report.total)}

        assert await costs("pipeline") == {"example": (4, 1), "child": (1, 0), "total": (5, 0.5)}
        assert await costs("user") == {"ada": (2.5, 0.5), "bo": (2.5, 0.5), "total": (5, 0.5)}
        assert await costs("model") == {"scripted": (4, 0.5), charges.UNKNOWN: (1, 0), "total": (5, 0.5)}
        assert (await costs("state"))["example.one"] == (2, 0)
        assert (await costs("day"))["total"] == (5, 0.5)
        assert await costs("day", time.time()) == {"total": (0, 0)}


async def test_prompts_are_not_kept_unless_asked_for(serve):
    async with serve(pipeline({"writer": Agent("Go.", output=Answer, then=END)}), ScriptedModel(writer=OK)) as test:
        run = await test.settle(await test.start("example", ADA))
        with pytest.raises(NotFoundError, match="BATONPASS_KEEP_PROMPTS"):
            await test.database.read(prompts.of, run)


async def test_kept_prompts_are_whole_masked_for_their_reader_and_erased(serve, settings):
    writing = pipeline({"writer": Agent("Go.", output=Answer, reads=["budget"], then=END)})
    application = Application([writing], schema={"budget": Key(str, "the budget", sensitive=True)})
    model = ScriptedModel(writer=[OSError("down"), {"text": "<b>48500</b> it is"}])
    options = {"keep_prompts": True, "database_url": settings.database_url}
    async with serve(application, model, settings=options) as test, console_for(test) as console:
        await test.memory.set("ada", "budget", "48500")
        run = await test.settle(await test.start("example", ADA))
        failed, answered = await test.database.read(prompts.of, run)
        assert failed.error == "model_unavailable: down"
        assert "\n\n".join(said.text for said in answered.request) == model.prompts("writer")[1]
        for name, sensitive in (("sam", False), ("lee", True)):
            page = (await (await console.person(name, sensitive=sensitive)).get(f"/runs/{run.id}/prompts")).text
            assert ("48500" in page) == sensitive
            assert "&lt;b&gt;" in page
        await test.memory.forget("ada")
        assert await test.database.read(lambda c: c.execute(tables.prompts.select()).all()) == []
