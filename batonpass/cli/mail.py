"""`batonpass mail`: a run's thread, recovering from it, what has come in, and opt-outs."""

from contextlib import suppress
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Literal

import typer

from batonpass.cli.common import (
    AsJson,
    RunName,
    asynchronous,
    connected,
    print_json,
    print_table,
    say,
)
from batonpass.errors import NotFoundError, SetupError

if TYPE_CHECKING:
    from email.message import EmailMessage

    from batonpass.client import Client
    from batonpass.integrations.mail.post import PostOffice

app = typer.Typer(
    help="Read a run's thread or rebuild the run from it, and see who may be written to.",
    no_args_is_help=True,
)

_HEADERS = {
    "message_id": "Message-ID",
    "in_reply_to": "In-Reply-To",
    "from": "From",
    "to": "To",
    "subject": "Subject",
    "date": "Date",
}


async def _pipelines(client: "Client") -> list[str]:
    from batonpass.cli.loading import load_application
    from batonpass.protocol.jobs import PIPELINE_FACT
    from batonpass.store import facts

    served = await client.database.read(facts.names, PIPELINE_FACT)
    return served or list(load_application().pipelines)


async def _from_the_store(client: "Client", post: "PostOffice", name: str) -> list["EmailMessage"]:
    from batonpass.integrations.mail.thread import Threads
    from batonpass.integrations.mirroring.relay import deliveries
    from batonpass.memory.api import Memory

    threads = Threads(post, client.database)
    run = await client.get_run(name)
    messages = []
    for delivery in await deliveries(Memory(client.settings, client.database), run):
        if not threads.wants(run, delivery.event):
            continue
        if message := await threads.message(delivery):
            messages.append(message)
    return messages


@app.command()
@asynchronous
async def thread(run: RunName, as_json: AsJson = False) -> None:
    """Print a run's thread from the mailbox or, with no IMAP server to read, as it was sent."""
    from batonpass.integrations.mail.post import PostOffice
    from batonpass.integrations.mail.recovery import find_thread

    async with connected() as client:
        post = PostOffice(client.settings, client.database)
        if post.is_local or post.imap_url:
            messages = await find_thread(post, await _pipelines(client), run)
        else:
            messages = await _from_the_store(client, post, run)
    if not messages:
        hint = (
            "`batonpass runs` lists the runs."
            if post.is_on
            else "`batonpass up --mail` turns mail on."
        )
        raise NotFoundError(f"The mailbox has no thread for {run!r}. {hint}")
    shown = [_fields_of(message) for message in messages]
    if as_json:
        print_json(shown)
        return
    for mail in shown:
        say(
            f"From: {mail['from']}\nTo: {mail['to']}\n"
            f"Date: {mail['date']}\nSubject: {mail['subject']}",
            bold=True,
        )
        say(f"\n{mail['text']}")


def _fields_of(message: "EmailMessage") -> dict[str, str]:
    from batonpass.integrations.mail.reading import body_of

    fields = {name: str(message[header] or "") for name, header in _HEADERS.items()}
    return fields | {"text": body_of(message)[1]}


@app.command()
@asynchronous
async def recover(run: RunName, as_json: AsJson = False) -> None:
    """Rebuild a lost run from the mailbox and the secret.

    The run carries on from its last mailed checkpoint.
    """
    from batonpass.integrations.mail.post import PostOffice
    from batonpass.integrations.mail.recovery import recover

    async with connected() as client:
        post = PostOffice(client.settings, client.database)
        found = await recover(client, post, await _pipelines(client), run)
    if as_json:
        return print_json(found)
    say(f"{found.id} carries on in {', '.join(found.states)}.", bold=True)
    say(f"Missing: {'; '.join(found.missing)}.")
    return say(
        "The mail may have lagged, so each effect from here on is looked up, or put to a person."
    )


@app.command()
@asynchronous
async def received(as_json: AsJson = False) -> None:
    """List the latest mail that came in: what each did, or why it was set aside."""
    from batonpass.store import correspondence

    async with connected() as client:
        found = await client.database.read(correspondence.latest, 200)
    if as_json:
        return print_json(found)
    rows = []
    for mail in found:
        at = datetime.fromtimestamp(mail["at"], UTC)
        outcome = mail["outcome"] if mail["taken"] else f"set aside: {mail['outcome']}"
        rows.append((at, mail["sender"], mail["subject"][:40], outcome))
    return print_table(("WHEN", "FROM", "SUBJECT", "OUTCOME"), rows, "No mail has come in.")


@app.command()
@asynchronous
async def held(as_json: AsJson = False) -> None:
    """List the addresses that may have opted out.

    Each gets no mail until you `allow` or `suppress` it.
    """
    from batonpass.store import holds

    async with connected() as client:
        waiting = [hold for hold in await client.database.read(holds.listed) if not hold.decision]
    found = [
        {
            "digest": hold.entry,
            "at": hold.at or None,
            "user_id": hold.mails[-1].user if hold.mails else None,
            "address": hold.address or None,
            "words": "\n\n".join(mail.words for mail in hold.mails) or None,
        }
        for hold in waiting
    ]
    if as_json:
        return print_json(found)
    rows = []
    for hold in waiting:
        texts = [mail.words for mail in hold.mails] or [""]
        for text in texts:
            rows.append((hold.address or "(no longer known)", " ".join(text.split())[:100]))
    return print_table(("ADDRESS", "THEY WROTE"), rows, "No address is on hold.")


async def _decide(address: str, decision: Literal["allow", "suppress"]) -> bool:
    """Allows or suppresses an address, and returns whether it was on the list."""
    from batonpass.runtime import held_letters
    from batonpass.store import holds, suppression

    async with connected() as client:
        was_listed = await client.database.write(
            holds.decide_address, suppression.key_of(address), address, decision
        )
        with suppress(SetupError):  # A worker retries the letters once Temporal is back.
            await held_letters.release(client.temporal, client.database)
    return was_listed


@app.command()
@asynchronous
async def allow(address: str) -> None:
    """Let pipelines write again to an address that bounced, opted out or is on hold."""
    if not await _decide(address.strip(), "allow"):
        raise NotFoundError(f"{address} has neither bounced nor opted out.")
    say(f"Pipelines may write to {address} again. Letters that waited for this decision go now.")


@app.command("suppress")
@asynchronous
async def suppress_address(address: str) -> None:
    """Stop all pipelines from writing to an address."""
    from batonpass.integrations.mail.writing import checked

    await _decide(checked(address.strip()), "suppress")
    say(f"Nothing more is sent to {address}, except in reply to their own mail.")
