"""Recording what is said in a run's thread, and which of the user's messages have been answered."""

from batonpass.machine.engine import past
from batonpass.machine.engine.run import Run
from batonpass.machine.messages import files_at, text_at
from batonpass.protocol import events
from batonpass.protocol.checkpoint import Unread
from batonpass.protocol.past import LOST, Entry
from batonpass.protocol.plan import INPUT
from batonpass.protocol.threads import SYSTEM, MessagePreview, MessageRecord, Role, reply_id
from batonpass.protocol.values import REF, Json, as_shown, clip, digest, is_ref
from batonpass.protocol.visits import Given, Output, Visit

MAX_UNANSWERED = 200
_RECENT, _LINE = 6, 1000


def begin(run: Run, opening_id: str | None = None) -> None:
    """A run with no past, or whose past is lost, starts one from what its checkpoint holds."""
    checkpoint = run.checkpoint
    if checkpoint.past not in (None, LOST):
        return
    opening = _record(run, opening_id or digest(checkpoint.key, "opening"), "user", INPUT)
    greeting = _record(run, reply_id(checkpoint.key, INPUT), "assistant", INPUT)
    messages = [said for said in (opening, greeting) if said]
    if run.plan.traces or (run.format.keeps_threads and run.sides.user):
        # Readers tell by this entry that the whole thread is recorded.
        entry = Entry(
            run=checkpoint.key, state=INPUT, visit=INPUT, output=checkpoint.input, messages=messages
        )
        entry.inherits = checkpoint.parent.lineage if checkpoint.parent else None
        past.add(run, entry)
    else:
        past.add_output(run, INPUT, Output(visit=INPUT, value=checkpoint.input), messages)
    if opening and not checkpoint.outputs:
        _show(run, opening, checkpoint.input)
        run.thread.unanswered = [opening.id]
    for state in sorted(checkpoint.outputs, key=lambda state: (state == checkpoint.last, state)):
        past.add_output(run, state, checkpoint.outputs[state], [])


def _record(run: Run, id: str, role: Role, state: str) -> MessageRecord | None:
    """None unless the state's value is a message of that side."""
    paths = run.sides.paths(role, state) if run.format.keeps_threads else []
    if not paths:
        return None
    return MessageRecord(
        id=id, role=role, author="" if role == "user" else state, at=run.now, paths=paths
    )


def _add(run: Run, said: MessageRecord, value: Json, visit: str = "") -> None:
    past.add(
        run, Entry(run=run.checkpoint.key, state="", visit=visit, output=value, messages=[said])
    )
    _show(run, said, value)


def _show(run: Run, said: MessageRecord, value: Json) -> None:
    if not (run.plan.is_chat or run.hold):
        return
    value = as_shown(value)
    if said.stopped:
        text = "(stopped)"
    elif is_ref(value):
        text = value.get("preview", "(too long to show here)")
    else:
        text = " ".join(
            [
                text_at(value, said.paths),
                *(f"[{file.name}]" for file in files_at(value, said.paths)),
            ]
        )
    line = MessagePreview(
        role=said.role, author=said.author or run.checkpoint.user, text=clip(text.strip(), _LINE)
    )
    run.thread.recent = [*run.thread.recent, line][-_RECENT:]


def hear(run: Run, message: Unread, wait: str) -> None:
    """Records a message of the user's as it arrives."""
    message.said = _record(run, message.id or run.new_id("message id"), "user", wait)
    if message.said:
        _add(run, message.said, message.variants.get(wait, message.value))


def unread(run: Run) -> list[Unread]:
    """The user's messages that no Wait has taken."""
    waits = set(run.sides.waits)
    return [
        message
        for message in run.checkpoint.inbox
        if message.said or waits.issuperset(message.fits)
    ]


def catch_up(run: Run) -> None:
    """Records the unread messages of a run that has just come from an older format."""
    for message in unread(run):
        if message.said is None:
            hear(run, message, message.fits[0])


def take(run: Run, message: Unread, wait: str) -> Given:
    """Takes a message from the inbox.

    One that also fitted another kind of Wait joins the thread only now.
    """
    run.checkpoint.inbox.remove(message)
    if message.said is None and wait in run.sides.waits and run.format.keeps_threads:
        hear(run, message, wait)
    if message.said:
        thread = run.thread
        thread.unanswered = [*thread.unanswered, message.said.id][-MAX_UNANSWERED:]
        thread.last_taken = message.said.id
        thread.handoffs = 0
        thread.routed = []
    value = message.variants.get(wait, message.value)
    return Given(value=value, validated=message.validated, message=message.id, said=message.said)


def pass_over(run: Run, message: Unread, wait: str, visit: Visit) -> None:
    """Takes a message that will not be the Wait's output, since a later one is, or staff have
    answered it.
    """
    given = take(run, message, wait)
    past.add_output(
        run, wait, Output(visit=visit.id, value=given.value), [given.said] if given.said else []
    )


def add_output(run: Run, visit: Visit, output: Output) -> None:
    """Records a state's output, and the message that it is, if it is one."""
    said = _record(
        run, reply_id(run.checkpoint.key, visit.id, visit.serial), "assistant", visit.state
    )
    if visit.given and visit.given.said:
        said = visit.given.said
    elif said and (is_ref(output.value) or text_at(output.value, said.paths)):
        _show(run, said, output.value)
        _count_as_answered(run)
    past.add_output(run, visit.state, output, [said] if said else [])


def heed(run: Run) -> None:
    """Somebody who could have withdrawn a call has read all that has been taken.

    An apology or a default has not.
    """
    run.thread.last_heeded = run.thread.last_taken
    run.thread.refusals = 0
    _count_as_answered(run)


def _count_as_answered(run: Run) -> None:
    run.thread.unanswered = []
    run.thread.handoffs = 0


def say(
    run: Run, text: str, *, role: Role = "assistant", author: str = SYSTEM, id: str | None = None
) -> None:
    """For staff, or for the engine itself."""
    id = id or run.new_id("message id")
    _add(run, MessageRecord(id=id, role=role, author=author, at=run.now), text)
    run.record(events.Spoke(message_id=id, role=role, author=author, text=text))


def cut_short(run: Run, visit: Visit, cause: events.StopCause) -> None:
    """Makes a message of the text that a reply has streamed.

    Only SQL has that text, and the commit stores it.
    """
    prompting, event = run.step(visit).prompting, events.Stopped(cause=cause)
    if (
        visit.phase == "work"
        and prompting
        and prompting.stream is not None
        and run.sides.speaks(visit.state)
    ):
        id = reply_id(run.checkpoint.key, visit.id, visit.serial)
        event.output = {REF: id}
        said = MessageRecord(id=id, role="assistant", author=visit.state, at=run.now, stopped=True)
        _add(run, said, event.output, visit.id)
    run.record(event, visit)


def leave_out(run: Run, visit: Visit) -> None:
    """Keeps the messages that a visit was answering from every later prompt."""
    past.add(
        run, Entry(run=run.checkpoint.key, state="", visit=visit.id, refused=run.thread.unanswered)
    )
    _count_as_answered(run)
