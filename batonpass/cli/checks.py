"""What `batonpass check` looks at. One failure does not hide the next."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, cast

from batonpass.admission import breakers
from batonpass.application import Application, misspelt_from_mail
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
from batonpass.protocol.plan import Plan, Step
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
def _recording_failure(checks: list[Check], name: str) -> Iterator[None]:
    """Turns an expected error in the block into a failed check, so that the others still run."""
    try:
        yield
    except (BatonpassError, CallError, CodeError) as error:
        checks.append(Check(name, False, without_secrets(str(error))))


async def run_checks(*, live: bool, models: bool) -> list[Check]:
    checks: list[Check] = []
    settings = Settings.load()
    with _recording_failure(checks, "database"):
        await _check_database(checks, settings)
    with _recording_failure(checks, "application"):
        application = load_application()
        plugin = application.plugin(settings)
        for name in application.pipelines:
            _check_pipeline(checks, application, plugin, name)
        plans = await _with_mcp_tools(checks, plugin)
        await _check_models(checks, plugin, plans, probe=models)
        await _check_integrations(checks, application, plugin)
        if live:
            await _check_open_runs(checks, application, plugin, settings)
    return checks


async def _check_database(checks: list[Check], settings: Settings) -> None:
    async with Database.open(settings) as database:
        await database.read(shared_secret.check, settings)
        checks.append(Check("database", True, database.engine.dialect.name))
        held = await database.read(breakers.not_closed, time.time())
        for name, why in held.items():
            checks.append(Check(f"calls to {name}", True, f"held back: {why}"))


def _check_pipeline(
    checks: list[Check], application: Application, plugin: Plugin, name: str
) -> None:
    machine = application.machine(name)
    checks.append(Check(f"pipeline {name}", True, f"{len(states_of(machine.plan))} states"))
    problems = misspelt_from_mail(application.pipelines[name])
    checks += [Check(f"pipeline {name}", False, problem) for problem in problems]
    checks += _narrowed(name, machine)
    checks += _lossy_types(machine, plugin)


async def _check_models(
    checks: list[Check], plugin: Plugin, plans: dict[str, Plan], *, probe: bool
) -> None:
    for name in plugin.model_names():
        with _recording_failure(checks, f"model {name}"):
            model = await plugin.services.models.get(name)
            await model.check()
            checks += _suitability(plugin, plans, name, model)
            if probe:
                checks += await _probe(name, model)
    await plugin.services.models.close()


async def _check_integrations(
    checks: list[Check], application: Application, plugin: Plugin
) -> None:
    await plugin.memory.database.migrate()
    first_pipeline = next(iter(application.pipelines))
    for name, check in checks_for(plugin.memory, first_pipeline).items():
        with _recording_failure(checks, name):
            checks.append(Check(name, True, await check()))


async def _check_open_runs(
    checks: list[Check], application: Application, plugin: Plugin, settings: Settings
) -> None:
    async with Database.open(settings) as database:
        count, troubled = await database.read(
            troubled_runs, settings.task_queue, application.pipelines, plugin.code
        )
    checks += [Check(f"run {id}", False, problem) for id, problem in troubled]
    checks.append(Check("open runs", not troubled, f"{count - len(troubled)} of {count} can go on"))


async def _with_mcp_tools(checks: list[Check], plugin: Plugin) -> dict[str, Plan]:
    """Returns the plans with their MCP servers' tools filled in, as a run would have them.

    A plan stays as it is if one of its servers cannot be reached.
    """
    plans = dict(plugin.services.plans)
    offered = {}
    step_by_server = {
        step.callee.place: step for plan in plans.values() for step in plan.unlisted if step.callee
    }
    for server, step in step_by_server.items():
        with _recording_failure(checks, f"MCP server {server}"):
            offered[server] = await plugin.services.servers.tools(step)
            checks.append(Check(f"MCP server {server}", True, f"{len(offered[server])} tools"))
    await plugin.services.servers.close()
    for name, plan in plans.items():
        is_listed = all(step.callee and step.callee.place in offered for step in plan.unlisted)
        if plan.unlisted and is_listed:
            with _recording_failure(checks, f"MCP tools of {name}"):
                plans[name], left_out = with_tools(plan, offered)
                checks += [_left_out(name, each) for each in left_out]
    return plans


def _left_out(pipeline: str, tool: LeftOut) -> Check:
    """Reports a tool that an agent will not get. That fails only if the pipeline named it."""
    return Check(
        f"tool {tool.tool} of {pipeline}.{tool.agent}",
        not tool.was_named,
        f"is left out: {tool.problem}",
    )


def _narrowed(name: str, machine: Machine) -> list[Check]:
    states = narrowed_reviews(machine)
    if not states:
        return []
    groups = ", ".join(machine.plan.audience or ())
    detail = (
        f"reviews of {', '.join(states)} name no group, and reach only {groups}. "
        "To choose, give `audience`"
    )
    return [Check(f"audience of {name}", True, detail)]


def _lossy_types(machine: Machine, plugin: Plugin) -> list[Check]:
    """Reports fields that may change on their way between steps.

    An excluded field fails. A serializer may turn out to be harmless, so it is only a warning.
    """
    outputs = [plugin.code.output_type(step) for step in machine.plan.steps.values()]
    checks = []
    for kind in dict.fromkeys(filter(None, [machine.input, *outputs])):
        for field, why in codec.lossy_fields(kind).items():
            detail = f"{field} may not reach the next step unchanged: {why}"
            checks.append(Check(f"type {label(kind)}", "excluded" not in why, detail))
    return checks


def _suitability(plugin: Plugin, plans: dict[str, Plan], name: str, model: Model) -> list[Check]:
    """Whether a model can serve each agent that would use it, and hold each run to its budget."""
    if provider_of(name) == "local":
        return [Check(f"model {name}", True, "configured")]
    hosted = cast("HostedModel", model)
    checks = [
        Check(f"model {name}", True, "configured" if hosted.priced else "configured; unpriced")
    ]
    for pipeline, plan in plans.items():
        agents = _agents_on(name, plan, plugin.settings)
        for step, tools in agents:
            with _recording_failure(checks, f"state {pipeline}.{step.name}"):
                request = bare_request(step, tools, plan, plugin.code)
                hosted.mode(request)
                for tool, spec in zip(tools, request.tools, strict=False):
                    if problem := hosted.why_not_taken(spec):
                        was_named = tool.name in plugin.services.plans[pipeline].steps
                        why = f"{name} cannot take it, as {problem}"
                        left_out = LeftOut(step.name, spec.name, why, was_named)
                        checks.append(_left_out(pipeline, left_out))
        if agents and plan.budget.cost and not hosted.priced:
            problem = (
                f"its `cost` cannot bind, since {name} has no known price. "
                "Give one in BATONPASS_PRICES."
            )
            checks.append(Check(f"budget of {pipeline}", False, problem))
    return checks


def _agents_on(model: str, plan: Plan, settings: Settings) -> list[tuple[Step, list[Step]]]:
    """The agents that would ask this model, or fall back to it, each with its tools."""
    agents = []
    for step in plan.steps.values():
        if step.kind != "agent" or not step.prompting:
            continue
        if model in (settings.model_named(step.prompting.model), settings.fallback_model):
            agents.append((step, [plan.steps[tool] for tool in step.prompting.tools]))
    return agents


async def _probe(name: str, model: Model) -> list[Check]:
    async def run_probe(what: str) -> Check:
        started = time.monotonic()
        try:
            await asyncio.wait_for(PROBES[what](model), _PROBE_SECONDS)
        except (BatonpassError, CallError, TimeoutError) as error:
            problem = without_secrets(str(error)) or f"no answer within {_PROBE_SECONDS} s"
            return Check(f"{what} on {name}", False, problem)
        return Check(f"{what} on {name}", True, f"works, in {time.monotonic() - started:.1f} s")

    await model.prepare()
    return await asyncio.gather(*map(run_probe, PROBES))
