"""The API's routes, its errors, and its description."""

import json
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from batonpass.client.recovery import todays_plan
from batonpass.console.api import chat, reviews, runs
from batonpass.console.api.bodies import GuardedRoute
from batonpass.console.api.callers import Meter, WithAccount
from batonpass.console.security import API
from batonpass.console.site import Site
from batonpass.errors import BatonpassError, InputError, NotFoundError, SetupError
from batonpass.protocol.jobs import PIPELINE_FACT
from batonpass.protocol.values import Json, misfit
from batonpass.store import facts

ROUTERS = [module.router for module in (runs, reviews, chat)]
_STATUSES = {NotFoundError: 404, SetupError: 503, InputError: 422}


def make_api(site: Site) -> FastAPI:
    api = FastAPI(title="batonpass", version="1", openapi_url=None, servers=[{"url": API}], redirect_slashes=False)
    api.state.site, api.state.meter = site, Meter()
    for router in ROUTERS:
        api.include_router(router)
    api.router.add_api_route("/openapi.json", describe, include_in_schema=False, route_class_override=GuardedRoute)
    for kind in (HTTPException, RequestValidationError, BatonpassError, ClientDisconnect):
        api.add_exception_handler(kind, _failed)
    api.add_middleware(
        CORSMiddleware,
        allow_origins=[origin.rstrip("/") for origin in site.client.settings.api_origins],
        allow_methods=["GET", "POST", "PUT"],
        allow_headers=["*"],
        expose_headers=["Retry-After", "X-Total-Count"],
    )
    return api


async def _failed(_request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return JSONResponse({"error": error.detail}, error.status_code, error.headers)
    if isinstance(error, RequestValidationError):
        error = misfit({".".join(map(str, item["loc"][1:])) or "body": item["msg"] for item in error.errors()[:8]})
    fields = getattr(error, "fields", {})
    status = next((code for kind, code in _STATUSES.items() if isinstance(error, kind)), 422 if fields else 409)
    return JSONResponse({"error": str(error)} | ({"fields": fields} if fields else {}), status)


async def describe(caller: WithAccount, request: Request) -> dict[str, Any]:
    """With the input of each pipeline that a worker has served."""
    document: dict[str, Any] = json.loads(json.dumps(request.app.openapi()))
    schemas, starts = document["components"]["schemas"], []
    for name in await caller.database.read(facts.names, PIPELINE_FACT):
        prefix = "".join(letter if letter.isascii() and letter.isalnum() else "_" for letter in name)
        schema = _moved((await todays_plan(caller.database, name)).input.json_schema, prefix)
        schemas |= {f"{prefix}.{inner}": part for inner, part in schema.pop("$defs", {}).items()}
        schema["properties"] = {"user": {"type": "string"}} | schema.get("properties", {})
        schemas[f"{prefix}.input"] = schema | {"required": list(dict.fromkeys(["user", *schema.get("required", [])]))}
        fields = {"pipeline": {"const": name}, "input": {"$ref": f"#/components/schemas/{prefix}.input"}}
        starts.append({"title": name, "type": "object", "properties": fields, "required": list(fields)})
    if starts:
        document["paths"]["/runs/{id}"]["put"]["requestBody"]["content"]["application/json"]["schema"] = {
            "oneOf": starts
        }
    problem = {"error": {"type": "string"}, "fields": {"type": "object", "additionalProperties": {"type": "string"}}}
    schemas["HTTPValidationError"] = {"title": "Error", "type": "object", "properties": problem, "required": ["error"]}
    schemas.pop("ValidationError", None)
    return document


def _moved(schema: dict[str, Json], prefix: str) -> dict[str, Json]:
    return dict(json.loads(json.dumps(schema).replace('"#/$defs/', f'"#/components/schemas/{prefix}.')))
