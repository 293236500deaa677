"""One server's sessions in this worker: one for each user, and only so many."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING
from uuid import uuid4

if TYPE_CHECKING:
    from batonpass.runtime.activities.mcp.session import McpSession

# How long after a call a run that is still at work keeps other users from taking its seat.
BETWEEN_CALLS_SECONDS = 30
IDLE_SECONDS = 1800
_WAIT_SECONDS = 8  # Enough for a session to be closed by force.


class FullError(Exception):
    """Every session is in use."""


@dataclass(eq=False)
class Seat:
    """A user's place in the pool, with their session. A seat with no user is shared by all."""

    user: str | None
    session: "McpSession"
    id: str = field(default_factory=lambda: uuid4().hex)
    opened_at: float = field(default_factory=time.time)
    used_at: float = field(default_factory=time.monotonic)
    calls: int = 0  # Under way.
    runs: set[str] = field(default_factory=set)  # The runs that have called and are still at work.
    is_closing: bool = False

    @property
    def is_idle(self) -> bool:
        expects_a_call = self.runs and time.monotonic() - self.used_at < BETWEEN_CALLS_SECONDS
        return not (self.calls or expects_a_call)


class Pool:
    def __init__(self, open_session: Callable[[], "McpSession"], size: int) -> None:
        self._open_session = open_session
        self._size = size
        self._seats: set[Seat] = set()  # Retired seats stay until their sessions have closed.
        self._current: dict[str | None, Seat] = {}  # The seats that take calls, by user.
        self._closing: set[asyncio.Task[None]] = set()
        self._waiting = 0
        self._changed = asyncio.Event()

    @property
    def seats(self) -> list[Seat]:
        return list(self._current.values())

    @asynccontextmanager
    async def seat_for(self, user: str | None, run: str | None = None) -> AsyncIterator[Seat]:
        seat = await self._find(user)
        if user and run:
            seat.runs.add(run)
        async with self.holding(seat):
            yield seat

    @asynccontextmanager
    async def holding(self, seat: Seat) -> AsyncIterator[None]:
        seat.calls += 1
        try:
            yield
        finally:
            seat.calls -= 1
            seat.used_at = time.monotonic()
            if seat.session.is_lost or self._current.get(seat.user) is not seat:
                self.retire(seat)
            self._wake()

    def release_run(self, run: str) -> None:
        for seat in self._seats:
            if run in seat.runs:
                seat.runs.remove(run)
                self._wake()

    def retire(self, seat: Seat) -> None:
        """Gives a seat no more calls, and closes it once those under way have ended."""
        if self._current.get(seat.user) is seat:
            del self._current[seat.user]
        if not (seat.calls or seat.is_closing):
            seat.is_closing = True
            task = asyncio.create_task(self._close(seat))
            self._closing.add(task)
            task.add_done_callback(self._closing.discard)

    def close_unused(self) -> None:
        for seat in self.seats:
            is_stale = time.monotonic() - seat.used_at > IDLE_SECONDS
            is_unused = seat.user and not seat.calls and is_stale
            if is_unused or seat.session.is_lost:
                self.retire(seat)

    async def close(self) -> None:
        self._current.clear()
        still_open = [seat for seat in self._seats if not seat.is_closing]
        await asyncio.gather(*self._closing, *map(self._close, still_open))

    async def _close(self, seat: Seat) -> None:
        await seat.session.close()
        self._seats.discard(seat)
        self._wake()

    def _wake(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()

    async def _find(self, user: str | None) -> Seat:
        """A user's seat, after a short wait if the pool is full. Raises `FullError` otherwise.

        Each caller who waits holds one of the worker's activity slots, so only a few may wait.
        """
        if seat := self._take(user):
            return seat
        if self._waiting >= self._size:
            raise FullError
        self._waiting += 1
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(_WAIT_SECONDS):
                    while True:
                        if seat := self._take(user):
                            return seat
                        self._make_room(user)
                        await self._changed.wait()
            raise FullError
        finally:
            self._waiting -= 1

    def _take(self, user: str | None) -> Seat | None:
        """A user's seat, which is opened if they have none and there is room."""
        current = self._current.get(user)
        if current and current.session.is_lost:
            self.retire(current)
        has_room = user is None or sum(seat.user is not None for seat in self._seats) < self._size
        # A user's retired session must end before the next one opens, since it may hold a lock.
        has_session = any(seat.user == user for seat in self._seats)
        if has_room and not has_session:
            seat = Seat(user, self._open_session())
            self._current[user] = seat
            self._seats.add(seat)
        return self._current.get(user)

    def _make_room(self, user: str | None) -> None:
        """Retires the seat that has been idle longest, unless room is being made already."""
        if len(self._closing) >= self._waiting or any(seat.user == user for seat in self._seats):
            return
        if idle := [seat for seat in self.seats if seat.user and seat.is_idle]:
            self.retire(min(idle, key=lambda seat: seat.used_at))
