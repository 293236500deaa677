"""Which outside services the settings turn on."""

import time
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from functools import partial
from typing import Any

from temporalio.client import Client as Temporal

from batonpass.chores import forever
from batonpass.client import Client
from batonpass.integrations.connectors.hubspot import HubSpot
from batonpass.integrations.connectors.instantly import Instantly
from batonpass.integrations.connectors.notion import Notion, NotionLog
from batonpass.integrations.connectors.notion_sync import NotionSync
from batonpass.integrations.connectors.redis import Redis
from batonpass.integrations.connectors.webhook import Webhook
from batonpass.integrations.mail.approvals import Approvals
from batonpass.integrations.mail.judging import MailJudge
from batonpass.integrations.mail.post import PostOffice
from batonpass.integrations.mail.sorting import Sorter
from batonpass.integrations.mail.thread import Threads
from batonpass.integrations.mirroring.relay import Mirror, Relay
from batonpass.memory.api import Memory
from batonpass.memory.search.pinecone import Pinecone
from batonpass.runtime.workflow.pipeline import Pipeline
from batonpass.settings import Settings
from batonpass.store import facts, outbox
from batonpass.store.database import Database

Chore = Coroutine[Any, Any, None]

# How often each service is polled, as a multiple of `poll_seconds`.
_NOTION_POLLS = 30
_INSTANTLY_POLLS = 3


def mirrors_for(settings: Settings, database: Database) -> list[Mirror]:
    post = PostOffice(settings, database)
    mirrors: list[Mirror] = []
    if post.is_on:
        mirrors.append(Threads(post, database))
        if settings.mail_reviewers:
            mirrors.append(Approvals(post, database))
    if settings.webhook_url:
        mirrors.append(Webhook(settings, database))
    if settings.hubspot_key:
        mirrors.append(HubSpot(settings, database))
    if settings.notion_log:
        mirrors.append(NotionLog(settings, database))
    if settings.redis_url:
        mirrors.append(Redis(settings, database))
    return mirrors


def checks_for(memory: Memory, pipeline: str) -> dict[str, Callable[[], Awaitable[str]]]:
    """A check for each service that is on, which makes one harmless call with its credentials."""
    settings, database = memory.settings, memory.database
    post = PostOffice(settings, database)
    checks: dict[str, Callable[[], Awaitable[str]]] = {}
    if not post.is_local:
        checks["mail"] = lambda: post.check(pipeline)
    if settings.hubspot_key:
        checks["hubspot"] = lambda: HubSpot(settings, database).check()
    if settings.notion_key:
        checks["notion"] = lambda: Notion(settings, database).check()
    if settings.instantly_key:
        checks["instantly"] = lambda: Instantly(memory).check()
    if settings.redis_url:
        checks["redis"] = lambda: Redis(settings, database).check()
    if settings.pinecone_key:
        checks["pinecone"] = lambda: Pinecone(settings, database).check()
    return checks


async def chores(
    memory: Memory, temporal: Temporal, pipelines: Mapping[str, type[Pipeline]], judge: MailJudge
) -> list[Chore]:
    """The loops that a worker runs in the background: polls, and a relay for each mirror."""
    settings, database = memory.settings, memory.database
    client = Client(settings, database, temporal)
    post = PostOffice(settings, database)
    every = settings.poll_seconds
    mirrors = mirrors_for(settings, database)
    polls: list[Chore] = []

    def shared(what: str, work: Callable[[], Awaitable[object]], period: float) -> Chore:
        """A chore that one worker does at a time, since all share the service's limits."""

        async def in_turn() -> None:
            if await database.write(facts.take_turn, what, time.time(), period):
                await work()

        return forever(what, in_turn, min(period, every))

    for mirror in mirrors:
        await database.write(outbox.register, mirror.name, time.time())
    if settings.metrics_port:  # Imported here, since other workers need no web server.
        from batonpass.operations.monitoring import Monitor
        from batonpass.stack.web import listen

        listening = listen(
            settings.metrics_host, settings.metrics_port, "Set another BATONPASS_METRICS_PORT."
        )
        polls.append(Monitor(database, temporal).serve(listening))
    if post.imap_url or post.is_local:
        starters = {
            name: getattr(pipeline, "from_mail", None) for name, pipeline in pipelines.items()
        }
        sorter = Sorter(client, post, judge, starters)
        polls.append(forever("reading mail", sorter.poll, 1 if post.is_local else every))
    if settings.notion_sources:
        polls.append(shared("syncing Notion", NotionSync(memory).sync, _NOTION_POLLS * every))
    if settings.instantly_key:
        poll = partial(Instantly(memory).poll, client, judge)
        polls.append(shared("reading Instantly", poll, _INSTANTLY_POLLS * every))
    return [*polls, *(Relay(memory, mirror).run() for mirror in mirrors)]
