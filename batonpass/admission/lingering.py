"""Slots that live chats have just used.

A chat's next request often follows at once, so other work waits for that.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from batonpass.admission.breakers import POLL_SECONDS

_SECONDS = 2.0


class Lingering:
    def __init__(self) -> None:
        # Each is set when a chat in this worker wants its slot.
        self._kept: list[asyncio.Event] = []
        self._tasks: set[asyncio.Task[None]] = set()

    def keep(
        self,
        free: Callable[[], Awaitable[None]],
        is_wanted_elsewhere: Callable[[], Awaitable[bool]],
    ) -> None:
        """Calls `free` after a short while, or as soon as a live chat wants the slot."""
        wanted = asyncio.Event()
        until = time.monotonic() + _SECONDS

        async def linger() -> None:
            try:
                while not wanted.is_set() and time.monotonic() < until:
                    if await is_wanted_elsewhere():
                        break
                    with suppress(TimeoutError):
                        await asyncio.wait_for(wanted.wait(), POLL_SECONDS)
            finally:
                if wanted in self._kept:
                    self._kept.remove(wanted)
                await free()

        self._kept.append(wanted)
        task = asyncio.create_task(linger())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def free_one(self) -> None:
        if self._kept:
            self._kept.pop(0).set()

    async def aclose(self) -> None:
        while self._kept:
            self.free_one()
        await asyncio.gather(*self._tasks)
