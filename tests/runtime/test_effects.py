"""Effects happen once: through timeouts, resets and other runs."""

import asyncio
import threading
from datetime import timedelta

import pytest
from temporalio import activity
from temporalio.exceptions import ApplicationError

from batonpass import END, Agent, Application, NotSentError, RateLimitedError, Review, Task, current_step
from batonpass.store import ledger
from batonpass.testing import ScriptedModel
from tests.support.operating import reset, workflow_tasks
from tests.support.pipelines import ADA, OK, Answer, outcome, pipeline
from tests.support.stand_in import until


class Mailer:
    """Each fault befalls one call: "hang" and an `OSError` after the send, and the others before it."""

    def __init__(self, *faults):
        self.faults, self.sent, self.keys = list(faults), [], []

    async def send(self, answer: Answer) -> str:
        fault = self.faults.pop(0) if self.faults else None
        self.keys.append(current_step().idempotency_key)
        if isinstance(fault, Exception) and not isinstance(fault, OSError):
            raise fault
        self.sent.append(answer.text)
        if fault == "hang":
            await asyncio.Event().wait()
        if fault:
            raise fault
        return f"sent {answer.text}"

    async def find(self, answer: Answer) -> str | None:
        return f"found {answer.text}" if answer.text in self.sent else None


def order(answer: Answer) -> str:
    return "order-1"


def mailing(mailer, review=None, **options):
    options = {"timeout": timedelta(seconds=0.3)} | options
    states = {
        "writer": Agent("Write.", output=Answer, review=review, then="send"),
        "send": Task(Mailer.send, sees=["writer"], then=END, **options),
    }
    return Application([pipeline(states)], activities=[mailer])


@pytest.fixture(autouse=True)
def short_settling(monkeypatch):
    monkeypatch.setattr(ledger, "SETTLE_SECONDS", 1)


@pytest.mark.parametrize("fault", ["hang", OSError("connection reset")])
async def test_a_write_that_landed_unseen_is_looked_up_not_repeated(serve, fault):
    mailer = Mailer(fault)
    async with serve(mailing(mailer, lookup=Mailer.find), ScriptedModel(writer=OK)) as test:
        assert (await test.result(await test.start("example", ADA))).output == "found ok"
    assert mailer.sent == ["ok"]


async def test_a_write_that_a_lookup_does_not_find_is_sent(serve):
    mailer = Mailer(ValueError("broke before sending"))
    async with serve(mailing(mailer, lookup=Mailer.find), ScriptedModel(writer=OK)) as test:
        assert (await test.result(await test.start("example", ADA))).output == "sent ok"
    assert mailer.sent == ["ok"]


@pytest.mark.parametrize(
    ("decision", "sent", "output"),
    [
        ({"decision": "edit", "output": "it arrived"}, ["ok"], "it arrived"),
        ({"decision": "approve"}, ["ok", "ok"], "sent ok"),
        ({"decision": "reject", "note": "Leave it."}, ["ok"], None),
    ],
)
async def test_without_a_lookup_only_a_person_can_have_it_sent_again(serve, decision, sent, output):
    mailer = Mailer("hang")
    async with serve(mailing(mailer, on_failure="skip"), ScriptedModel(writer=OK)) as test:
        run = await test.start("example", ADA)
        review = await test.review(run)
        assert (review.kind, mailer.sent) == ("effect", ["ok"])
        await test.decide(review.id, by="sam", **decision)
        assert (await test.result(run)).output == output
    assert mailer.sent == sent


async def test_an_effect_in_doubt_is_not_passed_off_as_a_failure(serve):
    mailer = Mailer("hang")
    async with serve(
        mailing(mailer, lookup=Mailer.find, attempts=1, on_failure="skip"), ScriptedModel(writer=OK)
    ) as test:
        run = await test.start("example", ADA)
        assert (await test.settle(run)).status == "parked"
        await test.retry(run)
        assert (await test.result(run)).output == "found ok"


@pytest.mark.parametrize("fault", [NotSentError("refused"), RateLimitedError(timedelta(seconds=0.1))])
async def test_what_was_certainly_not_sent_is_simply_retried(serve, fault):
    mailer = Mailer(fault)
    async with serve(mailing(mailer, service="mail"), ScriptedModel(writer=OK)) as test:
        assert (await test.result(await test.start("example", ADA))).status == "done"
    assert mailer.sent == ["ok"]


async def test_a_refusal_is_not_retried(serve):
    mailer = Mailer(ApplicationError("no such address", non_retryable=True))
    async with serve(mailing(mailer), ScriptedModel(writer=OK)) as test:
        run = await test.settle(await test.start("example", ADA))
    assert (run.cause, len(mailer.keys)) == ("task_refused", 1)


async def test_an_idempotent_effect_is_retried_under_the_same_key(serve):
    mailer = Mailer("hang")
    async with serve(mailing(mailer, effect="idempotent"), ScriptedModel(writer=OK)) as test:
        for _ in range(2):
            await test.result(await test.start("example", ADA))
    assert mailer.keys[0] == mailer.keys[1] != mailer.keys[2]


async def test_a_business_key_holds_across_runs(serve):
    mailer, model = Mailer(), ScriptedModel(writer=[OK, OK, OK, {"text": "other"}])
    async with serve(mailing(mailer, once=order), model) as test:
        runs = await asyncio.gather(*(test.start("example", ADA) for _ in range(3)))
        assert {(await test.result(run)).output for run in runs} == {"sent ok"}
        assert "other arguments" in (await test.review(await test.start("example", ADA))).reason
    assert mailer.sent == ["ok"]


async def test_a_reset_repeats_no_effect(serve):
    mailer = Mailer()
    async with serve(mailing(mailer), ScriptedModel(writer=[OK, OK, {"text": "other"}])) as test:
        run = await test.start("example", ADA)
        await outcome(test.temporal.get_workflow_handle(run))
        assert (await outcome(await reset(test, run, 0)))["output"] == "sent ok"
        await reset(test, run, 0)
        await until(test.reviews)
        assert "other arguments" in (await test.review(run)).reason
        assert len(await test.runs()) == 1
    assert mailer.sent == ["ok"]


async def test_a_reset_into_a_review_puts_it_back_in_the_list(serve):
    async with serve(mailing(Mailer(), Review()), ScriptedModel(writer=OK), settings={"sweep_seconds": 0.3}) as test:
        run = await test.start("example", ADA)
        review, before = await test.review(run), await workflow_tasks(test, run)
        await test.decide(review.id, "approve", by="sam")
        await outcome(test.temporal.get_workflow_handle(run))
        await reset(test, run, len(before))
        await until(test.reviews)
        assert (await test.review(run)).id == review.id


@activity.defn
def blocking() -> str:
    activity.heartbeat("from a thread")
    return activity.info().workflow_id


async def test_a_blocking_activity_has_temporals_context(serve):
    async with serve(pipeline({"work": Task(blocking, effect="none", then=END)})) as test:
        run = await test.start("example", ADA)
        assert (await test.result(run)).output == run


class Slow:
    """Its blocking call lands only when it is let go, long after its timeout."""

    def __init__(self):
        self.started, self.looks, self.landed = 0, 0, threading.Event()

    def send(self) -> str:
        self.started += 1
        self.landed.wait(60)
        return "sent"

    async def find(self) -> str | None:
        self.looks += 1
        return None


async def test_a_blocking_call_that_is_still_running_is_not_started_again(serve):
    task, slow = Task(Slow.send, sees=[], lookup=Slow.find, timeout=timedelta(seconds=0.3), then=END), Slow()
    async with serve(Application([pipeline({"send": task})], activities=[slow]), ScriptedModel()) as test:
        run = await test.start("example", ADA)
        await until(lambda: slow.looks > 1 or slow.started > 1)
        slow.landed.set()
        assert (await test.result(run)).output == "sent"
    assert slow.started == 1


async def send_mail() -> None:
    raise OSError("connection reset")


async def test_a_person_can_confirm_an_effect_that_returns_nothing(serve):
    """Its name is also that of one of the library's own activities, which must not take its place."""
    async with serve(pipeline({"send": Task(send_mail, sees=[], then=END)}), ScriptedModel()) as test:
        review = await test.review(run := await test.start("example", ADA))
        assert "connection reset" in review.reason
        await test.decide(review.id, "edit", by="sam", output=None)
        assert (await test.result(run)).status == "done"
