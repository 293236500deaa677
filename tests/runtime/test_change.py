"""Editing a pipeline while its runs wait."""

from typing import Literal

import pytest
from pydantic import BaseModel

from batonpass import END, Agent, RefusedError, Review, Route, Task
from batonpass.runtime.activities.code import Code
from batonpass.runtime.worker.compatibility import troubled_runs
from batonpass.testing import ScriptedModel
from tests.support.pipelines import ADA, OK, Answer, pipeline


class Note(BaseModel):
    text: str


class Stricter(BaseModel):
    text: str
    author: str


def onward(note: Note) -> Literal["store"]:
    return "store"


def store(note: Note) -> str:
    return note.text


def original():
    return pipeline(
        {
            "first": Agent("The old prompt.", output=Answer, review=Review(), then="second"),
            "second": Agent("The old second prompt.", output=Note, sees=["first"], then=Route(onward)),
            "store": Task(store, sees=["second"], then=END),
        }
    )


@pytest.fixture
def deploy(serve, tmp_path):
    """Workers that follow one another on the same home and queue."""
    settings = {"home": tmp_path, "task_queue": tmp_path.name}
    model = ScriptedModel(first=OK, second=OK, renamed=OK)

    def worker(served):
        return serve(served, model, settings=settings, worker_options={"max_cached_workflows": 0})

    worker.model = model
    return worker


async def waiting(deploy):
    async with deploy(original()) as test:
        return await test.review(await test.start("example", ADA))


async def troubles(test, served):
    return (
        await test.database.read(troubled_runs, test.settings.task_queue, ["example"], Code([served.machine.catalogue]))
    )[1]


async def test_a_waiting_run_keeps_its_plan_when_states_and_classes_are_gone(deploy, monkeypatch):
    review = await waiting(deploy)
    edited = pipeline(
        {"renamed": Agent("New.", output=Answer, then="keep"), "keep": Task(store, sees=["renamed"], then=END)}
    )
    monkeypatch.delitem(globals(), "Note")
    async with deploy(edited) as test:
        assert await troubles(test, edited) == []
        await test.decide(review.id, "approve", by="sam")
        assert (await test.result(review.run)).output == "ok"
    assert "The old second prompt." in deploy.model.prompts("second")[0]


async def test_a_missing_function_is_foreseen_parks_and_can_be_put_back(deploy, monkeypatch):
    review = await waiting(deploy)
    edited = pipeline({"renamed": Agent("New.", output=Answer, then=END)})
    with monkeypatch.context() as without:
        without.delitem(globals(), "onward")
        async with deploy(edited) as test:
            ((run, problem),) = await troubles(test, edited)
            assert run == review.run
            assert "onward, which is gone" in problem
            await test.decide(review.id, "approve", by="sam")
            assert (await test.settle(run)).cause == "code_missing"
    async with deploy(original()) as test:
        await test.retry(run)
        assert (await test.result(run)).status == "done"


async def test_an_output_that_no_longer_fits_is_foreseen_and_parks(deploy):
    def keep(note: Note) -> str: ...

    def stricter(note: Stricter) -> str: ...

    stricter.__qualname__ = keep.__qualname__
    before = pipeline(
        {"first": Agent("Go.", output=Note, review=Review(), then="keep"), "keep": Task(keep, sees=["first"], then=END)}
    )
    after = pipeline(
        {"first": Agent("Go.", output=Stricter, then="keep"), "keep": Task(stricter, sees=["first"], then=END)}
    )
    async with deploy(before) as test:
        review = await test.review(await test.start("example", ADA))
    async with deploy(after) as test:
        assert "author: Field required" in (await troubles(test, after))[0][1]
        await test.decide(review.id, "approve", by="sam")
        assert (await test.settle(review.run)).cause == "code_changed"


async def test_a_rerun_uses_todays_prompt_and_acts_only_when_live(deploy):
    review = await waiting(deploy)
    better = {
        "first": Agent("Unused.", output=Answer, then="second"),
        "second": Agent("A better prompt.", output=Note, sees=["first"], then="store"),
        "store": Task(store, sees=["second"], then=END),
    }
    async with deploy(pipeline(better)) as test:
        with pytest.raises(RefusedError, match="never came to 'second'"):
            await test.rerun(review.run, "second")
        await test.decide(review.id, "approve", by="sam")
        await test.result(review.run)
        rehearsed = await test.result(await test.rerun(review.run, "second"))
        live = await test.result(await test.rerun(review.run, "second", live=True))
    assert (rehearsed.output, live.output) == (OK, "ok")
    assert "first" not in rehearsed.usage["states"]
    assert "A better prompt." in deploy.model.prompts("second")[-1]
    assert len(deploy.model.prompts("first")) == 1
