"""What every request shares."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass

from temporalio.service import RPCError

from batonpass.client import Client
from batonpass.memory.api import Memory
from batonpass.store import workers
from batonpass.store.database import DatabaseAwayError


@dataclass
class Site:
    client: Client
    memory: Memory
    temporal_is_up: bool = True
    has_worker: bool = True

    async def watch(self) -> None:
        """In the background, so that no page waits to find out."""
        while True:
            with suppress(DatabaseAwayError):
                await self.workers()
            try:
                async with asyncio.timeout(3):
                    healthy = await self.client.temporal.service_client.check_health(retry=True)
            except (RPCError, RuntimeError, TimeoutError):
                healthy = False
            self.temporal_is_up = healthy
            await asyncio.sleep(2)

    async def workers(self) -> dict[str, float]:
        found = await self.client.database.read(workers.alive, self.client.settings.task_queue)
        self.has_worker = bool(found)
        return found
