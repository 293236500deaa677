"""One AG-UI request's view of a thread.

The answers to its own messages come as text. All else that the front end lacks comes in a snapshot,
which replaces what it has, so nothing can show twice.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

from ag_ui import core as ui

from batonpass.client.news import Dropped, News, Reader, ThreadSnapshot, ToolCalled, Wrote
from batonpass.console.api.ag_ui.messages import (
    NOTHING,
    as_text,
    is_hidden,
    tool_call,
    tool_result,
    words_of,
)
from batonpass.console.api.posting import refusal_of
from batonpass.errors import InputError
from batonpass.protocol.values import digest
from batonpass.store.records import Event
from batonpass.store.threads import ThreadCall, ThreadMessage

PARKED = "This could not be completed. Your message is kept, and a person will look at it."
CLOSING = ("decided", "review_closed")


def _said(messages: list[ui.Message]) -> list[tuple[str, str]]:
    spoken = [
        message for message in messages if message.role in ("user", "assistant") and message.content
    ]
    return [(message.id, words_of(message)) for message in spoken]


@dataclass
class AgUiTurn:
    request: ui.RunAgentInput
    # The thread's id for each message that it has, by the front end's id.
    ids: dict[str, str] = field(default_factory=dict)
    # The messages whose answers are to be streamed.
    awaited: list[str] = field(default_factory=list)
    # Why each new message before the last was refused, by id.
    refused: dict[str, str] = field(default_factory=dict)
    # Approvals that the front end may still show as waiting.
    decided: list[Event] = field(default_factory=list)
    owes_snapshot: bool = False
    failure: ui.RunErrorEvent | None = None
    over: bool = False
    _reader: Reader = field(default_factory=Reader)
    _has_begun: bool = False
    _has_streamed: bool = False
    _writing: dict[str, ui.AssistantMessage] = field(default_factory=dict)
    _calling: list[str] = field(default_factory=list)
    _approvals: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        # The messages that the front end has, kept in step with what it is sent.
        self._displayed: list[ui.Message] = [
            message for message in self.request.messages if message.role != "activity"
        ]

    @property
    def _finished(self) -> ui.RunFinishedEvent:
        return ui.RunFinishedEvent(thread_id=self.request.thread_id, run_id=self.request.run_id)

    def without_a_run(self, *, is_reload: bool) -> Iterator[ui.BaseEvent]:
        if is_reload and not self.failure:
            yield ui.MessagesSnapshotEvent(messages=self._displayed)
        yield self.failure or self._finished

    def translate(self, now: ThreadSnapshot) -> Iterator[ui.BaseEvent]:
        """Yields the AG-UI events for a snapshot of the thread. Sets `over` at the turn's end."""
        if not self._has_begun:
            self._has_begun = True
            yield from self._begin(now)
        own_news = self._reader.news(now, lambda turn: self._is_own(now, turn))
        news = [one for one in own_news if not _is_users(one)]
        if self.owes_snapshot or (news and not self._has_streamed):
            yield from self._bring_to(now, self._before_own_part(now))
        if news:
            self._has_streamed = True
        yield from self._approvals_of(now)
        for one in news:
            yield from self._stream(one)
        if last := self._ending(now):
            self.over = True
            yield from self._end(now)
            yield last

    def _begin(self, now: ThreadSnapshot) -> Iterator[ui.BaseEvent]:
        for id, reason in self.refused.items():
            yield ui.CustomEvent(name="refused", value={"id": id, "error": reason})
        for event in self.decided:
            yield _approval(now, event.details["visit"], "decided")
        if not self.awaited:  # A reload. It follows whatever is still being answered.
            unread = [message.id for message in now.thread.unread]
            self.awaited = [*now.thread.taken[-1:], *unread]
            if not self.awaited:
                theirs = [message.id for message in now.thread.messages if message.role == "user"]
                self.awaited = theirs[-1:]
            self._reader.skip(now.thread.items)
            yield from self._bring_to(now, now.thread.all_items)

    def _is_own(self, now: ThreadSnapshot, turn: str) -> bool:
        return (turn or now.thread.opening) in self.awaited

    def _before_own_part(self, now: ThreadSnapshot) -> list[ThreadMessage | ThreadCall]:
        """Returns the thread up to the first item that this turn is to stream."""
        displayed = {message.id for message in self._displayed}
        for at, item in enumerate(now.thread.items):
            is_new = item.id not in displayed and not _is_users(item) and not is_hidden(item)
            if is_new and self._is_own(now, now.thread.turns[item.id]):
                return now.thread.items[:at]
        return now.thread.all_items

    def _view(
        self, now: ThreadSnapshot, items: list[ThreadMessage | ThreadCall]
    ) -> list[ui.Message]:
        """Returns the thread's items as AG-UI messages.

        The front end keeps its own copy of each of the user's messages, since that has the
        pictures.
        """
        given = self.request.messages
        own = {self.ids[one.id]: one for one in given if one.role == "user" and one.id in self.ids}
        view: list[ui.Message] = [
            message for message in given if message.role in ("system", "developer")
        ]
        for item in items:
            if isinstance(item, ThreadCall):
                if not is_hidden(item):
                    view += [tool_call(item.id, item.tool), tool_result(item.id)]
            elif item.role == "user":
                view.append(own.pop(item.id, ui.UserMessage(id=item.id, content=as_text(item))))
            else:
                name = item.author if item.role == "staff" else None
                view.append(
                    ui.AssistantMessage(id=item.id, content=now.mask.text(as_text(item)), name=name)
                )
        return view + [message for id, message in own.items() if id in self.awaited]

    def _bring_to(
        self, now: ThreadSnapshot, items: list[ThreadMessage | ThreadCall]
    ) -> Iterator[ui.BaseEvent]:
        """Yields the snapshots, if any are needed, that make the front end show these items."""
        view = self._view(now, items)
        if not self.owes_snapshot and _said(view) == _said(self._displayed):
            return
        misplaced = _first_misplaced(self._displayed, view)
        if misplaced is not None:
            yield ui.MessagesSnapshotEvent(messages=view[:misplaced])
        yield ui.MessagesSnapshotEvent(messages=view)
        self._displayed = list(view)
        self.owes_snapshot = False

    def _stream(self, news: News) -> Iterator[ui.BaseEvent]:
        match news:
            case Wrote():
                yield from self._say(news)
            case ThreadMessage():
                yield from self._end_message(news.id)
            case Dropped() if news.id in self._writing:
                # The protocol cannot take text back, except by a snapshot.
                self._displayed.remove(self._writing[news.id])
                yield from self._end_message(news.id)
                yield ui.MessagesSnapshotEvent(messages=list(self._displayed))
            case ToolCalled():
                self._calling.append(news.id)
                self._displayed.append(tool_call(news.id, news.tool))
                yield ui.ToolCallStartEvent(tool_call_id=news.id, tool_call_name=news.tool)
                yield ui.ToolCallArgsEvent(tool_call_id=news.id, delta=NOTHING)
                yield ui.ToolCallEndEvent(tool_call_id=news.id)
            case ThreadCall():
                yield from self._end_call(news.id)

    def _say(self, piece: Wrote) -> Iterator[ui.BaseEvent]:
        if piece.id not in self._writing:
            name = piece.author if piece.role == "staff" else None
            self._writing[piece.id] = ui.AssistantMessage(id=piece.id, content="", name=name)
            self._displayed.append(self._writing[piece.id])
            yield ui.TextMessageStartEvent(message_id=piece.id, role="assistant", name=name)
        self._writing[piece.id].content = f"{self._writing[piece.id].content}{piece.text}"
        yield ui.TextMessageContentEvent(message_id=piece.id, delta=piece.text)

    def _end_message(self, id: str) -> Iterator[ui.BaseEvent]:
        if self._writing.pop(id, None):
            yield ui.TextMessageEndEvent(message_id=id)

    def _end_call(self, id: str) -> Iterator[ui.BaseEvent]:
        """Yields a call's result, since a front end would try to run a call that has none."""
        if id in self._calling:
            self._calling.remove(id)
            result = tool_result(id)
            self._displayed.append(result)
            yield ui.ToolCallResultEvent(
                message_id=result.id, tool_call_id=id, content=NOTHING, role="tool"
            )

    def _end(self, now: ThreadSnapshot) -> Iterator[ui.BaseEvent]:
        for id in list(self._writing):
            yield from self._end_message(id)
        for id in list(self._calling):
            yield from self._end_call(id)
        yield from self._bring_to(now, now.thread.all_items)

    def _ending(self, now: ThreadSnapshot) -> ui.BaseEvent | None:
        """Returns the event that ends this turn, or None if the turn goes on."""
        if not self.awaited:
            return self._finished
        thread = now.thread
        last = self.awaited[-1]
        was_taken = last in (*thread.taken, thread.opening)
        if now.has_answered(last) or (now.run.status == "done" and was_taken):
            return self._finished
        refusal = refusal_of(now, last)
        if isinstance(refusal, InputError):
            return ui.RunErrorEvent(message=str(refusal), code="refused")
        if now.is_stuck and now.run.status == "parked" and thread.plan and thread.plan.live:
            # The thread itself says that a person will look.
            return self._finished if thread.has(last) else None
        if now.is_stuck:
            return ui.RunErrorEvent(message=PARKED, code="parked")
        if not now.run.open:
            code = "ended" if now.run.status == "done" else now.run.status
            return ui.RunErrorEvent(message="This conversation has ended.", code=code)
        return None

    def _approvals_of(self, now: ThreadSnapshot) -> Iterator[ui.BaseEvent]:
        """Yields an event for each approval that has opened or closed."""
        # Only the run's events tell of one that was opened and decided between two snapshots.
        typed = (event.typed for event in now.events)
        opened = [
            one.visit for one in typed if one.kind == "review_opened" and one.about != "thread"
        ]
        for visit in dict.fromkeys([*opened, *now.approvals]):
            if visit and visit not in self._approvals:
                self._approvals.add(visit)
                yield _approval(now, visit, "waiting")
        for visit in sorted(self._approvals.difference(now.approvals)):
            self._approvals.remove(visit)
            yield _approval(now, visit, "decided")


def _first_misplaced(displayed: list[ui.Message], view: list[ui.Message]) -> int | None:
    """Returns the first position at which the front end's order differs from the view's.

    AG-UI's client keeps its own order, and adds the rest of a snapshot at the end.
    """
    wanted = {message.id for message in view}
    kept = [message.id for message in displayed if message.id in wanted]
    for at, (id, message) in enumerate(zip(kept, view, strict=False)):
        if id != message.id:
            return at
    return None


def _is_users(news: News) -> bool:
    return isinstance(news, ThreadMessage) and news.role == "user"


def _approval(now: ThreadSnapshot, visit: str, status: str) -> ui.BaseEvent:
    id = digest(now.run.key, visit, "approval")
    return ui.ActivitySnapshotEvent(
        message_id=id, activity_type="approval", content={"status": status}
    )
