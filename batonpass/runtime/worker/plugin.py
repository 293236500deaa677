"""The plugin that gives any Temporal worker the pipelines, and the engine's activities."""

import asyncio
import shlex
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing, asynccontextmanager, suppress
from dataclasses import replace
from datetime import timedelta
from functools import partial
from typing import Any, Protocol
from uuid import uuid4

import structlog
from temporalio.api.enums.v1 import IndexedValueType
from temporalio.api.operatorservice.v1 import (
    AddSearchAttributesRequest,
    ListSearchAttributesRequest,
)
from temporalio.client import Client
from temporalio.plugin import SimplePlugin
from temporalio.service import RPCError
from temporalio.worker import Worker, WorkerConfig, WorkflowRunner
from temporalio.worker.workflow_sandbox import SandboxedWorkflowRunner

from batonpass.admission.limiter import Limiter
from batonpass.chores import forever
from batonpass.errors import SetupError
from batonpass.gate.decided_cases import DecidedCases
from batonpass.machine.compile.catalogue import Catalogue
from batonpass.machine.compile.names import declared_name
from batonpass.memory.api import Memory
from batonpass.models.base import Model
from batonpass.models.registry import Models
from batonpass.protocol import jobs
from batonpass.protocol.formats import FORMAT
from batonpass.protocol.keys import Schema
from batonpass.runtime.activities.agent.stops import Stops
from batonpass.runtime.activities.calls.effects import Effects
from batonpass.runtime.activities.code import Code
from batonpass.runtime.activities.definitions import definitions
from batonpass.runtime.activities.isolation import contain_tasks
from batonpass.runtime.activities.mcp.servers import Servers
from batonpass.runtime.activities.past import Pasts
from batonpass.runtime.activities.services import Services
from batonpass.runtime.worker.heartbeats import ThreadSafeHeartbeats
from batonpass.runtime.worker.survey import identity
from batonpass.runtime.worker.sweep import adopt, keep_sweeping, withdraw_unwanted_calls
from batonpass.runtime.workflow import display
from batonpass.runtime.workflow.carrier import Carrier
from batonpass.runtime.workflow.pipeline import Pipeline
from batonpass.settings import Settings
from batonpass.stack.discovery import DEFAULT_ADDRESS, key_refusal
from batonpass.store import restores, shared_secret, spending, workers
from batonpass.store.database import Database, DatabaseAwayError

log = structlog.get_logger(__name__)

FINISH_SECONDS = 10
_ATTRIBUTE_CACHE_SECONDS = 15  # How long a server may take to start using new search attributes.
_COUNT_SECONDS = 60
_TIDY_SECONDS = 2
# The SDK hands out local activities before ordinary ones. With its default of 100 workflow tasks at
# once, a burst of new runs always has one waiting, and steps miss their heartbeats before they have
# begun.
WORKFLOW_TASKS = 10


class Served(Protocol):
    """What a worker needs of an `Application`."""

    pipelines: dict[str, type[Pipeline]]
    schema: Schema
    catalogue: Catalogue

    def activities(self, memory: Memory, settings: Settings) -> Iterable[object]: ...

    async def announce(self, database: Database, *, overwrite: bool) -> None: ...

    async def chores(self, plugin: "Plugin", client: Client) -> list[Coroutine[Any, Any, None]]:
        """What is to run for as long as the worker does."""


class Plugin(SimplePlugin):
    def __init__(
        self,
        application: Served,
        settings: Settings,
        *,
        model: Model | None = None,
        replacements: Mapping[str, Callable[..., Any]] | None = None,
        guest: bool = False,
    ) -> None:
        """Wires an application's services.

        A `guest` leaves alone the plans, schema and grants that the home's own application has
        saved.
        """
        self._guest = guest
        self.settings = settings
        self._application = application
        pipelines = application.pipelines
        self._machines = {name: pipeline.machine for name, pipeline in pipelines.items()}
        self._steps = [
            step for machine in self._machines.values() for step in machine.plan.steps.values()
        ]
        self._modules = {_importable_module(pipeline) for pipeline in pipelines.values()}
        database = Database(settings)
        self._database = database
        self.memory = Memory(settings, database, application.schema)
        self._models = Models(settings, model)
        self._host = jobs.Host(
            format=FORMAT,
            heartbeat=settings.heartbeat_seconds,
            history_events=settings.history_events,
        )
        self.ready = asyncio.Event()
        catalogues = [machine.catalogue for machine in self._machines.values()]
        self.code = Code([application.catalogue, *catalogues])
        limiter = Limiter(settings, database, leases=True)
        self.code.bind(application.activities(self.memory, settings))
        called = {workflow for each in catalogues for workflow in each.workflows.values()}
        self._children = called - set(pipelines.values())
        servers = {name: server for each in catalogues for name, server in each.servers.items()}
        self.services = Services(
            host=self._host,
            plans={name: machine.plan for name, machine in self._machines.items()},
            code=self.code,
            database=database,
            memory=self.memory,
            decided_cases=DecidedCases(database, self.memory.embedder),
            models=self._models,
            limiter=limiter,
            effects=Effects(database, limiter),
            pasts=Pasts(database),
            stops=Stops(database),
            servers=Servers(servers, database),
            replacements=replacements or {},
        )
        super().__init__(
            "batonpass",
            workflows=[*pipelines.values(), Carrier],
            activities=definitions(self.services),
            workflow_runner=self._pass_through,
            interceptors=[ThreadSafeHeartbeats()],
        )

    def _pass_through(self, runner: WorkflowRunner | None) -> WorkflowRunner:
        """Keeps the sandbox from importing batonpass and the pipelines afresh for each run.

        That takes up to 126 ms, and none of a pipeline's own code runs in the workflow.
        """
        runner = runner or SandboxedWorkflowRunner()
        if not isinstance(runner, SandboxedWorkflowRunner):
            return runner
        modules = ("batonpass", "pydantic_core", *self._modules)
        return replace(runner, restrictions=runner.restrictions.with_passthrough_modules(*modules))

    def configure_worker(self, config: WorkerConfig) -> WorkerConfig:
        if self.settings.encrypt and config["client"].data_converter.payload_codec is None:
            raise SetupError(
                "BATONPASS_ENCRYPT is on, so this worker's Temporal client needs "
                "`data_converter=client.temporal.data_converter`, from batonpass's `Client`."
            )
        # Input nested too deeply to decode must fail its run, not retry for ever.
        config["workflow_failure_exception_types"] = [
            *config["workflow_failure_exception_types"],
            RecursionError,
        ]
        # The SDK would hold a heartbeat back for 80% of the timeout, which leaves a busy worker
        # little slack.
        config["max_heartbeat_throttle_interval"] = min(
            config.get("max_heartbeat_throttle_interval", timedelta.max),
            timedelta(seconds=self._host.heartbeat / 3),
        )
        if not (config.get("tuner") or config.get("max_concurrent_workflow_tasks")):
            config["max_concurrent_workflow_tasks"] = self._workflow_task_limit(config)
        self._add_children(config)
        return super().configure_worker(config)

    def _workflow_task_limit(self, config: WorkerConfig) -> int:
        if not config["max_cached_workflows"]:
            # With its cache off the SDK works on one run at a time, and other tasks that it took
            # would time out.
            return 1
        if any(step.local for step in self._steps):
            # A local step holds its workflow task for as long as it works.
            return WORKFLOW_TASKS + self.settings.concurrency
        return WORKFLOW_TASKS

    def _add_children(self, config: WorkerConfig) -> None:
        """Registers the ordinary workflows that Tasks run.

        Those may need the application's decorated activities, so they are registered too.
        """
        if not self._children:
            return
        workflows = self._children - set(config["workflows"])
        config["workflows"] = [*config["workflows"], *workflows]
        taken = set(map(declared_name, config["activities"]))
        declared = self.code.declared()
        activities = [activity for name, activity in declared.items() if name not in taken]
        config["activities"] = [*config["activities"], *activities]
        config["activity_executor"] = config.get("activity_executor") or ThreadPoolExecutor(100)

    def model_names(self) -> list[str]:
        names = [
            self.settings.model_named(step.conduct.model)
            for step in self._steps
            if step.conduct and step.asks_a_model
        ]
        if names and self.settings.fallback_model:
            names.append(self.settings.fallback_model)
        return list(dict.fromkeys(filter(None, names)))

    async def check(self) -> None:
        """Raises `SetupError` for a database, a secret or a model that could not work."""
        await self._database.migrate()
        await self._database.write_lightly(partial(shared_secret.join, settings=self.settings))
        await self._database.write_lightly(restores.resume)
        for name in self.model_names():
            model = await self._models.get(name)
            await model.check()

    async def prepare_models(self) -> None:
        for name in self.model_names():
            model = await self._models.get(name)
            await model.prepare()

    async def run_worker(self, worker: Worker, next: Callable[[Worker], Awaitable[None]]) -> None:
        try:
            async with self._serving(worker.client, worker.task_queue):
                await next(worker)
        except RuntimeError as error:  # A key may expire while the worker polls.
            address = worker.client.service_client.config.target_host
            if refusal := key_refusal(address, error.__cause__ or error):
                raise refusal from None
            raise
        finally:
            # If the worker could not start, the SDK's `shutdown` and `async with` would wait for
            # this for ever.
            worker._shutdown_complete_event.set()

    @asynccontextmanager
    async def _serving(self, client: Client, task_queue: str) -> AsyncIterator[None]:
        async with aclosing(self):
            await self._prepare(client, task_queue)
            theirs = await self._application.chores(self, client)
            name = f"{client.identity} ({uuid4().hex[:4]})"
            beat = partial(workers.beat, task_queue=task_queue, name=name)
            digests = {pipeline: plan.digest for pipeline, plan in self.services.plans.items()}
            await self._database.write_lightly(
                lambda connection: workers.note_start(connection, task_queue, name, digests)
            )
            own = self._own_chores(client, task_queue, beat)
            chores = [asyncio.create_task(chore) for chore in (*own, *theirs)]
            self.ready.set()
            try:
                yield
            finally:
                for chore in chores:
                    chore.cancel()
                await asyncio.gather(*chores, return_exceptions=True)
                with suppress(DatabaseAwayError):
                    await self._database.write_lightly(partial(beat, leaving=True))

    async def _prepare(self, client: Client, task_queue: str) -> None:
        """Checks and sets up all that must be in place before the worker polls."""
        await self.check()
        contain_tasks(asyncio.get_running_loop())
        await _require_namespace(client)
        await adopt(client, self._database, task_queue, overwrite=False)
        # After a restore, this is urgent.
        await withdraw_unwanted_calls(client, self._database, task_queue)
        self.memory.temporal = client
        self._host.search_attributes = await register_search_attributes(client)
        self._host.cli_flags = _cli_flags(client)
        await self._application.announce(self._database, overwrite=not self._guest)

    def _own_chores(
        self, client: Client, task_queue: str, beat: Callable[..., Any]
    ) -> list[Coroutine[Any, Any, None]]:
        database = self._database
        heartbeat = partial(database.write_lightly, beat)
        return [
            self._warm_up(),
            keep_sweeping(
                client, database, task_queue, self._machines, self.settings.sweep_seconds
            ),
            forever("the heartbeat", heartbeat, workers.BEAT_SECONDS, after=workers.BEAT_SECONDS),
            forever("tidying up", self._tidy, _TIDY_SECONDS, after=0),
            forever("counting usage", self._count_usage, _COUNT_SECONDS, after=_COUNT_SECONDS),
            self.memory.keep_tidy(),
        ]

    async def aclose(self) -> None:
        await self.services.effects.finish(FINISH_SECONDS)
        await self.services.limiter.aclose()
        await self._models.close()
        await self.services.servers.close()
        self._database.close()

    async def _tidy(self) -> None:
        await self.services.pasts.tidy()
        await self.services.servers.tidy()

    async def _count_usage(self) -> bool:
        """Counts runs' usage. A run that is still moving is left until it rests."""
        return await spending.catch_up(self._database, time.time() - _COUNT_SECONDS)

    async def _warm_up(self) -> None:
        try:
            await self.prepare_models()
        except SetupError as error:
            log.error("a model is not ready", reason=str(error))


async def _require_namespace(client: Client) -> None:
    try:
        await identity(client)
    except RPCError as error:
        address = client.service_client.config.target_host
        if refusal := key_refusal(address, error):
            raise refusal from None
        problem = (
            f"Temporal at {address} refused the namespace {client.namespace!r}: {error.message}"
        )
        raise SetupError(f"{problem} Check TEMPORAL_NAMESPACE.") from None


async def register_search_attributes(client: Client) -> bool:
    """Adds our search attributes to the server, and returns whether it has them.

    Setting one that the server lacks would hang a run.
    """
    keys = (display.USER, display.STATUS, display.STATES)
    wanted = {key.name: IndexedValueType.ValueType(int(key.indexed_value_type)) for key in keys}
    operator = client.operator_service
    tries = 1
    with suppress(RPCError):
        listed = await operator.list_search_attributes(
            ListSearchAttributesRequest(namespace=client.namespace), retry=True
        )
        present = listed.custom_attributes
        missing = {name: kind for name, kind in wanted.items() if name not in present}
        if missing:
            request = AddSearchAttributesRequest(
                namespace=client.namespace, search_attributes=missing
            )
            await operator.add_search_attributes(request, retry=True)
        # A server takes a while to use them, whichever worker added them.
        tries = _ATTRIBUTE_CACHE_SECONDS * 2
    for left in reversed(range(tries)):
        # Temporal Cloud refuses the operator service, but may have had them added by hand.
        with suppress(RPCError):
            await client.count_workflows(" AND ".join(f"{name} = 'x'" for name in wanted))
            return True
        await asyncio.sleep(0.5 if left else 0)
    log.warning(
        "search attributes are not registered, so runs will not set them", names=list(wanted)
    )
    return False


def _cli_flags(client: Client) -> list[str]:
    """What the Temporal CLI needs, beyond its defaults, to reach this server."""
    given = {"address": client.service_client.config.target_host, "namespace": client.namespace}
    defaults = (DEFAULT_ADDRESS, "localhost:7233", "default")
    return [
        f"--{flag} {shlex.quote(value)}" for flag, value in given.items() if value not in defaults
    ]


def _importable_module(pipeline: type[Pipeline]) -> str:
    """The name of a pipeline's module, which is changed if it is `__main__`.

    The sandbox would run a main script again for each run.
    """
    if pipeline.__module__ == "__main__":
        pipeline.__module__ = "__batonpass_main__"
        sys.modules[pipeline.__module__] = sys.modules["__main__"]
    return pipeline.__module__
