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

_NOTION_POLLS, _INSTANTLY_POLLS = 30, 3  # Their periods, in `poll_seconds`.


def mirrors_for(settings: Settings, database: Database) -> list[Mirror]:
    post = PostOffice(settings, database)
    wanted: list[tuple[object, Callable[[], Mirror]]] = [
        (post.is_on, lambda: Threads(post, database)),
        (post.is_on and settings.mail_reviewers, lambda: Approvals(post, database)),
        (settings.webhook_url, lambda: Webhook(settings, database)),
        (settings.hubspot_key, lambda: HubSpot(settings, database)),
        (settings.notion_log, lambda: NotionLog(settings, database)),
        (settings.redis_url, lambda: Redis(settings, database)),
    ]
    return [make() for is_on, make in wanted if is_on]


def checks_for(memory: Memory, pipeline: str) -> dict[str, Callable[[], Awaitable[str]]]:
    """Each makes one harmless call with a service's credentials."""
    settings, database = memory.settings, memory.database
    post = PostOffice(settings, database)
    wanted: dict[str, tuple[object, Callable[[], Awaitable[str]]]] = {
        "mail": (not post.is_local, lambda: post.check(pipeline)),
        "hubspot": (settings.hubspot_key, lambda: HubSpot(settings, database).check()),
        "notion": (settings.notion_key, lambda: Notion(settings, database).check()),
        "instantly": (settings.instantly_key, lambda: Instantly(memory).check()),
        "redis": (settings.redis_url, lambda: Redis(settings, database).check()),
        "pinecone": (settings.pinecone_key, lambda: Pinecone(settings, database).check()),
    }
    return {name: check for name, (is_on, check) in wanted.items() if is_on}


async def chores(
    memory: Memory, temporal: Temporal, pipelines: Mapping[str, type[Pipeline]], judge: MailJudge
) -> list[Chore]:
    settings, database = memory.settings, memory.database
    client, post, every = (
        Client(settings, database, temporal),
        PostOffice(settings, database),
        settings.poll_seconds,
    )
    mirrors, polls = mirrors_for(settings, database), list[Chore]()

    def shared(what: str, work: Callable[[], Awaitable[object]], period: float) -> Chore:
        """Done by one worker at a time, since a service's limits are for them all."""

        async def in_turn() -> None:
            if await database.write(facts.take_turn, what, time.time(), period):
                await work()

        return forever(what, in_turn, min(period, every))

    for mirror in mirrors:
        await database.write(outbox.register, mirror.name, time.time())
    if settings.metrics_port:  # Other workers need not import a web server.
        from batonpass.operations.monitoring import Monitor
        from batonpass.stack.web import listen

        listening = listen(
            settings.metrics_host, settings.metrics_port, "Set another BATONPASS_METRICS_PORT."
        )
        polls.append(Monitor(database, temporal).serve(listening))
    if post.imap_url or post.is_local:
        sorter = Sorter(
            client,
            post,
            judge,
            {name: getattr(pipeline, "from_mail", None) for name, pipeline in pipelines.items()},
        )
        polls.append(forever("reading mail", sorter.poll, 1 if post.is_local else every))
    if settings.notion_sources:
        polls.append(shared("syncing Notion", NotionSync(memory).sync, _NOTION_POLLS * every))
    if settings.instantly_key:
        polls.append(
            shared(
                "reading Instantly",
                partial(Instantly(memory).poll, client, judge),
                _INSTANTLY_POLLS * every,
            )
        )
    return [*polls, *(Relay(memory, mirror).run() for mirror in mirrors)]
