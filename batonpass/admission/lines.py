"""The calls that wait in this worker for one provider.

Each of them holds one of the worker's activity slots. So only those stay that will soon have their turn, and the rest
are given a time at which to come back. Their runs wait for that on a timer.
"""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from batonpass.admission.breakers import Target

_ALWAYS_STAY = 2  # So that the provider is never idle while there is work for it.
_SOON = 1.0  # Seconds.
_MAX_AWAY = 300.0
_EARLY = 0.8  # Callers come back a little faster than they can be served.


class TurnedAwayError(Exception):
    def __init__(self, after: float) -> None:
        self.after = after


class Line:
    def __init__(self, target: Target) -> None:
        self._target = target
        self._places = asyncio.Semaphore(target.concurrency)
        self._front = asyncio.Lock()  # Only the first in line asks the database.
        self._waiting = 0
        self._inside = 0
        self._call_seconds: float | None = None  # A moving average.
        self._first_call_at: float | None = None
        self._booked_until = 0.0

    @asynccontextmanager
    async def at_the_front(self, deadline: float, *, patient: bool) -> AsyncIterator[None]:
        """If its body ends without an error, the caller has a place, and must `leave` it."""
        if not (self._waiting or self._inside):
            self._booked_until = 0  # Those who were sent away may have been cancelled since.
        seconds = self._patience(deadline, patient=patient)
        self._waiting += 1
        try:
            await self._move_up(seconds)
            try:
                yield
            except BaseException:
                self._places.release()
                raise
            finally:
                self._front.release()
            self._inside += 1
            self._first_call_at = self._first_call_at or time.monotonic()
        finally:
            self._waiting -= 1

    def leave(self, seconds: float) -> None:
        self._inside -= 1
        self._places.release()
        self._call_seconds = seconds if self._call_seconds is None else 0.8 * self._call_seconds + 0.2 * seconds

    def _patience(self, deadline: float, *, patient: bool) -> float:
        is_unhindered = self._waiting + self._inside < self._target.concurrency and not self._target.per_minute
        if patient or self._waiting < _ALWAYS_STAY:
            return deadline - time.monotonic()
        if not is_unhindered and self._waiting * self._interval() > _SOON:
            raise self._turn_away()
        return 2 * _SOON

    async def _move_up(self, seconds: float) -> None:
        try:
            async with asyncio.timeout(max(seconds, _SOON)):
                await self._places.acquire()
                try:
                    await self._front.acquire()
                except BaseException:
                    self._places.release()
                    raise
        except TimeoutError:
            raise self._turn_away() from None

    def _interval(self) -> float:
        """The seconds from one call's turn to the next."""
        call_seconds = self._call_seconds
        if call_seconds is None:  # None has ended yet, so a call takes at least as long as the first has.
            call_seconds = time.monotonic() - self._first_call_at if self._first_call_at else 0
        paced = 60 / self._target.per_minute if self._target.per_minute else 0
        return max(call_seconds / self._target.concurrency, paced)

    def _turn_away(self) -> TurnedAwayError:
        now = time.monotonic()
        self._booked_until = max(self._booked_until, now + _SOON) + _EARLY * self._interval()
        self._booked_until = min(self._booked_until, now + _MAX_AWAY)
        return TurnedAwayError(self._booked_until - now)
