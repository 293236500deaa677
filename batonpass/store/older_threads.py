"""Finding the thread in what formats 1 and 2 stored, which does not say what is a message."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from sqlalchemy import Connection, Row, select

from batonpass.protocol.checkpoint import Checkpoint
from batonpass.protocol.past import Entry
from batonpass.protocol.plan import INPUT
from batonpass.protocol.threads import MessageRecord, Sides, reply_id
from batonpass.protocol.values import Json, digest
from batonpass.store import blobs
from batonpass.store.tables import events


@dataclass
class OlderRun:
    """Fills in the messages of an older run. For one that began in format 3, it reads nothing."""

    connection: Connection
    run: str
    user: str
    sides: Sides
    checkpoint: Checkpoint

    @cached_property
    def _commits(self) -> dict[str, Row[Any]]:
        """The run's `committed` events by visit, oldest first."""
        query = (
            select(events)
            .where(events.c.run == self.run, events.c.kind == "committed")
            .order_by(events.c.number)
        )
        return {row.details["visit"]: row for row in self.connection.execute(query)}

    def messages_in(self, entry: Entry) -> list[MessageRecord]:
        theirs = self.sides.paths("user", entry.state)
        ours = self.sides.paths("assistant", entry.state)
        if entry.messages or entry.call or not (theirs or ours):
            return entry.messages
        commit = self._commits.get(entry.visit)
        at = commit.at if commit else self.checkpoint.began
        found = []
        if theirs:
            given = commit.details.get("message_id") if commit else None
            id = given or digest(entry.run, entry.visit)
            found.append(MessageRecord(id=id, role="user", at=at, paths=theirs))
        if ours:
            id = reply_id(entry.run, entry.visit)
            found.append(
                MessageRecord(id=id, role="assistant", author=entry.state, at=at, paths=ours)
            )
        return found

    def unread(self) -> list[tuple[MessageRecord, Json]]:
        """The messages in the inbox, with their values. They get entries only once taken."""
        waits = set(self.sides.waits)
        unread = [
            message
            for message in self.checkpoint.inbox
            if not message.said and waits.issuperset(message.fits)
        ]
        if not unread:
            return []
        arrivals = select(events.c.id, events.c.at).where(
            events.c.run == self.run, events.c.kind == "message"
        )
        latest = self.connection.execute(
            arrivals.order_by(events.c.number.desc()).limit(len(unread))
        ).all()
        found = []
        for message, arrival in zip(unread, reversed(latest), strict=False):
            paths = self.sides.paths("user", message.fits[0])
            record = MessageRecord(
                id=message.id or arrival.id, role="user", at=arrival.at, paths=paths
            )
            found.append((record, blobs.load(self.connection, self.user, message.value)))
        return found

    def is_recorded_whole(self, entries: list[Entry]) -> bool:
        """Whether the run began in format 3, whose first entry is the input."""
        if not entries or entries[0].state != INPUT:
            return False
        return bool(entries[0].messages) or not self.sides.paths("user", INPUT)

    def with_its_events(self, entries: list[Entry]) -> list[Entry]:
        """The entries, with those that can be rebuilt from the run's events.

        A machine with no History kept its outputs only in its events.
        """
        recorded = [entry for entry in entries if entry.messages]
        later = {entry.visit for entry in recorded}
        found = [Entry(run=self.run, state=INPUT, visit=INPUT, output=self.checkpoint.input)]
        for visit, commit in self._commits.items():
            if visit not in later:
                output = commit.details["output"]
                found.append(Entry(run=self.run, state=commit.state, visit=visit, output=output))
        for entry in found:
            entry.output = blobs.load(self.connection, self.user, entry.output)
        return found + recorded
