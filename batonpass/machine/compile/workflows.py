"""A workflow class as a function with the same parameters and result, so that it is checked as any
activity is.
"""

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
    if (definition := vars(workflow).get("__temporal_workflow_definition")) is None:
        raise MachineError(f"{workflow.__name__} is a class, so it needs `@workflow.defn`.")
    return Callee(
        kind="pipeline" if hasattr(workflow, "machine") else "workflow", name=definition.name
    )


@cache
def as_function(workflow: Any, *, as_tool: bool) -> Function:
    """A pipeline takes its input whole from a Task, and field by field from a model."""

    def function() -> None: ...

    made: Any = function
    callee = callee_of(workflow)
    if callee.kind == "workflow":
        shape = signature(vars(workflow)["__temporal_workflow_definition"].run_fn)
    else:
        given = workflow.machine.input
        if "user" in given.model_fields:  # It inherits that.
            given = create_model(given.__name__, __base__=given, user=(SkipJsonSchema[str], ""))
        taken = model_fields(given) if as_tool else {"input": given}
        parameters = [
            inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD, annotation=kind)
            for name, kind in taken.items()
            if name.isidentifier()
        ]
        shape = inspect.Signature(parameters, return_annotation=workflow.machine.output)
        made.arguments_model = given if as_tool else None
    made.__signature__, made.__qualname__, made.__doc__ = shape, workflow.__name__, workflow.__doc__
    made.__annotations__ = {name: p.annotation for name, p in shape.parameters.items()} | {
        "return": shape.return_annotation
    }
    made.__temporal_activity_definition = SimpleNamespace(
        name=f"{callee.kind}{' tool' * as_tool}.{callee.name}"
    )
    return function
