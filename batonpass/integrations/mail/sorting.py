"""Incoming mail: each message decides a review, wakes a run, starts one, or is set aside.

Acting comes before recording, and each act is harmless to repeat, so a message takes effect exactly
once.
"""

import asyncio
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import structlog

from batonpass.client import Client
from batonpass.errors import InputError, NotFoundError, RefusedError, RunIdTakenError, SetupError
from batonpass.integrations.mail.approvals import judge_reply
from batonpass.integrations.mail.judging import MailJudge
from batonpass.integrations.mail.post import PostOffice
from batonpass.integrations.mail.reading import MAX_MESSAGE_BYTES, Mail
from batonpass.integrations.mail.transport import Mailbox
from batonpass.machine import codec
from batonpass.models.base import CallError
from batonpass.protocol.values import digest
from batonpass.runtime.activities.code import describe
from batonpass.runtime.activities.isolation import offload
from batonpass.runtime.control import EndedError
from batonpass.store import correspondence, facts, suppression

log = structlog.get_logger(__name__)

MAX_A_DAY = 30  # From one sender. This stops a robot that does not say that it is one.
_CURSOR_FACT = "mailbox:"


@dataclass(frozen=True)
class Sorter:
    client: Client
    post: PostOffice
    judge: MailJudge
    starters: Mapping[str, Callable[[Mail], Any] | None]  # For each pipeline, its `from_mail`.

    async def poll(self) -> bool:
        """Handles a batch of new mail from each mailbox. Returns whether there may be more."""
        pipelines = {await self.post.address(pipeline): pipeline for pipeline in self.starters}
        mailboxes = dict.fromkeys([await self.post.mailbox(pipeline) for pipeline in self.starters])
        outcomes = await asyncio.gather(
            *(self._poll_mailbox(box, pipelines) for box in mailboxes if box),
            return_exceptions=True,
        )
        if failures := [outcome for outcome in outcomes if isinstance(outcome, BaseException)]:
            raise failures[0]
        return any(outcomes)

    async def _poll_mailbox(self, mailbox: Mailbox, pipelines: Mapping[str, str]) -> bool:
        database = self.client.database
        url = self.post.imap_url
        host = url.rpartition("@")[2] if url else url
        fact = _CURSOR_FACT + digest(repr(mailbox), host)
        old_validity, old_uid = await database.read(facts.get, fact) or (0, 0)
        before = (old_validity, old_uid)
        cursor, found = await asyncio.to_thread(mailbox.unhandled, before)
        validity, _ = cursor
        for uid, raw in found:
            await self._sort(raw, digest(fact, validity, uid), pipelines)
        if found:
            await asyncio.to_thread(mailbox.mark_handled, validity, [uid for uid, _ in found])
        if cursor != before:
            await database.write(facts.put, fact, cursor)
        return cursor != before

    async def _sort(
        self, raw: bytes | None, fallback_id: str, pipelines: Mapping[str, str]
    ) -> None:
        """Acts on one message and records the outcome, under `fallback_id` if it is unreadable."""
        database = self.client.database
        row = {"digest": fallback_id, "user_id": "", "sender": "", "subject": ""}
        try:
            if raw is None:
                raise InputError(f"it is larger than the limit of {MAX_MESSAGE_BYTES:,} bytes")
            mail = await asyncio.to_thread(Mail.read, raw)
            token, letter = await database.read(correspondence.letter_for, mail.tokens)
            pipeline = next(
                (pipelines[address] for address in mail.to if address in pipelines), None
            )
            if not (letter or pipeline) or mail.sender in pipelines:
                return  # The mailbox may hold anybody's mail, and our own.
            if await database.read(correspondence.was_handled, mail.id):
                return
            row = {
                "digest": mail.id,
                "user_id": letter.user_id if letter else mail.sender,
                "sender": mail.sender,
                "subject": mail.subject,
            }
            outcome = await self._act(mail, pipeline, token, letter)
            taken = True
        except (InputError, RefusedError, NotFoundError, RunIdTakenError) as refusal:
            outcome = str(refusal)
            taken = False
            log.info("mail set aside", reason=outcome)
        except (SetupError, CallError, OSError):
            raise  # Something is down. The message is read again once it is back.
        except Exception as error:  # One message must not hold up all that follow it.
            outcome = f"handling it raised {describe(error)}"
            taken = False
            log.error("mail set aside", exc_info=error)
        await database.write(
            correspondence.handled, row | {"taken": taken, "outcome": outcome, "at": time.time()}
        )

    async def _act(self, mail: Mail, pipeline: str | None, token: str, letter: Any) -> str:
        """Returns what was done with a mail, or raises `RefusedError` with why it is set aside.

        `letter` is ours that it answers, and `pipeline` the one that it is addressed to, if any.
        """
        if letter and letter.review:
            return await judge_reply(self.client, self.post, self.judge, mail, token, letter)
        if letter and mail.kind == "bounce":
            return await self._bounced(mail, letter)
        if mail.kind == "automatic":
            raise RefusedError("it is an automatic message")
        if mail.kind != "personal":
            raise RefusedError(f"it is a notice of a {mail.kind}")
        mail = await self._screen(mail, letter)
        if letter:
            run = letter.run
        else:
            run = await self.client.database.read(correspondence.waiting_for, mail.sender, pipeline)
        if run and await self._wake(mail, run):
            return "woke its run"
        return await self._start(mail, pipeline)

    async def _bounced(self, mail: Mail, letter: Any) -> str:
        if mail.undeliverable:
            key = suppression.key_of(letter.recipient)
            await self.client.database.write(suppression.suppress, key)
        await self.client.send(
            letter.run, {"id": mail.id, "text": "The message bounced.", "bounced": True}
        )
        return "told its run of a bounce"

    async def _screen(self, mail: Mail, letter: Any) -> Mail:
        """Records any opt-out, and then raises `RefusedError` if the mail may not reach a run.

        Returns the mail with its final `opts_out`.
        """
        database = self.client.database
        post = self.post
        is_trusted = post.settings.mail_trust_from or post.is_local or post.authenticates(mail)
        has_known_sender = mail.sender and (letter or is_trusted)
        today = await database.read(correspondence.taken_from, mail.sender, time.time() - 86400)
        is_too_many = today >= MAX_A_DAY
        if has_known_sender and not is_too_many:  # Junk mail costs no request to a model.
            mail = await self.judge.judged_again(mail)
        user = letter.user_id if letter else mail.sender
        run = letter.run if letter else None
        words = mail.own_words or mail.subject
        if mail.sender:  # Even if it may be forged: ignoring a real opt-out is the worse mistake.
            await database.write(suppression.heard, mail.sender, mail.opts_out, user, words, run)
        if letter and mail.sender != letter.recipient:
            if mail.opts_out is not False:  # They may be answering from another address of theirs.
                await database.write(suppression.heard, letter.recipient, None, user, words, run)
            raise RefusedError("it answers a letter to somebody else")
        if not has_known_sender:
            raise RefusedError(
                "its sender is not authenticated. "
                "Set BATONPASS_MAIL_AUTHSERV or BATONPASS_MAIL_TRUST_FROM"
            )
        if is_too_many:
            raise RefusedError(
                f"its sender has written {MAX_A_DAY} times in a day, which may be a loop"
            )
        return mail

    async def _wake(self, mail: Mail, run: str) -> bool:
        """Sends a mail to a run. Returns False if the run has ended without it."""
        await self._owe_reply(mail, run)
        text = mail.text or mail.subject or "(no text)"
        try:
            await self.client.send(run, {"id": mail.id, "text": text})
        except EndedError:
            # This very mail may have ended the run, just before an earlier poll was stopped.
            return await self.client.database.read(correspondence.was_received, run, mail.id)
        return True

    async def _owe_reply(self, mail: Mail, run: str) -> None:
        if mail.opts_out is False:
            await self.client.database.write(suppression.owe_reply, mail.sender, mail.id, run)

    async def _start(self, mail: Mail, pipeline: str | None) -> str:
        from_mail = None if pipeline is None else self.starters[pipeline]
        if pipeline is None or from_mail is None:
            raise RefusedError("no run is waiting for it, and its pipeline has no `from_mail`")
        try:
            given = codec.outgoing(await offload(lambda: from_mail(mail)))
        except Exception as error:
            raise RefusedError(f"from_mail raised {describe(error)}") from None
        if not isinstance(given, dict):
            raise RefusedError("from_mail returned no input")
        id = f"{pipeline[:100]}-mail-{mail.id[:16]}"
        await self._owe_reply(mail, id)
        await self.client.start_if_new(
            pipeline, {"user": mail.sender} | given, id=id, due=mail.date
        )
        return f"started {id}"
