"""A run as a thread: a message at each handoff, with the checkpoint attached and signed."""

import hmac
import json
from contextlib import suppress
from dataclasses import dataclass
from email.message import EmailMessage

from sqlalchemy import Connection

from batonpass.errors import RefusedError
from batonpass.integrations.mail.post import PostOffice
from batonpass.integrations.mail.transport import RUN_HEADER
from batonpass.integrations.mail.writing import compose
from batonpass.integrations.mirroring.relay import Delivery, masked
from batonpass.integrations.mirroring.snapshots import Snapshot, is_handoff, snapshot_at
from batonpass.machine.engine.views import as_text
from batonpass.protocol.values import clip, digest
from batonpass.store import records
from batonpass.store.database import Database
from batonpass.store.records import Event, RunInfo

ATTACHMENT = "checkpoint.json"
_MAX_BODY = 50_000
# How many of a run's first events, and of its latest, are searched for handoffs.
_OPENING = 60
_LOOK_BACK = 300


def seal(post: PostOffice, snapshot: Snapshot) -> bytes:
    """A snapshot as signed JSON."""
    content = snapshot.data()
    sealed = {"signature": post.sign("checkpoint", content), "content": content}
    return json.dumps(sealed, ensure_ascii=False).encode()


def unseal(post: PostOffice, message: EmailMessage) -> Snapshot | None:
    """The snapshot that a message carries, if any. Raises `RefusedError` unless we signed it."""
    for part in message.walk():
        if part.get_filename() != ATTACHMENT:
            continue
        attached = part.get_payload(decode=True)
        if not isinstance(attached, bytes):
            continue
        with suppress(ValueError, KeyError, TypeError, RecursionError):
            sealed = json.loads(attached)
            if hmac.compare_digest(sealed["signature"], post.sign("checkpoint", sealed["content"])):
                return Snapshot.model_validate(sealed["content"])
        raise RefusedError(
            f"The checkpoint in {message['Message-ID']} has been altered, "
            f"or was signed with another BATONPASS_SECRET."
        )
    return None


def run_tag(name: str) -> str:
    """How a run's id or key is spelt in a header, where it is searched for."""
    return f"{digest(name)[:20]}."


@dataclass(frozen=True)
class Threads:
    """A mirror that mails each handoff of a run, from one state's address to the next's."""

    post: PostOffice
    database: Database
    name: str = "mail"

    def wants(self, run: RunInfo, event: Event) -> bool:
        return is_handoff(event) and bool(run.user)

    async def deliver(self, delivery: Delivery) -> None:
        if message := await self.message(delivery):
            await self.post.send(message)

    def _id(self, run: RunInfo, event: Event, start: str) -> str:
        """The Message-ID of a handoff.

        It comes from the visit, so it is the same in a repeat, after a reset and after a recovery.
        """
        typed = event.typed
        visit = f"ended-{typed.status}" if typed.kind == "ended" else str(typed.visit)
        name = "start" if visit == f"{start}#1" else visit.replace("#", "-")
        return f"<{run.key}.{name}@{self.post.domain}>"

    async def _earlier_handoffs(self, run: RunInfo, event: Event, start: str) -> list[Event]:
        id = self._id(run, event, start)
        found = await self.database.read(_handoffs_before, run, event)
        for at, earlier in enumerate(found):
            # A handoff is logged again after a reset, and keeps its place in the thread.
            if earlier.kind != "revived" and self._id(run, earlier, start) == id:
                return found[:at]
        return found

    def _references(self, run: RunInfo, handoffs: list[Event], start: str) -> list[str]:
        ids = [self._id(run, handoff, start) for handoff in handoffs]
        if any(handoff.kind == "revived" for handoff in handoffs):
            ids.insert(0, f"<{run.key}.start@{self.post.domain}>")
        return list(dict.fromkeys(ids))

    async def message(self, delivery: Delivery) -> EmailMessage | None:
        run, event = delivery.run, delivery.event
        post = self.post
        if (snapshot := await self.database.read(snapshot_at, delivery)) is None:
            return None
        steps, start = snapshot.plan.steps, snapshot.plan.start
        before = await self._earlier_handoffs(run, event, start)
        giver = next((handoff.state for handoff in reversed(before) if handoff.state), None)

        async def party(state: str | None) -> tuple[str, str]:
            is_agent = state is not None and steps[state].conduct
            owner = f"{state}.{run.pipeline}" if is_agent else run.pipeline
            return state or run.pipeline, await post.address(owner)

        after = before[-1].number if before else event.number
        since = await self.database.read(records.list_events, run, after, until=event.number - 1)
        since = [masked(earlier, delivery.mask) for earlier in since]
        message = compose(
            sender=await party(giver),
            to=await party(event.state),
            subject=f"{run.pipeline}: {run.id}",
            text=clip(_body(giver, event, since, snapshot), _MAX_BODY),
            id=self._id(run, event, start),
            at=event.at,
            thread=self._references(run, before, start),
        )
        if not post.shares_a_mailbox and event.state and steps[event.state].conduct:
            # So that one mailbox has the whole thread.
            message["Cc"] = await post.address(run.pipeline)
        message[RUN_HEADER] = f"{run_tag(run.id)} {run_tag(run.key)}"
        message.add_attachment(seal(post, snapshot), "application", "json", filename=ATTACHMENT)
        return message


def _handoffs_before(connection: Connection, run: RunInfo, event: Event) -> list[Event]:
    """The first handoff and the latest ones, which are all that a message's headers name."""
    kinds = ("entered", "ended", "revived")
    start = max(event.number - _LOOK_BACK, 0)
    opening = records.list_events(connection, run, until=min(start, _OPENING), kind=kinds)
    latest = records.list_events(connection, run, start, until=event.number - 1, kind=kinds)
    found = [*opening[:1], *latest]
    # If one state, such as a wide Parallel, logged all the latest events, look through the rest.
    if start and not any(map(is_handoff, found[1:])):
        found = records.list_events(connection, run, until=event.number - 1, kind=kinds)
    return [
        earlier
        for earlier in found
        if is_handoff(earlier) or (earlier.kind == "revived" and earlier.state)
    ]


def _body(giver: str | None, event: Event, since: list[Event], snapshot: Snapshot) -> str:
    """A handoff as a letter from `giver`, the state that is left, with what happened in it."""
    parts = []
    if event.state:
        parts.append(f"{event.state},")
    if giver is None:
        parts.append(f"A new request for {snapshot.checkpoint.user}:")
        parts.append(as_text(snapshot.checkpoint.input, 76))
    for earlier in since:
        parts += _paragraphs_for(earlier, giver)
    typed = event.typed
    if typed.kind == "ended":
        parts.append(f"The run has ended: {typed.status}. {typed.reason}".strip())
    else:
        parts.append("Over to you.")
    if giver:
        parts.append(giver)
    return "\n\n".join(parts) + "\n"


def _paragraphs_for(event: Event, giver: str | None) -> list[str]:
    typed = event.typed
    if typed.kind == "committed" and event.state == giver:
        if typed.output in (None, []):
            return ["I have nothing to add."]
        return ["Here is my part:", as_text(typed.output, 76)]
    if typed.kind == "decided":
        ending = f": {typed.note}" if typed.note else "."
        return [f"{typed.by} chose to {typed.decision}{ending}"]
    if typed.kind == "degraded":
        return [f"{event.state} {typed.how}."]
    if typed.kind == "timed_out":
        return [f"{event.state} got no message in time."]
    return []
