"""For mirrors that keep a log for people: which events get an entry, and writing each once."""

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
    """The heading and the text of an event's entry."""
    typed = event.typed
    if typed.kind == "decided":
        edit = as_text(typed.edit, 10**6) if typed.edit is not None else ""
        heading = f"{event.state}: {typed.decision} by {typed.by}"
        return heading, "\n".join(filter(None, [typed.note, edit]))
    if typed.kind == "committed" and typed.output is not None:
        return str(event.state), as_text(typed.output, 10**6)
    return str(event.state), ""


@dataclass
class MirrorNotes:
    """What one mirror remembers about one run, between deliveries and across crashes."""

    database: Database
    mirror: str
    run: str
    notes: dict[str, Json]

    @classmethod
    async def open(cls, database: Database, mirror: str, delivery: Delivery) -> "MirrorNotes":
        notes = await database.read(outbox.notes, mirror, delivery.run.key)
        return cls(database, mirror, delivery.run.key, notes)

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
        """Calls `write` so that it takes effect once, for a service with no idempotency keys.

        If an earlier try may have landed, `exists` is asked, and has `settle` seconds to find it.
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
