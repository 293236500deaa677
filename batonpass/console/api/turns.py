"""One turn of a conversation as AG-UI events. It lets through only what is meant for the user."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from ag_ui import core as ui

from batonpass.client.conversation import Chat
from batonpass.memory.beliefs.masking import Mask
from batonpass.protocol.values import digest
from batonpass.store.records import Event

STOPPED = "This could not be completed. Somebody will need to look at it."


@dataclass
class Turn:
    talk: Chat
    run: str
    request: ui.RunAgentInput
    message: str  # The id of the one that is to be answered.
    messages: list[ui.Message]  # What the front end should now have.
    taken: bool
    over: bool = False
    _writing: dict[str, ui.AssistantMessage] = field(default_factory=dict)  # By visit.
    _last: str = ""
    _approvals: set[str] = field(default_factory=set)

    def translate(self, event: Event, mask: Mask) -> Iterator[ui.BaseEvent]:
        said, tool = event.typed, (event.state or "").partition(".")[2]
        visit, speaks = said.visit or "", self.talk.speaks(event.state)
        if said.kind == "delta" and speaks:
            yield from self._say(visit, said.text)
        elif said.kind == "reset" and visit in self._writing:
            yield from self._withdraw(visit)
        elif said.kind == "committed":
            self.taken |= said.message_id == self.message
            reply = mask.text(self.talk.reply(event.state, said.output))
            if reply and visit not in self._writing and reply != self._last:  # A Task may send what an agent has said.
                yield from self._say(visit, reply)
            yield from self._finish(visit)
            self._last = "" if self.talk.listens(event.state) else self._last
        elif said.kind == "entered" and tool:
            yield from self._call(self._id(visit), tool)
        elif said.kind == "review_opened" or (said.kind == "child" and said.status == "review"):
            yield self.approval(visit, waiting=True)
        elif said.kind in ("decided", "review_closed", "child") and visit in self._approvals:
            yield self.approval(visit, waiting=False)
        elif said.kind == "refused" and said.id == self.message and "came before" not in said.reason:
            yield from self.end(ui.RunErrorEvent(message=mask.text(said.reason), code="refused"))
        elif said.kind == "ended" and said.status != "done":
            yield from self.end(ui.RunErrorEvent(message="This conversation has ended.", code=said.status))
        elif said.kind == "ended" or (said.kind == "entered" and self.taken and self.talk.listens(event.state)):
            yield from self.end(ui.RunFinishedEvent(thread_id=self.request.thread_id, run_id=self.request.run_id))

    def approval(self, visit: str, *, waiting: bool) -> ui.BaseEvent:
        self._approvals = self._approvals | {visit} if waiting else self._approvals - {visit}
        content = {"status": "waiting" if waiting else "decided"}
        return ui.ActivitySnapshotEvent(
            message_id=self._id(f"{visit} approval"), activity_type="approval", content=content
        )

    def end(self, last: ui.BaseEvent) -> Iterator[ui.BaseEvent]:
        for visit in list(self._writing):
            yield from self._withdraw(visit)
        self.over = True
        yield last

    def _id(self, visit: str) -> str:
        return digest(self.run, visit)

    def _say(self, visit: str, text: str) -> Iterator[ui.BaseEvent]:
        if visit not in self._writing:
            self._writing[visit] = ui.AssistantMessage(id=self._id(visit), content="")
            self.messages.append(self._writing[visit])
            yield ui.TextMessageStartEvent(message_id=self._id(visit), role="assistant")
        message = self._writing[visit]
        message.content = self._last = f"{message.content}{text}"
        yield ui.TextMessageContentEvent(message_id=message.id, delta=text)

    def _finish(self, visit: str) -> Iterator[ui.BaseEvent]:
        if message := self._writing.pop(visit, None):
            yield ui.TextMessageEndEvent(message_id=message.id)

    def _withdraw(self, visit: str) -> Iterator[ui.BaseEvent]:
        """The protocol cannot take text back, but it can replace the list of messages."""
        self.messages.remove(self._writing[visit])
        self._last = ""
        yield from self._finish(visit)
        yield ui.MessagesSnapshotEvent(messages=list(self.messages))

    def _call(self, id: str, tool: str) -> Iterator[ui.BaseEvent]:
        """Its name, without its arguments or its result."""
        call = ui.ToolCall(id=id, function=ui.FunctionCall(name=tool, arguments="{}"))
        self.messages.append(ui.AssistantMessage(id=id, tool_calls=[call]))
        yield ui.ToolCallStartEvent(tool_call_id=id, tool_call_name=tool)
        yield ui.ToolCallArgsEvent(tool_call_id=id, delta="{}")
        yield ui.ToolCallEndEvent(tool_call_id=id)
