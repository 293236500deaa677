"""One request to a model, under its lane and a timeout."""

import asyncio
import time
from dataclasses import dataclass

from batonpass.machine.outcomes import Usage
from batonpass.models.base import CallError, Reply, Request
from batonpass.models.registry import Models, provider_of
from batonpass.runtime.jobs import QUEUE_SECONDS
from batonpass.runtime.lanes import Lanes, still_queued


@dataclass(frozen=True)
class Asker:
    models: Models
    lanes: Lanes

    async def ask(self, name: str, request: Request, timeout: float | None) -> tuple[Reply, Usage]:
        """The timeout starts when the request is sent: loading the model and queueing come before it."""
        deadline = time.monotonic() + QUEUE_SECONDS
        model = await self.models.get(name)
        try:
            await asyncio.wait_for(model.prepare(), QUEUE_SECONDS)
        except TimeoutError:
            raise still_queued(name) from None
        async with self.lanes.enter(name, provider_of(name), deadline):
            started = time.monotonic()
            try:
                reply = await asyncio.wait_for(model.ask(request), timeout)
            except TimeoutError:
                raise CallError("timeout", f"{name} did not answer within {timeout:g} s.", transient=True) from None
        return reply, Usage(
            requests=1,
            input_tokens=reply.input_tokens,
            output_tokens=reply.output_tokens,
            cost=reply.cost,
            seconds=round(time.monotonic() - started, 3),
        )
