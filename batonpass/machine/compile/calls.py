"""Compiles what a Task or a tool calls, and with which arguments."""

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

_UNCOUNTED_ARGUMENTS = 10  # Assumed when the annotation of `args` does not say how many.
_MAX_TOOL_NAME = 64


def function_of(state: Task | Tool) -> states.Function | None:
    """The function that is called, or None for a `Remote` or an MCP tool, which have none."""
    if isinstance(state.activity, Remote | Mcp):
        return None
    if isinstance(state.activity, type):
        return as_function(state.activity, as_tool=isinstance(state, Tool))
    return state.activity


def return_type(state: Task | Tool) -> Any:
    if function := function_of(state):
        return signature(function).return_annotation
    return getattr(state.activity, "returns", Any)


def tool_name(name: str) -> str:
    """A form of a tool's name that every provider accepts.

    If letters are lost on the way, a digest is added to keep it apart from other names.
    """
    plain = re.sub(r"[^\w-]", "_", name, flags=re.ASCII)
    if not re.match(r"[A-Za-z_]", plain):
        plain = f"_{plain}"
    if name.isascii() and len(plain) <= _MAX_TOOL_NAME:
        return plain
    start = re.sub(r"_+", "_", plain).strip("_-0123456789") or "tool"
    return f"{start[: _MAX_TOOL_NAME - 9]}_{digest(name)[:8]}"


def short_name(tool: Tool) -> str:
    """The name by which a model calls a tool, or `server.*` for all of an MCP server's."""
    called = tool.activity
    if isinstance(called, Mcp):
        return tool_name(called.tool) if called.tool else f"{called.name}.*"
    function = function_of(tool)
    full_name = activity_name(function) if function else getattr(called, "name", "")
    return tool_name(full_name.rpartition(".")[2])


def _targets(state: Task | Tool, schema: dict[str, Any]) -> list[str] | None:
    """A call's targets. None stands for whichever arguments are mail addresses or URLs."""
    if state.targets is None:
        return None if isinstance(state, Tool) and state.effect != "none" else []
    if isinstance(state, Task) and isinstance(state.activity, Remote):
        numbers = range(1, _most_arguments(state) + 1)
        schema = {"properties": {f"argument_{number}": {} for number in numbers}}
    for path in state.targets:
        if problem := why_no_target(path, schema):
            raise MachineError(problem)
    return list(dict.fromkeys(state.targets))


def _most_arguments(task: Task) -> int:
    if task.args is None:
        return len(task.sees)
    types = _types_returned(task.args)
    return _UNCOUNTED_ARGUMENTS if types is None else len(types)


def _types_returned(args: states.Function) -> list[Any] | None:
    """The type of each argument that an `args` function makes, or None if it does not say."""
    returned = signature(args).return_annotation
    if returned is Any or returned is tuple:
        return None
    if getattr(returned, "__origin__", None) is tuple:
        return list(returned.__args__)
    return [returned]


def _check_options(state: Task | Tool, callee: Callee | None) -> None:
    guards_effect = state.once or state.lookup
    if guards_effect and state.effect == "none":
        raise MachineError('`once` and `lookup` guard an effect, but this has `effect="none"`.')
    if guards_effect and callee and callee.kind == "pipeline":
        raise MachineError(
            "a child pipeline guards its own effects, so it takes no `once` or `lookup`."
        )
    if state.local and callee:
        raise MachineError("only a function can be `local`.")
    if state.local and state.effect != "none":
        raise MachineError(
            'what is `local` may be run again after it has finished, so it needs `effect="none"`.'
        )


def _check_lookup(lookup: states.Function, parameters: dict[str, Any]) -> None:
    if list(signature(lookup).parameters) != list(parameters):
        raise MachineError(
            f"`lookup` must take the activity's parameters: {', '.join(parameters)}."
        )


def _check_arguments(activity: states.Function, given: list[tuple[str, Any]]) -> None:
    """Checks a Task's arguments, each given as where it comes from and its type."""
    wanted = list(signature(activity).parameters.values())
    required = sum(field.is_required() for field in arguments_model(activity).model_fields.values())
    takes = f"{activity.__qualname__}({', '.join(parameter.name for parameter in wanted)})"
    if not required <= len(given) <= len(wanted):
        raise MachineError(f"{takes} does not take the {len(given)} argument(s) that it is given.")
    for (origin, kind), parameter in zip(given, wanted, strict=False):
        if not fits(kind, parameter.annotation):
            raise MachineError(
                f"{takes} wants {label(parameter.annotation)} as `{parameter.name}`, "
                f"but {origin!r} gives {label(kind)}."
            )


def _description(state: Task | Tool, function: states.Function | None) -> str:
    """What a model is told that a tool does."""
    if not isinstance(state, Tool):
        return ""
    text = inspect.getdoc(function) if function else getattr(state.activity, "description", "")
    return text or ""


class CallCompiler(Scope):
    def call(self, state: Task | Tool) -> Step:
        function = function_of(state)
        callee = self._callee(state)
        parameters, schema = self._parameters(state, function)
        # The subject of `once`, `precondition` and `approve` is the first argument.
        subject = next(iter(parameters.values()), None if function else Any)
        if function and isinstance(state, Task) and state.sees and not state.args:
            self.first_argument = state.sees[0]
        _check_options(state, callee)
        if function and state.lookup:
            _check_lookup(state.lookup, parameters)
        calling = Calling(
            activity=self._activity_name(function, callee),
            description=_description(state, function),
            parameters=schema,
            args=self._arguments(state, function) if isinstance(state, Task) else None,
            effect=state.effect,
            once=self.rule(state.once, subject, parameters) if state.once else None,
            lookup=self.catalogue.activity(state.lookup) if state.lookup else None,
            service=state.service,
            precondition=(
                self.guard(state.precondition, subject, parameters) if state.precondition else None
            ),
            callee=callee,
            targets=_targets(state, schema),
            outside=state.outside,
        )
        if isinstance(state, Tool):
            knows_parameters = bool(function or getattr(state.activity, "takes", None))
            calling.bind = self._bindings(state, parameters if knows_parameters else None)
        is_task = isinstance(state, Task)
        step = Step(
            name=self.name,
            kind="task" if is_task else "tool",
            calling=calling,
            attempts=state.attempts,
            local=state.local,
        )
        rejected = REJECTED if is_task else AGAIN
        step.approve = self.review_rule(
            state.approve, subject, parameters, has_confidence=False, rejected=rejected
        )
        step.output = self.catalogue.shape(return_type(state))
        step.needs = self.needs
        # A workflow has no time limit unless the user gives one.
        unbounded = callee and callee.kind == "workflow" and state.timeout is states.DEFAULT_TIMEOUT
        step.timeout = None if unbounded else seconds(state.timeout)
        return step

    def _activity_name(self, function: states.Function | None, callee: Callee | None) -> str:
        if function:
            return self.catalogue.activity(function)
        assert callee is not None
        return f"{callee.place}.{callee.name}"

    def _bindings(self, tool: Tool, parameters: dict[str, Any] | None) -> dict[str, Source]:
        """Compiles a tool's `bind`. `parameters` is None if only a server knows them."""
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
        if tool.approve and tool.approve.editable:
            editable = {path.partition(".")[0] for path in tool.approve.editable}
            if both := editable & bindings.keys():
                raise MachineError(f"`{min(both)}` is bound, so it cannot be `editable`.")
        return bindings

    def _callee(self, state: Task | Tool) -> Callee | None:
        """What is called, or None for a plain function."""
        called = state.activity
        match called:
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
                callee = callee_of(called)
                register(self.catalogue.workflows, callee.name, called)
                return callee
        return None

    def _parameters(
        self, state: Task | Tool, function: states.Function | None
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """The types of the callee's parameters by name, and their JSON schema."""
        if function:
            try:
                schema = arguments_model(function).model_json_schema()
            except PydanticUserError:
                raise MachineError(
                    f"a parameter of {function.__qualname__} cannot be written as JSON. "
                    "Make the activity a method, and hand clients to its class."
                ) from None
            parameters = signature(function).parameters
            return {name: parameter.annotation for name, parameter in parameters.items()}, schema
        takes = getattr(state.activity, "takes", None)
        if isinstance(state, Tool) and takes:
            return model_fields(takes), takes.model_json_schema()
        return self._guessed_parameters(state), {"type": "object"}

    def _guessed_parameters(self, state: Task | Tool) -> dict[str, Any]:
        """The parameters of a callee that only its server knows.

        Any name that the call's rules ask for, and that means nothing else, is taken for one.
        """
        when = state.approve.when if state.approve else None
        rules = [rule for rule in (state.once, state.precondition, when) if rule]
        names = [name for rule in rules for name in signature(rule).parameters]
        takes_names = isinstance(state, Tool) or isinstance(state.activity, Mcp)
        if not takes_names:
            return {}
        return {name: Any for name in names if name not in self.types and name != "calls"}

    def _arguments(self, task: Task, activity: states.Function | None) -> Function | None:
        """Checks that a Task's arguments fit its callee. Returns its `args` function, if any."""
        if task.args:
            function = self.function(task.args, None, {}, has_subject=False)
            types = _types_returned(task.args)
            if types is None:
                return function
            given = [(task.args.__name__, kind) for kind in types]
        else:
            function = None
            given = [(path, self.source_type(self.source(path))) for path in task.sees]
        if activity is not None:
            _check_arguments(activity, given)
        elif isinstance(task.activity, Mcp):
            is_one_object = len(given) <= 1 and all(fits(kind, dict) for _, kind in given)
            if not is_one_object:
                raise MachineError("an MCP tool takes one object, whose fields are its arguments.")
        return function
