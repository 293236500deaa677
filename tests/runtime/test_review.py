"""Decisions: what opens a review, what each decision does, and what is refused."""

import asyncio
import json
from datetime import timedelta
from typing import Literal

import pytest
from pydantic import BaseModel

from batonpass import END, REJECTED, Agent, Application, Loop, Parallel, RefusedError, Review, Route, Task
from batonpass.store.records import list_reviews
from batonpass.testing import ScriptedModel
from tests.support.pipelines import ADA, OK, Answer, Ask, kinds, pipeline, signal

UNSURE = OK | {"confidence": 0.2}
APPROVE = {"decision": "approve", "by": "sam"}
DAY = timedelta(days=1)


def writing(**review):
    return pipeline({"writer": Agent("Write.", output=Answer, review=Review(**review), then=END)})


class Refund(BaseModel):
    amount: int


class Bank:
    def __init__(self):
        self.paid = []

    async def pay(self, refund: Refund) -> str:
        self.paid.append(refund.amount)
        return "paid"


def price(assess: Refund) -> Refund:
    return Refund(amount=assess.amount * 2)


def over_100(refund: Refund) -> bool:
    return refund.amount > 100


def triage(refund) -> Literal["pay", "reply"]:
    return "pay" if refund.amount else "reply"


REFUNDS = pipeline(
    {
        "assess": Agent("Assess.", output=Refund, then=Route(triage)),
        "pay": Task(Bank.pay, args=price, approve=Review(when=over_100, to="finance", rejected="reply"), then="reply"),
        "reply": Agent("Reply.", output=Answer, sees=["pay?"], then=END),
    }
)


@pytest.mark.parametrize("confidence", ["0.69", "null", '"high"', '"0.9"', "true", "95", "-1", "NaN", None])
async def test_a_low_missing_or_nonsensical_confidence_is_doubt(serve, confidence):
    answer = json.dumps(OK) if confidence is None else f'{{"text": "ok", "confidence": {confidence}}}'
    async with serve(writing(below=0.7), ScriptedModel(writer=answer)) as test:
        review = await test.review(await test.start("example", ADA))
    assert (review.output, review.confidence) == (OK, 0.69 if confidence == "0.69" else None)


async def test_the_threshold_itself_passes(serve):
    async with serve(writing(below=0.7), ScriptedModel(writer=OK | {"confidence": 0.7})) as test:
        assert (await test.result(await test.start("example", ADA))).output == OK


async def test_an_edit_is_validated_and_the_original_is_kept(serve):
    async with serve(writing(), ScriptedModel(writer=OK)) as test:
        run = await test.start("example", ADA)
        review = await test.review(run)
        for wrong, reason in [({"text": 5}, "text: Input should be"), ({"txet": "x"}, "Did you mean 'text'")]:
            with pytest.raises(RefusedError, match=reason):
                await test.decide(review.id, "edit", by="sam", output=wrong)
        await test.decide(review.id, "edit", by="sam", output={"text": "better"})
        assert (await test.result(run)).output == {"text": "better"}
        (kept,) = await test.database.read(list_reviews)
    assert (kept.output, kept.edit, kept.by, kept.open) == (OK, {"text": "better"}, "sam", False)


async def test_a_rejection_takes_its_note_back_to_the_agent(serve):
    model = ScriptedModel(writer=[UNSURE, {"text": "shorter"}])
    async with serve(writing(below=0.7, recheck=False), model) as test:
        run = await test.start("example", ADA)
        await test.decide((await test.review(run)).id, "reject", by="sam", note="Too long.")
        assert (await test.result(run)).output == {"text": "shorter"}
    assert "Too long." in model.prompts("writer")[1]


def polite(answer: Answer) -> str | None:
    return "Rude." if answer.text == "no" else None


def agent(**options):
    return Agent("Write.", output=Answer, **options)


WAYS_BACK = {
    "at once": {"writer": agent(review=Review(below=0.7), then=END)},
    "as a new visit": {"writer": agent(review=Review(below=0.7, rejected="writer"), then=END)},
    "by another state": {
        "planner": agent(then="writer"),
        "writer": agent(review=Review(below=0.7, rejected="planner"), then=END),
    },
    "as a branch": {"all": Parallel({"writer": agent(review=Review(below=0.7, rejected="all"))}, then=END)},
    "by a state that mends it": {
        "writer": agent(review=Review(below=0.7, rejected="mender"), then=END),
        "mender": agent(review=Review(below=0.7), then=END),
    },
    "with only a check": {"writer": agent(check=polite, reasks=0, then=END)},
}


@pytest.mark.parametrize("way", WAYS_BACK)
async def test_the_answer_to_a_rejection_is_reviewed_however_sure_it_is(serve, way):
    model = ScriptedModel(planner=OK, writer=[{"text": "no", "confidence": 0.2}, sure := {"text": "sure"}], mender=sure)
    async with serve(pipeline(WAYS_BACK[way]), model) as test:
        run = await test.start("example", ADA)
        await test.decide((await test.review(run)).id, "reject", by="sam", note="No.")
        again = await test.review(run)
        assert (again.output, again.reason) == ({"text": "sure"}, "A person rejected the attempt before this one.")
        await test.decide(again.id, "approve", by="sam")
        assert (await test.result(run)).status == "done"


async def test_only_the_rejected_item_is_reviewed_again_and_only_until_it_is_approved(serve):
    branch = agent(sees=["item"], review=Review(below=0.7, rejected="all"))
    states = {
        "all": Parallel({"writer": branch}, each="input.items", limit=1, then=Loop("all", times=1, otherwise=END))
    }
    async with serve(pipeline(states), model := ScriptedModel(writer=[OK, UNSURE, OK])) as test:
        run = await test.start("example", ADA | {"items": ["a", "b"]})
        await test.decide((await test.review(run)).id, "reject", by="sam", note="No.")
        again = await test.review(run)
        assert len(model.requests) == 4
        await test.decide(again.id, "approve", by="sam")
        assert (await test.result(run)).status == "done"
    assert len(model.requests) == 6


async def test_the_successor_of_a_rejected_item_is_reviewed(serve):
    branch = agent(sees=["item"], review=Review(below=0.7, rejected="plan"))
    states = {
        "plan": Agent("Plan.", output=Ask, then="all"),
        "all": Parallel({"writer": branch}, each="plan.items", then=END),
    }
    model = ScriptedModel(plan=[{"items": ["Liability"]}, {"items": ["Liability."]}], writer=[UNSURE, OK])
    async with serve(pipeline(states), model) as test:
        run = await test.start("example", ADA)
        await test.decide((await test.review(run)).id, "reject", by="sam", note="No.")
        assert (await test.review(run)).output == OK


async def test_no_deadline_approves_the_answer_to_a_rejection(serve):
    subject = writing(below=0.7, deadline=timedelta(days=1), on_deadline="approve")
    async with serve(subject, ScriptedModel(writer=[UNSURE, OK])) as test:
        run = await test.start("example", ADA)
        await test.decide((await test.review(run)).id, "reject", by="sam", note="No.")
        assert (await test.advance(run, timedelta(days=1))).cause == "review_deadline"


async def test_a_rejection_can_end_the_run(serve):
    async with serve(writing(rejected=REJECTED), ScriptedModel(writer=OK)) as test:
        run = await test.start("example", ADA)
        await test.decide((await test.review(run)).id, "reject", by="sam", note="Never.")
        result = await test.result(run)
    assert (result.status, result.output) == ("rejected", None)
    assert "Never." in result.reason


@pytest.mark.parametrize(
    ("amount", "decision", "paid"),
    [
        (0, None, []),
        (50, None, [100]),
        (60, {"decision": "approve"}, [120]),
        (60, {"decision": "edit", "output": {"refund": {"amount": 110}}}, [110]),
        (60, {"decision": "reject", "note": "Fraud."}, []),
    ],
)
async def test_a_task_asks_by_rule_before_it_acts(serve, amount, decision, paid):
    bank, model = Bank(), ScriptedModel(assess={"amount": amount}, reply=OK)
    async with serve(Application([REFUNDS], activities=[bank]), model) as test:
        run = await test.start("example", ADA)
        if decision:
            review = await test.review(run)
            assert (review.output, review.to, bank.paid) == ({"refund": {"amount": 120}}, "finance", [])
            await test.decide(review.id, by="sam", **decision)
        assert (await test.result(run)).status == "done"
    assert bank.paid == paid
    assert ("Fraud." in model.prompts("reply")[0]) == ("note" in (decision or {}))


async def test_a_group_can_come_from_the_input(serve):
    async with serve(writing(to="input.team"), ScriptedModel(writer=OK)) as test:
        await test.review(await test.start("example", ADA | {"team": "legal", "text": "x" * 50_000}))
        assert (len(await test.reviews(to="legal")), len(await test.reviews(to="sales"))) == (1, 0)


JUNK = [
    ("review", (), "0 payloads"),
    ("review", ("approve",), "got str"),
    ("review", (None,), "got NoneType"),
    ("review", (b"\xff",), "got bytes"),
    ("review", (APPROVE, APPROVE), "2 payloads"),
    ("review", ({},), "decision: Field required"),
    ("review", (APPROVE | {"decision": "aprove"},), "decision: Input should be"),
    ("review", (APPROVE | {"id": "writer-000000"},), "no review has the id"),
    ("review", (APPROVE | {"ID": "x"},), "ID: Extra inputs"),
    ("review", (APPROVE | {"by": "\ud800"},), "surrogate"),
    ("review", (APPROVE | {"decision": "edit"},), "needs `output`"),
    ("review", (APPROVE | {"decision": "edit", "output": []},), "does not fit"),
    ("review", (APPROVE | {"decision": "reject"},), "needs a `note`"),
    ("review", (APPROVE | {"note": json.loads("[" * 300 + "]" * 300)},), "nested deeper"),
    ("reveiw", (APPROVE,), "Did you mean 'review'"),
    ("retry", (), "not parked"),
    ("message", ({"text": "hi"},), "waits for no messages"),
]


async def test_junk_signals_are_listed_and_harm_nothing(serve):
    async with serve(writing(), ScriptedModel(writer=OK)) as test:
        run = await test.start("example", ADA)
        await test.review(run)
        for name, payloads, reason in JUNK:
            await signal(test, run, name, *payloads)
            assert (await test.settle(run)).status == "review"
            last = (await test.status(run))["refused"][-1]
            assert last["signal"] == name
            assert reason in last["reason"]
        await signal(test, run, "review", APPROVE)
        assert (await test.result(run)).output == OK


async def test_an_early_approval_is_not_kept_for_later(serve):
    signalled = asyncio.Event()

    async def slowly(_):
        await signalled.wait()
        return OK

    async with serve(writing(), ScriptedModel(writer=slowly)) as test:
        run = await test.start("example", ADA)
        await signal(test, run, "review", APPROVE)
        signalled.set()
        await test.review(run)
        assert (await test.status(run))["refused"] == [{"signal": "review", "reason": "no review is waiting"}]


async def test_a_repeated_decision_never_answers_the_next_review(serve):
    async with serve(writing(), ScriptedModel(writer=OK)) as test:
        run = await test.start("example", ADA)
        first = await test.review(run)
        await test.decide(first.id, "reject", by="kim", note="Again.")
        second = await test.review(run)
        await signal(test, run, "review", APPROVE | {"id": first.id})
        await signal(test, run, "review", APPROVE)
        assert (await test.review(run)).id == second.id != first.id
        late, bare = (refusal["reason"] for refusal in (await test.status(run))["refused"])
    assert "already rejected by kim" in late
    assert "`id` is needed" in bare


async def test_of_two_decisions_at_once_exactly_one_wins(serve):
    async with serve(writing(), ScriptedModel(writer=OK)) as test:
        run = await test.start("example", ADA)
        review = await test.review(run)
        edits = [test.decide(review.id, "edit", by=name, output={"text": name}) for name in ("sam", "kim")]
        outcomes = await asyncio.gather(*edits, return_exceptions=True)
        winner = ("sam", "kim")[outcomes.index(None)]
        assert (await test.result(run)).output == {"text": winner}
    assert sum(isinstance(outcome, RefusedError) for outcome in outcomes) == 1


async def test_a_deadline_reminds_escalates_and_by_default_parks(serve):
    gate = writing(to="editors", remind=DAY, escalate=2 * DAY, escalate_to="chief", deadline=3 * DAY)
    async with serve(gate, model := ScriptedModel(writer=OK)) as test:
        run = await test.start("example", ADA)
        await test.advance(run, 2.5 * DAY)
        assert (await test.review(run)).to == "chief"
        assert ("review_reminded", "writer") in await kinds(test, run)
        assert (await test.advance(run, DAY)).cause == "review_deadline"
        assert await test.reviews() == []
        await signal(test, run, "retry")
        await test.decide((await test.review(run)).id, "approve", by="sam")
        assert (await test.result(run)).output == OK
    assert len(model.requests) == 1


@pytest.mark.parametrize(("outcome", "status"), [("approve", "done"), ("reject", "rejected")])
async def test_a_deadline_can_have_a_declared_outcome(serve, outcome, status):
    async with serve(writing(deadline=DAY, on_deadline=outcome, rejected=REJECTED), ScriptedModel(writer=OK)) as test:
        assert (await test.advance(await test.start("example", ADA), DAY)).status == status
