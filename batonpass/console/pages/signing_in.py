"""Signing in, by password, identity provider or one-time link, and signing out."""

import asyncio
import re
import secrets
from typing import Any, TypeVar

from fastapi import APIRouter, HTTPException, Request, Response

from batonpass.client import Client
from batonpass.console import oidc
from batonpass.console.security import COOKIE, hash_password, is_password
from batonpass.console.session import Session, SignedIn, page, posted_form, redirect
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


def _client(request: Request) -> Client:
    site: Site = request.app.state.site
    return site.client


def _with_cookie(request: Request, response: R, token: str) -> R:
    secure = (_client(request).settings.console_url or "").startswith("https:")
    response.set_cookie(
        COOKIE, token, accounts.LIFETIMES["session"], httponly=True, samesite="lax", secure=secure
    )
    return response


def _cookie(request: Request) -> str:
    """Returns the request's cookie, or a new one: even a visitor's form is tied to a cookie."""
    return request.cookies.get(COOKIE) or _VISITOR + secrets.token_urlsafe(32)


def _login_page(
    request: Request, status: int = 200, problem: str | None = None, name: str = ""
) -> Response:
    cookie = _cookie(request)
    wanted = _wanted(request)
    response = page(
        request,
        "login.html",
        status,
        cookie=cookie,
        name=name,
        problem=problem,
        has_ended="next" in request.query_params and not cookie.startswith(_VISITOR),
        wanted="" if wanted == "/" else wanted,
    )
    return _with_cookie(request, response, cookie)


def _wanted(request: Request) -> str:
    """Returns where to go after signing in, which can only be a path of the console's own."""
    wanted = request.query_params.get("next", "")
    return wanted if re.fullmatch(r"/\w[\w/?&=%.+~-]*", wanted, re.ASCII) else "/"


def _require_passwords(request: Request) -> None:
    if not _client(request).settings.passwords:
        raise HTTPException(403, "Passwords are turned off. Sign in through the identity provider.")


async def _signed_in(request: Request, name: str, onward: str) -> Response:
    ACTOR.set(name)
    token = await _client(request).database.write(accounts.sign_in, name)
    return _with_cookie(request, redirect(onward), token)


@router.get("/login")
async def login_form(request: Request) -> Response:
    return _login_page(request)


@router.post("/login")
async def login(request: Request) -> Response:
    _require_passwords(request)
    database = _client(request).database
    form = await posted_form(request)
    name = form.get("name", "").strip()
    password = form.get("password", "")
    address = request.client.host if request.client else ""
    by_name = await database.write(accounts.count_attempt, "name", name)
    by_address = await database.write(accounts.count_attempt, "address", address)
    if by_name > ATTEMPTS["name"] or by_address > ATTEMPTS["address"]:
        return _login_page(request, 429, "Too many attempts. Try again in 15 minutes.", name)
    account = await database.read(accounts.get, name)
    if not await asyncio.to_thread(is_password, password, account.password if account else None):
        return _login_page(request, 401, "That name and password do not match.", name)
    return await _signed_in(request, name, _wanted(request))


def _provider(request: Request) -> oidc.Provider:
    settings = _client(request).settings
    if not settings.oidc_issuer:
        raise HTTPException(404, "No identity provider is set up.")
    console_url = settings.console_url or str(request.base_url)
    return oidc.Provider(settings, console_url.rstrip("/") + _CALLBACK)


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
    await _client(request).database.write(sign_ins.begin, begun["state"], cookie, kept)
    return _with_cookie(request, redirect(begun["url"]), cookie)


@router.get(_CALLBACK)
async def come_from_provider(
    request: Request, state: str = "", code: str = "", error: str = ""
) -> Response:
    provider = _provider(request)
    client = _client(request)
    begun = await client.database.write(sign_ins.take, state, request.cookies.get(COOKIE, ""))
    if begun is None:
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
    """Creates or updates the account that the provider's claims give.

    Somebody whose groups give no access loses any account that they had, and with it their other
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
    """Shows an invitation without using it up, since chat programs fetch links to preview them."""
    _require_passwords(request)
    name = await _client(request).database.read(accounts.invited, token)
    if name is None:
        raise HTTPException(403, _SPENT)
    return page(request, "welcome.html", name=name)


@router.post("/welcome/{token}")
async def welcome(request: Request, token: str) -> Response:
    _require_passwords(request)
    name = await _client(request).database.write(accounts.use_up, token, "link")
    if name is None:
        raise HTTPException(403, _SPENT)
    return await _signed_in(request, name, "/account")


@router.get("/account")
async def account(session: SignedIn) -> Response:
    return session.page("account.html", problem=None)


@router.post("/account")
async def choose_password(session: SignedIn) -> Response:
    if session.account.subject:
        raise HTTPException(
            403, "You sign in through the identity provider, so you have no password here."
        )
    new = session.form.get("password", "")
    if problem := await _why_not_password(session, new):
        return session.page("account.html", 400, problem=problem)
    hashed = await asyncio.to_thread(hash_password, new)
    token = await session.database.write(accounts.set_password, session.account, hashed)
    return _with_cookie(session.request, redirect("/", text="Your password is set."), token)


async def _why_not_password(session: Session, new: str) -> str | None:
    """Returns why the password cannot be changed to `new`, if it cannot. Counts the attempt."""
    account = session.account
    if len(new) not in PASSWORD_LENGTHS:
        return f"Use at least {PASSWORD_LENGTHS.start} characters."
    if not account.password:
        return None
    attempts = await session.database.write(accounts.count_attempt, "name", account.name)
    if attempts > ATTEMPTS["name"]:
        return "Too many attempts. Try again in 15 minutes."
    current = session.form.get("current", "")
    if not await asyncio.to_thread(is_password, current, account.password):
        return "That is not your current password."
    return None


@router.post("/logout")
async def logout(session: SignedIn) -> Response:
    await session.database.write(accounts.use_up, session.request.cookies[COOKIE], "session")
    response = redirect("/login")
    response.delete_cookie(COOKIE)
    return response
