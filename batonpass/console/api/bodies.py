"""Reading a request's body within limits, and checking a value against a pipeline's schema."""

import json
from collections.abc import AsyncGenerator, Callable, Coroutine
from typing import Any

from fastapi import HTTPException, Request, Response
from fastapi.routing import APIRoute
from jsonschema import Draft202012Validator, ValidationError as SchemaError
from pydantic import BaseModel, ConfigDict
from referencing import Registry
from starlette.datastructures import MutableHeaders

from batonpass.console.api.callers import identify
from batonpass.console.security import MAX_BODY, TOO_LARGE
from batonpass.machine.files import FILE
from batonpass.protocol.json_schema import type_names
from batonpass.protocol.plan import Shape
from batonpass.protocol.values import MAX_DEPTH, Json, exact_number, why_unstorable


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid")


class _LimitedRequest(Request):
    async def stream(self) -> AsyncGenerator[bytes, None]:
        size = 0
        async for piece in super().stream():
            size += len(piece)
            if max(size, int(self.headers.get("content-length", 0))) > MAX_BODY:
                plain = f"The body is over the limit of {MAX_BODY:,} bytes."
                raise HTTPException(413, TOO_LARGE if self.state.caller.is_end_user else plain)
            yield piece

    async def json(self) -> Json:
        """Parses the body. No number loses digits, and what a run could not carry is refused."""
        try:
            value = json.loads(await self.body(), parse_float=exact_number)
        except RecursionError:
            raise HTTPException(
                422, f"The body is nested deeper than the limit of {MAX_DEPTH} levels."
            ) from None
        except ValueError as error:
            raise HTTPException(400, f"The body is not JSON: {error}") from None
        if not isinstance(value, dict):
            raise HTTPException(422, "In the body, there must be one JSON object.")
        if problem := why_unstorable(value):
            raise HTTPException(422, f"In the body, {problem}.")
        return value


class GuardedRoute(APIRoute):
    """A route that checks the token first, so that a stranger's body is never read.

    A dependency could not do that, since FastAPI reads the body before any dependency runs.
    """

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def guarded(request: Request) -> Response:
            request.state.caller = await identify(request)
            # Read every body as JSON, although `curl -d` labels it a form.
            MutableHeaders(scope=request.scope)["content-type"] = "application/json"
            return await handle(_LimitedRequest(request.scope, request.receive))

        return guarded


def wrong_fields(shape: Shape, value: dict[str, Json], spare: str) -> dict[str, str]:
    """Returns what is wrong with a value, by field, as far as a schema can tell.

    The field named `spare` is allowed even if the schema lacks it. The type's own validators are
    left to the worker.
    """
    schema = shape.json_schema
    known = schema.get("properties", {})
    value = {name: item for name, item in value.items() if name != spare or name in known}
    definitions = dict(schema.get("$defs", {}))
    for name, definition in definitions.items():
        if FILE in definition.get("properties", {}):
            # A file may also be given as text, which its schema does not say.
            definitions[name] = {"type": "object"}

    found: dict[str, str] = {}
    if known and not schema.get("additionalProperties"):
        unknown = sorted(value.keys() - known.keys())
        found = dict.fromkeys(unknown[:8], "there is no such field")
    validator = Draft202012Validator(schema | {"$defs": definitions}, registry=Registry())
    for error in validator.iter_errors(value):
        found |= _by_field(error)
        if len(found) >= 8:
            break
    return found


def _by_field(error: SchemaError) -> dict[str, str]:
    path = [str(part) for part in error.absolute_path]
    wanted = error.validator_value
    given = error.instance
    if error.validator == "required" and isinstance(wanted, list) and isinstance(given, dict):
        return {".".join([*path, name]): "it is required" for name in wanted if name not in given}
    if error.validator == "additionalProperties" and not path:
        return {}  # `wrong_fields` names each unknown field itself.
    if error.validator == "anyOf" and isinstance(wanted, list) and wanted:
        kinds = " or ".join(type_names(wanted, "object"))
        return {".".join(path): f"it must be a fitting {kinds}"}
    return {".".join(path): f"it must have {error.validator} {json.dumps(wanted)}"}
