"""Ctrl-C and SIGTERM, for processes that must stop what they started."""

import asyncio
import os
import signal
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager


@asynccontextmanager
async def until_interrupted(within: float = 30) -> AsyncIterator[asyncio.Event]:
    """Cancels the block at the first Ctrl-C or SIGTERM, and ignores later ones.

    If the block takes longer than `within` seconds to unwind, as when a thread waits for a database
    that is down, the process exits.
    """
    loop = asyncio.get_running_loop()
    stop = asyncio.Event()
    task = asyncio.current_task()
    assert task is not None

    deadline = threading.Timer(within, os._exit, [1])
    deadline.daemon = True

    def interrupt() -> None:
        if not stop.is_set():
            stop.set()
            task.cancel()
            deadline.start()

    for number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(number, interrupt)
    try:
        yield stop
    except asyncio.CancelledError:
        if not stop.is_set():
            raise
        task.uncancel()
