"""Whether a run's input was accepted.

Only a worker can judge it, since only a worker has the input's validators.
"""

import asyncio
from contextlib import suppress

from batonpass.client.api import Client
from batonpass.errors import InputError
from batonpass.store import records

_VERDICT_SECONDS = 2


async def require_accepted(client: Client, id: str, *, wait: bool = True) -> None:
    """Raises `InputError` if a worker has refused the run's input.

    If no worker answers promptly, this returns, and the run is left waiting for one.
    """
    with suppress(TimeoutError):
        async with asyncio.timeout(_VERDICT_SECONDS if wait else 0):
            await anext(client.events(id), None)
    started = await client.database.read(records.started_with, id)
    if started and started.refused:
        raise InputError((await client.get_run(id)).reason)
