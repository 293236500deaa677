"""The activity that asks MCP servers for their tools, which a run then keeps in its plan."""

from collections.abc import Collection
from typing import Any

from batonpass.errors import suggest
from batonpass.machine.compile.calls import tool_name
from batonpass.machine.compile.targets import why_no_target
from batonpass.machine.definition import MAX_PLAN_BYTES
from batonpass.protocol.outcomes import Listed
from batonpass.protocol.plan import Plan, Step
from batonpass.protocol.values import clip, encode, printable, size, unfit
from batonpass.runtime.activities.code import CodeError
from batonpass.runtime.activities.context import StepContext
from batonpass.runtime.activities.services import Services

_DESCRIPTION = 2000


async def list_tools(context: StepContext) -> Listed:
    return Listed(kind="listed", plan=await with_tools_listed(context.services, context.plan))


async def with_tools_listed(services: Services, planned: Plan) -> Plan:
    if not planned.unlisted:
        return planned
    offered: dict[str | None, dict[str, Any]] = {}
    for step in planned.unlisted:
        if step.callee and step.callee.place not in offered:
            offered[step.callee.place] = await services.servers.tools(step)
    plan = with_tools(planned, offered)
    if problem := unfit(plan.data()) or (
        size(plan.data()) > MAX_PLAN_BYTES and f"they take over {MAX_PLAN_BYTES:,} bytes"
    ):
        raise CodeError("too_large", f"The MCP servers' tools cannot be recorded: {problem}.")
    return plan


def with_tools(planned: Plan, offered: dict[str | None, dict[str, Any]]) -> Plan:
    plan = Plan.model_validate(planned.data())
    named = {(s.name.partition(".")[0], s.callee.place, s.callee.name) for s in planned.unlisted if s.callee}
    for step in planned.unlisted:
        assert step.callee is not None
        server, agent, tools = step.callee.place, step.name.partition(".")[0], offered[step.callee.place]
        if wanted := step.callee.name:
            if wanted not in tools:
                raise CodeError(
                    "code_missing",
                    f"The MCP server {server!r} has no tool {wanted!r}. {clip(suggest(wanted, tools), 500)}",
                )
            _require_parameters(step, [tools[wanted]])
            plan.steps[step.name] = _listed(step, step.name, tools[wanted])
            continue
        del plan.steps[step.name]
        _require_parameters(step, tools.values())
        prompting, added = plan.steps[agent].prompting, []
        reserved = {f"{agent}.{name}" for name in prompting.own_tools} if prompting else set()
        for tool in (tool for name, tool in tools.items() if (agent, server, name) not in named):
            name = f"{agent}.{tool_name(tool.name)}"
            name = f"{agent}.{tool_name(f'{server}_{tool.name}')}" if name in plan.steps or name in reserved else name
            if name not in plan.steps:  # A server must not be able to replace another tool.
                plan.steps[name] = _listed(step, name, tool)
                added.append(name)
        if prompting:
            prompting.tools = [name for name in prompting.tools if name != step.name] + added
    return plan


def _require_parameters(step: Step, tools: Collection[Any]) -> None:
    """A misspelt name would leave the real parameter to the model, or unguarded."""
    assert step.calling is not None
    known = {name for tool in tools for name in tool.input_schema.get("properties", {})}
    for name in sorted(step.calling.bind.keys() - known):
        raise CodeError(
            "code_changed", f"`bind` names {name!r}, which {step.name} does not take. {suggest(name, known)}"
        )
    for path in step.calling.targets or ():
        problems = [why_no_target(path, tool.input_schema) for tool in tools]
        if problems and all(problems):
            raise CodeError("code_changed", f"For {step.name}, {problems[0]}")


def _listed(template: Step, name: str, tool: Any) -> Step:
    step = template.model_copy(update={"name": name}, deep=True)
    assert step.calling
    assert step.callee
    step.callee.name, step.callee.listed = tool.name, True
    step.calling.activity, step.calling.parameters = f"{step.callee.place}.{tool.name}", tool.input_schema
    takes = tool.input_schema.get("properties", {})
    step.calling.bind = {name: source for name, source in step.calling.bind.items() if name in takes}
    if (named := step.calling.targets) and takes:  # Of a whole server's tools, only some may have them.
        usual: list[str] | None = None if step.calling.effect != "none" else []
        step.calling.targets = [path for path in named if path.partition(".")[0] in takes] or usual
    step.calling.description = f"Its server says of it: {encode(printable(clip(tool.description or '', _DESCRIPTION)))}"
    return step
