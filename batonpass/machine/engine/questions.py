"""Putting a question in people's inbox, and taking it out."""

from batonpass.machine.engine.run import Run
from batonpass.protocol import events
from batonpass.protocol.plan import ReviewRule
from batonpass.protocol.values import Json
from batonpass.protocol.visits import OpenReview, Question, Visit

_MAX_NEWS_CHARACTERS = 1000
_KEPT_DECISIONS = 100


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
    """Opens a review of a visit, for the group that `rule` names."""
    if kind in ("action", "effect") and visit.tracing:
        reason = "\n".join([reason, *visit.tracing.origins])
    visit.phase = "review"
    review = OpenReview(
        id=f"{visit.state}-{run.new_id(visit.id)[:12]}",
        kind=kind,
        output=output,
        confidence=confidence,
        reason=reason,
        to=run.group(rule.to) if rule else None,
        opened=run.clock(),
    )
    visit.review = review
    # The count tells which review a decision with no id is for, and that is never a thread.
    if kind != "thread":
        run.checkpoint.reviews_opened += 1
    run.record(
        events.ReviewOpened(review=review.id, about=kind, reason=reason, to=review.to, **details),
        visit,
    )


def open_hold(run: Run, visit: Visit, reason: str = "The thread was passed to staff.") -> None:
    """Puts the thread in the staff's inbox."""
    ask(run, visit, "thread", run.step(visit).review, None, reason)


def tell_staff(run: Run, news: str) -> None:
    """Adds news to the thread in the staff's inbox, if they hold it. Old news is dropped."""
    review = run.hold.review if run.hold else None
    if review and news not in review.reason:
        review.reason = f"{review.reason} {news}"[-_MAX_NEWS_CHARACTERS:]


def close_review(run: Run, visit: Visit, how: str) -> None:
    """Closes a visit's review, and remembers `how`, to tell whoever decides too late."""
    assert visit.review is not None
    decided = [*run.checkpoint.decided, (visit.review.id, how)]
    run.checkpoint.decided = decided[-_KEPT_DECISIONS:]
    visit.review = None
    visit.phase = "work"


def call_off(run: Run, visit: Visit, how: str) -> None:
    """Closes a visit's review, if it has one, with no decision."""
    if visit.review:
        run.record(events.ReviewChanged(kind="review_closed", review=visit.review.id), visit)
        close_review(run, visit, how)
