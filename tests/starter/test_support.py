"""The `support` pipeline."""

import json
from datetime import timedelta

from batonpass.models.base import CallError
from batonpass.testing import ScriptedModel

ANSWER = {"text": "Here is how.", "next": "send"}
QUIET = {"preferences": []}
FINE = {"claims": []}


async def through(test, ticket, label):
    """Starts a run, and gives its ticket a label."""
    run = await test.start("support", {"user": "ada"} | ticket)
    await test.decide((await test.review(run)).id, "edit", by="sam", output={"label": label})
    return run


async def approve(test, run):
    """A review that only a new gate, or the state itself, asks for."""
    review = await test.review(run)
    assert not any(words in review.reason for words in ("known origin", "borne out", "could not be checked"))
    await test.decide(review.id, "approve", by="sam")
    return review


async def test_a_question_is_answered_with_citations_and_the_reply_is_waited_for(content):
    model = ScriptedModel(
        preferences=QUIET, grounded=FINE, answer=[ANSWER | {"sources": ["export#1"]}, {"text": "", "next": "close"}]
    )
    async with content(model) as test:
        await test.memory.add_document(None, "export", "Export your data under Settings.")
        run = await through(test, {"message": "How do I export?"}, "question")
        assert (await approve(test, run)).output["sources"] == ["export#1"]
        assert (await test.settle(run)).states == ["reply"]
        await test.memory.add_document(None, "import", "Importing takes a spreadsheet.")
        await test.send(run, {"text": "That worked. Importing I can do myself."})
        await approve(test, run)
        assert "takes a spreadsheet" in model.prompts("answer")[1]
        await test.advance(run, timedelta(days=3))
        assert (await test.result(run)).status == "done"
        assert len(list(test.settings.home.glob("replies/*"))) == 1


async def test_code_sets_a_refund_which_needs_approval_and_is_paid_once_an_order(content):
    model = ScriptedModel(
        preferences=QUIET, assess={"reason": "Late.", "refund": "half", "amount": 9999}, answer=ANSWER, grounded=FINE
    )
    async with content(model) as test:
        orders = [{"id": "A1", "user": user, "amount": "300.10"} for user in ("ada", "cy")]
        (test.settings.home / "orders.json").write_text(json.dumps(orders))
        refund = {"message": "Money back!", "order": "A1"}
        runs = [await through(test, refund, "refund") for _ in range(2)]
        for review in [await test.review(run) for run in runs]:
            assert (review.to, review.output["payment"]) == (
                "finance",
                {"user": "ada", "order": "A1", "amount": "150.05"},
            )
            await test.decide(review.id, "approve", by="fay")
            await test.review(review.run)
        assert len(list(test.settings.home.glob("refunds/*"))) == 1
        assert [e.state async for e in test.events(runs[1], follow=False) if e.details.get("repeated")] == ["pay"]
        assert (await test.review(await through(test, refund, "refund"))).state == "person"
        stranger = await through(test, {"user": "bo", "message": "Money back!", "order": "A1"}, "refund")
        assert (await test.review(stranger)).state == "person"
        await approve(
            test, namesake := await through(test, {"user": "cy", "message": "Mine!", "order": "A1"}, "refund")
        )
        await test.review(namesake)
        assert len(list(test.settings.home.glob("refunds/*"))) == 2


async def test_a_follow_up_gets_its_refund_and_a_failed_answer_does_not_send_the_last_one_again(content):
    answers = [ANSWER, {"text": "", "next": "refund", "order": "A2"}, ANSWER | {"text": "We have refunded $18.50."}]
    answers.append(CallError("key_refused", "No.", transient=False))
    model = ScriptedModel(
        preferences=QUIET, assess={"reason": "Torn.", "refund": "full"}, answer=answers, grounded=FINE
    )
    async with content(model) as test:
        await approve(test, run := await through(test, {"message": "How do I fit the shade?"}, "question"))
        await test.send(run, {"text": "It is torn. Please refund A2."})
        for _ in range(2):
            await approve(test, run)
        await test.send(run, {"text": "Thank you."})
        assert (await approve(test, run)).state == "person"
        await test.settle(run)
        assert '"tool":"refund"' in model.prompts("grounded")[-1]
        assert "It is torn" in model.prompts("assess")[0]
        assert [json.loads(paid.read_text())["amount"] for paid in test.settings.home.glob("refunds/*")] == ["18.50"]
        assert [message.text for message in await test.messages(run) if message.role == "assistant"] == [
            "Here is how.",
            "We have refunded $18.50.",
            "Thank you. One of us is looking into this.",
        ]


async def test_a_person_takes_over_with_all_that_is_known(content):
    async with content(
        ScriptedModel(preferences=QUIET, answer={"text": "Try a restart.", "next": "escalate"}, grounded=FINE)
    ) as test:
        await test.memory.observe("ada", "style.tone", "plain")
        await test.memory.observe("ada", "account.budget", 900)
        await approve(test, run := await through(test, {"message": "It crashes."}, "fault"))
        review = await approve(test, run)
        assert (review.to, review.output["known"], review.output["reply"]) == (
            "support",
            ["style.tone: plain"],
            "Try a restart.",
        )
        assert (await test.advance(run, timedelta(days=3))).status == "done"


async def test_a_reply_remembers_the_thread_and_is_held_if_it_claims_a_refund(content):
    claim = "Your money is on its way back to your card."
    unsupported = {"claims": [{"sentence": 1, "evidence": "No refund was called.", "supported": False}]}
    model = ScriptedModel(preferences=QUIET, answer=[ANSWER, ANSWER | {"text": claim}], grounded=[FINE, unsupported])
    async with content(model) as test:
        await approve(test, run := await through(test, {"message": "How do I export?"}, "question"))
        await test.send(run, {"text": "And my money?"})
        assert claim in (await test.review(run)).reason
    said = [turn.text for turn in [request for request in model.requests if request.name == "answer"][1].turns]
    assert (said[:2], said[-1]) == (["How do I export?", "Here is how."], "And my money?")
