"""Presents a workflow class as a function, so that it is checked as any activity is."""

import inspect
from functools import cache
from types import SimpleNamespace
from typing import Any

from pydantic import create_model
from pydantic.json_schema import SkipJsonSchema

from batonpass.errors import MachineError
from batonpass.machine.compile.typecheck import model_fields, signature
from batonpass.machine.states import Function
from batonpass.protocol.plan import Callee


def callee_of(workflow: type) -> Callee:
    definition = vars(workflow).get("__temporal_workflow_definition")
    if definition is None:
        raise MachineError(f"{workflow.__name__} is a class, so it needs `@workflow.defn`.")
    return Callee(
        kind="pipeline" if hasattr(workflow, "machine") else "workflow", name=definition.name
    )


@cache
def as_function(workflow: Any, *, as_tool: bool) -> Function:
    """A stub with a workflow's parameters, result and docstring. It is never called.

    A pipeline takes its input whole from a Task, and field by field from a model.
    """

    def function() -> None: ...

    stub: Any = function
    callee = callee_of(workflow)
    if callee.kind == "workflow":
        shape = signature(vars(workflow)["__temporal_workflow_definition"].run_fn)
    else:
        model = workflow.machine.input
        if "user" in model.model_fields:  # A child has its parent's user, so no caller gives one.
            model = create_model(model.__name__, __base__=model, user=(SkipJsonSchema[str], ""))
        types = model_fields(model) if as_tool else {"input": model}
        parameters = [
            inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD, annotation=kind)
            for name, kind in types.items()
            if name.isidentifier()
        ]
        shape = inspect.Signature(parameters, return_annotation=workflow.machine.output)
        stub.arguments_model = model if as_tool else None
    stub.__signature__ = shape
    stub.__qualname__ = workflow.__name__
    stub.__doc__ = workflow.__doc__
    annotations = {name: parameter.annotation for name, parameter in shape.parameters.items()}
    stub.__annotations__ = annotations | {"return": shape.return_annotation}
    prefix = f"{callee.kind} tool" if as_tool else callee.kind
    stub.__temporal_activity_definition = SimpleNamespace(name=f"{prefix}.{callee.name}")
    return function
