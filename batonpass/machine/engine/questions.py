"""Putting a question in people's inbox, and taking it out."""

from batonpass.machine.engine.run import Run
from batonpass.protocol import events
from batonpass.protocol.plan import ReviewRule
from batonpass.protocol.values import Json
from batonpass.protocol.visits import OpenReview, Question, Visit

_TOLD = 1000  # Characters.


def ask(
    run: Run,
    visit: Visit,
    kind: Question,
    rule: ReviewRule | None,
    output: Json,
    reason: str,
    confidence: float | None = None,
    **details: Json,
) -> None:
    if kind in ("action", "effect") and visit.tracing:
        reason = "\n".join([reason, *visit.tracing.origins])
    visit.phase = "review"
    visit.review = review = OpenReview(
        id=f"{visit.state}-{run.new_id(visit.id)[:12]}",
        kind=kind,
        output=output,
        confidence=confidence,
        reason=reason,
        to=run.group(rule.to) if rule else None,
        opened=run.clock(),
    )
    if kind != "thread":  # A decision with no id is never for a thread.
        run.checkpoint.reviews_opened += 1
    run.record(
        events.ReviewOpened(review=review.id, about=kind, reason=reason, to=review.to, **details),
        visit,
    )


def open_hold(run: Run, visit: Visit, reason: str = "The thread was passed to staff.") -> None:
    ask(run, visit, "thread", run.step(visit).review, None, reason)


def tell_staff(run: Run, news: str) -> None:
    """Those who hold the thread read it in their inbox. Only the latest news is kept."""
    review = run.hold.review if run.hold else None
    if review and news not in review.reason:
        review.reason = f"{review.reason} {news}"[-_TOLD:]


def close_review(run: Run, visit: Visit, how: str) -> None:
    """Remembers how a review ended, so that a late decision can be told."""
    assert visit.review is not None
    run.checkpoint.decided = [*run.checkpoint.decided, (visit.review.id, how)][-100:]
    visit.review, visit.phase = None, "work"


def call_off(run: Run, visit: Visit, how: str) -> None:
    """Closes a visit's review, if it has one, with no decision."""
    if visit.review:
        run.record(events.ReviewChanged(kind="review_closed", review=visit.review.id), visit)
        close_review(run, visit, how)
