"""The main job, on real Temporal and Chroma."""

from datetime import timedelta
from pathlib import Path

import pytest

from tests.support.content import BRIEF, DRAFT, UNSURE, script
from tests.support.pipelines import history

REVISE = {"notes": "Add an example.", "verdict": "revise"}
ACCEPT = {"notes": "Good.", "verdict": "accept"}


@pytest.mark.parametrize("cache", [1000, 0], ids=["cached", "replayed at every step"])
async def test_a_brief_becomes_a_published_post(content, cache):
    model = script()
    async with content(model, worker_options={"max_cached_workflows": cache}) as test:
        result = await test.result(await test.start("content", BRIEF))
        assert Path(result.output["path"]).read_text() == "# Slow queries\n\nStart with pg_stat_statements.\n"
    assert (result.status, result.degraded) == ("done", [])
    assert [request.name for request in model.requests] == ["researcher", "strategist", "writer", "reviewer"]
    assert result.usage["requests"] == 4
    assert result.usage["states"]["writer"]["output_tokens"] > 0
    assert "confidence" in model.requests[0].schema["required"]


async def test_the_same_user_and_nobody_else_is_reminded_of_earlier_work(content):
    model = script(writer={"title": "Vacuum at night", "body": "Autovacuum needs tuning."})
    async with content(model) as test:
        for user in ("grace", "grace", "Grace"):
            await test.result(await test.start("content", {"user": user, "brief": "Tuning autovacuum"}))
    first, second, stranger = model.prompts("researcher")
    assert "Published as: Vacuum at night" in second
    assert "Autovacuum needs tuning." in second
    assert "Vacuum at night" not in first + stranger


async def test_the_reviewer_sends_the_draft_back_with_its_notes(content):
    model = script(reviewer=[REVISE, ACCEPT])
    async with content(model) as test:
        assert (await test.result(await test.start("content", BRIEF))).status == "done"
    first, second = model.prompts("writer")
    assert "Add an example." in second
    assert DRAFT["body"] in second
    assert "Add an example." not in first


async def test_a_draft_that_the_reviewer_never_accepts_goes_to_a_person(content):
    model = script(reviewer=REVISE)
    async with content(model) as test:
        run = await test.start("content", BRIEF)
        review = await test.review(run)
        assert (review.state, len(model.prompts("writer"))) == ("publish", 3)
        assert "Add an example." in review.reason
        await test.decide(review.id, "reject", by="sam", note="Drop it.")
        assert (await test.result(run)).status == "rejected"
        assert not (test.settings.home / "published").exists()


async def test_a_title_cannot_steer_the_file_out_of_its_folder(content):
    async with content(script(writer={"title": "../../etc/x\n# y" + "語" * 300, "body": "b"})) as test:
        result = await test.result(await test.start("content", BRIEF))
        assert Path(result.output["path"]).parent == test.settings.home / "published"


async def test_an_interview_comes_before_the_research(content):
    model = script()
    async with content(model) as test:
        run = await test.start("content", BRIEF | {"interview": True})
        await test.settle(run)
        assert (await test.status(run))["waiting"][0]["shows"] == {"interviewer": {"questions": ["Which database?"]}}
        await test.send(run, {"text": "MariaDB"})
        assert (await test.result(run)).status == "done"
    assert "MariaDB" in model.prompts("researcher")[0]


async def test_an_unanswered_interview_does_not_hold_the_post_for_ever(content):
    async with content(script()) as test:
        run = await test.start("content", BRIEF | {"interview": True})
        assert (await test.advance(run, timedelta(days=2))).status == "done"


async def test_temporal_shows_who_is_working_and_what_is_to_be_decided(content):
    async with content(script(writer=UNSURE | {"body": "```\n# Not a heading"})) as test:
        run = await test.start("content", BRIEF, id="it's mine")
        review = await test.review(run)
        handle = test.temporal.get_workflow_handle(run)
        attributes = {pair.key.name: pair.value for pair in (await handle.describe()).typed_search_attributes}
        details = (await handle.query("__temporal_workflow_metadata")).current_details
        summaries = [event.user_metadata.summary.data for event in await history(test, run)]
    assert attributes.items() >= {"BatonUser": "ada", "BatonStatus": "review"}.items()
    assert list(attributes["BatonStates"]) == ["writer"]
    assert """--workflow-id 'it'"'"'s mine' \\""" in details
    assert review.id in details
    assert "````\ntitle: Slow queries\nbody:\n  ```\n  # Not a heading" in details
    assert {b'"researcher"', b'"strategist"', b'"writer"'} <= set(summaries)
