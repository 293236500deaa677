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
_KEPT_PREVIEWS = 6
_PREVIEW_CHARACTERS = 1000


def begin(run: Run, opening_id: str | None = None) -> None:
    """Starts a run's past from what its checkpoint holds, if it has none or has lost it."""
    checkpoint = run.checkpoint
    if checkpoint.past not in (None, LOST):
        return
    opening = _message_record(run, opening_id or digest(checkpoint.key, "opening"), "user", INPUT)
    greeting = _message_record(run, reply_id(checkpoint.key, INPUT), "assistant", INPUT)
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
        _add_preview(run, opening, checkpoint.input)
        run.thread.unanswered = [opening.id]
    # The state that ran last comes last.
    for state in sorted(checkpoint.outputs, key=lambda state: (state == checkpoint.last, state)):
        past.add_output(run, state, checkpoint.outputs[state], [])


def _message_record(run: Run, id: str, role: Role, state: str) -> MessageRecord | None:
    """A record of a state's value as a message, or None if it is no message of that role."""
    paths = run.sides.paths(role, state) if run.format.keeps_threads else []
    if not paths:
        return None
    return MessageRecord(
        id=id, role=role, author="" if role == "user" else state, at=run.now, paths=paths
    )


def _add_message(run: Run, said: MessageRecord, value: Json, visit: str = "") -> None:
    past.add(
        run, Entry(run=run.checkpoint.key, state="", visit=visit, output=value, messages=[said])
    )
    _add_preview(run, said, value)


def _add_preview(run: Run, said: MessageRecord, value: Json) -> None:
    """Keeps the start of a message, for the `status` query and the Temporal UI."""
    if not (run.plan.is_chat or run.hold):
        return
    value = as_shown(value)
    if said.stopped:
        text = "(stopped)"
    elif is_ref(value):
        text = value.get("preview", "(too long to show here)")
    else:
        words = text_at(value, said.paths)
        files = [f"[{file.name}]" for file in files_at(value, said.paths)]
        text = " ".join([words, *files])
    preview = MessagePreview(
        role=said.role,
        author=said.author or run.checkpoint.user,
        text=clip(text.strip(), _PREVIEW_CHARACTERS),
    )
    run.thread.recent = [*run.thread.recent, preview][-_KEPT_PREVIEWS:]


def add_user_message(run: Run, message: Unread, wait: str) -> None:
    """Records a message of the user's as it arrives."""
    message.said = _message_record(run, message.id or run.new_id("message id"), "user", wait)
    if message.said:
        _add_message(run, message.said, message.variants.get(wait, message.value))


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
            add_user_message(run, message, message.fits[0])


def take(run: Run, message: Unread, wait: str) -> Given:
    """Takes a message from the inbox.

    One that also fitted another kind of Wait joins the thread only now.
    """
    run.checkpoint.inbox.remove(message)
    if message.said is None and wait in run.sides.waits and run.format.keeps_threads:
        add_user_message(run, message, wait)
    if message.said:
        thread = run.thread
        thread.unanswered = [*thread.unanswered, message.said.id][-MAX_UNANSWERED:]
        thread.last_taken = message.said.id
        thread.handoffs = 0
        thread.routed = []
    value = message.variants.get(wait, message.value)
    return Given(value=value, validated=message.validated, message=message.id, said=message.said)


def pass_over(run: Run, message: Unread, wait: str, visit: Visit) -> None:
    """Takes a message that will not become the Wait's output.

    Either a later message will, or staff have answered this one.
    """
    given = take(run, message, wait)
    messages = [given.said] if given.said else []
    past.add_output(run, wait, Output(visit=visit.id, value=given.value), messages)


def add_output(run: Run, visit: Visit, output: Output) -> None:
    """Records a state's output, and the message that it is, if it is one."""
    id = reply_id(run.checkpoint.key, visit.id, visit.serial)
    said = _message_record(run, id, "assistant", visit.state)
    if visit.given and visit.given.said:
        said = visit.given.said
    elif said and (is_ref(output.value) or text_at(output.value, said.paths)):
        _add_preview(run, said, output.value)
        _count_as_answered(run)
    past.add_output(run, visit.state, output, [said] if said else [])


def note_answer(run: Run) -> None:
    """Notes that staff, or the holder's own model, have answered every message taken so far.

    They could have withdrawn a waiting call, so approved calls may now begin. An apology from the
    engine, or a `Default`, does not count.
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
    """Adds a message from staff, or from the engine itself, to the thread."""
    id = id or run.new_id("message id")
    _add_message(run, MessageRecord(id=id, role=role, author=author, at=run.now), text)
    run.record(events.Spoke(message_id=id, role=role, author=author, text=text))


def record_stop(run: Run, visit: Visit, cause: events.StopCause) -> None:
    """Records that a reply was stopped, and makes a message of the text that it had streamed.

    Only SQL has that text, so the message holds a reference, which the commit fills.
    """
    event = events.Stopped(cause=cause)
    prompting = run.step(visit).prompting
    streams = prompting is not None and prompting.stream is not None
    if visit.phase == "work" and streams and run.sides.speaks(visit.state):
        id = reply_id(run.checkpoint.key, visit.id, visit.serial)
        event.output = {REF: id}
        said = MessageRecord(id=id, role="assistant", author=visit.state, at=run.now, stopped=True)
        _add_message(run, said, event.output, visit.id)
    run.record(event, visit)


def exclude_refused(run: Run, visit: Visit) -> None:
    """Keeps the messages that a visit was answering from every later prompt."""
    past.add(
        run, Entry(run=run.checkpoint.key, state="", visit=visit.id, refused=run.thread.unanswered)
    )
    _count_as_answered(run)
