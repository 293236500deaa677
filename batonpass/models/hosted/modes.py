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
_CLAUDES_NAMES = "[a-zA-Z0-9_.-]{1,64}"


def parameters_for(
    model: Model, request: Request, settings: Any, wanted: str | None
) -> ModelRequestParameters:
    """In the first mode that can carry this schema beside these tools.

    Raises `UserError` if none can.
    """
    # Ollama ignores `tool_choice`, so only there are spent tools taken away.
    declared = request.tools or (() if model.system == "ollama" else request.spent_tools)
    tools = [_tool(tool.name, tool.description, tool.parameters) for tool in declared]
    plain = ModelRequestParameters(function_tools=tools)
    if request.schema is None:
        return plain
    if wanted not in (None, *MODES):
        raise UserError(f"`output_mode` is {wanted!r}. Use one of {', '.join(MODES)}.")
    schema = schemas.all_required(request.schema)
    output = replace(
        plain,
        output_object=OutputObjectDefinition(
            json_schema=schema, name=request.name, strict=_strict(schema)
        ),
    )
    name = "final_result" + "_" * any(tool.name == "final_result" for tool in tools)
    final = replace(_tool(name, "Give your final answer.", schema), kind="output")
    # Ollama holds the answer to the schema, but never shows it to the model.
    template = model.profile.get("prompted_output_template") if model.system == "ollama" else None
    offers = {
        "native": replace(output, output_mode="native", prompted_output_template=template),
        "tool": replace(
            output,
            output_mode="tool" if wanted else "auto",
            output_tools=[final],
            allow_text_output=False,
        ),
        "prompted": replace(output, output_mode="prompted"),
    }
    usable = (mode for mode in MODES[:2] if _carries(model, settings, mode, offers[mode]))
    chosen = offers[wanted or next(usable, "prompted")]
    model.prepare_request(settings, chosen)
    return chosen


def why_refused(model: Model, tool: ToolSpec) -> str | None:
    if model.system == "anthropic" or "claude" in model.model_name:
        for name in tool.parameters.get("properties", {}):
            if not re.fullmatch(_CLAUDES_NAMES, name):
                return f"its parameter {name!r} does not match {_CLAUDES_NAMES}"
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
    """None leaves it to Pydantic AI, which would take an `Any` for something that strict mode
    allows.
    """
    return False if schemas.is_open(schema) else None


def _tool(name: str, description: str, schema: dict[str, Json]) -> ToolDefinition:
    return ToolDefinition(
        name=name, description=description, parameters_json_schema=schema, strict=_strict(schema)
    )


def _carries(model: Model, settings: Any, mode: str, offer: ModelRequestParameters) -> bool:
    assert offer.output_object is not None
    schema, profile = offer.output_object.json_schema, dict(model.profile)
    if mode == "native":
        apart = (
            model.system in ("groq", "ollama")
            or profile.get("google_supports_tool_combination") is False
        )
        if offer.function_tools and apart:
            return False
        if profile.get("anthropic_enforces_strict_schema_limits") and schemas.is_recursive(schema):
            return False
    try:
        with warnings.catch_warnings(action="ignore"):
            _, prepared = model.prepare_request(settings, offer)
    except (UserError, ModelRequestRejectedError, ValueError):
        # The last is from Anthropic's SDK, for an `Any`.
        return False
    # "auto" comes to another mode where a model that thinks cannot be made to call a tool.
    strict = prepared.output_object and prepared.output_object.strict
    return prepared.output_mode == mode and not (strict and schemas.is_open(schema))
