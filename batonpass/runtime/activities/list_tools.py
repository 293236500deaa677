"""The activity that asks MCP servers for their tools, which a run then keeps in its plan."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import structlog

from batonpass.errors import suggest
from batonpass.machine.compile.calls import tool_name
from batonpass.machine.compile.targets import why_no_target
from batonpass.machine.definition import MAX_PLAN_BYTES
from batonpass.protocol.outcomes import Listed
from batonpass.protocol.plan import Plan, Step
from batonpass.protocol.values import clip, digest, encode, size
from batonpass.runtime.activities.code import CodeError
from batonpass.runtime.activities.context import StepContext
from batonpass.runtime.activities.isolation import offload
from batonpass.runtime.activities.mcp.tools import ServerTool
from batonpass.runtime.activities.services import Services

log = structlog.get_logger(__name__)

_DESCRIPTION_CHARACTERS = 2000
Offered = Mapping[str | None, Mapping[str, ServerTool]]  # By server, and by name.


class LeftOut(NamedTuple):
    agent: str
    tool: str
    problem: str
    was_named: bool  # The pipeline names this tool, rather than taking all of its server's.


async def list_tools(context: StepContext) -> Listed:
    return Listed(kind="listed", plan=await with_tools_listed(context.services, context.plan))


async def with_tools_listed(services: Services, planned: Plan) -> Plan:
    if not planned.unlisted:
        return planned
    offered = {}
    for step in planned.unlisted:
        if step.callee and step.callee.place not in offered:
            offered[step.callee.place] = await services.servers.tools(step)
    plan, left_out = await offload(lambda: with_tools(planned, offered))
    for each in left_out:
        log.warning("a tool is left out", agent=each.agent, tool=each.tool, reason=each.problem)
    return plan


def with_tools(planned: Plan, offered: Offered) -> tuple[Plan, list[LeftOut]]:
    """A copy of a plan with the servers' tools filled in, and the tools that cannot be used."""
    plan = Plan.model_validate(planned.data())
    left_out = []
    named = {
        (_agent_of(step), step.callee.place, step.callee.name)
        for step in planned.unlisted
        if step.callee
    }
    for step in planned.unlisted:
        assert step.callee is not None
        server = step.callee.place
        agent = _agent_of(step)
        is_named = bool(step.callee.name)
        tools = [_named(step, offered[server])] if is_named else list(offered[server].values())
        _require_parameters(step, [tool for tool in tools if not tool.problem])
        if not is_named:  # A tool that the agent also names has a step of its own.
            tools = [tool for tool in tools if (agent, server, tool.name) not in named]
        for tool in tools:
            if tool.problem:
                left_out.append(LeftOut(agent, tool.name, tool.problem, is_named))
        _put_in_place(plan, step, [tool for tool in tools if not tool.problem])
    if size(plan.data()) > MAX_PLAN_BYTES:
        raise CodeError(
            "too_large",
            f"The MCP servers' tools take over {MAX_PLAN_BYTES:,} bytes. "
            "Name those that each agent needs.",
        )
    return plan, left_out


def _agent_of(step: Step) -> str:
    return step.name.partition(".")[0]


def _named(step: Step, tools: Mapping[str, ServerTool]) -> ServerTool:
    assert step.callee is not None
    server = step.callee.place
    wanted = step.callee.name
    if wanted not in tools:
        advice = clip(suggest(wanted, tools), 500)
        raise CodeError(
            "code_missing", f"The MCP server {server!r} has no tool {wanted!r}. {advice}"
        )
    tool = tools[wanted]
    if step.kind == "task" and tool.problem:
        raise CodeError(
            "code_changed",
            f"The tool {wanted!r} of the MCP server {server!r} cannot be used: {tool.problem}.",
        )
    return tool


def _put_in_place(plan: Plan, template: Step, tools: list[ServerTool]) -> None:
    """Replaces an unlisted step in the plan with a step for each of its tools."""
    assert template.callee is not None
    if template.callee.name and tools:
        plan.steps[template.name] = _listed(template, template.name, tools[0])
        return
    agent = _agent_of(template)
    prompting = plan.steps[agent].prompting
    assert prompting is not None
    del plan.steps[template.name]
    prompting.tools.remove(template.name)
    reserved = {f"{agent}.{name}" for name in prompting.own_tools}
    # Tools whose names every provider accepts go first, so that they keep those names.
    for tool in sorted(tools, key=lambda tool: tool_name(tool.name) != tool.name):
        prefixed = f"{template.callee.place}_{tool.name}"
        for wanted in (tool.name, prefixed, f"{prefixed[:50]}_{digest(prefixed)[:8]}"):
            name = f"{agent}.{tool_name(wanted)}"
            # A server must not be able to replace another tool.
            if name not in plan.steps and name not in reserved:
                plan.steps[name] = _listed(template, name, tool)
                prompting.tools.append(name)
                break


def _require_parameters(step: Step, tools: Collection[ServerTool]) -> None:
    """Checks that the tools take the parameters that a step's `bind` and `targets` name.

    A misspelt name would leave the real parameter to the model, or unguarded.
    """
    assert step.calling is not None
    described = [tool.takes for tool in tools if "properties" in tool.takes]
    known = {name for takes in described for name in takes["properties"]}
    unknown = sorted(step.calling.bind.keys() - known)
    if tools and unknown:
        advice = suggest(unknown[0], known)
        problem = f"`bind` names {unknown[0]!r}, which {step.name} does not take. {advice}"
        raise CodeError("code_changed", problem)
    for path in step.calling.targets or ():
        problems = [why_no_target(path, takes) for takes in described]
        if problems and all(problems):
            raise CodeError("code_changed", f"For {step.name}, {problems[0]}")


def _listed(template: Step, name: str, tool: ServerTool) -> Step:
    """The step that calls one listed tool, with the options of its unlisted `template`."""
    step = template.model_copy(update={"name": name}, deep=True)
    calling = step.calling
    assert calling
    assert step.callee
    step.callee.name = tool.name
    step.callee.listed = True
    calling.activity = f"{step.callee.place}.{tool.name}"
    calling.parameters = tool.input_schema
    # Of a whole server's tools, only some may take the parameters in `bind` and `targets`.
    takes = tool.takes.get("properties", {})
    calling.bind = {name: source for name, source in calling.bind.items() if name in takes}
    if calling.targets and takes:
        targets = [path for path in calling.targets if path.partition(".")[0] in takes]
        default: list[str] | None = None if calling.effect != "none" else []
        calling.targets = targets or default
    said = f"says of it: {encode(clip(tool.description, _DESCRIPTION_CHARACTERS))}"
    if step.kind == "tool" and step.tool_name != tool.name:
        said = f"calls it {encode(tool.name)}, and {said}"
    calling.description = f"Its server {said}"
    return step
