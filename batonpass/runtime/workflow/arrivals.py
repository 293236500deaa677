"""Makes signals, updates, a cancel and timers take effect in the order that Temporal got them.

A handler may need a local activity, so each waits for its turn, and no timer fires while one is
waiting. After a pause the SDK hands over all that came meanwhile in one batch, signals first and
with no times. So if a deadline or a cancel is in that batch, the times are read from the history.
"""

import asyncio
from bisect import insort
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from temporalio import workflow

from batonpass.machine.engine import timers, transitions
from batonpass.machine.engine.run import Run
from batonpass.protocol import jobs
from batonpass.runtime.workflow.local import LocalActivities

# The id of the patch from which an execution of an older format keeps this order too.
_SIGNALS_FIRST = "signals-first"


@dataclass(eq=False)
class Arrival:
    """A signal, an update or a cancel that is waiting for its turn."""

    name: str
    number: int | None = None  # For a signal, its place among its execution's.
    at: float = field(default_factory=workflow.time)  # The latest time at which it can have come.
    # The length of the history when the SDK handed the arrival over.
    batch: int = field(default_factory=lambda: workflow.info().get_current_history_length())

    @property
    def place(self) -> tuple[int, bool]:
        """The key by which arrivals are ordered. Within a batch, signals come first.

        On replay the SDK may hand an update over at another place in its batch.
        """
        return self.batch, self.number is None


class Arrivals:
    def __init__(self, run: Run, local: LocalActivities) -> None:
        self._run = run
        self._local = local
        self._message_lock = asyncio.Lock()
        self._waiting: list[Arrival] = []
        self._signals = 0  # How many this execution has been sent.
        self._times = jobs.ArrivalTimes()
        # How many signals to an earlier execution are still to be handled. They come first.
        self.inherited = 0
        self.is_open = False  # The run has begun, and has handled the inherited signals.

    def signal(self, name: str) -> Arrival:
        number = self._signals
        self._signals += 1
        return Arrival(name, number)

    @property
    def unchecked(self) -> int:
        """How many signals have yet to take effect. As in `Checkpoint`."""
        if not self._run.format.orders_arrivals:
            return sum(arrival.name == "message" for arrival in self._waiting)
        numbers = (arrival.number for arrival in self._waiting if arrival.number is not None)
        return self.inherited + self._signals - min(numbers, default=self._signals)

    def hold_timers(self) -> bool:
        """Whether timers must not fire yet, because something that came earlier is waiting."""
        run = self._run
        if run.format.orders_arrivals:
            is_cancelling = workflow.cancellation_reason() is not None and not run.checkpoint.ending
            return bool(self._waiting) or is_cancelling
        if self._waiting and timers.is_past_a_deadline(run, workflow.time()):
            return workflow.patched(_SIGNALS_FIRST)
        return False

    @asynccontextmanager
    async def turn(self, arrival: Arrival, *, loaded: bool) -> AsyncIterator[None]:
        """Waits until it is an arrival's turn, which lasts for the `with` block.

        Before format 3 only messages take turns, and the rest need only the checkpoint to be
        `loaded`.
        """
        insort(self._waiting, arrival, key=lambda other: other.place)
        try:
            if self._run.format.orders_arrivals:
                await workflow.wait_condition(lambda: self.is_open and self._waiting[0] is arrival)
                await self._catch_up(arrival)
                yield
            elif arrival.name == "message":
                async with self._message_lock:
                    await workflow.wait_condition(lambda: self.is_open)
                    # The execution may have begun in today's format meanwhile.
                    await self._catch_up(arrival)
                    yield
            else:
                if not loaded:
                    await workflow.wait_condition(lambda: self.is_open)
                yield
        finally:
            self._waiting.remove(arrival)

    async def _catch_up(self, arrival: Arrival) -> None:
        """Applies the timers and the cancel that came before a signal.

        An update is answered as it arrives.
        """
        run = self._run
        if arrival.number is None or run.checkpoint.ending or not run.format.orders_arrivals:
            return
        if timers.is_past_a_deadline(run, arrival.at) or workflow.cancellation_reason() is not None:
            arrival.at = min(arrival.at, await self._time_of(arrival.number))
        if self._times.cancel is not None and self._times.cancel < arrival.at:
            transitions.cancel(run)
        timers.fire_due(run, arrival.at)

    async def _time_of(self, number: int) -> float:
        """When Temporal received a signal. 0 if the history cannot say, which counts as in time."""
        if number >= len(self._times.signals):
            info = workflow.info()
            execution = jobs.Execution(id=info.workflow_id, execution=info.run_id)
            found = await self._local.call(jobs.TIME_ARRIVALS, execution, "see what came first")
            self._times = jobs.ArrivalTimes(**found)
        return self._times.signals[number] if number < len(self._times.signals) else 0
