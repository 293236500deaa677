"""Async tests run on AnyIO's pytest plugin. It and the `harness` fixture come with batonpass."""

import pytest


@pytest.fixture
def anyio_backend():
    return "asyncio"
