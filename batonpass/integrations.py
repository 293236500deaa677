"""Which outside services the settings turn on."""

import time
from collections.abc import Coroutine, Mapping
from typing import Any

from temporalio.client import Client as Temporal

from batonpass.client import Client
from batonpass.connectors.webhook import Webhook
from batonpass.mail.approvals import Approvals
from batonpass.mail.post import Post
from batonpass.mail.sorting import Sorter
from batonpass.mail.thread import Threads
from batonpass.memory.api import Memory
from batonpass.outside.relay import Mirror, Relay, forever
from batonpass.runtime.lanes import Lanes
from batonpass.runtime.pipeline import Pipeline
from batonpass.store import outbox

Chore = Coroutine[Any, Any, None]


async def chores(
    memory: Memory, lanes: Lanes, temporal: Temporal, pipelines: Mapping[str, type[Pipeline]]
) -> list[Chore]:
    settings, database = memory.settings, memory.database
    client, post, mirrors, polls = (
        Client(settings, database, temporal),
        Post(settings, database),
        list[Mirror](),
        list[Chore](),
    )
    if post.is_on:
        mirrors += [Threads(post, database), *[Approvals(post, database)] * bool(settings.mail_reviewers)]
    if post.imap_url or post.is_local:
        sorter = Sorter(
            client, post, {name: getattr(pipeline, "from_mail", None) for name, pipeline in pipelines.items()}
        )
        polls.append(forever("reading mail", sorter.poll, 1 if post.is_local else settings.poll_seconds))
    if settings.webhook_url:
        mirrors.append(Webhook(settings, lanes))
    for mirror in mirrors:
        await database.write(outbox.register, mirror.name, time.time())
    return [*polls, *(Relay(memory, mirror).run() for mirror in mirrors)]
