"""The slots that one worker holds with one provider.

While all is calm, which means that nothing is failing and nobody else is waiting, the worker keeps
its slots between calls, so that a call writes nothing. It gives them back when they lie idle, when
a call fails, or when another worker is waiting. The slots of a worker that has died run out by
themselves.
"""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass, field, replace
from uuid import uuid4

from batonpass.admission import breakers
from batonpass.admission.breakers import LEASE_SECONDS, Admission, CallHealth, Destination
from batonpass.store.database import Database, DatabaseAwayError

# How often slots are renewed or given back, and how long a reading of the breaker is trusted.
_TEND_SECONDS = 0.25
_IDLE_SECONDS = 2.0


@dataclass
class Lease:
    database: Database
    keeps: bool  # Slots are kept between calls.
    # When each slot was taken or last renewed.
    _held: dict[str, float] = field(default_factory=dict)
    # Since when each unused slot has been idle.
    _spare: dict[str, float] = field(default_factory=dict)
    # When each target was last seen to be calm.
    _calm: dict[Destination, float] = field(default_factory=dict)
    # As in `Admission`, with the first time moved on by each call.
    _turns: tuple[float, float] = (0, 0)
    _tending: asyncio.Task[None] | None = None

    async def take(self, target: Destination, *, is_live: bool) -> tuple[str, Admission]:
        """Asks for a slot, which is held if the verdict is "go".

        Only one caller at a time may ask.
        """
        is_paced = bool(target.per_minute) and await self._await_turn(target.interval)
        is_within_rate = is_paced or not target.per_minute
        if self._spare and is_within_rate and await self._is_calm(target):
            while self._spare:
                slot, _ = self._spare.popitem()
                if time.time() - self._held[slot] < LEASE_SECONDS * 2 / 3:
                    return slot, Admission("go")
                # This process has stalled, and the slot may soon be another's.
                del self._held[slot]
        await self._give_back(list(self._spare))
        slot = uuid4().hex
        now = time.time()
        asked = replace(target, per_minute=None) if is_paced else target
        admission = await self.database.write_lightly(
            lambda connection: breakers.admit(
                connection, asked, slot, time.time(), block=self.keeps, is_live=is_live
            )
        )
        if admission.verdict == "go":
            self._held |= dict.fromkeys((slot, *admission.spare), now)
            self._spare |= dict.fromkeys(admission.spare, now)
            if not is_paced:
                self._turns = admission.turns
            if self._tending is None or self._tending.done():
                self._tending = asyncio.create_task(self._tend(target))
        return slot, admission

    async def _await_turn(self, interval: float) -> bool:
        """Waits for a turn in the stretch of the provider's rate that this worker has leased.

        Returns False at once if that stretch has no room for another call.
        """
        now = time.time()
        next_turn, until = self._turns
        turn = max(now, next_turn)
        if turn + interval > until + 1e-4:
            return False
        self._turns = turn + interval, until
        await asyncio.sleep(min(turn - now, interval))
        return True

    async def leave(self, target: Destination, slot: str, shown: CallHealth) -> None:
        """Ends a call. Keeps its slot if all is calm, or else frees it and tells the breaker."""
        # Without the database the slot runs out by itself, and an answer that was paid for is kept.
        with suppress(DatabaseAwayError):
            try:
                may_keep = self.keeps and shown.healthy and await self._is_calm(target)
                if may_keep and slot in self._held:
                    self._spare[slot] = time.time()
            finally:
                if slot not in self._spare:
                    self._held.pop(slot, None)
            if slot not in self._spare:
                self._calm.pop(target, None)
                await self.database.write_lightly(
                    lambda connection: breakers.leave(connection, target, slot, time.time(), shown)
                )
                self._calm.pop(target, None)

    async def is_wanted_by_a_chat(self, target: Destination) -> bool:
        """Whether SQL shows a live chat waiting for a slot.

        If so, the next slot that is left here is given back.
        """
        with suppress(DatabaseAwayError):
            if await self.database.peek(breakers.has_a_chat_waiting, target, time.time()):
                self._calm.pop(target, None)
                return True
        return False

    async def aclose(self) -> None:
        if self._tending:
            self._tending.cancel()
        with suppress(DatabaseAwayError):
            await self._give_back(list(self._spare))

    async def _is_calm(self, target: Destination) -> bool:
        now = time.monotonic()
        if now - self._calm.get(target, -1) > _TEND_SECONDS:
            if not await self.database.peek(breakers.is_calm, target, time.time()):
                return False
            self._calm[target] = now
        return True

    async def _give_back(self, slots: list[str]) -> None:
        for slot in slots:
            del self._spare[slot], self._held[slot]
        if slots:
            await self.database.write_lightly(lambda connection: breakers.free(connection, slots))

    async def _tend(self, target: Destination) -> None:
        """Gives back idle slots and renews the others, for as long as any are held."""
        while self._held:
            await asyncio.sleep(_TEND_SECONDS)
            with suppress(DatabaseAwayError):
                is_calm = self._spare and await self._is_calm(target)
                patience = _IDLE_SECONDS if is_calm else 0
                idle = [
                    slot for slot, since in self._spare.items() if time.time() - since >= patience
                ]
                await self._give_back(idle)
                await self._renew()

    async def _renew(self) -> None:
        now = time.time()
        held = list(self._held)
        if any(now - since > LEASE_SECONDS / 3 for since in self._held.values()):
            live = await self.database.write_lightly(
                lambda connection: breakers.renew(connection, held, time.time())
            )
            for slot in self._held.keys() & held:
                self._held[slot] = now
                if slot not in live:
                    del self._held[slot]
                    self._spare.pop(slot, None)
