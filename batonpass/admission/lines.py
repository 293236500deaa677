"""The calls that wait in this worker for one provider: live chats' first, then by user in turn.

Each waiting call holds one of the worker's activity slots. So only those stay that will soon have
their turn, and the rest are given a time at which to come back. Their runs wait for that on a
timer. A live chat's call always stays.
"""

import asyncio
import math
import time
from collections import deque
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, field

from cachetools import TLRUCache

from batonpass.admission.breakers import Destination

# This many may always wait, so that the provider is never idle while there is work for it.
_ALWAYS_STAY = 2
_SOON = 1.0  # Seconds.
_MAX_AWAY = 300.0  # The most seconds for which a caller is sent away.
_EARLY = 0.8  # Callers come back a little faster than they can be served.


@dataclass(frozen=True)
class Requester:
    user: str = ""
    is_live: bool = False  # A person is waiting for the answer.


NOBODY = Requester()  # For work that is no run's.


class TurnedAwayError(Exception):
    """The caller is to come back `after` so many seconds."""

    def __init__(self, after: float) -> None:
        self.after = after


@dataclass(eq=False)
class Ticket:
    """One call's place in the line."""

    caller: Requester
    until: float  # When the caller gives up.
    called: asyncio.Event = field(default_factory=asyncio.Event)  # Set when the ticket is next.


class WaitingLine:
    def __init__(self, target: Destination) -> None:
        self._target = target
        # Both are by user, in the order of the users' next turns.
        self._live: dict[str, deque[Ticket]] = {}
        self._others: dict[str, deque[Ticket]] = {}
        self._is_asking = False  # Only the first in line asks the database.
        self._in_flight = 0
        self._call_seconds: float | None = None  # A moving average.
        self._first_call_at: float | None = None
        # For each user with calls that were turned away, when the last of those comes back.
        self._booked: TLRUCache[str, float] = TLRUCache(math.inf, lambda _user, until, _now: until)

    @property
    def is_contended(self) -> bool:
        """Whether a place that became free would go to work for which no person is waiting."""
        return bool(self._others) and not self._live

    @contextmanager
    def queueing(self, caller: Requester, deadline: float, *, patient: bool) -> Iterator[Ticket]:
        """Puts a caller in the line for the `with` block, or raises `TurnedAwayError`."""
        if not (self._live or self._others or self._in_flight):
            self._booked.clear()  # Those who were sent away may have been cancelled since.
        seconds = self._patience(caller, deadline, patient=patient)
        ticket = Ticket(caller, time.monotonic() + max(seconds, _SOON))
        queues = self._queues_of(caller)
        queue = queues.setdefault(caller.user, deque())
        queue.append(ticket)
        try:
            yield ticket
        finally:
            queue.remove(ticket)
            if not queue:
                del queues[caller.user]
            self._call_next()

    @asynccontextmanager
    async def at_the_front(self, ticket: Ticket) -> AsyncIterator[None]:
        """Waits until a ticket is first, and keeps others from the front for the `with` block.

        There is a free place for the ticket's holder meanwhile.
        """
        try:
            async with asyncio.timeout(ticket.until - time.monotonic()):
                while self._next() is not ticket:
                    ticket.called.clear()
                    await ticket.called.wait()
        except TimeoutError:
            raise self._turn_away(ticket.caller) from None
        self._is_asking = True
        try:
            yield
        finally:
            self._is_asking = False
            self._call_next()

    def enter(self, ticket: Ticket) -> None:
        """Takes the place, which the caller must `leave`.

        The same user's next call goes behind the other users'.
        """
        self._in_flight += 1
        self._first_call_at = self._first_call_at or time.monotonic()
        queues = self._queues_of(ticket.caller)
        user = ticket.caller.user
        queues[user] = queues.pop(user)

    def leave(self, seconds: float) -> None:
        self._in_flight -= 1
        if self._call_seconds is None:
            self._call_seconds = seconds
        else:
            self._call_seconds = 0.8 * self._call_seconds + 0.2 * seconds
        self._call_next()

    def _queues_of(self, caller: Requester) -> dict[str, deque[Ticket]]:
        return self._live if caller.is_live else self._others

    def _next(self) -> Ticket | None:
        if self._is_asking or self._in_flight >= self._target.concurrency:
            return None
        queues = self._live or self._others
        return next((queue[0] for queue in queues.values()), None)

    def _call_next(self) -> None:
        if ticket := self._next():
            ticket.called.set()

    def _ahead_of(self, caller: Requester) -> int:
        """How many of those who are waiting would go before a call that came now."""
        rounds = len(self._others.get(caller.user, ())) + 1
        live = sum(map(len, self._live.values()))
        others = sum(min(len(queue), rounds) for queue in self._others.values())
        return live + others

    def _patience(self, caller: Requester, deadline: float, *, patient: bool) -> float:
        """The seconds for which a caller may wait. Raises `TurnedAwayError` if it may not."""
        ahead = self._ahead_of(caller)
        if patient or caller.is_live or ahead < _ALWAYS_STAY:
            return deadline - time.monotonic()
        has_room = ahead + self._in_flight < self._target.concurrency
        is_unhindered = has_room and not self._target.per_minute
        if not is_unhindered and ahead * self._interval() > _SOON:
            raise self._turn_away(caller)
        return 2 * _SOON

    def _interval(self) -> float:
        """The seconds from one call's turn to the next."""
        call_seconds = self._call_seconds
        # No call has ended yet, so one takes at least as long as the first has.
        if call_seconds is None:
            call_seconds = time.monotonic() - self._first_call_at if self._first_call_at else 0
        return max(call_seconds / self._target.concurrency, self._target.interval)

    def _turn_away(self, caller: Requester) -> TurnedAwayError:
        """Books a time for a caller to come back.

        That is one round of all the waiting users after the same user's last booked call.
        """
        now = time.monotonic()
        if caller.is_live:
            return TurnedAwayError(_SOON)
        after_own = max(self._booked.pop(caller.user, 0), now + _SOON)
        round_seconds = (len(self._booked) + 1) * self._interval()
        until = min(after_own + _EARLY * round_seconds, now + _MAX_AWAY)
        self._booked[caller.user] = until
        return TurnedAwayError(until - now)
