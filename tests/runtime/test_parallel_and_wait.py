"""Branches, messages and timers, and runs long enough to continue as new."""

import asyncio
from datetime import timedelta

import pytest
from pydantic import BaseModel
from temporalio.exceptions import ApplicationError

from batonpass import END, Agent, Application, Loop, Message, Parallel, Review, RunIdTakenError, Task, Wait
from batonpass.testing import ScriptedModel
from tests.support.pipelines import ADA, OK, Answer, pipeline, signal

WEEK = timedelta(days=7)


class Shouter:
    def __init__(self, broken=()):
        self.broken, self.heard, self.inside, self.most = set(broken), [], 0, 0

    async def shout(self, text: str) -> str:
        if text in self.broken:
            raise ApplicationError("too loud", non_retryable=True)
        self.heard.append(text)
        self.inside += 1
        self.most = max(self.most, self.inside)
        await asyncio.sleep(0.02)
        self.inside -= 1
        return text.upper()


def shouting(shouter, on_failure="park"):
    branch = Task(Shouter.shout, sees=["item"], on_failure=on_failure)
    states = {"all": Parallel({"one": branch}, each="input.items", limit=3, then=END)}
    return Application([pipeline(states)], activities=[shouter])


@pytest.mark.parametrize("items", [[], list("abcdefghij"), ["x" * 20_000] * 30], ids=["none", "ten", "large"])
async def test_each_item_gets_a_branch_and_results_keep_their_order(serve, items):
    async with serve(shouting(shouter := Shouter())) as test:
        result = await test.result(await test.start("example", ADA | {"items": items}))
    assert result.output == [item.upper() for item in items]
    assert shouter.most <= 3


@pytest.mark.parametrize(("policy", "output"), [("skip", ["A", None, "C"]), ("rejected", None)])
async def test_a_failed_branch_follows_its_own_policy(serve, policy, output):
    async with serve(shouting(Shouter("b"), policy)) as test:
        result = await test.result(await test.start("example", ADA | {"items": list("abc")}))
    assert (result.output, result.degraded) == (output, ["one"])


async def test_a_parked_branch_lets_the_others_finish_and_resumes_alone(serve):
    async with serve(shouting(shouter := Shouter("a"))) as test:
        run = await test.start("example", ADA | {"items": list("abcde")})
        assert (await test.settle(run)).status == "parked"
        assert sorted(shouter.heard) == list("bcde")
        shouter.broken.clear()
        await test.retry(run)
        assert (await test.result(run)).output == list("ABCDE")
    assert len(shouter.heard) == 5


async def test_too_many_items_park_with_the_limit(serve):
    async with serve(shouting(Shouter())) as test:
        run = await test.settle(await test.start("example", ADA | {"items": ["a"] * 1001}))
    assert "limit is 1,000" in run.reason


async def test_two_reviews_can_be_open_at_once(serve):
    branches = {name: Agent("Check.", output=Answer, review=Review()) for name in ("legal", "brand")}
    async with serve(pipeline({"checks": Parallel(branches, then=END)}), ScriptedModel(legal=OK, brand=OK)) as test:
        run = await test.start("example", ADA)
        await test.settle(run)
        await signal(test, run, "review", {"decision": "approve", "by": "sam"})
        await test.settle(run)
        reviews = await test.reviews()
        assert sorted((await test.status(run))["states"]) == ["brand", "legal"]
        for review in reviews:
            await test.decide(review.id, "edit", by="sam", output={"text": review.state})
        assert (await test.result(run)).output == {"legal": {"text": "legal"}, "brand": {"text": "brand"}}


class Rating(BaseModel):
    stars: int


def send(text: str) -> None:
    raise AssertionError("a faked Task must not run")


FOLLOW_UP = pipeline(
    {
        "send": Task(send, sees=["input.text"], then="reply"),
        "reply": Wait(Message, timeout=WEEK, on_timeout=Loop("send", times=2, otherwise="rejected"), then="pause"),
        "pause": Wait(timeout=WEEK, then="rating"),
        "rating": Wait(Rating, then=END),
    }
)


async def test_weeks_of_waiting_pass_in_a_test(serve):
    sent = []
    async with serve(FOLLOW_UP, fakes={"send": sent.append}) as test:
        run = await test.start("example", ADA)
        assert (await test.advance(run, WEEK - timedelta(hours=1))).status == "waiting"
        assert len(sent) == 1
        assert (await test.advance(run, 3 * WEEK)).status == "rejected"
        assert len(sent) == 3


async def test_a_message_is_kept_for_the_wait_that_it_fits(serve):
    async with serve(FOLLOW_UP, fakes={"send": None}) as test:
        run = await test.start("example", ADA, id="early", message={"stars": 5, "id": "m1"})
        await test.start("example", ADA | {"text": "other"}, id="early", message={"stars": 1, "id": "m1"})
        await test.send(run, {"stars": "many"})
        await test.send(run, {"text": "hello"})
        assert (await test.settle(run)).states == ["pause"]
        repeated, junk = (refusal["reason"] for refusal in (await test.status(run))["refused"])
        assert "came before" in repeated
        assert "stars: Input should be" in junk
        await test.advance(run, WEEK)
        assert (await test.result(run)).output == {"stars": 5}


@pytest.mark.parametrize("cache", [1000, 0], ids=["cached", "replayed at every step"])
async def test_continuing_as_new_loses_no_message_review_or_usage(serve, cache):
    states = {
        "hear": Wait(Message, then="echo"),
        "echo": Agent("Echo.", output=Answer, sees=["hear"], then=Loop("hear", times=11, otherwise="last")),
        "last": Agent("End.", output=Answer, review=Review(), then=END),
    }
    model, options = ScriptedModel(echo=OK, last=OK), {"max_cached_workflows": cache}
    async with serve(pipeline(states), model, settings={"history_events": 25}, worker_options=options) as test:
        run = await test.start("example", ADA)
        for number in range(12):
            for _ in range(2):
                await test.send(run, {"text": f"<{number}>", "id": number})
        review = await test.review(run)
        for _ in range(15):
            await signal(test, run, "junk")
        await test.decide(review.id, "approve", by="sam")
        assert (await test.result(run)).usage["requests"] == 13
        (info,) = await test.runs()
        assert (await test.temporal.get_workflow_handle(run).describe()).run_id != info.key
    assert all(f"<{number}>" in prompt for number, prompt in enumerate(model.prompts("echo")))


async def test_a_message_that_no_wait_took_is_listed_and_never_reaches_another_users_run(serve):
    states = {"wait": Wait(Message, then="last"), "last": Agent("Go.", output=Answer, review=Review(), then=END)}
    async with serve(pipeline(states), ScriptedModel(last=OK)) as test:
        review = await test.review(run := await test.start("example", ADA, message={"text": "First."}))
        with pytest.raises(RunIdTakenError):
            await test.start("example", {"user": "bo"}, id=run, message={"text": "Mine."})
        await test.start("example", ADA, id=run, message={"text": "One more thing."})
        await test.settle(run)
        await test.decide(review.id, "approve", by="sam")
        [refusal] = [event.details["reason"] async for event in test.events(run) if event.kind == "refused"]
    assert refusal == "the run ended before a Wait took it: One more thing."
