"""Temporal's development server, with settings that only a test should have."""

from contextlib import AsyncExitStack, asynccontextmanager
from unittest.mock import patch

from batonpass.stack import embedded
from batonpass.testing import temporal_server

# Each test has a task queue of its own, and loading four partitions of each takes a seventh of the server's time.
_ONE_PARTITION = "matching.numTaskqueueReadPartitions=1"


@asynccontextmanager
async def tuned_server(*settings):
    async with AsyncExitStack() as stack:
        with patch.object(embedded, "_TUNING", (*embedded._TUNING, _ONE_PARTITION, *settings)):
            client = await stack.enter_async_context(temporal_server())
        yield client
