"""The console's routes, and what it shows when one fails."""

from pathlib import Path

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp

from batonpass.console.api.app import make_api
from batonpass.console.element import send_script
from batonpass.console.pages import (
    audit,
    health,
    holds,
    inbox,
    review,
    runs,
    signing_in,
    threads,
    trying,
    unsubscribing,
    usage,
    users,
)
from batonpass.console.rendering import link
from batonpass.console.security import API, Guard
from batonpass.console.session import SignInFirstError, page, redirect
from batonpass.console.site import Site
from batonpass.errors import BatonpassError, NotFoundError, SetupError

_PAGES = signing_in, inbox, review, threads, trying, runs, users, health, holds, usage, audit
ROUTERS = [module.router for module in _PAGES]


def make_app(site: Site) -> ASGIApp:
    app = FastAPI(openapi_url=None)
    app.state.site = site
    app.add_route("/static/chat.js", send_script)
    app.mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))
    app.mount(API, make_api(site))
    for router in [*ROUTERS, unsubscribing.router]:
        app.include_router(router)
    for kind in (SignInFirstError, HTTPException, RequestValidationError, BatonpassError):
        app.add_exception_handler(kind, _failed)
    return Guard(app, site.client.settings.console_url)


async def _failed(request: Request, error: Exception) -> Response:
    match error:
        case SignInFirstError():
            return _to_login(request)
        case HTTPException():
            status, message = error.status_code, error.detail
        case RequestValidationError():
            status = 400
            message = "That address is not one of the console's, or a filter in it cannot be read."
        case NotFoundError():
            status, message = 404, str(error)
        case SetupError():
            status, message = 503, str(error)
        case BatonpassError():
            status, message = 400, str(error)
        case _:
            status, message = 503, "The database is not answering. Try again in a moment."
    return page(request, "error.html", status, message=message)


def _to_login(request: Request) -> Response:
    """Redirects to the login page, which leads back to the page that was asked for."""
    if request.method != "GET":
        return redirect("/login")
    wanted = f"{request.url.path}?{request.url.query}".rstrip("?")
    return redirect(link("/login", next=None if wanted == "/" else wanted))
