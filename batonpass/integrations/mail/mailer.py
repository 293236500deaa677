"""What a pipeline does with mail: writing to a person, and an agent reading its own mailbox."""

import asyncio
import operator
import time
from contextlib import suppress
from datetime import UTC, datetime
from email.message import EmailMessage
from functools import cached_property
from typing import Annotated

from pydantic import AfterValidator, BaseModel, Field
from pydantic.json_schema import SkipJsonSchema
from temporalio import activity

from batonpass.errors import InputError
from batonpass.integrations.mail import unsubscribing
from batonpass.integrations.mail.post import PostOffice
from batonpass.integrations.mail.reading import addresses, body_of, parse, raw_headers, subject_of
from batonpass.integrations.mail.thread import run_tag
from batonpass.integrations.mail.transport import RUN_HEADER
from batonpass.integrations.mail.writing import checked, compose
from batonpass.machine.states import Tool
from batonpass.memory.api import Memory
from batonpass.models.base import CallError
from batonpass.settings import Settings
from batonpass.step import CURRENT, current_step
from batonpass.store import access, correspondence, records, suppression
from batonpass.store.database import Database

# How much of its mailbox an agent is shown.
_MAX_MAILS = 5
_MAX_CHARACTERS = 4000

MailAddress = Annotated[str, AfterValidator(lambda given: checked(given.strip()))]


class Letter(BaseModel):
    to: MailAddress
    subject: str
    text: str
    # Hidden from models, and stored only if true, so that letters of earlier releases are the same.
    marketing: SkipJsonSchema[bool] = Field(False, exclude_if=operator.not_)


async def clear_to_send(database: Database, letter: Letter, token: str) -> list[str]:
    """Records a letter, or raises `CallError` if its address is suppressed.

    Returns the tokens of the run's earlier letters to that address.
    """
    step = current_step()
    to = letter.to.lower()
    refusal = await database.read(
        suppression.refusal, to, step.run_key, token, is_marketing=letter.marketing
    )
    if refusal:
        await database.write(suppression.note_held, to, step.run_key, step.user, step.began)
        raise CallError(suppression.CAUSE, refusal, transient=False)
    row = {
        "token": token,
        "run": step.run_key,
        "user_id": step.user,
        "recipient": to,
        "at": time.time(),
    }
    return await database.write(correspondence.keep_letter, row, step.began)


def _check_marketing(settings: Settings) -> None:
    if missing := unsubscribing.missing_for_marketing(settings):
        message = f"Nothing was sent, since this is a marketing letter. {missing}"
        raise CallError("setup", message, transient=False)


class Mailer:
    """Sends a pipeline's mail. Every application has one, so `Mailer.send` works as a Task.

    With no mail server set, letters go to the folder `mail` in the home.
    """

    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        self._database = memory.database

    @cached_property
    def post(self) -> PostOffice:
        return PostOffice(self._memory.settings, self._database)

    @activity.defn(name="batonpass.send_mail")
    async def send(self, letter: Letter) -> Letter:
        """The recipient's reply comes to the run as a `message`. A repeat carries the same
        Message-ID.

        To an address that has opted out it sends nothing, and fails with the cause `suppressed`.
        """
        step = current_step()
        post = self.post
        settings = self._memory.settings
        if letter.marketing and post.smtp_url:
            _check_marketing(settings)
        token = post.sign("letter", step.idempotency_key)[:32]
        earlier = await clear_to_send(self._database, letter, token)
        link = unsubscribing.address_for(settings, letter.to, token) if letter.marketing else None
        paragraphs = [letter.text.rstrip()]
        if link:
            paragraphs += filter(None, [settings.mail_postal_address, f"Unsubscribe: {link}"])
        # Some servers replace the Message-ID. A reply that quotes this line still finds its run.
        paragraphs.append(f"Ref: bp{token}\n")
        message = compose(
            sender=("", await post.address(step.pipeline)),
            to=("", letter.to),
            subject=letter.subject,
            text="\n\n".join(paragraphs),
            id=f"<bp{token}@{post.domain}>",
            at=datetime.now(UTC),
            thread=[f"<bp{before}@{post.domain}>" for before in earlier],
        )
        if link:
            unsubscribing.offer(message, link)
        await post.send(message)
        return letter

    async def may_write(self, address: str) -> bool:
        """False once an address has bounced or opted out.

        While it is on hold, the step waits as `send` would.
        """
        listed = await self._database.read(suppression.entry, address)
        step = CURRENT.get()
        if listed and not listed.sure and step:
            await self._database.write(
                suppression.note_held, address, step.run_key, step.user, step.began
            )
            raise CallError(suppression.CAUSE, suppression.on_hold(address), transient=False)
        return listed is None

    async def stop_writing(self, address: str) -> None:
        await self._database.write(suppression.suppress, suppression.key_of(address))

    # Models read this docstring as the tool's description, and stored plans hold it.
    async def read_mailbox(self, words: str = "") -> list[dict[str, str]]:
        """Read the latest mail in your own mailbox about this user. Give `words` that it must contain, or none."""  # noqa: E501
        step = current_step()
        owner = f"{step.state.partition('.')[0]}.{step.pipeline}"
        if (mailbox := await self.post.mailbox(owner)) is None:
            return []
        own = await self.post.address(owner)
        runs = await self._database.read(records.list_runs, user_id=step.user, limit=200)
        closed = await self._database.read(
            access.closed_to_run, step.user, step.run_key, in_prompt=False
        )
        tags = {run_tag(run.key) for run in runs if run.key not in closed}
        by_id = {}
        for raw in await asyncio.to_thread(mailbox.with_header, "To", own, 500, words):
            with suppress(InputError):
                message = parse(raw)
                if own in addresses(message, "to") and _is_about(message, step.user, tags):
                    mail = _for_agent(message)
                    by_id[mail["id"]] = mail
        return list(by_id.values())[-_MAX_MAILS:]


def _is_about(message: EmailMessage, user: str, run_tags: set[str]) -> bool:
    """Whether a message belongs to one of a user's runs, or is from the user."""
    tags = " ".join(raw_headers(message, RUN_HEADER.lower())).split()
    return not run_tags.isdisjoint(tags) or addresses(message, "from") == [user.lower()]


def _for_agent(message: EmailMessage) -> dict[str, str]:
    return {
        "id": str(message["Message-ID"]),
        "from": ", ".join(addresses(message, "from")),
        "subject": subject_of(message),
        "text": body_of(message)[1][:_MAX_CHARACTERS],
    }


MAILBOX = Tool(Mailer.read_mailbox, effect="none", outside=True, local=True)
