"""Fixtures for tests of a live chat."""

from contextlib import asynccontextmanager
from uuid import uuid4

import pytest

from tests.support.chats import Clerk, Shop


@pytest.fixture
def run():
    return f"chat-{uuid4().hex}"


@pytest.fixture
def shop():
    return Shop()


@pytest.fixture
def clerk():
    return Clerk()


@pytest.fixture
def desk(serve, shop, clerk, run):
    """Serves the helpdesk, and starts the run with a first message."""

    @asynccontextmanager
    async def opened(text, settings=None, **options):
        async with serve(shop.application(**options), clerk.model, settings=settings) as test:
            await test.start("example", {"user": "ada", "text": text}, id=run)
            yield test

    return opened


@pytest.fixture
def write(run):
    async def send_and_settle(test, text):
        await test.send(run, {"text": text})
        return await test.settle(run)

    return send_and_settle
