"""What a reviewer is shown, and what comes of their decision, in real Chromium."""

import re
from datetime import timedelta
from decimal import Decimal
from uuid import uuid4

import pytest
from playwright.async_api import expect
from pydantic import BaseModel
from sqlalchemy import update

from batonpass import END, Agent, Application, Client, Key, Review, Task
from batonpass.errors import RefusedError
from batonpass.runtime import deciding
from batonpass.store import dead_letters, pending, suppression
from batonpass.store.tables import runs
from batonpass.testing import ScriptedModel
from tests.support.chats import Clerk, Shop
from tests.support.console import console_for, eventually, sign_in
from tests.support.pipelines import ADA, OK, Answer, pipeline
from tests.support.sales import LEAD, REPLIES
from tests.support.stand_in import until

PHONE = {"viewport": {"width": 375, "height": 600}}


class Refund(BaseModel):
    amount: Decimal


def writing(output=Answer, then=END, **more):
    return {"writer": Agent("Write.", output=output, review=Review(), then=then, **more)}


async def opened(page, console, review, name="ann", **rights):
    await sign_in(page, await console.link(name, **rights))
    await page.goto(f"{console.url}/reviews/{review.id}")


async def press(page, name):
    await page.locator("button, summary, a.button", has_text=name).first.click()


async def test_a_decision_with_no_worker_is_on_its_way_and_no_other_is_taken(serve, new_page, tmp_path):
    application, model = pipeline(writing(Refund)), ScriptedModel(writer={"amount": "249.90"})
    options = {"home": tmp_path, "task_queue": uuid4().hex}
    async with serve(application, model, settings=options) as test:
        review = await test.review(await test.start("example", ADA))
    async with Client.connect(test.settings, temporal=test.temporal) as client, console_for(client) as console:
        first, second = await new_page(), await new_page()
        await opened(first, console, review)
        await opened(second, console, review, "bo")
        await press(second, "Edit")
        await second.get_by_label("Amount").fill("")
        await press(second, "Save and approve")
        await expect(second.get_by_label("Amount")).to_have_accessible_description("Fill this in.")
        await second.get_by_label("Amount").fill("50")
        await press(first, "Approve")
        await expect(first.get_by_text("A decision by ann is on its way: approve.")).to_be_visible()
        await expect(first.locator("#deciding button:visible")).to_have_count(0)
        await press(second, "Save and approve")
        await expect(second.get_by_role("alert")).to_contain_text("Nothing was decided")
        await expect(second.get_by_label("Amount")).to_have_value("50")
        assert "decision on its way" in (await (await console.person("cy")).get("/")).text
        async with serve(application, model, settings=options | {"sweep_seconds": 1}) as test:
            await expect(first.get_by_text("ann has already decided this: approve.")).to_be_visible()
            assert (await test.result(review.run)).output == {"amount": "249.90"}


async def test_a_decision_that_temporal_lost_is_sent_again_and_a_refusal_frees_the_review(serve):
    async with serve(pipeline(writing()), ScriptedModel(writer=OK)) as test, console_for(test) as console:
        review = await test.review(await test.start("example", ADA))
        lost = {"id": review.id, "decision": "edit", "by": "ann"}
        await test.database.write(pending.add, review.id, "ada", lost | {"output": {"text": 1}})
        await deciding.resend(test.temporal, test.database, test.settings.task_queue)
        assert "by ann was refused" in (await (await console.person("bo")).get(f"/reviews/{review.id}")).text
        await test.database.write(pending.add, review.id, "ada", lost | {"output": {"text": "Mine"}})
        with pytest.raises(RefusedError, match="already decided by ann"):
            await test.decide(review.id, "approve", by="bo")
        assert (await test.result(review.run)).output == {"text": "Mine"}

        review = await test.review(await test.start("example", ADA))
        await test.database.write(dead_letters.cancel, review.run_key)  # Which no worker has heard yet.
        with pytest.raises(RefusedError, match="has been cancelled"):
            await test.decide(review.id, "approve", by="bo")


async def test_a_draft_is_shown_as_it_will_be_sent_and_a_short_one_is_edited_as_prose(serve, page):
    hidden = "See [terms](https://x.example/a).\n\n2*3*4\u202e\n\n[note]: internal"
    model = ScriptedModel(writer=[{"text": hidden}, {"text": "Thanks!"}])
    async with serve(pipeline(writing()), model) as test, console_for(test) as console:
        first, second = [await test.review(await test.start("example", ADA)) for _ in range(2)]
        await opened(page, console, first)
        assert hidden.replace("\u202e", "U+202E") in await page.locator(".subject").inner_text()
        await press(page, "Reject")
        await page.get_by_label("What is wrong").fill("A thought.")
        await press(page, "Edit")
        await page.get_by_label("Text").fill("Changed")
        await press(page, "Discard my edit")
        await expect(page.get_by_label("What is wrong")).to_have_value("A thought.")
        await page.wait_for_load_state()
        await press(page, "Reject")
        await expect(page.get_by_text("Your note goes with whatever you decide.")).to_be_visible()
        await page.keyboard.press("a")
        await expect(page.get_by_text("Approved, with your note")).to_be_visible()
        await page.wait_for_load_state()
        await page.clock.set_fixed_time(await page.evaluate("shownAt") / 1000)
        await page.keyboard.press("a")
        await expect(page.get_by_role("alert")).to_contain_text("too soon")

        await press(page, "Edit")
        await page.get_by_label("Text").fill(" ")
        await press(page, "Save and approve")
        await expect(page.get_by_label("Text")).to_have_accessible_description("Fill this in.")
        await page.get_by_label("Text").fill("Thanks!\n\nAnn")
        await press(page, "Save and approve")
        assert (await test.result(second.run)).output == {"text": "Thanks!\n\nAnn"}
        decided = [event async for event in test.events(first.run) if event.kind == "decided"]
        assert decided[0].details["note"] == "A thought."


@pytest.mark.parametrize("is_older", [False, True])
async def test_the_loser_of_a_race_is_told_who_won_and_keeps_their_text(serve, new_page, is_older):
    """A run of release 0.2.0 closes to the loser when it goes to another group."""
    states = writing(then="pay") | {"pay": Agent("Pay.", output=Answer, review=Review(to="finance"), then=END)}
    model = ScriptedModel(writer={"text": "A line.\n" * 40}, pay=OK)
    async with serve(pipeline(states, audience=["finance", "support"]), model) as test, console_for(test) as console:
        review, page = await test.review(await test.start("example", ADA)), await new_page(**PHONE)
        await opened(page, console, review, groups=["support"])
        await press(page, "Edit")
        await page.get_by_label("Text").fill("My own words.")
        await test.decide(review.id, "approve", by="bo")
        await test.review(review.run)
        if is_older:
            as_older = update(runs).values(audience='["finance"]', has_fixed_audience=None)
            await test.database.write(lambda connection: connection.execute(as_older))
        told = page.get_by_text(re.compile("bo has already decided|decided by bo"))
        await expect(told).to_be_in_viewport()
        await expect(page.get_by_label("What you typed" if is_older else "Text")).to_have_value("My own words.")
        late = await (await console.person("cy", groups=["support"])).submit(
            f"/reviews/{review.id}", {"output.text": "Mine too"}, decision="edit"
        )
        assert (bool(re.search("bo has already|by bo", late.text)), "Mine too" in late.text) == (True, True)


async def test_every_note_is_shown_and_a_held_reply_takes_two_steps(serve, page):
    keys = {"banned": Key(str, many=True, enforce="absent")}
    application = Application([pipeline(writing(reads=["banned"], enforce=True))], schema=keys)
    async with (
        serve(application, ScriptedModel(writer={"text": "Pure synergy."})) as test,
        console_for(test) as console,
    ):
        await test.memory.set("ada", "banned", "synergy")
        run = await test.start("example", ADA)
        for note in ("Too vague.", "Still vague."):
            await test.decide((await test.review(run)).id, "reject", by="bo", note=note)
        review = await test.review(run)
        await sign_in(page, await console.link("ann"))
        await page.goto(console.url)
        await expect(page.locator(".row")).to_contain_text("held by a check")
        await expect(page.locator(".row .problem")).to_contain_text("synergy")
        await page.locator(".row").click()
        for shown in ("A check has held this", "Nothing changed", "bo said: Too vague.", "bo said: Still vague."):
            await expect(page.locator("main")).to_contain_text(shown)
        await page.wait_for_load_state()
        await page.keyboard.press("a")
        await press(page, "Override the check")
        assert (await test.review(run)).id == review.id
        await press(page, "Approve anyway")
        assert (await test.result(run)).status == "done"


async def test_a_childs_review_names_its_parent_which_links_to_it(serve, page):
    parent = pipeline({"part": Task(pipeline(writing(), name="part"), sees=["input"], then=END)})
    async with serve(parent, ScriptedModel(writer=OK)) as test, console_for(test) as console:
        review = await test.review(await test.start("example", ADA, id="orders/7"))
        await sign_in(page, await console.link("ann"))
        await page.goto(console.url)
        await page.get_by_role("link", name="part of orders/7").click()
        await expect(page.locator(".then")).to_contain_text("This goes back to example")
        await page.get_by_role("link", name="the whole run").click()
        await page.get_by_role("link", name="orders/7", exact=True).click()
        await page.get_by_role("link", name="review Writer").click()
        await page.wait_for_url(f"**/reviews/{review.id}")


async def test_a_chats_row_has_its_latest_message_whole_and_a_rejected_call_says_who(serve, new_page):
    async with serve(Shop().application(), Clerk().model) as test, console_for(test) as console:
        run = (await test.chat("example", ["Hello there", "refund 250"], user="a customer with a long name")).run
        page = await new_page(**PHONE)
        await sign_in(page, await console.link("ann", groups=["finance"]))
        await page.goto(console.url)
        await page.evaluate("document.documentElement.style.fontSize = '200%'")
        await expect(page.locator(".row .what")).to_contain_text("refund 250")
        cut_off = (
            "[...document.querySelectorAll('html, nav, nav a, .row > span')].filter(e => e.scrollWidth > e.clientWidth)"
        )
        assert await page.evaluate(f"{cut_off}.length") == 0
        await test.decide((await test.review(run)).id, "reject", by="bo", note="Too much.")
        await test.settle(run)
        await page.goto(f"{console.url}/threads/{run}")
        await page.get_by_text("rejected by bo").click()
        await expect(page.locator(".call").last).to_contain_text("Too much.")
        await expect(page.locator(".call").last).not_to_contain_text("do not make it again")


async def test_a_hold_takes_one_decision_which_can_be_undone_and_then_the_letter_goes(content, page):
    async with content(ScriptedModel(REPLIES)) as test, console_for(test) as console:
        review = await test.review(await test.start("outreach", LEAD))
        doubts = (("other@b.example", "Hm."), (LEAD["email"], "Enough."), (LEAD["email"], "Or maybe not."))
        for address, words in doubts:
            await test.database.write(suppression.heard, address, None, LEAD["user"], words, review.run_key)
        await test.decide(review.id, "approve", by="sam")
        later = await test.start("outreach", LEAD)
        assert [(await test.settle(run)).status for run in (review.run, later)] == ["parked", "parked"]
        await test.cancel(later)
        await sign_in(page, await console.link("ann", groups=["sales"]))
        await page.get_by_role("link", name="Holds").click()
        lead, other = page.locator("form.card").first, page.locator("form.card").last
        await expect(lead).to_contain_text(re.compile(rf"Enough.*Or maybe not.*waits for this in {review.run}", re.S))
        await expect(lead.get_by_role("link", name="the letter")).to_have_count(2)

        box = await other.get_by_role("button", name="Yes").bounding_box()
        for _ in range(2):
            await page.mouse.click(box["x"] + 9, box["y"] + 9)
            await page.wait_for_timeout(400)
        await expect(other).to_contain_text("ann decided: other@b.example has opted out.")
        await expect(lead.get_by_role("button", name="Yes")).to_be_visible()
        bo, entry = await console.person("bo", groups=["sales"]), suppression.key_of("other@b.example")
        lost = await bo.submit("/holds", hold=entry, decision="allow")
        assert (lost.status_code, "ann decided first: other@b.example has opted out" in lost.text) == (409, True)
        await page.reload()
        await other.get_by_role("button", name="Undo").click()
        await expect(page.get_by_text("other@b.example is on hold again.")).to_be_visible()
        unread = await bo.submit("/holds", hold=suppression.key_of(LEAD["email"]), decision="allow", seen="1")
        assert "has written again" in unread.text

        for slip in ("suppress", "undo"):
            await bo.submit("/holds", hold=suppression.key_of(LEAD["email"]), decision=slip)
            assert (await test.settle(review.run)).status == "parked"
        await page.reload()
        await lead.get_by_role("button", name="keep writing").click()
        await until(lambda: len(list((test.settings.home / "mail").glob("*.eml"))) == 1)
        await eventually(lambda: bo.get(f"/runs/{review.run}"), "Waiting in Reply")
        await test.database.write(suppression.heard, LEAD["email"], True, LEAD["user"], "Stop.")
        assert (
            "for certain" in (await bo.submit("/holds", hold=suppression.key_of(LEAD["email"]), decision="undo")).text
        )
        assert (await test.advance(review.run, timedelta(days=5))).status == "rejected"
