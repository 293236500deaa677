"""What `batonpass check` looks at. One failure does not hide the next."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, cast

from batonpass.admission import breakers
from batonpass.application import slips
from batonpass.cli.loading import load_application
from batonpass.errors import BatonpassError
from batonpass.insight.probes import PROBES
from batonpass.integrations.enabled import checks_for
from batonpass.machine import codec
from batonpass.machine.compile.audience import narrowed_reviews
from batonpass.machine.compile.graph import states_of
from batonpass.machine.compile.typecheck import label
from batonpass.machine.definition import Machine
from batonpass.models.base import CallError, Model
from batonpass.models.registry import provider_of
from batonpass.protocol.plan import Plan
from batonpass.runtime.activities.agent.instructions import bare_request
from batonpass.runtime.activities.code import CodeError
from batonpass.runtime.activities.list_tools import LeftOut, with_tools
from batonpass.runtime.worker.compatibility import troubled_runs
from batonpass.runtime.worker.plugin import Plugin
from batonpass.settings import Settings, without_secrets
from batonpass.store import shared_secret
from batonpass.store.database import Database

if TYPE_CHECKING:
    from batonpass.models.hosted.model import HostedModel

_PROBE_SECONDS = 60


@dataclass(frozen=True)
class Check:
    name: str
    ok: bool
    detail: str


@contextmanager
def _noting(checks: list[Check], name: str) -> Iterator[None]:
    try:
        yield
    except (BatonpassError, CallError, CodeError) as error:
        checks.append(Check(name, False, without_secrets(str(error))))


async def run_checks(*, live: bool, models: bool) -> list[Check]:
    checks: list[Check] = []
    settings = Settings.load()
    with _noting(checks, "database"):
        async with Database.open(settings) as database:
            await database.read(shared_secret.check, settings)
            checks.append(Check("database", True, database.engine.dialect.name))
            held = await database.read(breakers.not_closed, time.time())
            checks += [
                Check(f"calls to {name}", True, f"held back: {why}") for name, why in held.items()
            ]
    with _noting(checks, "application"):
        application = load_application()
        plugin = application.plugin(settings)
        for name in application.pipelines:
            checks.append(
                Check(
                    f"pipeline {name}",
                    True,
                    f"{len(states_of(application.machine(name).plan))} states",
                )
            )
            checks += [
                Check(f"pipeline {name}", False, problem)
                for problem in slips(application.pipelines[name])
            ]
            checks += _narrowed(name, application.machine(name))
            checks += _lossy_types(application.machine(name), plugin)
        plans = await _with_mcp_tools(checks, plugin)
        for name in plugin.model_names():
            with _noting(checks, f"model {name}"):
                await (model := await plugin.services.models.get(name)).check()
                checks += _suitability(plugin, plans, name, model)
                checks += await _probe(name, model) if models else []
        await plugin.services.models.close()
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
            checks.append(
                Check("open runs", not troubled, f"{count - len(troubled)} of {count} can go on")
            )
    return checks


async def _with_mcp_tools(checks: list[Check], plugin: Plugin) -> dict[str, Plan]:
    """Each plan as a run would have it, or as it is if a server is away."""
    plans, offered = dict(plugin.services.plans), {}
    asking = {
        step.callee.place: step for plan in plans.values() for step in plan.unlisted if step.callee
    }
    for server, step in asking.items():
        with _noting(checks, f"MCP server {server}"):
            offered[server] = await plugin.services.servers.tools(step)
            checks.append(Check(f"MCP server {server}", True, f"{len(offered[server])} tools"))
    await plugin.services.servers.close()
    for name, plan in plans.items():
        if plan.unlisted and all(
            step.callee and step.callee.place in offered for step in plan.unlisted
        ):
            with _noting(checks, f"MCP tools of {name}"):
                plans[name], left_out = with_tools(plan, offered)
                checks += [_left_out(name, each) for each in left_out]
    return plans


def _left_out(pipeline: str, tool: LeftOut) -> Check:
    """It is only a warning where the pipeline takes whatever a server has."""
    return Check(
        f"tool {tool.tool} of {pipeline}.{tool.agent}",
        not tool.was_named,
        f"is left out: {tool.problem}",
    )


def _narrowed(name: str, machine: Machine) -> list[Check]:
    if not (states := narrowed_reviews(machine)):
        return []
    groups = ", ".join(machine.plan.audience or ())
    detail = f"reviews of {', '.join(states)} name no group, and reach only {groups}. To choose, give `audience`"
    return [Check(f"audience of {name}", True, detail)]


def _lossy_types(machine: Machine, plugin: Plugin) -> list[Check]:
    """A serializer may turn out to be harmless, so it is only a warning."""
    kinds = [
        machine.input,
        *(plugin.code.output_type(step) for step in machine.plan.steps.values()),
    ]
    return [
        Check(
            f"type {label(kind)}",
            "excluded" not in why,
            f"{field} may not reach the next step unchanged: {why}",
        )
        for kind in dict.fromkeys(filter(None, kinds))
        for field, why in codec.lossy_fields(kind).items()
    ]


def _suitability(plugin: Plugin, plans: dict[str, Plan], name: str, model: Model) -> list[Check]:
    """Whether a model can serve each agent that would use it, and hold each run to its budget."""
    if provider_of(name) == "local":
        return [Check(f"model {name}", True, "configured")]
    hosted, settings = cast("HostedModel", model), plugin.settings
    checks = [Check(f"model {name}", True, "configured" + ("" if hosted.priced else "; unpriced"))]
    for pipeline, plan in plans.items():
        agents = [
            (step, [plan.steps[tool] for tool in step.prompting.tools])
            for step in plan.steps.values()
            if step.kind == "agent"
            and step.prompting
            and name in (settings.model_named(step.prompting.model), settings.fallback_model)
        ]
        for step, tools in agents:
            with _noting(checks, f"state {pipeline}.{step.name}"):
                hosted.mode(request := bare_request(step, tools, plan, plugin.code))
                for tool, spec in zip(tools, request.tools, strict=False):
                    if problem := hosted.why_not_taken(spec):
                        was_named = tool.name in plugin.services.plans[pipeline].steps
                        left_out = LeftOut(
                            step.name, spec.name, f"{name} cannot take it, as {problem}", was_named
                        )
                        checks.append(_left_out(pipeline, left_out))
        if agents and plan.budget.cost and not hosted.priced:
            problem = f"its `cost` cannot bind, since {name} has no known price. Give one in BATONPASS_PRICES."
            checks.append(Check(f"budget of {pipeline}", False, problem))
    return checks


async def _probe(name: str, model: Model) -> list[Check]:
    async def tried(what: str) -> Check:
        started = time.monotonic()
        try:
            await asyncio.wait_for(PROBES[what](model), _PROBE_SECONDS)
        except (BatonpassError, CallError, TimeoutError) as error:
            problem = without_secrets(str(error)) or f"no answer within {_PROBE_SECONDS} s"
            return Check(f"{what} on {name}", False, problem)
        return Check(f"{what} on {name}", True, f"works, in {time.monotonic() - started:.1f} s")

    await model.prepare()
    return await asyncio.gather(*map(tried, PROBES))
