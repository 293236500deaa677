"""Reading a run's thread, and rebuilding the run from it."""

import asyncio
import time
from collections.abc import Iterable
from dataclasses import dataclass
from email.message import EmailMessage

from batonpass.client import Client
from batonpass.errors import NotFoundError, RefusedError
from batonpass.integrations.mail.post import PostOffice
from batonpass.integrations.mail.reading import parse, raw_headers
from batonpass.integrations.mail.thread import run_tag, unseal
from batonpass.integrations.mail.transport import RUN_HEADER
from batonpass.machine.engine.checkpoints import map_values, recovered
from batonpass.machine.engine.run import INLINE_BYTES
from batonpass.protocol import jobs
from batonpass.protocol.values import Json, is_ref
from batonpass.runtime.control import start_from
from batonpass.store import records
from batonpass.store.blobs import BlobStore
from batonpass.store.erasures import erased_since

_LONGEST = 2000


@dataclass(frozen=True)
class Recovered:
    id: str
    states: list[str]
    missing: list[str]


async def find_thread(post: PostOffice, pipelines: Iterable[str], run: str) -> list[EmailMessage]:
    """Each message once, in the order of the handoffs.

    An id that was used again has several threads.
    """
    found = []
    for mailbox in dict.fromkeys([await post.mailbox(pipeline) for pipeline in pipelines]):
        found += (
            await asyncio.to_thread(mailbox.with_header, RUN_HEADER, run_tag(run), _LONGEST)
            if mailbox
            else []
        )
    messages = {
        ("".join(raw_headers(m, "message-id")), str(list(m.walk())[-1])): m
        for m in map(parse, found)
    }
    return sorted(
        messages.values(),
        key=lambda m: (m["Date"].datetime, len(str(m["References"] or "").split())),
    )


async def recover(
    client: Client, post: PostOffice, pipelines: Iterable[str], run: str
) -> Recovered:
    if (known := await client.database.read(records.find_run, run)) is not None:
        raise RefusedError(
            f"The database still has {run!r} ({known.status}), so there is nothing to recover."
        )
    snapshots = [
        snapshot
        for message in await find_thread(post, pipelines, run)
        if (snapshot := unseal(post, message))
    ]
    if not (
        snapshots := [
            snapshot for snapshot in snapshots if run in (snapshot.id, snapshot.checkpoint.key)
        ]
    ):
        raise NotFoundError(
            f"The mailbox has no checkpoint of {run!r}. Recovery needs BATONPASS_IMAP_URL."
        )
    snapshot = max(snapshots, key=lambda snapshot: snapshot.progress)
    checkpoint = snapshot.checkpoint
    if checkpoint.ending and checkpoint.ending.status != "failed":
        raise RefusedError(
            f"The run {run!r} had ended ({checkpoint.ending.status}). `mail thread` shows it."
        )
    if await client.database.read(erased_since, checkpoint.user, checkpoint.began):
        raise RefusedError(f"The user of {run!r} has been erased.")
    if checkpoint.ending:
        snapshot = max(
            (snapshot for snapshot in snapshots if not snapshot.checkpoint.ending),
            key=lambda p: p.progress,
            default=snapshot,
        )
        checkpoint = snapshot.checkpoint
    values: list[Json] = []
    map_values(checkpoint.model_copy(deep=True), values.append)
    store, allowance = (
        BlobStore(client.database, checkpoint.user, time.time()),
        600_000 // len(values),
    )
    stashed = iter(
        [v if is_ref(v) else await store.stash(v, min(INLINE_BYTES, allowance)) for v in values]
    )
    map_values(checkpoint, lambda _: next(stashed))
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
    return Recovered(
        snapshot.id,
        states,
        ["beliefs and other memory", "the record of effects", *lost, *snapshot.missing],
    )
