"""Taking turns at a run's updates, across processes.

Temporal lets a run have ten in flight. It refuses one more, and aborts those ten as well.
"""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from uuid import uuid4
from weakref import WeakValueDictionary

from batonpass.admission import breakers
from batonpass.store.database import Database, DatabaseAwayError

_AT_ONCE = 6
_POLL_SECONDS = 0.1


class UpdateSlots:
    def __init__(self, database: Database) -> None:
        self._database = database
        # One lock for each run, so that only the first of this process's waiters polls for a slot.
        self._locks = WeakValueDictionary[str, asyncio.Lock]()

    @asynccontextmanager
    async def acquire(self, run: str, seconds: float) -> AsyncIterator[None]:
        """Holds one of a run's slots, which expires after `seconds` even if this process dies."""
        id = uuid4().hex
        take = partial(
            breakers.take_slot, name=f"updates:{run}", id=id, limit=_AT_ONCE, seconds=seconds
        )
        async with self._locks.setdefault(run, asyncio.Lock()):
            while not await self._database.write_lightly(partial(take, now=time.time())):
                await asyncio.sleep(_POLL_SECONDS)
        try:
            yield
        finally:
            with suppress(DatabaseAwayError):
                await self._database.write_lightly(partial(breakers.free, ids=[id]))
