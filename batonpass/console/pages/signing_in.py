"""Signing in, by password, identity provider or one-time link, and signing out."""

import asyncio
import re
import secrets
from typing import Any, TypeVar

from fastapi import APIRouter, HTTPException, Request, Response

from batonpass.client import Client
from batonpass.console import oidc
from batonpass.console.security import COOKIE, hash_password, is_password
from batonpass.console.session import SignedIn, page, posted_form, redirect
from batonpass.console.site import Site
from batonpass.errors import RefusedError, SetupError
from batonpass.protocol.values import printable
from batonpass.store import accounts, sign_ins
from batonpass.store.accounts import Account
from batonpass.store.acting import ACTOR

router = APIRouter()
R = TypeVar("R", bound=Response)

ATTEMPTS = {"name": 5, "address": 50}  # In each window.
_SPENT = "This link has been used, or is over a day old. Ask for a new one."
_VISITOR = "visitor."
_CALLBACK = "/login/oidc/callback"
PASSWORD_LENGTHS = range(10, 1000)


def _with_cookie(request: Request, response: R, token: str) -> R:
    secure = (request.app.state.site.client.settings.console_url or "").startswith("https:")
    response.set_cookie(
        COOKIE, token, accounts.LIFETIMES["session"], httponly=True, samesite="lax", secure=secure
    )
    return response


def _cookie(request: Request) -> str:
    """A visitor has no session yet, but a form and a sign-in are each tied to a cookie."""
    return request.cookies.get(COOKIE) or _VISITOR + secrets.token_urlsafe(32)


def _login_page(
    request: Request, status: int = 200, problem: str | None = None, name: str = ""
) -> Response:
    cookie, wanted = _cookie(request), _wanted(request)
    has_ended = "next" in request.query_params and not cookie.startswith(_VISITOR)
    values = {
        "name": name,
        "problem": problem,
        "has_ended": has_ended,
        "wanted": "" if wanted == "/" else wanted,
    }
    return _with_cookie(
        request, page(request, "login.html", status, cookie=cookie, **values), cookie
    )


def _wanted(request: Request) -> str:
    """Only a path of the console's own."""
    wanted = request.query_params.get("next", "")
    return wanted if re.fullmatch(r"/\w[\w/?&=%.+~-]*", wanted, re.ASCII) else "/"


def _with_passwords(request: Request) -> None:
    if not request.app.state.site.client.settings.passwords:
        raise HTTPException(403, "Passwords are turned off. Sign in through the identity provider.")


async def _signed_in(request: Request, name: str, onward: str) -> Response:
    ACTOR.set(name)
    token = await request.app.state.site.client.database.write(accounts.sign_in, name)
    return _with_cookie(request, redirect(onward), token)


@router.get("/login")
async def login_form(request: Request) -> Response:
    return _login_page(request)


@router.post("/login")
async def login(request: Request) -> Response:
    _with_passwords(request)
    site: Site = request.app.state.site
    form, database = await posted_form(request), site.client.database
    name, password = form.get("name", "").strip(), form.get("password", "")
    tried = {"name": name, "address": request.client.host if request.client else ""}
    if any(
        [
            await database.write(accounts.count_attempt, kind, who) > ATTEMPTS[kind]
            for kind, who in tried.items()
        ]
    ):
        return _login_page(request, 429, "Too many attempts. Try again in 15 minutes.", name)
    account = await database.read(accounts.get, name)
    if not await asyncio.to_thread(is_password, password, account.password if account else None):
        return _login_page(request, 401, "That name and password do not match.", name)
    return await _signed_in(request, name, _wanted(request))


def _provider(request: Request) -> oidc.Provider:
    settings = request.app.state.site.client.settings
    if not settings.oidc_issuer:
        raise HTTPException(404, "No identity provider is set up.")
    return oidc.Provider(
        settings, f"{(settings.console_url or str(request.base_url)).rstrip('/')}{_CALLBACK}"
    )


@router.get("/login/oidc")
async def go_to_provider(request: Request) -> Response:
    try:
        begun = await _provider(request).begin()
    except (SetupError, RefusedError) as error:
        return _login_page(request, 503, str(error))
    cookie = _cookie(request)
    kept = {
        "nonce": begun["nonce"],
        "code_verifier": begun["code_verifier"],
        "next": _wanted(request),
    }
    await request.app.state.site.client.database.write(sign_ins.begin, begun["state"], cookie, kept)
    return _with_cookie(request, redirect(begun["url"]), cookie)


@router.get(_CALLBACK)
async def come_from_provider(
    request: Request, state: str = "", code: str = "", error: str = ""
) -> Response:
    provider, client = _provider(request), request.app.state.site.client
    if (
        begun := await client.database.write(sign_ins.take, state, request.cookies.get(COOKIE, ""))
    ) is None:
        return _login_page(
            request, 403, "That sign-in has been used, is too old, or began in another browser."
        )
    if error or not code:
        return _login_page(
            request, 403, f"The identity provider did not sign you in: {printable(error)[:100]}."
        )
    try:
        account = await _account_of(client, await provider.claims(code, begun))
    except (SetupError, RefusedError) as failure:
        return _login_page(request, 503 if isinstance(failure, SetupError) else 403, str(failure))
    return await _signed_in(request, account.name, begun["next"])


async def _account_of(client: Client, claims: dict[str, Any]) -> Account:
    """Somebody whose groups no longer give access loses their account, and with it their other
    sessions.
    """
    ACTOR.set("the identity provider")
    try:
        wanted = oidc.account_for(claims, client.settings)
    except RefusedError:
        if known := await client.database.read(accounts.with_subject, oidc.subject_of(claims)):
            await client.database.write(accounts.revoke, known.name)
        raise
    return await client.database.write(accounts.follow_provider, wanted)


@router.get("/welcome/{token}")
async def invitation(request: Request, token: str) -> Response:
    """Looking spends nothing, since chat programs fetch links to preview them."""
    _with_passwords(request)
    if (name := await request.app.state.site.client.database.read(accounts.invited, token)) is None:
        raise HTTPException(403, _SPENT)
    return page(request, "welcome.html", name=name)


@router.post("/welcome/{token}")
async def welcome(request: Request, token: str) -> Response:
    _with_passwords(request)
    if (
        name := await request.app.state.site.client.database.write(accounts.use_up, token, "link")
    ) is None:
        raise HTTPException(403, _SPENT)
    return await _signed_in(request, name, "/account")


@router.get("/account")
async def account(session: SignedIn) -> Response:
    return session.page("account.html", problem=None)


@router.post("/account")
async def choose_password(session: SignedIn) -> Response:
    account, new, problem = session.account, session.form.get("password", ""), None
    if account.subject:
        raise HTTPException(
            403, "You sign in through the identity provider, so you have no password here."
        )
    if len(new) not in PASSWORD_LENGTHS:
        problem = f"Use at least {PASSWORD_LENGTHS.start} characters."
    elif (
        account.password
        and await session.database.write(accounts.count_attempt, "name", account.name)
        > ATTEMPTS["name"]
    ):
        problem = "Too many attempts. Try again in 15 minutes."
    elif account.password and not await asyncio.to_thread(
        is_password, session.form.get("current", ""), account.password
    ):
        problem = "That is not your current password."
    if problem:
        return session.page("account.html", 400, problem=problem)
    token = await session.database.write(
        accounts.set_password, account, await asyncio.to_thread(hash_password, new)
    )
    return _with_cookie(session.request, redirect("/", text="Your password is set."), token)


@router.post("/logout")
async def logout(session: SignedIn) -> Response:
    await session.database.write(accounts.use_up, session.request.cookies[COOKIE], "session")
    response = redirect("/login")
    response.delete_cookie(COOKIE)
    return response
