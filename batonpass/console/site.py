"""What every request shares."""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta

from temporalio.service import RPCError

from batonpass.client import Client
from batonpass.memory.api import Memory
from batonpass.store import workers
from batonpass.store.database import DatabaseAwayError


@dataclass
class Site:
    client: Client
    memory: Memory
    temporal_down_since: float | None = None
    has_worker: bool = True

    @property
    def temporal_is_up(self) -> bool:
        return self.temporal_down_since is None

    @property
    def decide_timeout(self) -> timedelta:
        """How long a decision waits for a worker's answer."""
        return timedelta(seconds=10 if self.has_worker and self.temporal_is_up else 1)

    async def watch(self) -> None:
        """Keeps checking on workers and Temporal, so that no page waits to find out."""
        while True:
            with suppress(DatabaseAwayError):
                await self.workers()
            try:
                async with asyncio.timeout(3):
                    healthy = await self.client.temporal.service_client.check_health(retry=True)
            except (RPCError, RuntimeError, TimeoutError):
                healthy = False
            if healthy:
                self.temporal_down_since = None
            elif self.temporal_down_since is None:
                self.temporal_down_since = time.time()
            await asyncio.sleep(2)

    async def workers(self) -> dict[str, float]:
        found = await self.client.database.read(workers.alive, self.client.settings.task_queue)
        self.has_worker = bool(found)
        return found
