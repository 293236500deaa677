"""How a model is asked for structured output: natively, through a tool, or in the prompt."""

import re
import warnings
from dataclasses import replace
from typing import Any

from pydantic_ai.exceptions import ModelRequestRejectedError, UserError
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.output import OutputObjectDefinition
from pydantic_ai.tools import ToolDefinition

from batonpass.models import schemas
from batonpass.models.base import Request, ToolSpec
from batonpass.protocol.values import Json, clip

MODES = ("native", "tool", "prompted")
_CLAUDE_PARAMETER_NAME = "[a-zA-Z0-9_.-]{1,64}"


def parameters_for(
    model: Model, request: Request, settings: Any, wanted: str | None
) -> ModelRequestParameters:
    """A request's parameters, in the `wanted` mode or else the first that the model supports.

    Raises `UserError` if no mode can carry this schema beside these tools.
    """
    declared = request.tools
    # Spent tools stay declared, and `tool_choice` forbids them. Ollama ignores that setting.
    if not declared and model.system != "ollama":
        declared = request.spent_tools
    tools = [_tool(tool.name, tool.description, tool.parameters) for tool in declared]
    plain = ModelRequestParameters(function_tools=tools)
    if request.schema is None:
        return plain
    if wanted not in (None, *MODES):
        raise UserError(f"`output_mode` is {wanted!r}. Use one of {', '.join(MODES)}.")
    schema = schemas.all_required(request.schema)
    definition = OutputObjectDefinition(
        json_schema=schema, name=request.name, strict=_strict(schema)
    )
    output = replace(plain, output_object=definition)
    # Ollama holds the answer to the schema, but never shows it to the model.
    template = model.profile.get("prompted_output_template") if model.system == "ollama" else None
    by_mode = {
        "native": replace(output, output_mode="native", prompted_output_template=template),
        "tool": replace(
            output,
            output_mode="tool" if wanted else "auto",
            output_tools=[_answer_tool(schema, tools)],
            allow_text_output=False,
        ),
        "prompted": replace(output, output_mode="prompted"),
    }
    mode = wanted or _first_supported(model, settings, by_mode)
    model.prepare_request(settings, by_mode[mode])  # Raises if the model cannot take it.
    return by_mode[mode]


def _answer_tool(schema: dict[str, Json], others: list[ToolDefinition]) -> ToolDefinition:
    name = "final_result"
    if any(tool.name == name for tool in others):
        name += "_"
    return replace(_tool(name, "Give your final answer.", schema), kind="output")


def _first_supported(
    model: Model, settings: Any, by_mode: dict[str, ModelRequestParameters]
) -> str:
    for mode in ("native", "tool"):
        if _supports(model, settings, mode, by_mode[mode]):
            return mode
    return "prompted"


def why_refused(model: Model, tool: ToolSpec) -> str | None:
    """Why a model's provider would refuse a tool, or None if it would not."""
    if model.system == "anthropic" or "claude" in model.model_name:
        for name in tool.parameters.get("properties", {}):
            if not re.fullmatch(_CLAUDE_PARAMETER_NAME, name):
                return f"its parameter {name!r} does not match {_CLAUDE_PARAMETER_NAME}"
    alone = ModelRequestParameters(
        function_tools=[_tool(tool.name, tool.description, tool.parameters)]
    )
    try:
        with warnings.catch_warnings(action="ignore"):
            model.customize_request_parameters(alone)
    except Exception as error:  # Each provider's rewriting of a schema fails in its own way.
        return clip(str(error) or type(error).__name__, 300)
    return None


def _strict(schema: dict[str, Json]) -> bool | None:
    """False for a schema that strict mode cannot carry, or None to let Pydantic AI decide.

    Left to itself, Pydantic AI would take an `Any` for something that strict mode allows.
    """
    return False if schemas.is_open(schema) else None


def _tool(name: str, description: str, schema: dict[str, Json]) -> ToolDefinition:
    return ToolDefinition(
        name=name, description=description, parameters_json_schema=schema, strict=_strict(schema)
    )


def _supports(model: Model, settings: Any, mode: str, parameters: ModelRequestParameters) -> bool:
    assert parameters.output_object is not None
    schema = parameters.output_object.json_schema
    profile = dict(model.profile)
    if mode == "native":
        excludes_tools = (
            model.system in ("groq", "ollama")
            or profile.get("google_supports_tool_combination") is False
        )
        if parameters.function_tools and excludes_tools:
            return False
        if profile.get("anthropic_enforces_strict_schema_limits") and schemas.is_recursive(schema):
            return False
    try:
        with warnings.catch_warnings(action="ignore"):
            _, prepared = model.prepare_request(settings, parameters)
    except (UserError, ModelRequestRejectedError, ValueError):
        # Anthropic's SDK raises `ValueError` for an `Any`.
        return False
    # "auto" resolves to another mode if a model that thinks cannot be made to call a tool.
    if prepared.output_mode != mode:
        return False
    strict = prepared.output_object and prepared.output_object.strict
    return not (strict and schemas.is_open(schema))
