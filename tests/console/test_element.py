"""`<batonpass-chat>` in real Chromium, on a page of another origin, when things go wrong."""

import re
from contextlib import asynccontextmanager
from dataclasses import dataclass
from uuid import uuid4

import pytest
from playwright.async_api import expect

from tests.support.chats import said
from tests.support.console import console_for, sign_in, write
from tests.support.loopback import Handler, LoopbackServer

HOSTILE = (
    "<script>window.hacked=1</script><img src=x onerror=window.hacked=1> ![x](http://127.0.0.1:9/x.png) "
    "[a](javascript:window.hacked=1) [https://bank.example](https://evil.example/pay) https://bank.example@evil.example"
)


class Site(Handler):
    """Its policy forbids inline styles and any parsing of HTML."""

    def do_GET(self):
        console = self.server.console
        policy = f"default-src 'self' {console}; require-trusted-types-for 'script'"
        page = f'<script src="{console}/static/chat.js"></script><batonpass-chat token-url="/token"></batonpass-chat>'
        self.reply(200, page.encode(), {"Content-Type": "text/html", "Content-Security-Policy": policy})


@dataclass
class Backend:
    service: object
    user: str | None
    seconds: int = 3600

    async def __call__(self, route):
        if self.user is None:
            return await route.fulfill(status=401)
        grant = {"user": self.user, "pipeline": "example", "seconds": self.seconds}
        return await route.fulfill(json=(await self.service.post("/tokens", json=grant)).json())


@pytest.fixture
def visit(serve, shop, clerk, page):
    @asynccontextmanager
    async def visiting(seconds=3600):
        async with serve(shop.application(), clerk.model) as test, console_for(test) as console:
            backend = Backend(await console.caller("app"), f"ada-{uuid4().hex}", seconds)
            await page.route("**/token", backend.__call__)
            with LoopbackServer(Site) as site:
                site.console = console.url
                await page.goto(site.url)
                await expect(page.get_by_role("log")).to_contain_text("How can we help?")
                yield test, backend
                await page.goto("about:blank")

    return visiting


async def lose_the_answer(route):
    if route.request.method != "POST":
        return await route.continue_()
    await route.fetch()
    return await route.abort()


async def thread_of(test, user):
    [run] = await test.runs(user=user)
    return [text for _, text in await said(test, run.key)]


async def test_text_stays_text_and_a_link_shows_where_it_goes(visit, page):
    async with visit():
        await write(page, HOSTILE)
        reply = page.locator(".assistant .bubble").last
        await expect(reply).to_contain_text("re: <script>")
        await expect(reply.get_by_role("link")).to_have_text(["127.0.0.1:9/x.png", "evil.example/pay"])
        assert await page.get_by_role("log").locator("img, script, [href^=javascript]").count() == 0
        assert await page.evaluate("window.hacked") is None


async def test_it_is_used_by_keyboard_and_reads_out_only_whole_replies(visit, page, clerk):
    announced = page.locator("[aria-live=polite]")
    async with visit() as (test, backend):
        await page.locator("input[type=file]").set_input_files({"name": "a.exe", "mimeType": "a/b", "buffer": b"MZ"})
        await expect(page.get_by_role("alert")).to_contain_text("a.exe is not a kind of file that we can read")
        await write(page, "slowly")
        await expect(page.get_by_role("log")).to_contain_text("One two")
        await expect(announced).to_be_empty()
        await page.keyboard.press("Tab")
        await expect(page.get_by_role("button", name="Stop the reply")).to_be_focused()
        await page.keyboard.press("Enter")
        await expect(announced).to_have_text("Assistant: One two")
        await expect(page.get_by_role("textbox")).to_be_focused()
        await clerk.was_cancelled.wait()
        for key in ("Shift+Tab", "Shift+Tab", "Space"):
            await page.keyboard.press(key)
        await expect(page.get_by_role("button", name="Not helpful", pressed=True)).to_be_focused()

        await write(page, "word " * 60_000)
        await expect(announced).to_contain_text("the message is too long")
        await page.get_by_role("button", name="Edit").click()
        assert len(await page.get_by_role("textbox").input_value()) > 200_000
        assert await thread_of(test, backend.user) == ["slowly", "One two "]


async def test_a_lost_answer_a_lost_connection_and_an_ended_thread_lose_and_double_nothing(visit, page, shop):
    bubbles = page.locator(".bubble")
    async with visit() as (test, backend):
        await page.route("**/messages", lose_the_answer, times=1)
        await write(page, "refund 5")
        await expect(bubbles.last).to_have_text("news: refunded 5")
        [run] = await test.runs()
        await page.context.set_offline(True)
        await expect(page.locator(".status")).to_contain_text("Reconnecting")
        await test.say(run.id, "Meanwhile.", by="sam")
        await write(page, "offline")
        await page.context.set_offline(False)
        await expect(bubbles.last).to_have_text("re: offline")
        whole = ["refund 5", "news: refunded 5", "Meanwhile.", "offline", "re: offline"]
        await expect(bubbles).to_have_text(["Hello! How can we help?", *whole])
        assert await thread_of(test, backend.user) == whole

        await test.cancel(run.id)
        await expect(page.get_by_role("log")).to_contain_text("Write to start a new one")
        await write(page, "again")
        await expect(bubbles).to_have_text(["Hello! How can we help?", "again", "re: again"])
    assert len(shop.paid) == 1


async def test_an_expired_token_loses_no_text_and_gives_none_to_the_next_user(visit, page):
    bubbles, box = page.locator(".bubble"), page.get_by_role("textbox")
    async with visit(seconds=2) as (test, backend):
        await write(page, "first")
        await expect(bubbles.last).to_have_text("re: first")
        ada, backend.user = backend.user, None
        await expect(page.locator(".status")).to_contain_text("sign in again")
        await write(page, "second")
        await box.fill("third")

        backend.user = f"bo-{uuid4().hex}"
        await page.evaluate("dispatchEvent(new Event('online'))")
        await expect(bubbles).to_have_text(["Hello! How can we help?"])
        await expect(box).to_have_value("")
        assert await test.runs(user=backend.user) == []

        backend.user, backend.seconds = ada, 3600
        await page.reload()
        await expect(bubbles.last).to_have_text("re: second")
        await expect(box).to_have_value("third")


async def test_a_tab_joins_a_thread_that_was_started_elsewhere_and_cannot_leave_one_that_waits(visit, page):
    another = page.get_by_role("button", name="New conversation")
    async with visit() as (test, backend):
        await test.chat("example", ["hello"], user=backend.user)
        await write(page, "refund 250")
        await expect(page.get_by_role("log")).to_contain_text(re.compile("re: hello.*Waiting for our team", re.S))
        await expect(another).to_be_hidden()
        await test.decide((await test.reviews())[0].id, "approve", by="fay")
        await expect(page.get_by_role("log")).to_contain_text("has been made")
        await another.click()
        await write(page, "afresh")
        await expect(page.locator(".bubble")).to_have_text(["Hello! How can we help?", "afresh", "re: afresh"])


async def test_an_admin_tries_a_pipeline_and_staff_rescue_a_chat_that_has_parked(serve, shop, clerk, new_page):
    admin, staff = await new_page(), await new_page()
    async with serve(shop.application(attempts=1), clerk.model) as test, console_for(test) as console:
        await sign_in(admin, await console.link("root", "admin"))
        await sign_in(staff, await console.link("sam", groups=["support"]))
        await admin.get_by_role("link", name="Try it").click()
        await write(admin, "refund nothing")
        await expect(admin.get_by_role("log")).to_contain_text("A person will look")
        await staff.goto(console.url)
        await staff.get_by_role("link", name="The chat with try-root").click()
        await staff.route("**/threads/*", lose_the_answer)
        await write(staff, "I will sort it out.")
        await expect(staff.get_by_role("alert")).to_contain_text("safe to send it again")
        await staff.unroute("**/threads/*")
        await staff.reload()
        await expect(staff.get_by_role("textbox")).to_have_value("I will sort it out.")
        await write(staff, "I will sort it out.\nOne moment.")
        await expect(admin.locator(".staff .bubble")).to_have_text(["I will sort it out.", "One moment."])
        await admin.reload()
        await expect(admin.locator(".status")).to_have_text("You are chatting with sam")
