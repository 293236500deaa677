import pytest
from playwright.async_api import expect

from tests.support.console import chromium

expect.set_options(timeout=30_000)


@pytest.fixture(scope="package")
async def browser():
    async with chromium() as launched:
        yield launched


@pytest.fixture
async def new_page(browser):
    """Any script error, or anything that the content security policy had to block, fails the test."""
    problems, contexts = [], []

    async def in_its_own_window(**options):
        contexts.append(await browser.new_context(**options))
        opened = await contexts[-1].new_page()
        opened.on("pageerror", problems.append)
        opened.on("console", lambda said: problems.append(said.text) if "Content Security" in said.text else None)
        return opened

    yield in_its_own_window
    for context in contexts:
        await context.close()
    assert problems == []


@pytest.fixture
async def page(new_page):
    return await new_page()
