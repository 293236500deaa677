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

# For so long after a call, a run that is still at work keeps its session from others.
BETWEEN_CALLS_SECONDS = 30
IDLE_SECONDS = 1800
_WAIT_SECONDS = 8  # Enough for a session to be closed by force.


class FullError(Exception):
    """Every session is in use."""


@dataclass(eq=False)
class Seat:
    """A user's place in the pool. With no user, it is everybody's."""

    user: str | None
    session: "McpSession"
    id: str = field(default_factory=lambda: uuid4().hex)
    opened_at: float = field(default_factory=time.time)
    used_at: float = field(default_factory=time.monotonic)
    calls: int = 0  # Under way.
    runs: set[str] = field(default_factory=set)  # Those that have called, and are still at work.
    is_closing: bool = False

    @property
    def is_idle(self) -> bool:
        expects_a_call = self.runs and time.monotonic() - self.used_at < BETWEEN_CALLS_SECONDS
        return not (self.calls or expects_a_call)


class Pool:
    def __init__(self, open_session: Callable[[], "McpSession"], size: int) -> None:
        self._open_session, self._size = open_session, size
        self._seats: set[Seat] = set()  # Until their processes have ended.
        self._current: dict[str | None, Seat] = {}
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

    def note_rest(self, run: str) -> None:
        for seat in self._seats:
            if run in seat.runs:
                seat.runs.remove(run)
                self._wake()

    def retire(self, seat: Seat) -> None:
        """It takes no more calls, and is closed once those under way have ended."""
        if self._current.get(seat.user) is seat:
            del self._current[seat.user]
        if not (seat.calls or seat.is_closing):
            seat.is_closing = True
            task = asyncio.create_task(self._close(seat))
            self._closing.add(task)
            task.add_done_callback(self._closing.discard)

    def close_unused(self) -> None:
        for seat in self.seats:
            is_forgotten = (
                seat.user and not seat.calls and time.monotonic() - seat.used_at > IDLE_SECONDS
            )
            if is_forgotten or seat.session.is_lost:
                self.retire(seat)

    async def close(self) -> None:
        self._current.clear()
        await asyncio.gather(
            *self._closing, *(self._close(seat) for seat in self._seats if not seat.is_closing)
        )

    async def _close(self, seat: Seat) -> None:
        await seat.session.close()
        self._seats.discard(seat)
        self._wake()

    def _wake(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()

    async def _find(self, user: str | None) -> Seat:
        """Each caller who waits holds one of the worker's activity slots, so only a few may."""
        if seat := self._take(user):
            return seat
        if self._waiting >= self._size:
            raise FullError
        self._waiting += 1
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(_WAIT_SECONDS):
                    while not (seat := self._take(user)):
                        self._make_room(user)
                        await self._changed.wait()
                    return seat
            raise FullError
        finally:
            self._waiting -= 1

    def _take(self, user: str | None) -> Seat | None:
        if (seat := self._current.get(user)) and seat.session.is_lost:
            self.retire(seat)
        has_room = user is None or sum(seat.user is not None for seat in self._seats) < self._size
        # That must end first: it may hold a lock.
        has_had_one = any(seat.user == user for seat in self._seats)
        if has_room and not has_had_one:
            self._current[user] = seat = Seat(user, self._open_session())
            self._seats.add(seat)
        return self._current.get(user)

    def _make_room(self, user: str | None) -> None:
        if len(self._closing) >= self._waiting or any(seat.user == user for seat in self._seats):
            return
        if idle := [seat for seat in self.seats if seat.user and seat.is_idle]:
            self.retire(min(idle, key=lambda seat: seat.used_at))
