"""The harness as a pytest fixture.

Every pytest run loads this module, so slow imports wait until the fixture is used.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import pytest


@pytest.fixture(scope="session")
def harness() -> Iterator[Callable[..., Any]]:
    """`batonpass.testing.harness`, with one Temporal server shared by the whole test session.

    async def test_support(harness):
        async with harness(app, ScriptedModel(...)) as test:
            ...
    """
    from anyio.from_thread import start_blocking_portal

    from batonpass import testing

    # The server has a thread of its own, so that it suits any async plugin and any scope of event
    # loop.
    with (
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(testing.temporal_server()) as temporal,
    ):
        yield partial(testing.harness, temporal=temporal)
