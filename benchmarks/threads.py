"""1,000 idle threads on one console, and staff's words on a customer's screen: `[--postgres]`.

The console, the worker and Temporal are processes of their own. Each thread has its own user, token and connection.
Staff and the customer are two windows of Chromium, and the time runs from the key press to the frame with the words.
"""

import asyncio
import random
import sys
import tempfile
import time
from contextlib import AsyncExitStack

import httpx
import psutil

from batonpass import Client, Settings
from batonpass.stack.discovery import connect
from batonpass.stack.service import free_port
from benchmarks.figures import percentiles
from tests.support.console import Console, chromium, sent_events, sign_in, write
from tests.support.model_server import ModelServer
from tests.support.postgres import postgres_server
from tests.support.processes import Project
from tests.support.storefront import Assistant

THREADS, ROUNDS, IDLE_SECONDS = 1000, 200, 30
NOTE_KEY = "addEventListener('keydown', () => (window.pressed = Date.now()), true)"
AWAIT_WORDS = """words => new Promise((resolve) => {
  const log = document.querySelector("batonpass-chat").shadowRoot.querySelector("[role=log]");
  const watching = new MutationObserver(() => {
    if (!log.textContent.includes(words)) return;
    watching.disconnect();
    resolve(Date.now());
  });
  watching.observe(log, { childList: true, subtree: true });
})"""


async def open_threads(service):
    """Returns the tasks that follow them, once each has had its answer."""
    readers = httpx.AsyncClient(base_url=service.base_url, timeout=None, limits=httpx.Limits(max_connections=None))
    following, answered = [], asyncio.Semaphore(8)

    async def follow(user):
        token = (await service.post("/tokens", json={"user": user, "pipeline": "helpdesk"})).json()["token"]
        headers = {"Authorization": f"Bearer {token}"}
        (await readers.post("/threads/t/messages", json={"text": "Hello"}, headers=headers)).raise_for_status()
        async with readers.stream("GET", "/threads/t/events", headers=headers) as response:
            async for event in sent_events(response):
                if event["event"] == "state" and event["data"]["status"] == "idle":
                    answered.release()

    for number in range(THREADS + 8):
        await answered.acquire()
        if number < THREADS:
            following.append(asyncio.create_task(follow(f"user-{number}")))
    return following


async def staffs_words(console, browser):
    customer, staff = await browser.new_page(), await browser.new_page()
    await sign_in(customer, await console.link("root", "admin"))
    await sign_in(staff, await console.link("sam", groups=["support"]))
    await customer.goto(f"{console.url}/try")
    await write(customer, "I would like a person.")
    await staff.goto(console.url)
    await staff.locator("a.row").click()
    await staff.wait_for_load_state()
    await staff.evaluate(NOTE_KEY)
    seconds = []
    for number in range(ROUNDS):
        shown = asyncio.create_task(customer.evaluate(AWAIT_WORDS, words := f"Reply {number}."))
        await asyncio.sleep(random.uniform(0.4, 0.8))
        await write(staff, words)
        seconds.append((await shown - await staff.evaluate("window.pressed")) / 1000)
    return seconds


async def measure(project, settings):
    project.cli("init", ".", "--only", "helpdesk")
    project.up("--no-worker")
    project.worker("worker.py")
    port = free_port()
    process = psutil.Process(project.spawn("-m", "batonpass", "console", "--port", port, ready=str(port)).pid)
    async with Client.connect(settings, temporal=await connect(settings)) as client, chromium() as browser:
        console = Console(client, f"http://127.0.0.1:{port}", None)
        following = await open_threads(await console.caller("backend"))
        await asyncio.sleep(5)
        began, used = time.monotonic(), sum(process.cpu_times()[:2])
        await asyncio.sleep(IDLE_SECONDS)
        share = (sum(process.cpu_times()[:2]) - used) / (time.monotonic() - began)
        print(f"{THREADS} idle threads: {share:.1%} of a core, {process.memory_info().rss / 1e6:.0f} MB", flush=True)
        seconds = await staffs_words(console, browser)
        print(f"staff's words on the customer's screen: {percentiles(seconds)}, most {1000 * max(seconds):.0f} ms")
        print(f"streams still open: {sum(not task.done() for task in following)}")
        for task in following:
            task.cancel()


async def main():
    async with AsyncExitStack() as stack:
        model = stack.enter_context(ModelServer(Assistant()))
        environment = model.environment | {"BATONPASS_INDEX": "false", "BATONPASS_API_PER_MINUTE": "100000"}
        if "--postgres" in sys.argv:
            server = await stack.enter_async_context(postgres_server())
            environment["BATONPASS_DATABASE_URL"] = server.new_database()
        project = stack.enter_context(Project(stack.enter_context(tempfile.TemporaryDirectory()), environment))
        await measure(project, Settings(home=project.home, database_url=environment.get("BATONPASS_DATABASE_URL")))


if __name__ == "__main__":
    asyncio.run(main())
