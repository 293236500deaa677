"""Signing in and out, one-time links, and choosing a password."""

import asyncio
import re
import secrets
from typing import TypeVar

from fastapi import APIRouter, HTTPException, Request, Response

from batonpass.console.security import COOKIE, hash_password, is_password
from batonpass.console.session import SignedIn, page, posted_form, redirect
from batonpass.console.site import Site
from batonpass.store import accounts

router = APIRouter()
R = TypeVar("R", bound=Response)

ATTEMPTS = {"name": 5, "address": 50}  # In each window.
_SPENT = "This link has been used, or is over a day old. Ask for a new one."
PASSWORD_LENGTHS = range(10, 1000)


def _with_cookie(request: Request, response: R, token: str) -> R:
    secure = (request.app.state.site.client.settings.console_url or "").startswith("https:")
    response.set_cookie(COOKIE, token, accounts.LIFETIMES["session"], httponly=True, samesite="lax", secure=secure)
    return response


@router.get("/login")
async def login_form(request: Request) -> Response:
    cookie = request.cookies.get(COOKIE) or secrets.token_urlsafe(32)  # No session yet, but the form needs a token.
    return _with_cookie(request, page(request, "login.html", cookie=cookie, name="", problem=None), cookie)


@router.post("/login")
async def login(request: Request) -> Response:
    site: Site = request.app.state.site
    form, database = await posted_form(request), site.client.database
    name, password = form.get("name", "").strip(), form.get("password", "")
    tried = {"name": name, "address": request.client.host if request.client else ""}
    if any([await database.write(accounts.count_attempt, kind, who) > ATTEMPTS[kind] for kind, who in tried.items()]):
        return page(request, "login.html", 429, name=name, problem="Too many attempts. Try again in 15 minutes.")
    account = await database.read(accounts.get, name)
    if not await asyncio.to_thread(is_password, password, account.password if account else None):
        return page(request, "login.html", 401, name=name, problem="That name and password do not match.")
    await database.write(accounts.clear_attempts, "name", name)
    wanted = request.query_params.get("next", "")
    onward = redirect(wanted if re.fullmatch(r"/\w[\w/?&=%.+~-]*", wanted, re.ASCII) else "/")
    return _with_cookie(request, onward, await database.write(accounts.issue, name, "session"))


@router.get("/welcome/{token}")
async def invitation(request: Request, token: str) -> Response:
    """Looking spends nothing, since chat programs fetch links to preview them."""
    if (name := await request.app.state.site.client.database.read(accounts.invited, token)) is None:
        raise HTTPException(403, _SPENT)
    return page(request, "welcome.html", name=name)


@router.post("/welcome/{token}")
async def welcome(request: Request, token: str) -> Response:
    database = request.app.state.site.client.database
    if (name := await database.write(accounts.use_up, token, "link")) is None:
        raise HTTPException(403, _SPENT)
    return _with_cookie(request, redirect("/account"), await database.write(accounts.issue, name, "session"))


@router.get("/account")
async def account(session: SignedIn) -> Response:
    return session.page("account.html", problem=None)


@router.post("/account")
async def choose_password(session: SignedIn) -> Response:
    account, new, problem = session.account, session.form.get("password", ""), None
    if len(new) not in PASSWORD_LENGTHS:
        problem = f"Use at least {PASSWORD_LENGTHS.start} characters."
    elif (
        account.password
        and await session.database.write(accounts.count_attempt, "name", account.name) > ATTEMPTS["name"]
    ):
        problem = "Too many attempts. Try again in 15 minutes."
    elif account.password and not await asyncio.to_thread(
        is_password, session.form.get("current", ""), account.password
    ):
        problem = "That is not your current password."
    if problem:
        return session.page("account.html", 400, problem=problem)
    token = await session.database.write(
        accounts.set_password, account.name, await asyncio.to_thread(hash_password, new)
    )
    return _with_cookie(session.request, redirect("/", text="Your password is set."), token)


@router.post("/logout")
async def logout(session: SignedIn) -> Response:
    await session.database.write(accounts.use_up, session.request.cookies[COOKIE], "session")
    return redirect("/login")
