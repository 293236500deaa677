"""Reviews by mail: asking one person, and judging their reply. Whatever is in doubt approves nothing."""

import time
from dataclasses import dataclass
from typing import Any

from batonpass.client import Client
from batonpass.connection.discovery import console_url
from batonpass.errors import RefusedError
from batonpass.machine.engine.views import as_text
from batonpass.mail.post import Post
from batonpass.mail.reading import Mail, is_authentic, verdict
from batonpass.mail.writing import compose
from batonpass.mirroring.relay import Delivery
from batonpass.protocol.values import clip, digest
from batonpass.store import correspondence, records
from batonpass.store.database import Database
from batonpass.store.records import Event, ReviewInfo, RunInfo

LIFETIME = 7 * 24 * 3600
_SHOWN = 100_000


def _approver(post: Post, group: str | None) -> str | None:
    """From the settings, and never from a run's input."""
    return post.settings.mail_reviewers.get(group or "*", "").lower() or None


def _token(post: Post, review: ReviewInfo, approver: str) -> str:
    return post.sign("approval", review.id, approver, digest(review.output))[:32]


@dataclass(frozen=True)
class Approvals:
    post: Post
    database: Database
    name: str = "mailed reviews"

    def wants(self, run: RunInfo, event: Event) -> bool:
        return event.kind in ("review_opened", "review_reminded", "review_escalated")

    async def deliver(self, delivery: Delivery) -> None:
        post, run = self.post, delivery.run
        for review in await self.database.read(records.list_reviews, id=delivery.event.details["review"], open=True):
            if (approver := _approver(post, review.to)) is None:
                continue
            token, shown = _token(post, review, approver), as_text(delivery.mask.value(review.output), 76)
            # Only its digest is kept, so that reading the database gives nobody a token.
            row = {
                "token": digest(token),
                "run": run.key,
                "user_id": run.user,
                "recipient": approver,
                "at": time.time(),
            }
            await self.database.write(
                correspondence.keep_letter, row | {"review": review.id}, run.started_at.timestamp()
            )
            how = 'Reply with "approve" alone on the first line, or with "reject" and then why.'
            link = f"Or decide it at {console_url(post.settings)}/reviews/{review.id}"
            await post.send(
                compose(
                    sender=(run.pipeline, await post.address(run.pipeline)),
                    to=("", approver),
                    subject=f"Review {review.state} of {clip(run.id, 80)} [bp{token}]",
                    text="\n\n".join(
                        [f"For {run.user}. {delivery.mask.text(review.reason)}", clip(shown, _SHOWN), how, link]
                    ),
                    id=f"<bp{token}.{delivery.event.number}@{post.domain}>",
                    at=delivery.event.at,
                )
            )


async def judge_reply(client: Client, post: Post, mail: Mail, token: str, letter: Any) -> str:
    """Returns what was decided, or raises `RefusedError`."""
    if not (found := await client.database.read(records.list_reviews, id=letter.review)):
        raise RefusedError("its review ended long ago, and has been pruned")
    review, decided = found[0], verdict(mail.text)
    doubts = {
        "it was not sent by a person": mail.kind != "personal",
        "it is not from the person who was asked": mail.sender != letter.recipient,
        "the review is no longer theirs to decide": _approver(post, review.to) != letter.recipient,
        "our own server (BATONPASS_MAIL_AUTHSERV) did not authenticate its sender": not is_authentic(
            mail, post.settings.mail_authserv
        ),
        "its token is for other content": token != _token(post, review, letter.recipient),
        "its token has expired": time.time() > letter.at + LIFETIME,
        'its first line is not "approve" or "reject"': decided is None,
    }
    if reasons := [doubt for doubt, applies in doubts.items() if applies]:
        raise RefusedError(reasons[0])
    assert decided is not None
    await client.decide(review.id, decided[0], by=mail.sender, note=decided[1][:10_000] or None)
    return f"{decided[0]} {review.id}"
