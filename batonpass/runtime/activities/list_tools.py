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

_DESCRIPTION = 2000
Offered = Mapping[str | None, Mapping[str, ServerTool]]  # By server, and by name.


class LeftOut(NamedTuple):
    agent: str
    tool: str
    problem: str
    was_named: bool  # By the pipeline, as against one of all its server's tools.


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
    plan, left_out = Plan.model_validate(planned.data()), []
    named = {
        (s.name.partition(".")[0], s.callee.place, s.callee.name)
        for s in planned.unlisted
        if s.callee
    }
    for step in planned.unlisted:
        assert step.callee is not None
        server, agent = step.callee.place, step.name.partition(".")[0]
        tools = (
            [_named(step, offered[server])] if step.callee.name else list(offered[server].values())
        )
        _require_parameters(step, [tool for tool in tools if not tool.problem])
        if not step.callee.name:
            tools = [tool for tool in tools if (agent, server, tool.name) not in named]
        left_out += [
            LeftOut(agent, t.name, problem, bool(step.callee.name))
            for t in tools
            if (problem := t.problem)
        ]
        _put_in_place(plan, step, [tool for tool in tools if not tool.problem])
    if size(plan.data()) > MAX_PLAN_BYTES:
        problem = f"The MCP servers' tools take over {MAX_PLAN_BYTES:,} bytes. Name those that each agent needs."
        raise CodeError("too_large", problem)
    return plan, left_out


def _named(step: Step, tools: Mapping[str, ServerTool]) -> ServerTool:
    assert step.callee is not None
    server, wanted = step.callee.place, step.callee.name
    if wanted not in tools:
        advice = clip(suggest(wanted, tools), 500)
        raise CodeError(
            "code_missing", f"The MCP server {server!r} has no tool {wanted!r}. {advice}"
        )
    if step.kind == "task" and (problem := tools[wanted].problem):
        raise CodeError(
            "code_changed",
            f"The tool {wanted!r} of the MCP server {server!r} cannot be used: {problem}.",
        )
    return tools[wanted]


def _put_in_place(plan: Plan, template: Step, tools: list[ServerTool]) -> None:
    assert template.callee is not None
    if template.callee.name and tools:
        plan.steps[template.name] = _listed(template, template.name, tools[0])
        return
    agent = template.name.partition(".")[0]
    prompting = plan.steps[agent].prompting
    assert prompting is not None
    del plan.steps[template.name]
    prompting.tools.remove(template.name)
    reserved = {f"{agent}.{name}" for name in prompting.own_tools}
    # A name that every provider takes goes to the tool whose own name it is.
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
    """A misspelt name would leave the real parameter to the model, or unguarded."""
    assert step.calling is not None
    described = [tool.takes for tool in tools if "properties" in tool.takes]
    known = {name for takes in described for name in takes["properties"]}
    if tools and (unknown := sorted(step.calling.bind.keys() - known)):
        problem = f"`bind` names {unknown[0]!r}, which {step.name} does not take. {suggest(unknown[0], known)}"
        raise CodeError("code_changed", problem)
    for path in step.calling.targets or ():
        problems = [why_no_target(path, takes) for takes in described]
        if problems and all(problems):
            raise CodeError("code_changed", f"For {step.name}, {problems[0]}")


def _listed(template: Step, name: str, tool: ServerTool) -> Step:
    step = template.model_copy(update={"name": name}, deep=True)
    assert step.calling
    assert step.callee
    step.callee.name, step.callee.listed = tool.name, True
    step.calling.activity, step.calling.parameters = (
        f"{step.callee.place}.{tool.name}",
        tool.input_schema,
    )
    takes = tool.takes.get("properties", {})
    step.calling.bind = {
        name: source for name, source in step.calling.bind.items() if name in takes
    }
    # Of a whole server's tools, only some may have them.
    if (named := step.calling.targets) and takes:
        usual: list[str] | None = None if step.calling.effect != "none" else []
        step.calling.targets = [path for path in named if path.partition(".")[0] in takes] or usual
    said = f"says of it: {encode(clip(tool.description, _DESCRIPTION))}"
    if step.kind == "tool" and step.tool_name != tool.name:
        said = f"calls it {encode(tool.name)}, and {said}"
    step.calling.description = f"Its server {said}"
    return step
