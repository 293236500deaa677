"""What staff do in a thread. The thread's page and the API both go through this."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import aclosing, suppress
from dataclasses import dataclass
from uuid import uuid4

from fastapi import HTTPException

from batonpass.client.news import ThreadSnapshot
from batonpass.console.viewer import Viewer
from batonpass.errors import RefusedError
from batonpass.machine.engine.staff import id_in_thread, state_for_takeover
from batonpass.protocol.formats import format_of
from batonpass.protocol.values import digest
from batonpass.runtime.control import EndedError
from batonpass.store import drafts

_ANSWER_SECONDS = 3


def groups_of(now: ThreadSnapshot) -> list[str]:
    """Returns the groups that may hold a thread, by the Staff state that it is in or would go to.

    If there are none, anybody in the run's audience may.
    """
    plan = now.thread.plan
    checkpoint = now.thread.checkpoint
    if not (plan and checkpoint and now.thread.sides.waits):
        return []
    state = now.hold.state if now.hold else state_for_takeover(plan)
    rule = plan.steps[state].review
    if rule is None:
        return []
    group = checkpoint.group(rule.to)
    escalation = checkpoint.group(rule.escalate_to)
    if not group:
        return []
    return [group, escalation] if escalation else [group]


def obstacle(viewer: Viewer, now: ThreadSnapshot) -> HTTPException | None:
    """Why the account cannot act in the thread, if it cannot."""
    groups = groups_of(now)
    checkpoint = now.thread.checkpoint
    if not viewer.account.may("decide"):
        return HTTPException(403, "Only a reviewer or an admin can answer a thread.")
    if groups and not any(map(viewer.account.belongs_to, groups)):
        return HTTPException(403, f"This thread is for the group {groups[0]} to answer.")
    if not now.run.open:
        return HTTPException(409, "This conversation has ended.")
    if not (checkpoint and now.thread.sides.waits):
        return HTTPException(409, "This run has no thread in which staff can write.")
    if not format_of(checkpoint.format).keeps_threads:
        return HTTPException(
            409, "This conversation began on an older release, so staff cannot join it."
        )
    return None


@dataclass(frozen=True)
class Desk:
    """The actions of one member of staff in one thread.

    Each action returns whether a worker has confirmed it yet.
    """

    viewer: Viewer
    now: ThreadSnapshot

    @classmethod
    async def at(cls, viewer: Viewer, name: str) -> "Desk":
        viewer.needs("decide")
        run = await viewer.run(name)
        now = await viewer.snapshot(run.key)
        if problem := obstacle(viewer, now):
            raise problem
        return cls(viewer, now)

    @property
    def _name(self) -> str:
        return self.viewer.account.name

    async def take_over(self) -> bool:
        sending = self.viewer.client.take_over(self.now.run.key, by=self._name)
        return await self._confirmed(
            "take_over", sending, lambda now: bool(now.hold and now.hold.hold.by == self._name)
        )

    async def say(self, text: str, id: str | None, *, take_over: bool = False) -> bool:
        own = digest(self._name, id or uuid4().hex)  # Two people may choose the same id.
        for message in self.now.thread.messages:
            if message.id == id_in_thread(own):
                if message.text != text.strip():
                    raise RefusedError("Another message already has this id.")
                return True
        sending = self.viewer.client.say(
            self.now.run.key, text, by=self._name, id=own, take_over=take_over
        )
        return await self._confirmed(
            "say", sending, lambda now: id_in_thread(own) in now.thread.turns
        )

    async def hand_back(self) -> bool:
        sending = self.viewer.client.hand_back(self.now.run.key, by=self._name)
        return await self._confirmed("hand_back", sending, _has_event("handed_back"))

    async def withdraw(self, call: str | None) -> bool:
        sending = self.viewer.client.withdraw(self.now.run.key, call, by=self._name)
        return await self._confirmed("withdraw", sending, _has_event("withdrawn"))

    async def _confirmed(
        self, signal: str, sending: Awaitable[None], is_done: Callable[[ThreadSnapshot], bool]
    ) -> bool:
        """Sends a signal, and waits briefly for `is_done`. Raises if the run refuses or ends."""
        viewer = self.viewer
        key = self.now.run.key
        after = await viewer.database.read(drafts.event_count, key)
        await sending
        following = viewer.client.follow_thread(key, after, self.now.thread)
        seconds = _ANSWER_SECONDS if viewer.site.has_worker else 0
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds), aclosing(following):
                async for now in following:
                    if is_done(now):
                        return True
                    for refusal in now.refusals:
                        if refusal.signal == signal:
                            raise RefusedError(f"Nothing was done: {refusal.reason}.")
                raise EndedError("This conversation has ended.")
        return False


def _has_event(kind: str) -> Callable[[ThreadSnapshot], bool]:
    return lambda now: any(event.kind == kind for event in now.events)
