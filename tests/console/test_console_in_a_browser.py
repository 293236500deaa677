"""The console in real Chromium."""

import pytest
from playwright.async_api import expect

from batonpass.models.base import CallError
from tests.support.console import chromium, console_for
from tests.support.content import BRIEF, DRAFT, REPLIES, UNSURE, script

HOSTILE = (
    "<script>window.hacked=1</script><img src=x onerror=window.hacked=1> "
    "![x](http://127.0.0.1:9/x.png) [a](javascript:1)"
)
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
async def browser():
    async with chromium() as launched:
        yield launched


@pytest.fixture
async def page(browser):
    """Any script error, or anything that the content security policy had to block, fails the test."""
    problems, context = [], await browser.new_context()
    opened = await context.new_page()
    opened.on("pageerror", problems.append)
    opened.on("console", lambda said: problems.append(said.text) if "Content Security" in said.text else None)
    yield opened
    await context.close()
    assert problems == []


async def test_a_reviewer_signs_in_and_works_through_the_inbox_by_keyboard(content, page):
    model = script(writer=[UNSURE, UNSURE, UNSURE, UNSURE | {"body": "Start with EXPLAIN."}])
    async with content(model) as test, console_for(test) as console:
        await page.goto(console.first_link)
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
        await page.wait_for_url("**done=approve")

        await page.keyboard.press("e")
        await page.get_by_label("Title").fill(" ")
        await page.get_by_label("Body").fill("My own words.")
        await page.keyboard.press("Control+Enter")
        await expect(page.get_by_label("Title")).to_have_accessible_description(
            "String should have at least 1 character"
        )
        await expect(page.get_by_label("Body")).to_have_value("My own words.")
        await page.get_by_label("Title").fill("Mine")
        await page.get_by_role("button", name="Save and approve").click()
        await page.wait_for_url("**done=edit")

        await page.keyboard.press("r")
        await page.keyboard.type("Name a command.")
        await page.keyboard.press("Control+Enter")
        await page.wait_for_url("**done=reject")
        await page.goto(f"{console.url}/reviews/{(await test.review(runs[2])).id}")
        await expect(page.locator("ins")).to_have_text("EXPLAIN.")
        await expect(page.get_by_text("admin said: Name a command.")).to_be_visible()
        assert [(await test.result(run)).output["body"] for run in runs[:2]] == [DRAFT["body"], "My own words."]


async def test_an_admin_retries_a_dead_letter(content, page):
    model = script(researcher=[CallError("key_refused", "No.", transient=False), REPLIES["researcher"]])
    async with content(model) as test, console_for(test) as console:
        await test.settle(run := await test.start("content", BRIEF))
        await page.goto(console.first_link)
        await page.get_by_role("link", name="Health").click()
        await page.get_by_role("button", name="Retry it").click()
        await expect(page.get_by_text("Retrying.")).to_be_visible()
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
        await page.goto(await console.link("vi", "viewer"))
        for path in ("/", f"/runs/{review.run_key}", f"/reviews/{review.id}", None):
            await (page.goto(console.url + path) if path else page.get_by_role("link", name=HOSTILE).click())
            await expect(page.locator("main")).to_contain_text("<script>")
            assert await page.locator("main :is(img, script, [href^=javascript], button.primary)").count() == 0
            assert await page.evaluate("[window.hacked, document.documentElement.scrollWidth]") == [None, 360]
