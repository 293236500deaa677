"""The Python client, directly and behind the example backend."""

import asyncio
import json
from datetime import timedelta
from uuid import uuid4

import httpx
import pytest
from temporalio.client import WorkflowExecutionStatus

from batonpass import NotFoundError, RefusedError, RunIdTakenError, SetupError
from examples.backend import api
from tests.support.content import BRIEF, UNSURE, script
from tests.support.pipelines import outcome


async def test_starting_twice_starts_once_and_a_taken_id_is_reported(content):
    async with content(model := script()) as test:
        await asyncio.gather(*(test.start("content", BRIEF, id="twice") for _ in range(3)))
        with pytest.raises(RunIdTakenError, match="other input"):
            await test.start("content", BRIEF | {"brief": "Another"}, id="twice")
        await test.result("twice")
        await test.start("content", BRIEF, id="twice")
        assert len(await test.runs()) == len(model.prompts("writer")) == 1


async def test_wrong_input_does_not_use_up_its_id(content):
    async with content(script()) as test:
        id = uuid4().hex
        assert (await test.result(await test.start("content", {"user": "ada", "breif": "x"}, id=id))).status == "failed"
        assert (await test.result(await test.start("content", BRIEF, id=id))).status == "done"


async def test_unknown_names_are_reported(content):
    async with content(script()) as test:
        with pytest.raises(NotFoundError, match="Did you mean 'content'"):
            await test.start("contnet", BRIEF)
        for call in (test.result("nothing"), test.cancel("nothing"), test.decide("nothing", "approve", by="sam")):
            with pytest.raises(NotFoundError):
                await call


async def test_events_can_be_followed_from_any_point(content):
    async with content(script()) as test:
        run = await test.start("content", BRIEF)
        live = [event async for event in test.events(run)]
        assert [event.number for event in live] == list(range(1, len(live) + 1))
        assert (live[0].kind, live[-1].kind) == ("started", "ended")
        assert [event async for event in test.events(run, after=5)] == live[5:]


async def test_an_unanswered_decision_times_out_or_is_cancelled_cleanly(content, monkeypatch):
    unhandled = []
    monkeypatch.setattr(asyncio.get_running_loop(), "call_exception_handler", unhandled.append)
    async with content(script(writer=UNSURE)) as test:
        review = await test.review(run := await test.start("content", BRIEF))
        await test.temporal.get_workflow_handle(run).terminate()
        await test.temporal.start_workflow("content", BRIEF, id=run, task_queue="unserved")
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(test.decide(review.id, "approve", by="sam"), 0.3)
        monkeypatch.setattr("batonpass.client.api.DECIDE_TIMEOUT", timedelta(seconds=0.3))
        with pytest.raises(SetupError, match="No worker answered"):
            await test.decide(review.id, "approve", by="sam")
        assert [error for error in unhandled if "never retrieved" in error["message"]] == []


async def test_cancelling_closes_the_open_review(content):
    async with content(script(writer=UNSURE)) as test:
        run = await test.start("content", BRIEF)
        review = await test.review(run)
        await test.cancel(run)
        assert (await test.result(run)).status == "cancelled"
        assert await test.reviews() == []
        with pytest.raises(RefusedError, match="already closed"):
            await test.decide(review.id, "approve", by="sam")
        handle = test.temporal.get_workflow_handle(run)
        await asyncio.gather(outcome(handle), return_exceptions=True)
        assert (await handle.describe()).status == WorkflowExecutionStatus.CANCELED


async def test_cancelling_does_not_wait_for_a_slow_model(content):
    asked = asyncio.Event()

    async def never(_):
        asked.set()
        await asyncio.Event().wait()

    async with content(script(researcher=never)) as test:
        run = await test.start("content", BRIEF)
        await asked.wait()
        await test.cancel(run)
        assert (await test.result(run)).status == "cancelled"


async def test_the_example_backend_does_the_whole_job(content, monkeypatch):
    async with content(script(writer=UNSURE)) as test:
        monkeypatch.setenv("TEMPORAL_ADDRESS", test.temporal.service_client.config.target_host)
        monkeypatch.setenv("BATONPASS_HOME", str(test.settings.home))
        monkeypatch.setenv("BATONPASS_TASK_QUEUE", test.settings.task_queue)
        async with (
            api.router.lifespan_context(api),
            httpx.AsyncClient(transport=httpx.ASGITransport(api), base_url="http://test") as web,
        ):
            orders = [BRIEF, BRIEF, BRIEF | {"brief": "Other"}]
            assert [(await web.put("/posts/web-1", json=order)).status_code for order in orders] == [202, 202, 409]
            await test.settle("web-1")
            (review,) = (await web.get("/reviews")).json()
            verdict = {"decision": "approve", "by": "sam"}
            assert [(await web.post(f"/reviews/{review['id']}", json=verdict)).status_code for _ in "12"] == [204, 409]
            stream = (await web.get("/posts/web-1/events", headers={"Last-Event-ID": "3"})).text
            assert stream.startswith("id: 4\n")
            assert json.loads(stream.split("data: ")[-1])["kind"] == "ended"
            assert (await web.get("/posts/web-1")).json()["output"]["title"] == "Slow queries"
            assert [run["id"] for run in (await web.get("/posts", params={"user": "ada"})).json()] == ["web-1"]
            assert (await web.delete("/posts/nothing")).status_code == 404
