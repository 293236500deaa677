"""The workflow's one timer.

A conversation's Wait is due later after each message. A new timer each time would be one more
action to pay for, so the first is left to run. If it then fires too early, it is set again.
"""

import asyncio
from collections.abc import Callable

from temporalio import workflow


class Alarm:
    def __init__(self, ring: Callable[[], None]) -> None:
        self._ring = ring
        self._sleeping: asyncio.Task[None] | None = None
        self._at = 0.0
        self._label = ""

    def set(self, due: float, label: str) -> None:
        """Makes the alarm ring by `due`. It may ring earlier."""
        if self._sleeping and self._at <= due and self._label == label:
            return
        self.clear()
        self._at = due
        self._label = label
        seconds = max(due - workflow.time(), 0.001)
        self._sleeping = asyncio.create_task(self._sleep(seconds, label))

    def clear(self) -> None:
        if self._sleeping:
            self._sleeping.cancel()
            self._sleeping = None

    async def _sleep(self, seconds: float, label: str) -> None:
        await workflow.sleep(seconds, summary=label)
        self._sleeping = None
        self._ring()
