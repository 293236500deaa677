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

LIFETIME = 7 * 24 * 3600
_SHOWN = 100_000
_ANSWERS_AN_HOUR = 30  # To one person, in case a robot answers for them.


def _approver(post: PostOffice, group: str | None) -> str | None:
    """From the settings, and never from a run's input."""
    return post.settings.mail_reviewers.get(group or "*", "").lower() or None


def _token(post: PostOffice, review: ReviewInfo, approver: str) -> str:
    return post.sign("approval", review.id, approver, digest(review.output))[:32]


def _subject(review: ReviewInfo, mask: Mask) -> str:
    parts = [] if review.kind == "thread" else [as_text(mask.value(review.output), 76)]
    parts += [
        f"{review.user} has since written:\n{as_text(mask.text(said.text), 76)}"
        for said in review.unread
    ]
    return "\n\n".join(parts)


def _how(post: PostOffice, review: ReviewInfo) -> str:
    link = f"{console_url(post.settings)}/reviews/{review.id}"
    if review.kind == "thread":
        return f'Answer the user at {link}\n\nOr reply with "approve" and nothing else, to hand the thread back.'
    return f'Reply with "approve" and nothing else, or with "reject" and then why.\n\nOr decide or edit it at {link}'


@dataclass(frozen=True)
class Approvals:
    post: PostOffice
    database: Database
    name: str = "mailed reviews"

    def wants(self, run: RunInfo, event: Event) -> bool:
        return event.kind in ("review_opened", "review_reminded", "review_escalated")

    async def deliver(self, delivery: Delivery) -> None:
        post, run = self.post, delivery.run
        found = await self.database.read(
            records.list_reviews, id=delivery.event.details["review"], open=True
        )
        for review in await self.database.read(records.with_unread, found):
            if (approver := _approver(post, review.to)) is None:
                continue
            token, shown = _token(post, review, approver), _subject(review, delivery.mask)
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
            await post.send(
                compose(
                    sender=(run.pipeline, await post.address(run.pipeline)),
                    to=("", approver),
                    subject=f"Review {review.state} of {clip(run.id, 80)} [bp{token}]",
                    text="\n\n".join(
                        [
                            f"For {run.user}. {delivery.mask.text(review.reason)}",
                            clip(shown, _SHOWN),
                            _how(post, review),
                        ]
                    ),
                    id=f"<bp{token}.{delivery.event.number}@{post.domain}>",
                    at=delivery.event.at,
                )
            )


async def judge_reply(
    client: Client, post: PostOffice, judge: MailJudge, mail: Mail, token: str, letter: Any
) -> str:
    """Returns what was decided, or raises `RefusedError`."""
    if not (found := await client.database.read(records.list_reviews, id=letter.review)):
        raise RefusedError("its review ended long ago, and has been pruned")
    review = found[0]
    doubts = {
        "it was not sent by a person": mail.kind != "personal",
        "it is not from the person who was asked": mail.sender != letter.recipient,
        "the review is no longer theirs to decide": _approver(post, review.to) != letter.recipient,
        "our own server (BATONPASS_MAIL_AUTHSERV) did not authenticate its sender": not post.authenticates(
            mail
        ),
        "its token is for other content": token != _token(post, review, letter.recipient),
        "its token has expired": time.time() > letter.at + LIFETIME,
    }
    if reasons := [doubt for doubt, applies in doubts.items() if applies]:
        raise RefusedError(reasons[0])
    if (decided := await judge.verdict(mail.own_words, mail.sender_name)) is None:
        if (
            await client.database.read(correspondence.count_from, mail.sender, time.time() - 3600)
            < _ANSWERS_AN_HOUR
        ):
            await _ask_again(client, post, mail, token, review)
        raise RefusedError("it has no plain verdict, or its approval has a condition")
    await client.decide(review.id, decided[0], by=mail.sender, note=decided[1][:10_000] or None)
    return f"{decided[0]} {review.id}"


async def _ask_again(
    client: Client, post: PostOffice, mail: Mail, token: str, review: ReviewInfo
) -> None:
    run = await client.get_run(review.run_key)
    unclear = "Nothing was decided. Your reply was not understood as a plain verdict, and a condition approves nothing."
    await post.send(
        compose(
            sender=(run.pipeline, await post.address(run.pipeline)),
            to=("", mail.sender),
            subject=f"Not decided: {review.state} of {clip(run.id, 80)} [bp{token}]",
            text=f"{unclear}\n\n{_how(post, review) if review.open else 'This review has closed since.'}",
            id=f"<bp{token}.{mail.id}@{post.domain}>",
            at=datetime.now(UTC),
        )
    )
