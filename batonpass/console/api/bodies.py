"""Reading a request's JSON within limits, and holding it to a pipeline's schema."""

import json
from typing import Any, TypeVar

from fastapi import HTTPException, Request
from jsonschema import Draft202012Validator, ValidationError as SchemaError
from pydantic import BaseModel, ConfigDict, ValidationError
from referencing import Registry

from batonpass.console.security import MAX_BODY
from batonpass.errors import InputError
from batonpass.machine.files import FILE
from batonpass.protocol.plan import Shape
from batonpass.protocol.values import MAX_DEPTH, Json, exact_number, misfit, problems, unfit

M = TypeVar("M", bound=BaseModel)


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid")


def takes(schema: dict[str, Json]) -> dict[str, Any]:
    """A route's `openapi_extra`. Bodies are read by hand, so that a stranger's is never read at all."""
    return {"requestBody": {"required": True, "content": {"application/json": {"schema": schema}}}}


async def read_object(request: Request) -> dict[str, Json]:
    content, stated = bytearray(), int(request.headers.get("content-length", 0))
    async for piece in request.stream():
        content += piece
        if max(len(content), stated) > MAX_BODY:
            raise HTTPException(413, f"The body is over the limit of {MAX_BODY:,} bytes.")
    try:
        value = json.loads(content, parse_float=exact_number)
    except RecursionError:
        raise InputError(f"The body is nested deeper than the limit of {MAX_DEPTH} levels.") from None
    except ValueError as error:
        raise HTTPException(400, f"The body is not JSON: {error}") from None
    if problem := unfit(value) if isinstance(value, dict) else "there must be one JSON object":
        raise InputError(f"In the body, {problem}.")
    return dict(value)


async def read_body(request: Request, model: type[M]) -> M:
    try:
        return model.model_validate(await read_object(request))
    except ValidationError as error:
        raise misfit(problems(error)) from None


def misfits(shape: Shape, value: dict[str, Json], spare: str) -> dict[str, str]:
    """What is wrong, by field, as far as a schema can tell. The worker runs the type's own validators."""
    schema = shape.json_schema
    known = schema.get("properties", {})
    value = {name: item for name, item in value.items() if name != spare or name in known}
    # A file may also be given as text, which its schema does not say.
    loose = {
        name: {"type": "object"} if FILE in d.get("properties", {}) else d
        for name, d in schema.get("$defs", {}).items()
    }
    unknown = [] if schema.get("additionalProperties") or not known else sorted(value.keys() - known.keys())
    found = dict.fromkeys(unknown[:8], "there is no such field")
    for error in Draft202012Validator(schema | {"$defs": loose}, registry=Registry()).iter_errors(value):
        found |= _by_field(error)
        if len(found) >= 8:
            break
    return found


def _by_field(error: SchemaError) -> dict[str, str]:
    path, wanted, given = [str(part) for part in error.absolute_path], error.validator_value, error.instance
    if error.validator == "required" and isinstance(wanted, list) and isinstance(given, dict):
        return {".".join([*path, name]): "it is required" for name in wanted if name not in given}
    kinds = (
        [option.get("type", "object") for option in wanted]
        if error.validator == "anyOf" and isinstance(wanted, list)
        else None
    )
    rule = (
        f"it must be a fitting {' or '.join(kinds)}"
        if kinds
        else f"it must have {error.validator} {json.dumps(wanted)}"
    )
    return {} if error.validator == "additionalProperties" and not path else {".".join(path): rule}
