"""`Application`: a team's pipelines and activities, and the worker that serves them."""

import asyncio
import gc
import importlib
import pkgutil
import sys
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from datetime import timedelta
from difflib import get_close_matches
from types import ModuleType
from typing import Any

import structlog
from temporalio.client import Client
from temporalio.worker import Worker

from batonpass.errors import BatonpassError, MachineError, NotFoundError, suggest
from batonpass.integrations.enabled import chores as integration_chores
from batonpass.integrations.mail.judging import MailJudge
from batonpass.integrations.mail.mailer import Mailer
from batonpass.machine.compile.catalogue import Catalogue, register
from batonpass.machine.definition import Machine
from batonpass.machine.states import Key
from batonpass.memory.api import GRANTS_FACT, Memory
from batonpass.protocol.jobs import PIPELINE_FACT
from batonpass.protocol.keys import Grant, check_grants
from batonpass.runtime.worker.plugin import Plugin
from batonpass.runtime.workflow.pipeline import Pipeline
from batonpass.settings import Settings
from batonpass.stack.discovery import connect
from batonpass.stack.signals import until_interrupted
from batonpass.store import facts
from batonpass.store.database import Database
from batonpass.store.observations import SCHEMA_FACT
from batonpass.telemetry import logs
from batonpass.telemetry.exporting import exporting_traces

log = structlog.get_logger(__name__)

SHUTDOWN_SECONDS = 20


class Application:
    """`pipelines` are classes, or a package in whose modules they are found.

    `activities` are the objects whose methods are Tasks and tools, or a function that makes them
    from the worker's `Memory` and `Settings`. Plain functions need no mention. `schema` names what
    may be known of a user.
    """

    def __init__(
        self,
        pipelines: ModuleType | Iterable[type[Pipeline]],
        *,
        activities: Iterable[object] | Callable[[Memory, Settings], Iterable[object]] = (),
        schema: Mapping[str, Key] | None = None,
    ) -> None:
        self.pipelines: dict[str, type[Pipeline]] = {}
        for pipeline in (found := _classes(pipelines)):
            register(self.pipelines, pipeline_name(pipeline), pipeline)
            found += [
                child
                for child in pipeline.machine.catalogue.workflows.values()
                if issubclass(child, Pipeline)
            ]
        if not self.pipelines:
            raise MachineError("An Application needs at least one pipeline.")
        self._activities = activities
        self.catalogue = Catalogue()
        self.schema = self.catalogue.schema(schema or {})
        self.grants = {
            f"{name}.{state}": grant
            for name, pipeline in self.pipelines.items()
            for state, grant in pipeline.machine.plan.grants.items()
        }
        check_grants(self.schema, self.grants)
        check_grants(
            self.schema,
            {
                f"{name}'s `trusts`": Grant(reads=list(p.machine.trusts))
                for name, p in self.pipelines.items()
            },
        )

    def activities(self, memory: Memory, settings: Settings) -> list[object]:
        own = self._activities(memory, settings) if callable(self._activities) else self._activities
        return [memory, Mailer(memory), *own]

    async def announce(self, database: Database, *, overwrite: bool = True) -> None:
        """Saves the plans for clients, and the schema and the grants for `Memory` and the console."""
        for name, pipeline in self.pipelines.items():
            await database.write(
                facts.put, PIPELINE_FACT + name, pipeline.machine.plan.data(), overwrite=overwrite
            )
        await self.share_schema(database, overwrite=overwrite)

    async def share_schema(self, database: Database, *, overwrite: bool = True) -> None:
        """Adds to what is there: another application may share the database, and its keys must stay
        sensitive.
        """
        for fact, records in ((GRANTS_FACT, self.grants), (SCHEMA_FACT, self.schema.keys)):
            entries = {name: record.data() for name, record in records.items()}
            await database.write(facts.merge, fact, entries, overwrite=overwrite)

    async def chores(self, plugin: Plugin, client: Client) -> list[Coroutine[Any, Any, None]]:
        for problem in (
            problem for pipeline in self.pipelines.values() for problem in slips(pipeline)
        ):
            log.warning(problem)
        judge = MailJudge(plugin.settings, plugin.services.models, plugin.services.limiter)
        return await integration_chores(plugin.memory, client, self.pipelines, judge)

    def machine(self, name: str) -> Machine:
        if name not in self.pipelines:
            raise NotFoundError(f"There is no pipeline {name!r}. {suggest(name, self.pipelines)}")
        return self.pipelines[name].machine

    def plugin(self, settings: Settings | None = None) -> Plugin:
        """For a worker of your own: `Worker(client, task_queue="batonpass",
        plugins=[app.plugin()])`.
        """
        return Plugin(self, settings or Settings.load())

    def serve(self) -> None:
        """Runs a worker until it is interrupted."""
        try:
            settings = Settings.load()
            logs.configure()
            asyncio.run(self._serve(settings))
        except BatonpassError as error:
            sys.exit(f"error: {error}")

    async def _serve(self, settings: Settings) -> None:
        plugin = self.plugin(settings)
        await plugin.check()  # A wrong key is worth hearing of even while Temporal is down.
        grace = SHUTDOWN_SECONDS if settings.shutdown_seconds is None else settings.shutdown_seconds
        async with (
            until_interrupted(grace + 5) as stop,
            working(await connect(settings), plugin, grace),
        ):
            # Or each full collection would walk every imported module, and stall the worker.
            gc.freeze()
            log.info("worker ready", pipelines=list(self.pipelines), task_queue=settings.task_queue)
            await stop.wait()


@asynccontextmanager
async def working(
    client: Client, plugin: Plugin, grace: float, **options: Any
) -> AsyncIterator[None]:
    """At its end, steps have `grace` seconds to finish, unless the settings say otherwise."""
    await plugin.check()
    settings = plugin.settings
    grace = grace if settings.shutdown_seconds is None else settings.shutdown_seconds
    # Workflow code never waits, so more threads would only compete with the event loop for the
    # interpreter.
    with ThreadPoolExecutor(1, "batonpass-workflows") as one_thread:
        usual: dict[str, Any] = {
            "workflow_task_executor": one_thread,
            "graceful_shutdown_timeout": timedelta(seconds=grace),
        }
        async with (
            exporting_traces(),
            Worker(client, task_queue=settings.task_queue, plugins=[plugin], **usual | options),
        ):
            await plugin.ready.wait()
            yield


def pipeline_name(pipeline: type[Pipeline]) -> str:
    definition = vars(pipeline).get("__temporal_workflow_definition")
    if (
        not issubclass(pipeline, Pipeline)
        or definition is None
        or not isinstance(getattr(pipeline, "machine", None), Machine)
    ):
        raise MachineError(
            f"{pipeline.__module__}.{pipeline.__name__} must subclass Pipeline, "
            f"set `machine`, and have `@workflow.defn(name=...)`."
        )
    return str(definition.name)


def slips(pipeline: type[Pipeline]) -> list[str]:
    """Attributes that were surely meant to be `from_mail`, and are ignored."""
    names = (
        []
        if hasattr(pipeline, "from_mail")
        else get_close_matches("from_mail", dir(pipeline), cutoff=0.75)
    )
    return [
        f"{pipeline.__name__}.{name} is never called. Did you mean 'from_mail'?" for name in names
    ]


def _classes(package: Any) -> list[type[Pipeline]]:
    if not isinstance(package, ModuleType):
        return list(package)
    names = [
        found.name
        for found in pkgutil.iter_modules(getattr(package, "__path__", []), f"{package.__name__}.")
    ]
    return [
        member
        for module in [package, *map(importlib.import_module, names)]
        for member in vars(module).values()
        if isinstance(member, type)
        and Pipeline in member.__mro__[1:]
        and hasattr(member, "machine")
    ]
