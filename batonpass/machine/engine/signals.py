"""Signals other than decisions: messages, retries, and what staff do in a thread."""

from batonpass.errors import RefusedError
from batonpass.machine.engine import (
    children,
    questions,
    reviews,
    staff,
    thread,
    timers,
    transitions,
    turns,
    views,
)
from batonpass.machine.engine.run import Run
from batonpass.protocol import events
from batonpass.protocol.checkpoint import Unread
from batonpass.protocol.outcomes import Failed
from batonpass.protocol.plan import Step
from batonpass.protocol.values import MAX_NAME, Json, clip, digest

MAX_INBOX = 200
MESSAGE_BYTES = 1000
KEPT_MESSAGE_IDS = 5000
IN_THREAD = ("stop", "take_over", "say", "hand_back", "withdraw")


def listeners(run: Run, id: Json, *, from_user: bool) -> list[Step]:
    """The Waits that might take a new message. Raises `RefusedError` if the run cannot take it."""
    checkpoint = run.checkpoint
    waits = [
        step for _, step in sorted(run.plan.steps.items()) if step.kind == "wait" and step.output
    ]
    if not waits:
        raise RefusedError("this pipeline waits for no messages")
    if checkpoint.ending:
        raise RefusedError("the run has ended")
    if id is not None and message_digest(id, from_user=from_user) in checkpoint.message_ids:
        raise RefusedError(f"a message with the id {id!r} came before")
    if len(checkpoint.inbox) >= MAX_INBOX:
        raise RefusedError(f"{MAX_INBOX} messages are unread already, which is the limit")
    return waits


def receive(run: Run, id: Json, message: Unread, *, from_user: bool = False) -> None:
    """Puts a validated message in the inbox, and hands it to a Wait if one is ready for it."""
    listeners(run, id, from_user=from_user)  # Raises if the run cannot take the message.
    if id is not None:
        message.id = note_id(run, id, from_user=from_user)
    if _is_the_users(run, message):
        message.fits = [wait for wait in message.fits if wait in run.sides.waits]
        if run.plan.live in message.fits:
            run.thread.stopping = False
            # Stop the reply first, since the text that it has sent came before this message.
            turns.stop_reply(run, "message")
        thread.add_user_message(run, message, message.fits[0])
    run.checkpoint.inbox.append(message)
    run.record(events.Plain(kind="message"))
    transitions.deliver(run)


def note_id(run: Run, id: Json, *, from_user: bool = False) -> str:
    """Remembers a message's id, so that a repeat is refused. Returns the id as it is stored."""
    noted = message_digest(id, from_user=from_user)
    run.checkpoint.message_ids = [*run.checkpoint.message_ids, noted][-KEPT_MESSAGE_IDS:]
    return clip(str(id), MAX_NAME)


def _is_the_users(run: Run, message: Unread) -> bool:
    """Whether a message joins the thread as soon as it arrives.

    One that also fits a Wait outside the thread goes to whichever Wait takes it first. In a live
    chat that is the live Wait, unless the run is in the other one now.
    """
    others = set(message.fits).difference(run.sides.waits)
    if not run.format.keeps_threads or others == set(message.fits):
        return False
    if run.plan.live in message.fits:
        return not any(visit.state in others for visit in run.visits("wait"))
    return not others


def act_in_thread(run: Run, signal: str, payloads: tuple[Json, ...]) -> None:
    if not run.format.keeps_threads:
        raise RefusedError("this run began on an older release, which had no such signal")
    if signal == "stop":
        turns.stop(run)
        return
    if run.checkpoint.ending:
        raise RefusedError("the run has ended")
    if not run.sides.waits:
        raise RefusedError("this pipeline has no thread, since no Wait takes the user's messages")
    payload = reviews.one_object(payloads)
    match signal:
        case "take_over":
            staff.take_over(run, staff.read(staff.StaffSignal, payload).by)
        case "hand_back":
            staff.hand_back(run, staff.read(staff.StaffSignal, payload).by)
        case "withdraw":
            staff.withdraw(run, staff.read(staff.WithdrawSignal, payload))
        case "say":
            _say(run, staff.read(staff.Saying, payload))


def _say(run: Run, saying: staff.Saying) -> None:
    if saying.id is not None:
        if message_digest(saying.thread_id) in run.checkpoint.message_ids:
            raise RefusedError(f"a message with the id {saying.id!r} came before")
        note_id(run, saying.thread_id)
    staff.say(run, saying)


def message_digest(id: Json, *, from_user: bool = False) -> str:
    """The digest by which a repeated message is known.

    An end user's ids are kept apart from others. Otherwise a user could make a payment's callback
    look like a repeat.
    """
    if from_user:
        return digest("user", str(id))[:16]
    return digest(str(id))[:16]


def retry(run: Run) -> None:
    """Resumes every parked visit where it stopped."""
    parked = run.visits("parked")
    if not (parked or children.parked(run)):
        raise RefusedError(f"the run is not parked; its status is {run.status}")
    for visit in children.parked(run):
        children.retry(run, visit)
    run.thread.handoffs = 0
    run.thread.routed = []
    run.thread.refusals = 0
    for visit in parked:
        stopped = visit.attempt
        if stopped.failure and stopped.failure.cause == timers.BUDGET:
            run.checkpoint.spent_at_renewal = run.spent
        transitions.restart(run, visit, stopped.parked_in, stopped.proposal)
        run.record(events.Plain(kind="retried"), visit)
        if visit.phase == "judge":
            continue
        if visit is run.hold:
            questions.open_hold(run, visit)
        elif visit.waiting and not visit.waiting.begun:
            visit.phase = "queued"
        elif stopped.proposal:
            # Only the review ran out of time, so the same output is asked about again.
            reviews.review_output(run, visit, stopped.proposal)
        else:
            visit.fallback = False


def discard(run: Run) -> None:
    failure = first_failure(run)
    if failure is None:
        raise RefusedError(f"the run is not parked; its status is {run.status}")
    transitions.end(run, "failed", f"Discarded after {failure.cause}: {failure.message}")


def first_failure(run: Run) -> Failed | None:
    return next((failure for _, failure in views.failures(run)), None)
