"""Incoming mail: each message decides a review, wakes a run, starts one, or is set aside with the
reason.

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

MAX_A_DAY = 30  # From one sender. A robot that does not say that it is one is stopped by this.
_CURSOR_FACT = "mailbox:"


@dataclass(frozen=True)
class Sorter:
    client: Client
    post: PostOffice
    judge: MailJudge
    starters: Mapping[str, Callable[[Mail], Any] | None]  # For each pipeline, its `from_mail`.

    async def poll(self) -> bool:
        pipelines = {await self.post.address(pipeline): pipeline for pipeline in self.starters}
        mailboxes = dict.fromkeys([await self.post.mailbox(pipeline) for pipeline in self.starters])
        outcomes = await asyncio.gather(
            *(self._empty(box, pipelines) for box in mailboxes if box), return_exceptions=True
        )
        if failures := [outcome for outcome in outcomes if isinstance(outcome, BaseException)]:
            raise failures[0]
        return any(outcomes)

    async def _empty(self, mailbox: Mailbox, pipelines: Mapping[str, str]) -> bool:
        database, fact = (
            self.client.database,
            _CURSOR_FACT
            + digest(repr(mailbox), self.post.imap_url and self.post.imap_url.rpartition("@")[2]),
        )
        validity, last = await database.read(facts.get, fact) or (0, 0)
        cursor, found = await asyncio.to_thread(mailbox.unhandled, (validity, last))
        for uid, raw in found:
            await self._sort(raw, digest(fact, cursor[0], uid), pipelines)
        if found:
            await asyncio.to_thread(mailbox.mark_handled, cursor[0], [uid for uid, _ in found])
        if cursor != (validity, last):
            await database.write(facts.put, fact, cursor)
        return cursor != (validity, last)

    async def _sort(self, raw: bytes | None, place: str, pipelines: Mapping[str, str]) -> None:
        database, row = (
            self.client.database,
            {"digest": place, "user_id": "", "sender": "", "subject": ""},
        )
        try:
            if raw is None:
                raise InputError(f"it is larger than the limit of {MAX_MESSAGE_BYTES:,} bytes")
            mail = await asyncio.to_thread(Mail.read, raw)
            token, letter = await database.read(correspondence.letter_for, mail.tokens)
            pipeline = next(
                (pipelines[address] for address in mail.to if address in pipelines), None
            )
            if (
                not (letter or pipeline)
                or mail.sender in pipelines
                or await database.read(correspondence.was_handled, mail.id)
            ):
                return  # The mailbox may hold anybody's mail, and our own.
            row = {
                "digest": mail.id,
                "user_id": letter.user_id if letter else mail.sender,
                "sender": mail.sender,
                "subject": mail.subject,
            }
            taken, outcome = True, await self._act(mail, pipeline, token, letter)
        except (InputError, RefusedError, NotFoundError, RunIdTakenError) as refusal:
            taken, outcome = False, str(refusal)
            log.info("mail set aside", reason=outcome)
        except (SetupError, CallError, OSError):
            raise  # It is read again when what is away is back.
        except Exception as error:  # One message must not hold up all that follow it.
            taken, outcome = False, f"handling it raised {describe(error)}"
            log.error("mail set aside", exc_info=error)
        await database.write(
            correspondence.handled, row | {"taken": taken, "outcome": outcome, "at": time.time()}
        )

    async def _act(self, mail: Mail, pipeline: str | None, token: str, letter: Any) -> str:
        database, settings = self.client.database, self.post.settings
        if letter and letter.review:
            return await judge_reply(self.client, self.post, self.judge, mail, token, letter)
        if mail.kind == "bounce" and letter:
            if mail.undeliverable:
                await database.write(suppression.suppress, suppression.key_of(letter.recipient))
            await self.client.send(
                letter.run, {"id": mail.id, "text": "The message bounced.", "bounced": True}
            )
            return "told its run of a bounce"
        if mail.kind != "personal":
            raise RefusedError(
                {"automatic": "it is an automatic message"}.get(
                    mail.kind, f"it is a notice of a {mail.kind}"
                )
            )
        trusted = settings.mail_trust_from or self.post.is_local or self.post.authenticates(mail)
        is_too_many = (
            await database.read(correspondence.taken_from, mail.sender, time.time() - 86400)
            >= MAX_A_DAY
        )
        if mail.sender and (letter or trusted) and not is_too_many:  # Junk mail costs no request.
            mail = await self.judge.judged_again(mail)
        user, words = letter.user_id if letter else mail.sender, mail.own_words or mail.subject
        if mail.sender:  # Even if it may be forged: ignoring a real opt-out is the worse mistake.
            await database.write(
                suppression.heard, mail.sender, mail.opts_out, user, words, letter and letter.run
            )
        if letter and mail.sender != letter.recipient:
            if mail.opts_out is not False:  # They may be answering from another address of theirs.
                await database.write(
                    suppression.heard, letter.recipient, None, user, words, letter.run
                )
            raise RefusedError("it answers a letter to somebody else")
        if not mail.sender or not (letter or trusted):
            raise RefusedError(
                "its sender is not authenticated. Set BATONPASS_MAIL_AUTHSERV or BATONPASS_MAIL_TRUST_FROM"
            )
        if is_too_many:
            raise RefusedError(
                f"its sender has written {MAX_A_DAY} times in a day, which may be a loop"
            )
        if (
            run := letter.run
            if letter
            else await database.read(correspondence.waiting_for, mail.sender, pipeline)
        ):
            await self._owe_reply(mail, run)
            try:
                await self.client.send(
                    run, {"id": mail.id, "text": mail.text or mail.subject or "(no text)"}
                )
                return "woke its run"
            except EndedError:
                if await database.read(correspondence.was_received, run, mail.id):
                    return "woke its run"  # And so ended it, just before we were stopped.
        return await self._start(mail, pipeline)

    async def _owe_reply(self, mail: Mail, run: str) -> None:
        if mail.opts_out is False:
            await self.client.database.write(suppression.owe_reply, mail.sender, mail.id, run)

    async def _start(self, mail: Mail, pipeline: str | None) -> str:
        if pipeline is None or (from_mail := self.starters[pipeline]) is None:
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
