"""Runs that stop: each is listed, and resumes without repeating what it had finished."""

import asyncio
import json
import re
from datetime import timedelta
from itertools import count
from uuid import uuid4

import pytest
from temporalio import workflow
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice.v1 import DeleteWorkflowExecutionRequest
from temporalio.service import RPCError

from batonpass import END, Agent, Loop, Message, NotFoundError, RefusedError, Review, Wait
from batonpass.machine.engine import plain_messages, timers
from batonpass.protocol import jobs
from batonpass.runtime import control
from batonpass.runtime.activities import message
from batonpass.runtime.workflow import display
from batonpass.store import dead_letters
from batonpass.testing import ScriptedModel
from tests.support.content import BRIEF
from tests.support.model_server import Raw, usual
from tests.support.pipelines import ADA, OK, Answer, outcome, pipeline, signal
from tests.support.processes import wait_for
from tests.support.stand_in import until


@pytest.fixture(autouse=True)
def soon_stuck(monkeypatch):
    monkeypatch.setattr(control, "STUCK_ATTEMPTS", 2)  # Later attempts come ten seconds apart.


def two_agents(review=None):
    return pipeline(
        {
            "first": Agent("One.", output=Answer, then="second"),
            "second": Agent("Two.", output=Answer, sees=["first"], attempts=1, review=review, then=END),
        }
    )


def failing_once():
    return ScriptedModel(first=OK, second=[ConnectionError("down"), OK])


def three_echoes():
    echo = Agent("Echo.", output=Answer, sees=["hear"], then=Loop("hear", times=2, otherwise=END))
    return pipeline({"hear": Wait(Message, then="echo"), "echo": echo})


def echoed(model):
    """An interrupted echo may be asked again. A message that was heard twice would crowd out the last."""
    return list(dict.fromkeys(re.findall(r"<(\d)>", "".join(model.prompts("echo")))))


async def letter(test, cause):
    async with asyncio.timeout(60):
        while not await test.dead_letters(cause=cause):
            await asyncio.sleep(0.1)
    return (await test.dead_letters(cause=cause))[0]  # A listing can show it before a sweep has recorded it.


async def delete(test, run):
    """What retention does to a closed workflow."""
    request = DeleteWorkflowExecutionRequest(namespace="default", workflow_execution=WorkflowExecution(workflow_id=run))
    await test.temporal.workflow_service.delete_workflow_execution(request, retry=True)
    async with asyncio.timeout(60):
        with pytest.raises(RPCError):
            while await test.temporal.get_workflow_handle(run).describe():
                await asyncio.sleep(0.1)


async def test_the_retry_signal_resumes_at_the_failed_state(serve, settings):
    async with serve(two_agents(), model := failing_once(), settings={"database_url": settings.database_url}) as test:
        run = await test.start("example", ADA)
        assert (await letter(test, "model_unavailable")).states == ["second"]
        await signal(test, run, "retry")
        assert (await test.result(run)).status == "done"
        assert await test.dead_letters() == []
        with pytest.raises(RefusedError, match="not a dead letter"):
            await test.retry(run)
    assert [request.name for request in model.requests] == ["first", "second", "second"]


async def test_a_discarded_letter_ends_for_a_stated_reason(serve):
    async with serve(two_agents(), failing_once()) as test:
        await test.settle(run := await test.start("example", ADA))
        await test.discard(run)
        result = await test.result(run)
        assert result.status == "failed"
        assert "Discarded after model_unavailable" in result.reason
        assert await test.dead_letters() == []


async def test_a_letter_outlives_its_history(serve):
    async with serve(two_agents(), model := failing_once()) as test:
        before = await test.settle(run := await test.start("example", ADA))
        await delete(test, run)
        await test.retry((await letter(test, "model_unavailable")).key)
        assert (await test.result(run)).status == "done"
        assert (await test.get_run(run)).key == before.key
    assert len(model.prompts("first")) == 1


@pytest.mark.parametrize("cause", ["terminated", "timed_out"])
async def test_a_run_that_temporal_ended_is_found_and_can_go_on(serve, cause):
    async with serve(two_agents(Review()), model := ScriptedModel(first=OK, second=OK)) as test:
        limit = timedelta(seconds=3) if cause == "timed_out" else None
        queue = test.settings.task_queue
        handle = await test.temporal.start_workflow(
            "example", ADA, id=uuid4().hex, task_queue=queue, execution_timeout=limit
        )
        review = await test.review(handle.id)
        if cause == "terminated":
            await handle.terminate()
        assert (await letter(test, cause)).status == "failed"
        assert await test.reviews() == []
        await test.retry(handle.id)
        await test.decide((await test.review(handle.id)).id, "approve", by="sam")
        assert (await test.result(handle.id)).output == review.output
    assert len(model.requests) == 2


async def test_a_run_ended_before_any_worker_saw_it_is_not_lost(serve):
    async with serve(two_agents(), ScriptedModel(first=OK, second=OK)) as test:
        queue, delay = test.settings.task_queue, timedelta(hours=1)
        handle = await test.temporal.start_workflow("example", ADA, id=uuid4().hex, task_queue=queue, start_delay=delay)
        await handle.terminate()
        await test.retry((await letter(test, "terminated")).key)
        assert (await outcome(test.temporal.get_workflow_handle(handle.id)))["status"] == "done"
        assert await test.dead_letters() == []


async def test_a_misspelt_workflow_type_is_listed_as_stuck(serve):
    async with serve(two_agents(), ScriptedModel()) as test:
        await test.temporal.start_workflow("exmaple", ADA, id=uuid4().hex, task_queue=test.settings.task_queue)
        stuck = await letter(test, "stuck")
        assert "exmaple is not registered" in stuck.reason
        with pytest.raises(NotFoundError, match="No worker has served"):
            await test.retry(stuck.key)
        await test.discard(stuck.key)
        assert await test.dead_letters() == []


async def test_a_run_that_was_wrongly_called_lost_comes_back(serve):
    async with serve(two_agents(Review()), ScriptedModel(first=OK, second=OK)) as test:
        review = await test.review(run := await test.start("example", ADA))
        await test.database.write(
            dead_letters.record, dead_letters.Diagnosis(review.run_key, review.run_key, "lost", "Elsewhere.")
        )

        async def is_back():
            return not await test.dead_letters()

        await until(is_back)
        await test.decide(review.id, "approve", by="sam")
        assert (await test.result(run)).status == "done"


async def test_a_newer_format_waits_for_a_newer_worker(serve):
    async with serve(two_agents(), ScriptedModel()) as test:
        payloads = [jobs.RESUME, {"checkpoint": {"format": 99}}]
        await test.temporal.start_workflow(
            "example", args=payloads, id=uuid4().hex, task_queue=test.settings.task_queue
        )
        assert "has format 99" in (await letter(test, "stuck")).reason


async def test_a_run_stuck_on_a_workflow_task_resumes_from_its_checkpoint(serve, monkeypatch):
    async with serve(two_agents(Review()), model := ScriptedModel(first=OK, second=OK)) as test:
        await test.review(run := await test.start("example", ADA))
        with monkeypatch.context() as broken:
            broken.setattr(display, "details", None)
            await signal(test, run, "junk")
            stuck = await letter(test, "stuck")
        await test.retry(stuck.key)
        await test.decide((await test.review(run)).id, "approve", by="sam")
        assert (await test.result(run)).status == "done"
    assert len(model.requests) == 2


@pytest.mark.parametrize("continued", [False, True], ids=["part way", "just after continuing as new"])
async def test_a_retry_hears_each_message_once_that_came_while_the_run_was_stuck(serve, monkeypatch, continued):
    model, settings = ScriptedModel(echo=OK), {"history_events": 25} if continued else {}
    async with serve(three_echoes(), model, settings=settings) as test:
        await test.settle(run := await test.start("example", ADA, message={"text": "<0>"}))
        key, ready = (await test.get_run(run)).key, timers.ready

        def faulty(*arguments):
            info = workflow.info()
            assert info.first_execution_run_id != key or (continued and info.run_id == key), "A fault in the engine."
            return ready(*arguments)

        monkeypatch.setattr(timers, "ready", faulty)
        for _ in range(25 if continued else 1):
            await signal(test, run, "junk")
        await letter(test, "stuck")
        for text in ("<1>", "<2>"):
            await test.send(run, {"text": text})
        await test.retry(key)
        assert (await test.result(run)).status == "done"
    assert echoed(model) == list("012")


@pytest.mark.parametrize("heard", [0, 2])
async def test_a_retry_hears_the_messages_that_had_arrived_but_were_not_yet_checked(serve, monkeypatch, heard):
    checks, reached, validate = count(), asyncio.Event(), message.validate_sent

    async def hanging_once(*arguments):
        if next(checks) == heard:
            reached.set()
            await asyncio.Event().wait()
        return await validate(*arguments)

    monkeypatch.setattr(message, "validate_sent", hanging_once)
    monkeypatch.setattr(plain_messages, "checked", lambda *_: None)
    async with serve(three_echoes(), model := ScriptedModel(echo=OK)) as test:
        queue, later = test.settings.task_queue, timedelta(seconds=1)
        handle = await test.temporal.start_workflow("example", ADA, id=uuid4().hex, task_queue=queue, start_delay=later)
        for number in range(3):
            await handle.signal("message", {"text": f"<{number}>"})
        await reached.wait()
        await handle.terminate()
        await test.retry((await letter(test, "terminated")).key)
        assert (await test.settle(handle.id)).status == "done"
    assert echoed(model) == list("012")


def test_the_commands_retry_by_cause_and_rerun(project, model_server):
    model_server.answer = lambda asked: Raw(401) if asked.state == "writer" else usual(asked)
    project.up()
    for id in ("one", "two"):
        assert (
            "dead-letters retry"
            in project.cli("run", "content", "--id", id, "--input", json.dumps(BRIEF), check=False).stdout
        )
    assert "researcher" in project.json("dead-letters", "show", "one")["checkpoint"]["outputs"]
    model_server.answer = usual
    project.cli("dead-letters", "retry", "--cause", "key_refused")
    assert project.json("dead-letters", "list") == []
    wait_for(lambda: {run["status"] for run in project.json("runs")} == {"done"})
    assert "rehearsal stopped before 'publish'" in project.json("rerun", "one", "--from", "writer")["reason"]
    assert model_server.states().count("researcher") == len(list((project.home / "published").iterdir())) == 2
