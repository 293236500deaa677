"""One turn of a conversation as AG-UI events. It lets through only what is meant for the user."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from ag_ui import core as ui

from batonpass.client.news import Calling, Dropped, Reader, Snapshot, Wrote
from batonpass.protocol.values import digest
from batonpass.store.threads import ThreadMessage

PARKED = "This could not be completed. Your message is kept, and a person will look at it."


@dataclass
class Turn:
    request: ui.RunAgentInput
    message: str  # The id of the one that is to be answered.
    messages: list[ui.Message]  # What the front end should now have.
    over: bool = False
    _reader: Reader = field(default_factory=Reader)
    _writing: dict[str, ui.AssistantMessage] = field(default_factory=dict)
    _approvals: set[str] = field(default_factory=set)

    def translate(self, now: Snapshot) -> Iterator[ui.BaseEvent]:
        yield from self._approvals_of(now)
        for news in self._reader.news(now, lambda turn: self.message == (turn or now.thread.opening)):
            match news:
                case Wrote():
                    yield from self._say(news.id, news.text)
                case Dropped():
                    yield from self._withdraw(news.id)
                case Calling():
                    yield from self._call(news.id, news.tool)
                case ThreadMessage():
                    yield from self._finish(news.id)
        if last := self._ending(now):
            for id in list(self._writing):
                yield from self._withdraw(id)
            self.over = True
            yield last

    def _ending(self, now: Snapshot) -> ui.BaseEvent | None:
        thread, finished = now.thread, ui.RunFinishedEvent(thread_id=self.request.thread_id, run_id=self.request.run_id)
        has_arrived = self.message == thread.opening or any(said.id == self.message for said in thread.messages)
        was_taken = self.message in (*thread.taken, thread.opening)
        if now.has_answered(self.message) or (now.run.status == "done" and was_taken):
            return finished
        for refusal in (event.typed for event in now.events if not has_arrived):
            if refusal.kind == "refused" and refusal.id == self.message:
                return ui.RunErrorEvent(message=now.mask.text(refusal.reason), code="refused")
        if now.is_stuck and now.run.status == "parked" and thread.plan and thread.plan.live:
            return finished if has_arrived else None  # The thread itself says that a person will look.
        if now.is_stuck:
            return ui.RunErrorEvent(message=PARKED, code="parked")
        if not now.run.open:
            code = "ended" if now.run.status == "done" else now.run.status
            return ui.RunErrorEvent(message="This conversation has ended.", code=code)
        return None

    def _approvals_of(self, now: Snapshot) -> Iterator[ui.BaseEvent]:
        """The events tell of one that was opened and decided between two snapshots."""
        opened = [
            said.visit
            for event in now.events
            if (said := event.typed).kind == "review_opened" and said.about != "thread"
        ]
        for visit in dict.fromkeys([*opened, *now.approvals]):
            if visit and visit not in self._approvals:
                self._approvals.add(visit)
                yield _approval(now, visit, "waiting")
        for visit in sorted(self._approvals.difference(now.approvals)):
            self._approvals.remove(visit)
            yield _approval(now, visit, "decided")

    def _say(self, id: str, text: str) -> Iterator[ui.BaseEvent]:
        if id not in self._writing:
            self._writing[id] = ui.AssistantMessage(id=id, content="")
            self.messages.append(self._writing[id])
            yield ui.TextMessageStartEvent(message_id=id, role="assistant")
        self._writing[id].content = f"{self._writing[id].content}{text}"
        yield ui.TextMessageContentEvent(message_id=id, delta=text)

    def _finish(self, id: str) -> Iterator[ui.BaseEvent]:
        if self._writing.pop(id, None):
            yield ui.TextMessageEndEvent(message_id=id)

    def _withdraw(self, id: str) -> Iterator[ui.BaseEvent]:
        """The protocol cannot take text back, but it can replace the list of messages."""
        if id in self._writing:
            self.messages.remove(self._writing[id])
            yield from self._finish(id)
            yield ui.MessagesSnapshotEvent(messages=list(self.messages))

    def _call(self, id: str, tool: str) -> Iterator[ui.BaseEvent]:
        """Its name, without its arguments or its result."""
        call = ui.ToolCall(id=id, function=ui.FunctionCall(name=tool, arguments="{}"))
        self.messages.append(ui.AssistantMessage(id=id, tool_calls=[call]))
        yield ui.ToolCallStartEvent(tool_call_id=id, tool_call_name=tool)
        yield ui.ToolCallArgsEvent(tool_call_id=id, delta="{}")
        yield ui.ToolCallEndEvent(tool_call_id=id)


def _approval(now: Snapshot, visit: str, status: str) -> ui.BaseEvent:
    id = digest(now.run.key, visit, "approval")
    return ui.ActivitySnapshotEvent(message_id=id, activity_type="approval", content={"status": status})
