"""The limits within which FastAPI reads a request's body, and holding a value to a pipeline's
schema.
"""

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
        """No number loses digits, and nothing passes that a run could not carry."""
        try:
            value = json.loads(await self.body(), parse_float=exact_number)
        except RecursionError:
            raise HTTPException(
                422, f"The body is nested deeper than the limit of {MAX_DEPTH} levels."
            ) from None
        except ValueError as error:
            raise HTTPException(400, f"The body is not JSON: {error}") from None
        if (
            problem := why_unstorable(value)
            if isinstance(value, dict)
            else "there must be one JSON object"
        ):
            raise HTTPException(422, f"In the body, {problem}.")
        return value


class GuardedRoute(APIRoute):
    """FastAPI reads a body before any dependency runs, so the token is checked here, and a
    stranger's is never read.
    """

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def guarded(request: Request) -> Response:
            request.state.caller = await identify(request)
            # Whatever `curl -d` calls it.
            MutableHeaders(scope=request.scope)["content-type"] = "application/json"
            return await handle(_LimitedRequest(request.scope, request.receive))

        return guarded


def wrong_fields(shape: Shape, value: dict[str, Json], spare: str) -> dict[str, str]:
    """What is wrong, by field, as far as a schema can tell.

    The worker runs the type's own validators.
    """
    schema = shape.json_schema
    known = schema.get("properties", {})
    value = {name: item for name, item in value.items() if name != spare or name in known}
    # A file may also be given as text, which its schema does not say.
    loose = {
        name: {"type": "object"} if FILE in d.get("properties", {}) else d
        for name, d in schema.get("$defs", {}).items()
    }
    unknown = (
        []
        if schema.get("additionalProperties") or not known
        else sorted(value.keys() - known.keys())
    )
    found = dict.fromkeys(unknown[:8], "there is no such field")
    for error in Draft202012Validator(schema | {"$defs": loose}, registry=Registry()).iter_errors(
        value
    ):
        found |= _by_field(error)
        if len(found) >= 8:
            break
    return found


def _by_field(error: SchemaError) -> dict[str, str]:
    path, wanted, given = (
        [str(part) for part in error.absolute_path],
        error.validator_value,
        error.instance,
    )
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
