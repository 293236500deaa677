"""What a Task or a tool calls, and with which arguments."""

import inspect
import re
from typing import Any

from pydantic import PydanticUserError

from batonpass.errors import MachineError, suggest
from batonpass.machine import states
from batonpass.machine.callees import Mcp, Remote
from batonpass.machine.compile.catalogue import register
from batonpass.machine.compile.names import activity_name, arguments_model
from batonpass.machine.compile.scope import Scope, seconds
from batonpass.machine.compile.targets import why_no_target
from batonpass.machine.compile.typecheck import fits, label, model_fields, signature
from batonpass.machine.compile.workflows import as_function, callee_of
from batonpass.machine.states import Task, Tool
from batonpass.protocol.plan import AGAIN, REJECTED, USER, Callee, Calling, Function, Source, Step
from batonpass.protocol.values import digest

_UNCOUNTED_ARGUMENTS = 10
_MAX_TOOL_NAME = 64


def function_of(state: Task | Tool) -> states.Function | None:
    """None where Python does not know the parameters."""
    if isinstance(state.activity, Remote | Mcp):
        return None
    return (
        as_function(state.activity, as_tool=isinstance(state, Tool))
        if isinstance(state.activity, type)
        else state.activity
    )


def returns(state: Task | Tool) -> Any:
    function = function_of(state)
    return (
        signature(function).return_annotation
        if function
        else getattr(state.activity, "returns", Any)
    )


def tool_name(name: str) -> str:
    """One that every provider takes.

    Where that loses letters, a digest keeps it apart from other names.
    """
    plain = re.sub(r"[^\w-]", "_", name, flags=re.ASCII)
    if not re.match(r"[A-Za-z_]", plain):
        plain = f"_{plain}"
    if name.isascii() and len(plain) <= _MAX_TOOL_NAME:
        return plain
    start = re.sub(r"_+", "_", plain).strip("_-0123456789") or "tool"
    return f"{start[: _MAX_TOOL_NAME - 9]}_{digest(name)[:8]}"


def short_name(tool: Tool) -> str:
    if isinstance(called := tool.activity, Mcp):
        return tool_name(called.tool) if called.tool else f"{called.name}.*"
    function = function_of(tool)
    return tool_name(
        (activity_name(function) if function else getattr(called, "name", "")).rpartition(".")[2]
    )


def _targets(state: Task | Tool, schema: dict[str, Any]) -> list[str] | None:
    if state.targets is None:
        return None if isinstance(state, Tool) and state.effect != "none" else []
    if isinstance(state, Task) and isinstance(state.activity, Remote):
        schema = {
            "properties": {
                f"argument_{number}": {} for number in range(1, _most_arguments(state) + 1)
            }
        }
    for path in state.targets:
        if problem := why_no_target(path, schema):
            raise MachineError(problem)
    return list(dict.fromkeys(state.targets))


def _most_arguments(task: Task) -> int:
    if task.args is None:
        return len(task.sees)
    returned = signature(task.args).return_annotation
    if returned is Any or returned is tuple:
        return _UNCOUNTED_ARGUMENTS
    return len(returned.__args__) if getattr(returned, "__origin__", None) is tuple else 1


class CallCompiler(Scope):
    def call(self, state: Task | Tool) -> Step:
        function, callee = function_of(state), self._callee(state)
        parameters, schema = self._parameters(state, function)
        first = next(iter(parameters.values()), None if function else Any)
        if function and isinstance(state, Task) and state.sees and not state.args:
            self.first_argument = state.sees[0]
        if state.effect == "none" and (state.once or state.lookup):
            raise MachineError('`once` and `lookup` guard an effect, but this has `effect="none"`.')
        if callee and callee.kind == "pipeline" and (state.once or state.lookup):
            raise MachineError(
                "a child pipeline guards its own effects, so it takes no `once` or `lookup`."
            )
        if callee and state.local:
            raise MachineError("only a function can be `local`.")
        if state.local and state.effect != "none":
            raise MachineError(
                'what is `local` may be run again after it has finished, so it needs `effect="none"`.'
            )
        if (
            function
            and state.lookup
            and list(signature(state.lookup).parameters) != list(parameters)
        ):
            raise MachineError(
                f"`lookup` must take the activity's parameters: {', '.join(parameters)}."
            )
        about = inspect.getdoc(function) if function else getattr(state.activity, "description", "")
        calling = Calling(
            activity=self.catalogue.activity(function)
            if function
            else f"{callee and callee.place}.{callee and callee.name}",
            description=(about or "") if isinstance(state, Tool) else "",
            parameters=schema,
            args=self._arguments(state, function) if isinstance(state, Task) else None,
            effect=state.effect,
            once=self.rule(state.once, first, parameters) if state.once else None,
            lookup=self.catalogue.activity(state.lookup) if state.lookup else None,
            service=state.service,
            precondition=self.guard(state.precondition, first, parameters)
            if state.precondition
            else None,
            callee=callee,
            targets=_targets(state, schema),
            outside=state.outside,
        )
        if isinstance(state, Tool):
            is_known = bool(function or getattr(state.activity, "takes", None))
            calling.bind = self._bindings(state, parameters if is_known else None)
        kind, rejected = ("task", REJECTED) if isinstance(state, Task) else ("tool", AGAIN)
        step = Step(
            name=self.name, kind=kind, calling=calling, attempts=state.attempts, local=state.local
        )
        step.approve = self.gate(
            state.approve, first, parameters, confident=False, rejected=rejected
        )
        step.output, step.needs = self.catalogue.shape(returns(state)), self.needs
        unbounded = callee and callee.kind == "workflow" and state.timeout is states.UNSAID_TIMEOUT
        step.timeout = None if unbounded else seconds(state.timeout)
        return step

    def _bindings(self, tool: Tool, parameters: dict[str, Any] | None) -> dict[str, Source]:
        """`parameters` is None where only a server knows them."""
        bindings = {}
        for name, path in tool.bind.items():
            source = Source(root=USER) if path == "user" else self.source(path)
            bindings[name] = source
            if parameters is None:
                continue
            if name not in parameters:
                raise MachineError(
                    f"`bind` names {name!r}, which is no parameter. {suggest(name, parameters)}"
                )
            kind = str if source.root == USER else self.source_type(source)
            if not fits(kind, parameters[name]):
                raise MachineError(
                    f"`{name}` wants {label(parameters[name])}, but {path!r} gives {label(kind)}."
                )
        if tool.approve and (
            fixed := {path.partition(".")[0] for path in tool.approve.editable or ()}
            & bindings.keys()
        ):
            raise MachineError(f"`{min(fixed)}` is bound, so it cannot be `editable`.")
        return bindings

    def _callee(self, state: Task | Tool) -> Callee | None:
        match called := state.activity:
            case Remote():
                return Callee(kind="remote", name=called.name, place=called.task_queue)
            case Mcp() if isinstance(state, Task) and not called.tool:
                raise MachineError(f'a Task calls one tool, such as {called.name}["name"].')
            case Mcp():
                return Callee(
                    kind="mcp",
                    name=called.tool,
                    place=register(self.catalogue.servers, called.name, called),
                )
            case type():
                register(self.catalogue.workflows, (callee := callee_of(called)).name, called)
                return callee
        return None

    def _parameters(
        self, state: Task | Tool, function: states.Function | None
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """Their types by name, and their schema."""
        if function:
            try:
                schema = arguments_model(function).model_json_schema()
            except PydanticUserError:
                raise MachineError(
                    f"a parameter of {function.__qualname__} cannot be written as JSON. Make the activity "
                    "a method, and hand clients to its class."
                ) from None
            return {
                name: item.annotation for name, item in signature(function).parameters.items()
            }, schema
        if isinstance(state, Tool) and (takes := getattr(state.activity, "takes", None)):
            return model_fields(takes), takes.model_json_schema()
        # Only the server knows its tool's arguments, so any name that is not a state's is taken for
        # one.
        rules = state.once, state.precondition, state.approve and state.approve.when
        named = [name for rule in filter(None, rules) for name in signature(rule).parameters]
        by_name = isinstance(state, Tool) or isinstance(state.activity, Mcp)
        return {name: Any for name in named if by_name and name not in (*self.scope, "calls")}, {
            "type": "object"
        }

    def _arguments(self, task: Task, activity: states.Function | None) -> Function | None:
        if task.args:
            function = self.function(task.args, None, {}, has_subject=False)
            returned = signature(task.args).return_annotation
            if returned is Any or returned is tuple:
                return function
            several = getattr(returned, "__origin__", None) is tuple
            given = [
                (task.args.__name__, kind)
                for kind in (returned.__args__ if several else [returned])
            ]
        else:
            function = None
            given = [(path, self.source_type(self.source(path))) for path in task.sees]
        if activity is None:
            if isinstance(task.activity, Mcp) and (
                len(given) > 1 or not all(fits(kind, dict) for _, kind in given)
            ):
                raise MachineError("an MCP tool takes one object, whose fields are its arguments.")
            return function
        wanted = list(signature(activity).parameters.values())
        required = sum(
            field.is_required() for field in arguments_model(activity).model_fields.values()
        )
        takes = f"{activity.__qualname__}({', '.join(parameter.name for parameter in wanted)})"
        if not required <= len(given) <= len(wanted):
            raise MachineError(
                f"{takes} does not take the {len(given)} argument(s) that it is given."
            )
        for (origin, kind), parameter in zip(given, wanted, strict=False):
            if not fits(kind, parameter.annotation):
                raise MachineError(
                    f"{takes} wants {label(parameter.annotation)} as `{parameter.name}`, "
                    f"but {origin!r} gives {label(kind)}."
                )
        return function
