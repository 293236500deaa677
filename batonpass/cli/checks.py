"""What `batonpass check` looks at. One failure does not hide the next."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from batonpass.cli.loading import load_application
from batonpass.errors import BatonpassError
from batonpass.integrations import checks_for
from batonpass.machine.compile.graph import states_of
from batonpass.models.base import CallError
from batonpass.models.registry import Models
from batonpass.runtime.worker.compatibility import troubled_runs
from batonpass.settings import Settings, without_secrets
from batonpass.store.database import Database


@dataclass(frozen=True)
class Check:
    name: str
    ok: bool
    detail: str


@contextmanager
def _noting(checks: list[Check], name: str) -> Iterator[None]:
    try:
        yield
    except (BatonpassError, CallError) as error:
        checks.append(Check(name, False, without_secrets(str(error))))


async def run_checks(*, live: bool) -> list[Check]:
    checks: list[Check] = []
    settings = Settings.load()
    with _noting(checks, "database"):
        async with Database.open(settings) as database:
            checks.append(Check("database", True, database.engine.dialect.name))
    with _noting(checks, "application"):
        application = load_application()
        plugin = application.plugin(settings)
        for name in application.pipelines:
            checks.append(Check(f"pipeline {name}", True, f"{len(states_of(application.machine(name).plan))} states"))
        for name in plugin.model_names():
            with _noting(checks, f"model {name}"):
                await (await Models().get(name)).check()
                checks.append(Check(f"model {name}", True, "configured; no request was sent"))
        await plugin.memory.database.migrate()
        for name, check in checks_for(plugin.memory, next(iter(application.pipelines))).items():
            with _noting(checks, name):
                checks.append(Check(name, True, await check()))
        if live:
            async with Database.open(settings) as database:
                count, troubled = await database.read(
                    troubled_runs, settings.task_queue, application.pipelines, plugin.code
                )
            checks += [Check(f"run {id}", False, problem) for id, problem in troubled]
            checks.append(Check("open runs", not troubled, f"{count - len(troubled)} of {count} can go on"))
    return checks
