"""The API's routes, its errors, and its description."""

import json
import re
from functools import partial
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Receive, Scope, Send

from batonpass.client.recovery import todays_plan
from batonpass.console.api import reviews, runs, staff, threads, tokens
from batonpass.console.api.ag_ui import route as ag_ui
from batonpass.console.api.bodies import GuardedRoute
from batonpass.console.api.callers import RateMeter, WithAccount
from batonpass.console.api.open_streams import OpenStreams
from batonpass.console.api.streams import UNAVAILABLE
from batonpass.console.security import API
from batonpass.console.site import Site
from batonpass.errors import BatonpassError, InputError, NotFoundError, RunIdTakenError, SetupError
from batonpass.protocol.jobs import PIPELINE_FACT
from batonpass.protocol.values import Json, field_error
from batonpass.runtime.control import EndedError
from batonpass.store import facts

ROUTERS = [module.router for module in (runs, staff, reviews, threads, tokens, ag_ui)]


def make_api(site: Site) -> FastAPI:
    api = FastAPI(
        title="batonpass",
        version="1",
        openapi_url=None,
        servers=[{"url": API}],
        redirect_slashes=False,
    )
    api.state.site = site
    api.state.meter = RateMeter()
    api.state.streams = OpenStreams(site.client.database)
    for router in ROUTERS:
        api.include_router(router)
    api.router.add_api_route(
        "/openapi.json", describe, include_in_schema=False, route_class_override=GuardedRoute
    )
    for kind in (HTTPException, RequestValidationError, BatonpassError, ClientDisconnect):
        api.add_exception_handler(kind, _failed)
    api.add_middleware(
        _Origins, listed=[origin.rstrip("/") for origin in site.client.settings.api_origins]
    )
    return api


class _Origins:
    """CORS middleware, with one policy for the chat routes and another for the rest.

    Until origins are listed, any page may hold a chat. No cookie opens the API, so the page still
    needs a token.
    """

    def __init__(self, app: ASGIApp, listed: list[str]) -> None:
        allowing = partial(
            CORSMiddleware,
            app,
            allow_methods=["GET", "POST", "PUT"],
            allow_headers=["*"],
            expose_headers=["Retry-After", "X-Total-Count"],
        )
        self._chat = allowing(allow_origins=listed or ["*"])
        self._rest = allowing(allow_origins=listed)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_chat = scope["path"].removeprefix(API).split("/")[1] in ("threads", "chat")
        app = self._chat if is_chat else self._rest
        await app(scope, receive, send)


async def _failed(request: Request, error: Exception) -> Response:
    caller = getattr(request.state, "caller", None)
    is_outsider = caller is None or caller.is_end_user
    if isinstance(error, SetupError | RunIdTakenError) and is_outsider:
        return JSONResponse({"error": UNAVAILABLE}, 503)
    if isinstance(error, EndedError):
        return JSONResponse({"error": str(error), "code": "ended"}, 409)
    if isinstance(error, HTTPException):
        return JSONResponse({"error": error.detail}, error.status_code, error.headers)
    if isinstance(error, RequestValidationError):
        error = _as_field_error(error)
    body: dict[str, Json] = {"error": str(error)}
    fields = getattr(error, "fields", {})
    if fields:
        body["fields"] = fields
    return JSONResponse(body, _status_of(error, has_fields=bool(fields)))


def _as_field_error(error: RequestValidationError) -> InputError:
    problems = {}
    for item in error.errors()[:8]:
        path = ".".join(map(str, item["loc"][1:]))  # The first part is such as "body" or "query".
        problems[path or "body"] = item["msg"]
    return field_error(problems)


def _status_of(error: Exception, *, has_fields: bool) -> int:
    if isinstance(error, NotFoundError):
        return 404
    if isinstance(error, SetupError):
        return 503
    if isinstance(error, InputError) or has_fields:
        return 422
    return 409


async def describe(caller: WithAccount, request: Request) -> dict[str, Any]:
    """Returns the OpenAPI document, with the input of each pipeline that a worker has served."""
    # A deep copy, since FastAPI caches its document.
    document: dict[str, Any] = json.loads(json.dumps(request.app.openapi()))
    schemas = document["components"]["schemas"]
    starts = []
    for name in await caller.database.read(facts.names, PIPELINE_FACT):
        prefix = re.sub(r"[^A-Za-z0-9]", "_", name)
        plan = await todays_plan(caller.database, name)
        schemas |= _input_schemas(plan.input.json_schema, prefix)
        fields = {
            "pipeline": {"const": name},
            "input": {"$ref": f"#/components/schemas/{prefix}.input"},
        }
        starts.append(
            {"title": name, "type": "object", "properties": fields, "required": list(fields)}
        )
    if starts:
        start_body = document["paths"]["/runs/{id}"]["put"]["requestBody"]
        start_body["content"]["application/json"]["schema"] = {"oneOf": starts}
    schemas["HTTPValidationError"] = {
        "title": "Error",
        "type": "object",
        "properties": {
            "error": {"type": "string"},
            "fields": {"type": "object", "additionalProperties": {"type": "string"}},
        },
        "required": ["error"],
    }
    schemas.pop("ValidationError", None)
    return document


def _input_schemas(original: dict[str, Json], prefix: str) -> dict[str, Json]:
    """Returns a pipeline's input, with `user` added, and its `$defs`, as OpenAPI components."""
    text = json.dumps(original).replace('"#/$defs/', f'"#/components/schemas/{prefix}.')
    schema = json.loads(text)
    components = {f"{prefix}.{name}": part for name, part in schema.pop("$defs", {}).items()}
    schema["properties"] = {"user": {"type": "string"}} | schema.get("properties", {})
    schema["required"] = list(dict.fromkeys(["user", *schema.get("required", [])]))
    components[f"{prefix}.input"] = schema
    return components
