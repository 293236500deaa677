"""Reading a run's thread, and rebuilding the run from it."""

import asyncio
import time
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from email.message import EmailMessage

from batonpass.client import Client
from batonpass.errors import NotFoundError, RefusedError
from batonpass.integrations.mail.post import PostOffice
from batonpass.integrations.mail.reading import parse, raw_headers
from batonpass.integrations.mail.thread import run_tag, unseal
from batonpass.integrations.mail.transport import RUN_HEADER
from batonpass.integrations.mirroring.snapshots import Snapshot
from batonpass.machine.engine.checkpoints import map_values, recovered
from batonpass.machine.engine.run import INLINE_BYTES
from batonpass.protocol import jobs
from batonpass.protocol.checkpoint import Checkpoint
from batonpass.protocol.values import Json, is_ref
from batonpass.runtime.control import start_from
from batonpass.store import records
from batonpass.store.blobs import BlobStore
from batonpass.store.database import Database
from batonpass.store.erasures import erased_since

_MAX_MESSAGES = 2000
_INLINE_BUDGET = 600_000  # Bytes, for all the values that stay in a recovered checkpoint.


@dataclass(frozen=True)
class Recovered:
    id: str
    states: list[str]
    missing: list[str]


async def find_thread(post: PostOffice, pipelines: Iterable[str], run: str) -> list[EmailMessage]:
    """The messages of a run's thread, each once, in the order of the handoffs.

    An id that was used again has several threads, and all are returned.
    """
    mailboxes = dict.fromkeys([await post.mailbox(pipeline) for pipeline in pipelines])
    found = []
    for mailbox in filter(None, mailboxes):
        found += await asyncio.to_thread(
            mailbox.with_header, RUN_HEADER, run_tag(run), _MAX_MESSAGES
        )
    unique = {}
    for message in map(parse, found):
        id = "".join(raw_headers(message, "message-id"))
        *_, last_part = message.walk()
        unique[id, str(last_part)] = message
    return sorted(unique.values(), key=_thread_order)


def _thread_order(message: EmailMessage) -> tuple[datetime, int]:
    references = str(message["References"] or "").split()
    return message["Date"].datetime, len(references)


async def recover(
    client: Client, post: PostOffice, pipelines: Iterable[str], run: str
) -> Recovered:
    """Starts a run that the database has lost, from the last checkpoint in its thread."""
    if (known := await client.database.read(records.find_run, run)) is not None:
        raise RefusedError(
            f"The database still has {run!r} ({known.status}), so there is nothing to recover."
        )
    snapshots = []
    for message in await find_thread(post, pipelines, run):
        sealed = unseal(post, message)
        if sealed and run in (sealed.id, sealed.checkpoint.key):
            snapshots.append(sealed)
    snapshot = await _snapshot_to_resume(client.database, run, snapshots)
    checkpoint = snapshot.checkpoint
    await _stash_large_values(client.database, checkpoint)
    lost = recovered(checkpoint)
    resume = jobs.Resume(plan=snapshot.plan, checkpoint=checkpoint, revived=True)
    await start_from(
        client.temporal,
        client.database,
        checkpoint.pipeline,
        resume,
        id=snapshot.id,
        task_queue=snapshot.task_queue,
    )
    states = [visit.state for visit in checkpoint.active.values() if not visit.parent]
    missing = ["beliefs and other memory", "the record of effects", *lost, *snapshot.missing]
    return Recovered(snapshot.id, states, missing)


async def _snapshot_to_resume(database: Database, run: str, snapshots: list[Snapshot]) -> Snapshot:
    """The latest snapshot or, if the run failed, the latest from before its ending."""
    if not snapshots:
        raise NotFoundError(
            f"The mailbox has no checkpoint of {run!r}. Recovery needs BATONPASS_IMAP_URL."
        )
    latest = max(snapshots, key=lambda snapshot: snapshot.progress)
    checkpoint = latest.checkpoint
    if checkpoint.ending and checkpoint.ending.status != "failed":
        raise RefusedError(
            f"The run {run!r} had ended ({checkpoint.ending.status}). `mail thread` shows it."
        )
    if await database.read(erased_since, checkpoint.user, checkpoint.began):
        raise RefusedError(f"The user of {run!r} has been erased.")
    if not checkpoint.ending:
        return latest
    unended = [snapshot for snapshot in snapshots if not snapshot.checkpoint.ending]
    return max(unended, key=lambda snapshot: snapshot.progress, default=latest)


async def _stash_large_values(database: Database, checkpoint: Checkpoint) -> None:
    """Moves large values to SQL, and leaves references in the checkpoint."""
    values: list[Json] = []
    map_values(checkpoint.model_copy(deep=True), values.append)
    store = BlobStore(database, checkpoint.user, time.time())
    limit = min(INLINE_BYTES, _INLINE_BUDGET // len(values))
    stashed = [value if is_ref(value) else await store.stash(value, limit) for value in values]
    in_order = iter(stashed)
    map_values(checkpoint, lambda _: next(in_order))
