"""A console beside a test's worker, and people signed in to it."""

import asyncio
import io
import json
import random
import re
import shutil
import subprocess
import sys
from contextlib import asynccontextmanager

import httpx
from PIL import Image
from playwright.async_api import async_playwright

from batonpass.console.server import serving
from batonpass.stack.service import free_port
from batonpass.store import accounts, tokens
from tests.support.packages import program


class Console:
    def __init__(self, test, url, first_link):
        self.test, self.url, self.first_link = test, url, first_link

    async def link(self, name, role="reviewer", **more):
        token = await self.test.database.write(accounts.invite, accounts.Account(name, role, **more))
        return f"{self.url}/welcome/{token}"

    async def person(self, *who, **more):
        person = Person(base_url=self.url, follow_redirects=True, timeout=60)
        await person.post(await self.link(*who, **more))
        return person

    async def caller(self, name, role="service", **more):
        """An account's client of the HTTP API."""
        await self.link(name, role, **more)
        return self.bearing(await self.test.database.write(tokens.issue, name))

    def bearing(self, token):
        headers = {"Authorization": f"Bearer {token}"}
        return httpx.AsyncClient(base_url=f"{self.url}/api/v1", headers=headers, timeout=60)

    async def end_user(self, service, user, pipeline="example"):
        return self.bearing((await service.post("/tokens", json={"user": user, "pipeline": pipeline})).json()["token"])


class Person(httpx.AsyncClient):
    async def submit(self, path, fields=(), *, page="/account", **more):
        token = re.search(r'name="csrf" value="(\w+)"', (await self.get(page)).text)[1]
        return await self.post(path, data={"csrf": token, **dict(fields), **more})


async def eventually(get, text):
    """The first answer that has some text."""
    async with asyncio.timeout(30):
        while text not in (answer := await get()).text:
            await asyncio.sleep(0.1)
    return answer


@asynccontextmanager
async def console_for(test, temporal=None, port=None):
    async with serving(test.settings, temporal or test.temporal, port=(port := port or free_port())) as welcome:
        yield Console(test, f"http://127.0.0.1:{port}", welcome.split()[0])


@asynccontextmanager
async def chromium():
    # The whole browser takes nearly twice the processor time of its headless shell.
    found = program(("chromium-headless-shell",), "chromium-headless-shell") or shutil.which("chromium")
    if not found:
        subprocess.run([sys.executable, "-m", "playwright", "install", "chromium"], check=True)
    async with async_playwright() as playwright:
        yield await playwright.chromium.launch(executable_path=found)


async def sent_events(response):
    """Each server-sent event's fields, with its data parsed."""
    fields = {}
    async for line in response.aiter_lines():
        name, _, value = line.partition(": ")
        if name:
            fields[name] = json.loads(value) if name == "data" else value
        elif not line and fields:
            yield fields
            fields = {}


async def sign_in(page, link):
    await page.goto(link)
    await page.get_by_role("button", name="Sign in").click()
    await page.wait_for_url("**/account")


def photo(name="photo.png", width=8, height=8):
    """Noise, so that a large one stays large, as Playwright takes a file."""
    picture = Image.frombytes("RGB", (width, height), random.Random(0).randbytes(3 * width * height))
    picture.save(saved := io.BytesIO(), "PNG", compress_level=0)
    return {"name": name, "mimeType": "image/png", "buffer": saved.getvalue()}


async def write(page, text):
    """In the customer's box, or in that of staff."""
    await page.wait_for_load_state()
    await page.get_by_role("textbox", name=re.compile("message|reply")).fill(text)
    await page.keyboard.press("Enter")
