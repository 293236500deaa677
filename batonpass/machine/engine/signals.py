"""What people ask of a run, other than decisions: messages, retries and reruns."""

from batonpass.errors import RefusedError
from batonpass.machine.engine import children, reviews, timers, transitions, views
from batonpass.machine.engine.run import Run
from batonpass.protocol import events
from batonpass.protocol.checkpoint import Unread
from batonpass.protocol.outcomes import Failed
from batonpass.protocol.plan import Step
from batonpass.protocol.values import MAX_NAME, Json, clip, digest

MAX_INBOX = 200
MESSAGE_BYTES = 1000
KEPT_MESSAGE_IDS = 5000


def listeners(run: Run, id: Json) -> list[Step]:
    """The Waits that might take a new message with this id."""
    checkpoint = run.checkpoint
    waits = [step for _, step in sorted(run.plan.steps.items()) if step.kind == "wait" and step.output]
    if not waits:
        raise RefusedError("this pipeline waits for no messages")
    if checkpoint.ending:
        raise RefusedError("the run has ended")
    if id is not None and message_digest(id) in checkpoint.message_ids:
        raise RefusedError(f"a message with the id {id!r} came before")
    if len(checkpoint.inbox) >= MAX_INBOX:
        raise RefusedError(f"{MAX_INBOX} messages are unread already, which is the limit")
    return waits


def receive(run: Run, id: Json, message: Unread) -> None:
    listeners(run, id)
    checkpoint = run.checkpoint
    if id is not None:
        checkpoint.message_ids = [*checkpoint.message_ids, message_digest(id)][-KEPT_MESSAGE_IDS:]
        message.id = clip(str(id), MAX_NAME)
    checkpoint.inbox.append(message)
    run.record(events.Plain(kind="message"))
    transitions.deliver(run)


def message_digest(id: Json) -> str:
    return digest(str(id))[:16]


def retry(run: Run) -> None:
    """Resumes every parked visit where it stopped."""
    parked = run.visits("parked")
    if not (parked or children.parked(run)):
        raise RefusedError(f"the run is not parked; its status is {run.status}")
    for visit in children.parked(run):
        children.retry(run, visit)
    for visit in parked:
        stopped = visit.attempt
        if stopped.failure and stopped.failure.cause == timers.BUDGET:
            run.checkpoint.forgiven = run.spent
        transitions.restart(run, visit, stopped.parked_in, stopped.proposal)
        run.record(events.Plain(kind="retried"), visit)
        if visit.phase == "judge":
            continue
        if stopped.proposal:  # Only the review ran out of time, so the same output is asked about again.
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
