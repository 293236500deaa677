"""What rehearsals spend on models, and the limit at which they stop."""

import asyncio
from collections.abc import Awaitable, Callable

from batonpass.protocol.outcomes import Outcome, Usage

AT_ONCE = 8


class SpentError(Exception):
    """No more requests may be made. The message says why."""


class CostMeter:
    """Counts what requests cost, and limits how many are under way.

    It exceeds `max_cost` by one request at most, unless requests suddenly get costlier.
    """

    def __init__(self, max_cost: float | None = None) -> None:
        self.usage = Usage()
        self._max_cost = max_cost
        self._under_way = 0
        self._highest_cost: float | None = None  # Of one request so far.
        self._changed = asyncio.Condition()

    async def ask(self, work: Callable[[], Awaitable[Outcome]]) -> Outcome:
        async with self._changed:
            await self._changed.wait_for(self._has_room)
            self._require_money()
            self._under_way += 1
        try:
            outcome = await work()
            self.usage += outcome.usage
            if outcome.usage.requests:
                self._highest_cost = max(self._highest_cost or 0, outcome.usage.cost)
            return outcome
        finally:
            self._under_way -= 1
            async with self._changed:
                self._changed.notify_all()

    def _has_room(self) -> bool:
        if self._under_way >= AT_ONCE:
            return False
        if self._max_cost is None or not self._under_way:
            return True
        if self._highest_cost is None:
            return False
        worst_case = self.usage.cost + (self._under_way + 1) * self._highest_cost
        return worst_case <= self._max_cost

    def _require_money(self) -> None:
        if self._max_cost is None:
            return
        if self.usage.unpriced:
            raise SpentError(
                "a model has no known price, so --max-cost cannot be kept. "
                "Give one in BATONPASS_PRICES"
            )
        if self.usage.cost >= self._max_cost:
            raise SpentError(
                f"it has spent ${self.usage.cost:.4f}, and --max-cost is ${self._max_cost:g}"
            )
