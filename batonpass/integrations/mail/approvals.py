"""Reviews by mail: asking one person, and judging their reply.

Whatever is in doubt approves nothing.
"""

import time
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from batonpass.client import Client
from batonpass.errors import RefusedError
from batonpass.integrations.mail.judging import MailJudge
from batonpass.integrations.mail.post import PostOffice
from batonpass.integrations.mail.reading import Mail
from batonpass.integrations.mail.writing import compose
from batonpass.integrations.mirroring.relay import Delivery
from batonpass.machine.engine.views import as_text
from batonpass.memory.beliefs.masking import Mask
from batonpass.protocol.values import clip, digest
from batonpass.stack.discovery import console_url
from batonpass.store import correspondence, records
from batonpass.store.database import Database
from batonpass.store.records import Event, ReviewInfo, RunInfo

LIFETIME = 7 * 24 * 3600  # Of a token, in seconds.
_MAX_SHOWN = 100_000
_ANSWERS_AN_HOUR = 30  # To one person, in case a robot answers for them.


def _approver(post: PostOffice, group: str | None) -> str | None:
    """The address that reviews for a group. It comes from the settings, never a run's input."""
    return post.settings.mail_reviewers.get(group or "*", "").lower() or None


def _token(post: PostOffice, review: ReviewInfo, approver: str) -> str:
    return post.sign("approval", review.id, approver, digest(review.output))[:32]


def _under_review(review: ReviewInfo, mask: Mask) -> str:
    parts = []
    if review.kind != "thread":
        parts.append(as_text(mask.value(review.output), 76))
    for message in review.unread:
        parts.append(f"{review.user} has since written:\n{as_text(mask.text(message.text), 76)}")
    return "\n\n".join(parts)


def _how_to_reply(post: PostOffice, review: ReviewInfo) -> str:
    link = f"{console_url(post.settings)}/reviews/{review.id}"
    if review.kind == "thread":
        return (
            f"Answer the user at {link}\n\n"
            'Or reply with "approve" and nothing else, to hand the thread back.'
        )
    return (
        'Reply with "approve" and nothing else, or with "reject" and then why.\n\n'
        f"Or decide or edit it at {link}"
    )


@dataclass(frozen=True)
class Approvals:
    """A mirror that mails each open review to the person who can decide it."""

    post: PostOffice
    database: Database
    name: str = "mailed reviews"

    def wants(self, run: RunInfo, event: Event) -> bool:
        return event.kind in ("review_opened", "review_reminded", "review_escalated")

    async def deliver(self, delivery: Delivery) -> None:
        found = await self.database.read(
            records.list_reviews, id=delivery.event.details["review"], open=True
        )
        for review in await self.database.read(records.with_unread, found):
            if approver := _approver(self.post, review.to):
                await self._ask(approver, review, delivery)

    async def _ask(self, approver: str, review: ReviewInfo, delivery: Delivery) -> None:
        post = self.post
        run = delivery.run
        token = _token(post, review, approver)
        shown = clip(_under_review(review, delivery.mask), _MAX_SHOWN)
        row = {
            "token": digest(token),  # Only a digest, so that the database gives nobody a token.
            "run": run.key,
            "user_id": run.user,
            "recipient": approver,
            "at": time.time(),
            "review": review.id,
        }
        await self.database.write(correspondence.keep_letter, row, run.started_at.timestamp())
        reason = delivery.mask.text(review.reason)
        message = compose(
            sender=(run.pipeline, await post.address(run.pipeline)),
            to=("", approver),
            subject=f"Review {review.state} of {clip(run.id, 80)} [bp{token}]",
            text=f"For {run.user}. {reason}\n\n{shown}\n\n{_how_to_reply(post, review)}",
            id=f"<bp{token}.{delivery.event.number}@{post.domain}>",
            at=delivery.event.at,
        )
        await post.send(message)


async def judge_reply(
    client: Client, post: PostOffice, judge: MailJudge, mail: Mail, token: str, letter: Any
) -> str:
    """Decides a review by a mailed reply. Returns the outcome, or raises `RefusedError`."""
    found = await client.database.read(records.list_reviews, id=letter.review)
    if not found:
        raise RefusedError("its review ended long ago, and has been pruned")
    review = found[0]
    _check_reply(post, mail, token, letter, review)
    verdict = await judge.verdict(mail.own_words, mail.sender_name)
    if verdict is None:
        an_hour_ago = time.time() - 3600
        recent = await client.database.read(correspondence.count_from, mail.sender, an_hour_ago)
        if recent < _ANSWERS_AN_HOUR:
            await _ask_again(client, post, mail, token, review)
        raise RefusedError("it has no plain verdict, or its approval has a condition")
    decision, note = verdict
    await client.decide(review.id, decision, by=mail.sender, note=note[:10_000] or None)
    return f"{decision} {review.id}"


def _check_reply(post: PostOffice, mail: Mail, token: str, letter: Any, review: ReviewInfo) -> None:
    """Raises `RefusedError` unless this mail may decide the review."""
    if mail.kind != "personal":
        raise RefusedError("it was not sent by a person")
    if mail.sender != letter.recipient:
        raise RefusedError("it is not from the person who was asked")
    if _approver(post, review.to) != letter.recipient:
        raise RefusedError("the review is no longer theirs to decide")
    if not post.authenticates(mail):
        raise RefusedError(
            "our own server (BATONPASS_MAIL_AUTHSERV) did not authenticate its sender"
        )
    if token != _token(post, review, letter.recipient):
        raise RefusedError("its token is for other content")
    if time.time() > letter.at + LIFETIME:
        raise RefusedError("its token has expired")


async def _ask_again(
    client: Client, post: PostOffice, mail: Mail, token: str, review: ReviewInfo
) -> None:
    run = await client.get_run(review.run_key)
    unclear = (
        "Nothing was decided. Your reply was not understood as a plain verdict, "
        "and a condition approves nothing."
    )
    advice = _how_to_reply(post, review) if review.open else "This review has closed since."
    message = compose(
        sender=(run.pipeline, await post.address(run.pipeline)),
        to=("", mail.sender),
        subject=f"Not decided: {review.state} of {clip(run.id, 80)} [bp{token}]",
        text=f"{unclear}\n\n{advice}",
        id=f"<bp{token}.{mail.id}@{post.domain}>",
        at=datetime.now(UTC),
    )
    await post.send(message)
