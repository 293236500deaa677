"""A run as a thread: a message at each handoff, with the checkpoint attached and signed."""

import hmac
import json
from dataclasses import dataclass
from email.message import EmailMessage
from itertools import takewhile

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
_BODY = 50_000
_OPENING, _LOOK_BACK = 60, 300  # Events.


def seal(post: PostOffice, snapshot: Snapshot) -> bytes:
    content = snapshot.data()
    return json.dumps(
        {"signature": post.sign("checkpoint", content), "content": content}, ensure_ascii=False
    ).encode()


def unseal(post: PostOffice, message: EmailMessage) -> Snapshot | None:
    for part in message.walk():
        if part.get_filename() == ATTACHMENT and isinstance(
            attached := part.get_payload(decode=True), bytes
        ):
            try:
                sealed = json.loads(attached)
                if hmac.compare_digest(
                    sealed["signature"], post.sign("checkpoint", sealed["content"])
                ):
                    return Snapshot.model_validate(sealed["content"])
            except (ValueError, KeyError, TypeError, RecursionError):
                pass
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
    post: PostOffice
    database: Database
    name: str = "mail"

    def wants(self, run: RunInfo, event: Event) -> bool:
        return is_handoff(event) and bool(run.user)

    async def deliver(self, delivery: Delivery) -> None:
        if message := await self.message(delivery):
            await self.post.send(message)

    def _id(self, run: RunInfo, event: Event, start: str) -> str:
        """From the visit, so that it is the same in a repeat, after a reset, and in a recovered
        run.
        """
        visit = f"ended-{said.status}" if (said := event.typed).kind == "ended" else str(said.visit)
        return f"<{run.key}.{'start' if visit == f'{start}#1' else visit.replace('#', '-')}@{self.post.domain}>"

    async def message(self, delivery: Delivery) -> EmailMessage | None:
        run, event, post = delivery.run, delivery.event, self.post
        if (snapshot := await self.database.read(snapshot_at, delivery)) is None:
            return None
        steps, start = snapshot.plan.steps, snapshot.plan.start
        before = await self.database.read(_handoffs_before, run, event)
        id = self._id(run, event, start)
        # A handoff is logged again after a reset, and keeps its place in the thread.
        before = list(
            takewhile(lambda e: e.kind == "revived" or self._id(run, e, start) != id, before)
        )
        giver = next((e.state for e in reversed(before) if e.state), None)

        async def party(state: str | None) -> tuple[str, str]:
            is_agent = state is not None and steps[state].conduct
            return state or run.pipeline, await post.address(
                f"{state}.{run.pipeline}" if is_agent else run.pipeline
            )

        root = [f"<{run.key}.start@{post.domain}>"] * any(e.kind == "revived" for e in before)
        after = before[-1].number if before else event.number
        since = await self.database.read(records.list_events, run, after, until=event.number - 1)
        since = [masked(earlier, delivery.mask) for earlier in since]
        message = compose(
            sender=await party(giver),
            to=await party(event.state),
            subject=f"{run.pipeline}: {run.id}",
            text=clip(_letter(giver, event, since, snapshot), _BODY),
            id=id,
            at=event.at,
            thread=list(
                dict.fromkeys([*root, *(self._id(run, earlier, start) for earlier in before)])
            ),
        )
        if not post.shares_a_mailbox and event.state and steps[event.state].conduct:
            # So that one mailbox has the whole thread.
            message["Cc"] = await post.address(run.pipeline)
        message[RUN_HEADER] = f"{run_tag(run.id)} {run_tag(run.key)}"
        message.add_attachment(seal(post, snapshot), "application", "json", filename=ATTACHMENT)
        return message


def _handoffs_before(connection: Connection, run: RunInfo, event: Event) -> list[Event]:
    """The first and the latest, which are all that a message's headers name."""
    kinds, start = ("entered", "ended", "revived"), max(event.number - _LOOK_BACK, 0)
    first = records.list_events(connection, run, until=min(start, _OPENING), kind=kinds)[:1]
    found = [
        *first,
        *records.list_events(connection, run, start, until=event.number - 1, kind=kinds),
    ]
    # One state, such as a wide Parallel, has logged all of those.
    if start and not any(map(is_handoff, found[1:])):
        found = records.list_events(connection, run, until=event.number - 1, kind=kinds)
    return [
        earlier
        for earlier in found
        if is_handoff(earlier) or (earlier.kind == "revived" and earlier.state)
    ]


def _letter(giver: str | None, event: Event, since: list[Event], snapshot: Snapshot) -> str:
    parts = [f"{event.state},"] if event.state else []
    if giver is None:
        parts += [
            f"A new request for {snapshot.checkpoint.user}:",
            as_text(snapshot.checkpoint.input, 76),
        ]
    for earlier in since:
        said = earlier.typed
        if said.kind == "committed" and earlier.state == giver:
            parts += (
                ["Here is my part:", as_text(said.output, 76)]
                if said.output not in (None, [])
                else ["I have nothing to add."]
            )
        elif said.kind == "decided":
            parts.append(
                f"{said.by} chose to {said.decision}" + (f": {said.note}" if said.note else ".")
            )
        elif said.kind in ("degraded", "timed_out"):
            parts.append(
                f"{earlier.state} {said.how if said.kind == 'degraded' else 'got no message in time'}."
            )
    ending = (
        f"The run has ended: {end.status}. {end.reason}"
        if (end := event.typed).kind == "ended"
        else "Over to you."
    )
    return "\n\n".join([*parts, ending.strip(), *([giver] if giver else [])]) + "\n"
