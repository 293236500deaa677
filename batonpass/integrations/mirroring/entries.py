"""For mirrors that keep a log for people: which events get an entry, its words, and writing it
once.
"""

import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from batonpass.integrations.mirroring.relay import Delivery
from batonpass.machine.engine.views import as_text
from batonpass.models.base import CallError
from batonpass.protocol.values import Json
from batonpass.store import outbox
from batonpass.store.database import Database
from batonpass.store.records import Event


def has_entry(event: Event) -> bool:
    return event.kind == "decided" or (event.kind == "committed" and not event.typed.nested)


def entry(event: Event) -> tuple[str, str]:
    """A heading and a text."""
    said = event.typed
    if said.kind == "decided":
        edit = as_text(said.edit, 10**6) if said.edit is not None else ""
        return f"{event.state}: {said.decision} by {said.by}", "\n".join(
            filter(None, [said.note, edit])
        )
    return str(event.state), as_text(
        said.output, 10**6
    ) if said.kind == "committed" and said.output is not None else ""


@dataclass
class MirrorNotes:
    """What one mirror remembers about one run, between deliveries and across crashes."""

    database: Database
    mirror: str
    run: str
    notes: dict[str, Json]

    @classmethod
    async def open(cls, database: Database, mirror: str, delivery: Delivery) -> "MirrorNotes":
        return cls(
            database,
            mirror,
            delivery.run.key,
            await database.read(outbox.notes, mirror, delivery.run.key),
        )

    async def keep(self, **notes: Json) -> None:
        self.notes |= notes
        await self.database.write(outbox.keep_notes, self.mirror, self.run, self.notes)

    async def once(
        self,
        id: str,
        write: Callable[[], Awaitable[object]],
        exists: Callable[[], Awaitable[bool]],
        settle: float,
    ) -> None:
        """For a service that takes no key.

        After a try that may have landed, it gets `settle` seconds to show.
        """
        tried, at = self.notes.get("trying") or (None, 0)
        if tried == id:
            if await exists():
                return
            if (left := at + settle - time.time()) > 0:
                raise CallError(
                    "in_doubt",
                    f"Waiting to see if a write reached {self.mirror}.",
                    transient=True,
                    pause=left,
                )
        await self.keep(trying=(id, time.time()))
        try:
            await write()
        except CallError as error:
            await self.keep(trying=(id, time.time()) if error.in_doubt else None)
            raise
