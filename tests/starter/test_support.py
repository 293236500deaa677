"""The `support` pipeline."""

import json
from datetime import timedelta

from batonpass.testing import ScriptedModel

ANSWER = {"text": "Here is how.", "next": "send"}
QUIET = {"preferences": []}


async def through(test, ticket, label):
    """Starts a run, and gives its ticket a label."""
    run = await test.start("support", {"user": "ada"} | ticket)
    await test.decide((await test.review(run)).id, "edit", by="sam", output={"label": label})
    return run


async def approve(test, run):
    await test.decide((review := await test.review(run)).id, "approve", by="sam")
    return review


async def test_a_question_is_answered_with_citations_and_the_reply_is_waited_for(content):
    model = ScriptedModel(preferences=QUIET, answer=[ANSWER | {"sources": ["export#1"]}, {"text": "", "next": "close"}])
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
        assert (await test.result(run)).status == "done" and len(list(test.settings.home.glob("replies/*"))) == 1


async def test_code_sets_a_refund_which_needs_approval_and_is_paid_once_an_order(content):
    model = ScriptedModel(
        preferences=QUIET, assess={"reason": "Late.", "refund": "half", "amount": 9999}, answer=ANSWER
    )
    async with content(model) as test:
        orders = [{"id": "A1", "user": user, "amount": "300.10"} for user in ("ada", "cy")]
        (test.settings.home / "orders.json").write_text(json.dumps(orders))
        for _ in range(2):
            review = await approve(
                test, run := await through(test, {"message": "Money back!", "order": "A1"}, "refund")
            )
            assert (review.to, review.output) == (
                "finance",
                {"payment": {"user": "ada", "order": "A1", "amount": "150.05"}},
            )
            await test.review(run)
        assert len(list(test.settings.home.glob("refunds/*"))) == 1
        assert [e.state async for e in test.events(run, follow=False) if e.details.get("repeated")] == ["pay"]
        stranger = await through(test, {"user": "bo", "message": "Money back!", "order": "A1"}, "refund")
        assert (await test.review(stranger)).state == "person"
        await approve(
            test, namesake := await through(test, {"user": "cy", "message": "Mine!", "order": "A1"}, "refund")
        )
        await test.review(namesake)
        assert len(list(test.settings.home.glob("refunds/*"))) == 2


async def test_a_person_takes_over_with_all_that_is_known(content):
    async with content(ScriptedModel(specialist={"text": "Try a restart.", "next": "escalate"})) as test:
        await test.memory.observe("ada", "style.tone", "plain")
        await test.memory.observe("ada", "account.budget", 900)
        review = await approve(test, run := await through(test, {"message": "It crashes."}, "fault"))
        assert (review.to, review.output["known"], review.output["reply"]) == (
            "support",
            ["style.tone: plain"],
            "Try a restart.",
        )
        assert (await test.advance(run, timedelta(days=3))).status == "done"
