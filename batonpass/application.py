"""`Application`: a team's pipelines and activities, and the worker that serves them."""

import asyncio
import gc
import importlib
import pkgutil
import sys
from collections import deque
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
    """Your pipelines and their activities, ready to be served by a worker.

        app = Application([Support], activities=[Orders()])
        app.serve()

    `pipelines` is a list of `Pipeline` classes, or a package whose modules are searched for them.
    Child pipelines are added for you.

    `activities` is a list of the objects whose methods are Tasks and tools, or a function that
    makes that list from the worker's `Memory` and `Settings`. Plain functions need not be listed.

    `schema` maps each key of the user model to a `Key`, which says what may be stored under it.
    """

    def __init__(
        self,
        pipelines: ModuleType | Iterable[type[Pipeline]],
        *,
        activities: Iterable[object] | Callable[[Memory, Settings], Iterable[object]] = (),
        schema: Mapping[str, Key] | None = None,
    ) -> None:
        self.pipelines = _with_children(_pipeline_classes(pipelines))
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
        trusts = {
            f"{name}'s `trusts`": Grant(reads=list(pipeline.machine.trusts))
            for name, pipeline in self.pipelines.items()
        }
        check_grants(self.schema, trusts)

    def activities(self, memory: Memory, settings: Settings) -> list[object]:
        """The objects whose methods a worker can call: `Memory`, a `Mailer` and your own."""
        own = self._activities(memory, settings) if callable(self._activities) else self._activities
        return [memory, Mailer(memory), *own]

    async def announce(self, database: Database, *, overwrite: bool = True) -> None:
        """Stores the plans for clients, and the schema and grants for `Memory` and the console."""
        for name, pipeline in self.pipelines.items():
            plan = pipeline.machine.plan.data()
            await database.write(facts.put, PIPELINE_FACT + name, plan, overwrite=overwrite)
        await self.share_schema(database, overwrite=overwrite)

    async def share_schema(self, database: Database, *, overwrite: bool = True) -> None:
        """Merges the schema and the grants into those that are stored.

        Another application may share the database, and its sensitive keys must stay sensitive.
        """
        for fact, records in ((GRANTS_FACT, self.grants), (SCHEMA_FACT, self.schema.keys)):
            entries = {name: record.data() for name, record in records.items()}
            await database.write(facts.merge, fact, entries, overwrite=overwrite)

    async def chores(self, plugin: Plugin, client: Client) -> list[Coroutine[Any, Any, None]]:
        """The background loops that a worker runs for mail, mirrors and other integrations."""
        for pipeline in self.pipelines.values():
            for problem in misspelt_from_mail(pipeline):
                log.warning(problem)
        judge = MailJudge(plugin.settings, plugin.services.models, plugin.services.limiter)
        return await integration_chores(plugin.memory, client, self.pipelines, judge)

    def machine(self, name: str) -> Machine:
        """The `Machine` of the pipeline with this name, or raises `NotFoundError`."""
        if name not in self.pipelines:
            raise NotFoundError(f"There is no pipeline {name!r}. {suggest(name, self.pipelines)}")
        return self.pipelines[name].machine

    def plugin(self, settings: Settings | None = None) -> Plugin:
        """A plugin that makes your own Temporal worker serve this application.

            Worker(client, task_queue="batonpass", plugins=[app.plugin()])

        Without `settings`, they are loaded from the environment.
        """
        return Plugin(self, settings or Settings.load())

    def serve(self) -> None:
        """Runs a worker until Ctrl-C or SIGTERM, with settings from the environment or `.env`."""
        try:
            settings = Settings.load()
            logs.configure()
            asyncio.run(self._serve(settings))
        except BatonpassError as error:
            sys.exit(f"error: {error}")

    async def _serve(self, settings: Settings) -> None:
        plugin = self.plugin(settings)
        await plugin.check()  # First, so that a wrong key is reported even if Temporal is down.
        grace = SHUTDOWN_SECONDS if settings.shutdown_seconds is None else settings.shutdown_seconds
        async with (
            until_interrupted(grace + 5) as stop,
            working(await connect(settings), plugin, grace),
        ):
            # Otherwise each full collection would walk every imported module, and stall the worker.
            gc.freeze()
            log.info("worker ready", pipelines=list(self.pipelines), task_queue=settings.task_queue)
            await stop.wait()


@asynccontextmanager
async def working(
    client: Client, plugin: Plugin, grace: float, **options: Any
) -> AsyncIterator[None]:
    """Runs a worker for the length of the block. `options` go to Temporal's `Worker`.

    On exit, steps have `grace` seconds to finish, unless `shutdown_seconds` is set.
    """
    await plugin.check()
    settings = plugin.settings
    if settings.shutdown_seconds is not None:
        grace = settings.shutdown_seconds
    # Workflow code never waits, so more threads would only compete with the event loop for the
    # interpreter.
    with ThreadPoolExecutor(1, "batonpass-workflows") as one_thread:
        defaults: dict[str, Any] = {
            "workflow_task_executor": one_thread,
            "graceful_shutdown_timeout": timedelta(seconds=grace),
        }
        async with (
            exporting_traces(),
            Worker(client, task_queue=settings.task_queue, plugins=[plugin], **defaults | options),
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


def misspelt_from_mail(pipeline: type[Pipeline]) -> list[str]:
    """A warning for each attribute that looks like a misspelling of `from_mail`."""
    if hasattr(pipeline, "from_mail"):
        return []
    names = get_close_matches("from_mail", dir(pipeline), cutoff=0.75)
    return [
        f"{pipeline.__name__}.{name} is never called. Did you mean 'from_mail'?" for name in names
    ]


def _with_children(pipelines: list[type[Pipeline]]) -> dict[str, type[Pipeline]]:
    """The pipelines by name, with all that they call, directly or through others."""
    by_name: dict[str, type[Pipeline]] = {}
    pending = deque(pipelines)
    while pending:
        pipeline = pending.popleft()
        register(by_name, pipeline_name(pipeline), pipeline)
        workflows = pipeline.machine.catalogue.workflows.values()
        pending.extend(child for child in workflows if issubclass(child, Pipeline))
    return by_name


def _pipeline_classes(given: ModuleType | Iterable[type[Pipeline]]) -> list[type[Pipeline]]:
    if not isinstance(given, ModuleType):
        return list(given)
    submodules = pkgutil.iter_modules(getattr(given, "__path__", []), f"{given.__name__}.")
    names = [submodule.name for submodule in submodules]
    modules = [given, *map(importlib.import_module, names)]
    return [
        member for module in modules for member in vars(module).values() if _is_pipeline(member)
    ]


def _is_pipeline(member: object) -> bool:
    is_subclass = isinstance(member, type) and Pipeline in member.__mro__[1:]
    return is_subclass and hasattr(member, "machine")
