"""The console in real Chromium."""

import json
import re

import pytest
from playwright.async_api import expect

from batonpass.models.base import CallError
from batonpass.testing import ScriptedModel
from tests.support.console import console_for, sign_in
from tests.support.content import BRIEF, DRAFT, REPLIES, UNSURE, script

HOSTILE = (
    "<script>window.hacked=1</script><img src=x onerror=window.hacked=1> "
    "![x](http://127.0.0.1:9/x.png) [a](javascript:1)"
)


@pytest.fixture(params=[(1280, 800), (375, 700)], ids=["desktop", "phone"])
async def sized(page, request):
    await page.set_viewport_size(dict(zip(("width", "height"), request.param, strict=True)))
    return page


async def test_a_reviewer_signs_in_and_works_through_the_inbox_by_keyboard(content, page):
    model = script(writer=[UNSURE, UNSURE, UNSURE, UNSURE | {"body": "Start with EXPLAIN."}])
    async with content(model) as test, console_for(test) as console:
        await sign_in(page, console.first_link)
        await page.get_by_label("New password").fill("a long password")
        await page.get_by_role("button", name="Set password").click()
        await page.get_by_role("link", name="admin").click()
        await page.get_by_role("button", name="Sign out").click()
        await page.get_by_label("Name").fill("admin")
        await page.get_by_label("Password").fill("a long password")
        await page.keyboard.press("Enter")
        await expect(page.get_by_text("Nothing is waiting")).to_be_visible()
        runs = []
        for user in ("ada", "bo", "cy"):
            runs.append((await test.review(await test.start("content", BRIEF | {"user": user}))).run)
        await expect(page.get_by_text("3 waiting")).to_be_visible()  # With no reload.

        for key in ("j", "Enter"):
            await page.keyboard.press(key)
        await page.wait_for_url("**/reviews/*")
        await page.keyboard.press("a")
        await expect(page.get_by_text("Approved: writer for ada, “Slow queries”.")).to_be_visible()
        await page.wait_for_load_state()  # Text shows before the deferred scripts listen for keys.
        await page.keyboard.press("a")  # Meant for the same item.

        await page.keyboard.press("e")
        await page.get_by_label("Title").fill(" ")
        await page.keyboard.press("Enter")
        await page.get_by_label("Body").fill("My own words.")
        await page.keyboard.press("Control+Enter")
        await expect(page.get_by_label("Title")).to_have_accessible_description("Fill this in.")
        await expect(page.get_by_label("Body")).to_have_value("My own words.")
        await page.get_by_label("Title").fill("Mine")
        await page.get_by_role("button", name="Save and approve").click()
        await expect(page.get_by_text("Saved and approved: writer for bo")).to_be_visible()
        await page.wait_for_load_state()

        await page.keyboard.press("r")
        await page.keyboard.type("Name a command.")
        await page.keyboard.press("Control+Enter")
        await expect(page.get_by_text("Rejected: writer for cy")).to_be_visible()
        await page.goto(f"{console.url}/reviews/{(await test.review(runs[2])).id}")
        await expect(page.locator("ins")).to_have_text("EXPLAIN.")
        await expect(page.get_by_text("admin said: Name a command.")).to_be_visible()
        assert [(await test.result(run)).output["body"] for run in runs[:2]] == [DRAFT["body"], "My own words."]


async def test_an_admin_retries_a_dead_letter(content, page):
    model = script(researcher=[CallError("key_refused", "No.", transient=False), REPLIES["researcher"]])
    async with content(model) as test, console_for(test) as console:
        await test.settle(run := await test.start("content", BRIEF))
        await sign_in(page, console.first_link)
        await page.get_by_role("link", name="Health").click()
        await page.get_by_role("button", name="Retry it").click()
        await expect(page.get_by_text("Retrying 1 of 1.")).to_be_visible()
        assert (await test.result(run)).status == "done"
        await page.goto(f"{console.url}/runs/{run}")
        await expect(page.get_by_role("img", name="summarise, then end")).to_be_visible()


async def test_markup_stays_text_and_a_viewer_is_offered_no_decision(content, page):
    async with (
        content(script(writer=UNSURE | {"title": HOSTILE, "body": HOSTILE})) as test,
        console_for(test) as console,
    ):
        await test.memory.observe(HOSTILE, "style.tone", HOSTILE, quote=HOSTILE)
        review = await test.review(await test.start("content", {"user": HOSTILE, "brief": HOSTILE}))
        await page.set_viewport_size({"width": 360, "height": 700})
        await sign_in(page, await console.link("vi", "viewer"))
        for path in ("/", f"/runs/{review.run_key}", f"/reviews/{review.id}", None):
            await (page.goto(console.url + path) if path else page.get_by_role("link", name=HOSTILE).click())
            await expect(page.locator("main")).to_contain_text("<script>")
            assert await page.locator("main :is(img, script, [href^=javascript], button.primary)").count() == 0
            assert await page.evaluate("[window.hacked, document.documentElement.scrollWidth]") == [None, 360]


async def test_a_refund_is_paid_exactly_as_it_is_on_the_screen(content, sized):
    page, answer = sized, {"text": "I am sorry about the lamp.", "next": "send"}
    model = ScriptedModel(preferences={"preferences": []}, assess={"reason": "Late.", "refund": "half"}, answer=answer)
    async with content(model) as test, console_for(test) as console:
        order = {"id": "A1", "user": "ada", "amount": "499.90", "currency": "EUR", "description": "Brass lamp"}
        (test.settings.home / "orders.json").write_text(json.dumps([order]))
        run = await test.start("support", {"user": "ada", "message": "My lamp came a month late.", "order": "A1"})
        await test.decide((await test.review(run)).id, "edit", by="sam", output={"label": "refund"})
        await sign_in(page, await console.link("fi", groups=["finance"]))
        await page.goto(f"{console.url}/reviews/{(await test.review(run)).id}")
        for shown in ("Brass lamp", "499.90", "EUR", "half", "249.95"):
            await expect(page.locator("main")).to_contain_text(shown)
        await page.locator("summary", has_text="Edit").click()
        await expect(page.get_by_label("Amount")).to_be_focused()
        await expect(page.get_by_label("User")).to_have_count(0)
        for typed, problem in (("24995", "at most the order's"), ("150.129", "two decimals"), ("120,50", "no commas")):
            await page.get_by_label("Amount").fill(typed)
            await page.get_by_role("button", name="Save and go ahead").click()
            await expect(page.locator("#editing")).to_contain_text(problem)
        await page.get_by_label("Amount").fill("110")
        await page.locator("summary", has_text="Edit").click()
        await expect(page.locator("#approve")).to_be_disabled()
        await page.goto(page.url)
        await expect(page.get_by_label("Amount")).to_have_value("110")
        await page.get_by_role("button", name="Save and go ahead").click()
        await expect(page.locator("#notice")).to_contain_text("110")
        await test.decide((await test.review(run)).id, "approve", by="sam")
        assert [json.loads(paid.read_text())["amount"] for paid in test.settings.home.glob("refunds/*")] == ["110"]

        await test.settle(run)
        await test.send(run, {"text": "When will the money arrive?"})
        await page.goto(f"{console.url}/reviews/{(await test.review(run)).id}")
        await expect(page.locator(".chat")).to_contain_text(
            re.compile("month late.*refund.*110.*sorry.*When will", re.S)
        )
        await page.get_by_role("link", name="the whole run").click()
        await test.memory.forget("ada")
        await expect(page.get_by_role("alert")).to_contain_text("erased")


async def test_a_document_is_corrected_beside_its_source(content, sized):
    page, text = sized, "Invoice A-7 from Example Ltd, 3 May 2026.\nTotal: 40."
    read = {
        "reference": {"quote": "Invoice A-7", "value": "A-7"},
        "date": {"quote": "3 May 2026", "value": "2026-05-03"},
    }
    async with content(ScriptedModel(reader=read)) as test, console_for(test) as console:
        run = await test.start("documents", {"user": "ada", "file": {"name": "bill.txt", "text": text}})
        await sign_in(page, await console.link("ann"))
        await page.goto(f"{console.url}/reviews/{(await test.review(run)).id}")
        await expect(page.locator(".source")).to_contain_text("Total: 40.")
        await expect(page.locator(".then")).to_contain_text("The run ends here.")
        await page.keyboard.press("e")
        await page.get_by_label("Date").fill("31/31/26")
        await page.keyboard.press("Control+Enter")
        await expect(page.locator("#editing")).to_contain_text("Write a real date")
        await page.get_by_label("Date").fill("2026-05-04")
        await page.keyboard.press("Control+Enter")
        assert (await test.result(run)).output["fields"]["date"]["value"] == "2026-05-04"


async def test_what_was_typed_outlives_a_refusal_a_reload_and_a_lost_race(content, sized):
    table = "|" + "Quarterly figure|" * 6 + "\n|" + "-|" * 6 + "\n|" + "1,234,567.89|" * 6
    page, long = sized, "\n\n".join([table, *["A paragraph."] * 40])
    async with content(script(writer=UNSURE | {"body": long})) as test, console_for(test) as console:
        await test.memory.set("ada", "style.banned_word", "synergy")
        review = await test.review(await test.start("content", BRIEF))
        await sign_in(page, await console.link("ann"))
        await page.goto(f"{console.url}/reviews/{review.id}")
        assert await page.evaluate("document.documentElement.scrollWidth") == page.viewport_size["width"]
        await page.locator("summary", has_text="Reject").click()
        await expect(page.get_by_label("What is wrong")).to_be_in_viewport()
        await page.keyboard.type("Too long.")
        await page.reload()
        await expect(page.get_by_label("What is wrong")).to_have_value("Too long.")
        await page.locator("summary", has_text="Edit").click()
        await page.get_by_label("Body").fill("Pure synergy.")
        await page.get_by_role("button", name="Save and approve").click()
        await expect(page.get_by_role("alert")).to_contain_text("synergy")
        await test.decide(review.id, "edit", by="ben", output=DRAFT | {"body": "Ben's words."})
        await page.goto(page.url)
        await expect(page.get_by_text("Ben's words.")).to_be_visible()
        await expect(page.get_by_label("Body")).to_have_value("Pure synergy.")
