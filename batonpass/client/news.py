"""A thread as it is at one moment, and what in it is news to somebody who has been following."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TypeAlias

from batonpass.machine.engine import views
from batonpass.machine.engine.run import phase_of
from batonpass.memory.beliefs.masking import Mask
from batonpass.protocol.events import Refused
from batonpass.protocol.threads import reply_id
from batonpass.protocol.visits import HoldPayload, Visit
from batonpass.store.drafts import Draft
from batonpass.store.progress import Saved
from batonpass.store.records import Event, RunInfo
from batonpass.store.threads import Thread, ThreadCall, ThreadMessage, call_id, call_of


@dataclass(frozen=True)
class ThreadSnapshot:
    run: RunInfo
    thread: Thread
    drafts: list[Draft]
    events: list[Event]  # Since the snapshot before.
    mask: Mask
    # Inline calls so far. They reach the checkpoint and the thread only with their agent's answer.
    progress: list[Saved]

    @property
    def _visits(self) -> dict[str, Visit]:
        return self.thread.checkpoint.active if self.thread.checkpoint and self.run.open else {}

    @property
    def _sorted_visits(self) -> list[Visit]:
        return [visit for _, visit in sorted(self._visits.items())]

    @property
    def _tool_visits(self) -> list[Visit]:
        """The visits whose state is named like a tool's: `agent.tool`."""
        return [visit for visit in self._sorted_visits if "." in visit.state]

    @property
    def writing(self) -> list[tuple[str, Draft]]:
        """The replies that are being written, each with the id that it will have."""
        drafts = [
            draft
            for draft in self.drafts
            if draft.visit in self._visits and self.thread.sides.speaks(draft.state)
        ]
        return [
            (reply_id(self.run.key, draft.visit, self._visits[draft.visit].serial), draft)
            for draft in drafts
        ]

    @property
    def _inline(self) -> list[Saved]:
        return [saved for saved in self.progress if saved.visit in self._visits]

    @property
    def _running_inline(self) -> dict[str, str]:
        """The tool of each inline call that is under way, by the call's visit."""
        return {visit: tool for saved in self._inline for visit, tool in saved.running.items()}

    @property
    def made_inline(self) -> list[ThreadCall]:
        entries = (entry for saved in self._inline for entry in saved.entries)
        return [
            call_of(entry) for entry in entries if entry.call and not entry.call.continues_result
        ]

    @property
    def calling(self) -> list[tuple[str, str]]:
        """The id and the tool of each call that an agent is waiting for."""
        tools = [visit for visit in self._tool_visits if not visit.aside]
        names = {tool.id: tool.state.partition(".")[2] for tool in tools} | self._running_inline
        return [(call_id(self.run.key, visit), name) for visit, name in names.items()]

    @property
    def running(self) -> list[str]:
        """The tools that are at work, and are not waiting for a person."""
        names = [
            tool.state.partition(".")[2]
            for tool in self._tool_visits
            if phase_of(tool) not in ("review", "parked") and tool.phase != "queued"
        ]
        return [*names, *self._running_inline.values()]

    @property
    def approvals(self) -> list[str]:
        """The visits that wait for a person's decision."""
        deciding = [
            visit for visit in self._visits.values() if not isinstance(visit.payload, HoldPayload)
        ]
        return sorted(visit.id for visit in deciding if phase_of(visit) == "review")

    @property
    def withdrawable(self) -> dict[str, str | None]:
        """The waiting calls that have not begun: by name, the review's id, or None if approved."""
        return {
            visit.waiting.name: visit.review.id if visit.review else None
            for visit in self._sorted_visits
            if visit.waiting and not visit.waiting.begun
        }

    @property
    def hold(self) -> Visit | None:
        """The visit by which staff hold the thread."""
        for visit in self._visits.values():
            if isinstance(visit.payload, HoldPayload):
                return visit
        return None

    @property
    def is_with_staff(self) -> bool:
        return self.hold is not None

    @property
    def is_stuck(self) -> bool:
        """Whether nothing will be answered until a person has looked at the run."""
        if self.run.cause is None:
            return False
        checkpoint = self.thread.checkpoint
        return self.run.status != "parked" or checkpoint is None or views.is_stuck(checkpoint)

    @property
    def is_users_turn(self) -> bool:
        plan = self.thread.plan
        waits = [visit.state for visit in self._visits.values() if visit.phase == "wait"]
        return self.is_with_staff or any(plan and plan.steps[wait].output for wait in waits)

    @property
    def was_refused(self) -> bool:
        """Whether the run's input was wrong."""
        return (
            self.run.status == "failed"
            and self.thread.plan is not None
            and not self.thread.plan.steps
        )

    @property
    def refusals(self) -> list[Refused]:
        """What the run has refused since the snapshot before."""
        found = [event.typed for event in self.events if event.kind == "refused"]
        return [refusal for refusal in found if isinstance(refusal, Refused)]

    def has_answered(self, message: str) -> bool:
        """Whether the run has done all that it will for one of the user's messages."""
        thread = self.thread
        if message in thread.taken[:-1]:
            return True
        if message in thread.taken or (message == thread.opening and not thread.taken):
            return self.is_users_turn
        return self.is_with_staff and message in thread.turns


@dataclass(frozen=True)
class Wrote:
    """More of one of our messages."""

    id: str
    role: str
    author: str
    text: str


@dataclass(frozen=True)
class Dropped:
    """What was written under this id is not going to be said."""

    id: str


@dataclass(frozen=True)
class ToolCalled:
    id: str
    tool: str


News: TypeAlias = Wrote | Dropped | ToolCalled | ThreadCall | ThreadMessage


@dataclass
class Reader:
    """Turns a series of snapshots into news, so that a follower gets each part of a thread once.

    A reply comes as `Wrote` pieces, and then as the whole `ThreadMessage`.
    """

    _done: set[str] = field(default_factory=set)
    _written: dict[str, str] = field(default_factory=dict)
    _calls: set[str] = field(default_factory=set)

    def skip(self, items: list[ThreadMessage | ThreadCall]) -> None:
        self._done.update(item.id for item in items)

    def news(
        self, now: ThreadSnapshot, of_turn: Callable[[str], bool] = lambda _: True
    ) -> Iterator[News]:
        """Yields what the snapshot has that earlier ones did not.

        `of_turn` is given the id of a user's message, and says whether to yield the parts that came
        after that message was taken.
        """
        thread = now.thread
        items = [
            item
            for item in thread.items
            if item.id not in self._done and of_turn(thread.turns[item.id])
        ]
        wants_current_turn = of_turn(thread.taken[-1] if thread.taken else "")
        if wants_current_turn:
            items += [
                call
                for call in now.made_inline
                if call.id not in self._done and call.id not in thread.turns
            ]
        writing = [
            (id, draft) for id, draft in now.writing if wants_current_turn and id not in self._done
        ]

        present = {item.id for item in items} | {id for id, _ in writing}
        for id in sorted(self._written.keys() - present):
            del self._written[id]
            yield Dropped(id)
        for item in items:
            self._done.add(item.id)
            yield from self._whole(item, now.mask)
        if wants_current_turn:
            for id, tool in now.calling:
                yield from self._call(id, tool)
        for id, draft in writing:
            yield from self._bring_to(Wrote(id, "assistant", draft.state, draft.text))

    def _whole(self, item: ThreadMessage | ThreadCall, mask: Mask) -> Iterator[News]:
        """Yields a finished item, after whatever the follower has missed of its making."""
        if isinstance(item, ThreadCall):
            if item.is_tool and not item.is_outcome:
                yield from self._call(item.id, item.tool)
        elif item.role != "user":
            yield from self._bring_to(Wrote(item.id, item.role, item.author, mask.text(item.text)))
            self._written.pop(item.id, None)
        yield item

    def _call(self, id: str, tool: str) -> Iterator[ToolCalled]:
        if id not in self._calls:
            self._calls.add(id)
            yield ToolCalled(id, tool)

    def _bring_to(self, whole: Wrote) -> Iterator[Wrote | Dropped]:
        sent = self._written.get(whole.id, "")
        if not whole.text.startswith(sent):
            yield Dropped(whole.id)
            sent = ""
        self._written[whole.id] = whole.text
        if more := whole.text[len(sent) :]:
            yield Wrote(whole.id, whole.role, whole.author, more)
