"""A console beside a test's worker, and people signed in to it."""

import re
import subprocess
import sys
from contextlib import asynccontextmanager

import httpx
from playwright.async_api import async_playwright

from batonpass.console.server import serving
from batonpass.stack.service import free_port
from batonpass.store import accounts
from tests.support.packages import program


class Console:
    def __init__(self, test, url, first_link):
        self.test, self.url, self.first_link = test, url, first_link

    async def link(self, name, role="reviewer", **more):
        token = await self.test.database.write(accounts.invite, accounts.Account(name, role, **more))
        return f"{self.url}/welcome/{token}"

    async def person(self, *who, **more):
        person = Person(base_url=self.url, follow_redirects=True, timeout=60)
        await person.get(await self.link(*who, **more))
        return person


class Person(httpx.AsyncClient):
    async def submit(self, path, fields=(), *, page="/account", **more):
        token = re.search(r'name="csrf" value="(\w+)"', (await self.get(page)).text)[1]
        return await self.post(path, data={"csrf": token, **dict(fields), **more})


@asynccontextmanager
async def console_for(test, temporal=None):
    async with serving(test.settings, temporal or test.temporal, port=(port := free_port())) as welcome:
        yield Console(test, f"http://127.0.0.1:{port}", welcome.split()[0])


@asynccontextmanager
async def chromium():
    if not (found := program(("chromium", "chromium-browser", "google-chrome"), "chromium")):
        subprocess.run([sys.executable, "-m", "playwright", "install", "chromium"], check=True)
    async with async_playwright() as playwright:
        yield await playwright.chromium.launch(executable_path=found)
