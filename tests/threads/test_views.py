"""The console, the API, AG-UI and the terminal all show the one thread."""

import asyncio
import os
import pty
import re
import signal
import sys
from contextlib import suppress

from batonpass import Review
from batonpass.testing import ScriptedModel
from tests.support.chats import CANCEL, chat, said
from tests.support.console import console_for


async def test_the_console_refuses_a_decision_made_before_the_latest_message_was_shown(serve, run):
    async with serve(chat(), ScriptedModel(agent=[CANCEL, "Done."])) as test, console_for(test) as console:
        await test.chat("example", ["Cancel A1"], id=run, user="ada")
        sam, api = await console.person("sam"), await console.caller("app", "admin")
        page = f"/reviews/{(await test.review(run)).id}"
        await test.chat("example", ["actually, <b>keep</b> it"], id=run)

        refused = await sam.submit(page, decision="approve", seen="")
        assert (refused.status_code, "<b>keep" in refused.text) == (409, False)
        assert all("keep" in shown for shown in (refused.text, (await sam.get(f"/runs/{run}")).text))
        assert (await api.get("/reviews")).json()[0]["unread"][0]["text"] == "actually, <b>keep</b> it"
        assert (await api.get(f"/runs/{run}")).json()["usage"]["requests"] == 1

        seen = re.search(r'name="seen" value="(\w+)"', refused.text)[1]
        assert (await sam.submit(page, decision="approve", seen=seen)).status_code == 200
        assert await test.reviews() == []


async def test_staff_answer_from_their_inbox_and_a_reviewer_sees_the_other_waiting_calls(desk, shop, write, run):
    async with desk("refund 250", approve=Review(to="support")) as test, console_for(test) as console:
        await test.settle(run)
        for text in ("refund 300", "people"):
            await write(test, text)
        first, second, held = await test.reviews()
        sam, other = await console.person("sam", groups=["support"]), await console.person("bo", groups=["sales"])
        page = (await sam.get(f"/reviews/{first.id}")).text
        assert second.id in page
        assert 'name="output.customer"' not in page
        assert held.id in (await sam.get("/")).text
        thread = f"/threads/{held.run_key}"
        assert (await other.submit(thread, text="Hi")).status_code == 403
        await test.decide(first.id, "approve", by="fay")
        assert "begins as soon as you answer" in (await sam.get(f"/reviews/{held.id}")).text
        await sam.submit(thread, withdraw="refund-1")
        for _ in range(2):
            await sam.submit(thread, text="Sam here.", id="once")
        await sam.submit(thread, action="hand_back")
        await write(test, "thanks")
        assert (await said(test, run))[-4:] == [
            ("ada", "people"),
            ("sam", "Sam here."),
            ("ada", "thanks"),
            ("billing", "re: thanks"),
        ]
    assert shop.paid == []


class Terminal:
    """`batonpass chat` on a pseudo-terminal."""

    def __init__(self):
        self.ours, self.theirs = pty.openpty()
        self.screen = ""

    def _read(self):
        with suppress(OSError):
            self.screen += os.read(self.ours, 10_000).decode()

    async def start(self, test, *arguments):
        address = test.temporal.service_client.config.target_host
        given = {"BATONPASS_HOME": str(test.settings.home), "BATONPASS_TASK_QUEUE": test.settings.task_queue}
        self.process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "batonpass", "chat", *arguments),
            env=os.environ | given | {"TEMPORAL_ADDRESS": address},
            stdin=self.theirs,
            stdout=self.theirs,
            stderr=self.theirs,
        )
        asyncio.get_running_loop().add_reader(self.ours, self._read)

    def type(self, text):
        os.write(self.ours, f"{text}\n".encode())

    async def shows(self, pattern):
        with suppress(TimeoutError):
            async with asyncio.timeout(60):
                while not re.search(pattern, self.screen, re.DOTALL):
                    await asyncio.sleep(0.05)
        assert re.search(pattern, self.screen, re.DOTALL), self.screen

    async def close(self):
        asyncio.get_running_loop().remove_reader(self.ours)
        if self.process.returncode is None:
            self.process.kill()
        await self.process.wait()
        os.close(self.ours)
        os.close(self.theirs)


async def test_chat_shows_the_thread_as_it_happens_and_ctrl_c_stops_a_reply(desk, run):
    async with desk("hello") as test:
        await test.settle(run)
        await (terminal := Terminal()).start(test, "example", "--user", "ada", "--id", run)
        try:
            await terminal.shows("> hello.*re: hello")
            terminal.type("slowly")
            await terminal.shows("One two ")
            terminal.process.send_signal(signal.SIGINT)
            await terminal.shows(r"\(stopped\)")
            terminal.type("refund 250")
            await terminal.shows("hands the thread to billing.*calling refund.*waits for a person")
            await test.decide((await test.review(run)).id, "approve", by="fay")
            await terminal.shows("approve by fay.*refund: refunded 250.*billing: .*has been made")
            await test.take_over(run, by="sam")
            await test.say(run, "Hello \x1b[2Jthere.", by="sam")
            await terminal.shows(r"sam has taken the thread over.*sam \(staff\): .*Hello \[2Jthere")
            terminal.process.send_signal(signal.SIGINT)
            await terminal.shows("The run is still open")
            assert await terminal.process.wait() == 0, terminal.screen
        finally:
            await terminal.close()
    assert terminal.screen.count("One two") == 1
