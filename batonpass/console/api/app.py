"""The API's routes, its errors, and its description."""

import json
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
_STATUSES = {NotFoundError: 404, SetupError: 503, InputError: 422}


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
    """Until origins are listed, any page may hold a chat.

    No cookie opens the API, so it still needs a token.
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
        await (self._chat if is_chat else self._rest)(scope, receive, send)


async def _failed(request: Request, error: Exception) -> Response:
    caller = getattr(request.state, "caller", None)
    if isinstance(error, SetupError | RunIdTakenError) and (caller is None or caller.is_end_user):
        return JSONResponse({"error": UNAVAILABLE}, 503)
    if isinstance(error, EndedError):
        return JSONResponse({"error": str(error), "code": "ended"}, 409)
    if isinstance(error, HTTPException):
        return JSONResponse({"error": error.detail}, error.status_code, error.headers)
    if isinstance(error, RequestValidationError):
        error = field_error(
            {
                ".".join(map(str, item["loc"][1:])) or "body": item["msg"]
                for item in error.errors()[:8]
            }
        )
    fields = getattr(error, "fields", {})
    status = next(
        (code for kind, code in _STATUSES.items() if isinstance(error, kind)),
        422 if fields else 409,
    )
    return JSONResponse({"error": str(error)} | ({"fields": fields} if fields else {}), status)


async def describe(caller: WithAccount, request: Request) -> dict[str, Any]:
    """With the input of each pipeline that a worker has served."""
    document: dict[str, Any] = json.loads(json.dumps(request.app.openapi()))
    schemas, starts = document["components"]["schemas"], []
    for name in await caller.database.read(facts.names, PIPELINE_FACT):
        prefix = "".join(
            letter if letter.isascii() and letter.isalnum() else "_" for letter in name
        )
        schema = _moved((await todays_plan(caller.database, name)).input.json_schema, prefix)
        schemas |= {f"{prefix}.{inner}": part for inner, part in schema.pop("$defs", {}).items()}
        schema["properties"] = {"user": {"type": "string"}} | schema.get("properties", {})
        schemas[f"{prefix}.input"] = schema | {
            "required": list(dict.fromkeys(["user", *schema.get("required", [])]))
        }
        fields = {
            "pipeline": {"const": name},
            "input": {"$ref": f"#/components/schemas/{prefix}.input"},
        }
        starts.append(
            {"title": name, "type": "object", "properties": fields, "required": list(fields)}
        )
    if starts:
        document["paths"]["/runs/{id}"]["put"]["requestBody"]["content"]["application/json"][
            "schema"
        ] = {"oneOf": starts}
    problem = {
        "error": {"type": "string"},
        "fields": {"type": "object", "additionalProperties": {"type": "string"}},
    }
    schemas["HTTPValidationError"] = {
        "title": "Error",
        "type": "object",
        "properties": problem,
        "required": ["error"],
    }
    schemas.pop("ValidationError", None)
    return document


def _moved(schema: dict[str, Json], prefix: str) -> dict[str, Json]:
    return dict(
        json.loads(json.dumps(schema).replace('"#/$defs/', f'"#/components/schemas/{prefix}.'))
    )
