"""One request by a signed-in person: what they may do, what is hidden from them, and their page."""

import asyncio
import hmac
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Annotated, Any
from urllib.parse import urlencode

from fastapi import Depends, HTTPException, Request
from fastapi.responses import HTMLResponse, RedirectResponse
from temporalio.service import RPCError

from batonpass.client import Client
from batonpass.console.rendering import templates
from batonpass.console.security import COOKIE, MAX_BODY, form_token
from batonpass.memory.api import Memory
from batonpass.memory.beliefs.derivation import Belief
from batonpass.memory.beliefs.masking import Mask
from batonpass.protocol.values import printable
from batonpass.store import accounts, inbox
from batonpass.store.accounts import Account, Role

_NEEDS = {"reviewer": "Only reviewers and admins can do that.", "admin": "Only admins can do that."}


@dataclass
class Site:
    client: Client
    memory: Memory
    temporal_is_up: bool = True

    async def watch_temporal(self) -> None:
        """In the background, so that no page waits to find out."""
        while True:
            try:
                healthy = await self.client.temporal.service_client.check_health(timeout=timedelta(seconds=3))
            except (RPCError, RuntimeError):
                healthy = False
            self.temporal_is_up = healthy
            await asyncio.sleep(3)


class SignInFirstError(Exception):
    """The request has no live session."""


async def posted_form(request: Request) -> dict[str, str]:
    """A form's fields, if it carries the token of the page that it came from."""
    form = await request.form(max_files=0, max_fields=5000, max_part_size=MAX_BODY)
    fields = {name: printable(str(value)).replace("\r\n", "\n") for name, value in form.items()}
    cookie = request.cookies.get(COOKIE)
    if not cookie or not hmac.compare_digest(fields.get("csrf", "").encode(), form_token(cookie).encode()):
        raise HTTPException(403, "That form has expired. Go back, reload the page and try again.")
    return fields


def page(
    request: Request, template: str, status: int = 200, /, *, cookie: str | None = None, **values: Any
) -> HTMLResponse:
    site: Site = request.app.state.site
    common = {"csrf": form_token(cookie or request.cookies.get(COOKIE, "")), "path": request.url.path, "site": site}
    common |= {"account": getattr(request.state, "account", None), "done": request.query_params.get("done")}
    return HTMLResponse(templates.get_template(template).render(common | values), status)


@dataclass
class Session:
    request: Request
    site: Site
    account: Account
    form: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.client, self.memory, self.database = self.site.client, self.site.memory, self.site.client.database

    def needs(self, role: Role) -> None:
        if not self.account.is_at_least(role):
            raise HTTPException(403, _NEEDS[role])

    async def may_see(self, **whose: str) -> bool:
        return self.account.role == "admin" or await self.database.read(inbox.may_see, self.account, **whose)

    async def must_see(self, **whose: str) -> None:
        if not await self.may_see(**whose):
            raise HTTPException(403, "This belongs to a group that you are not in.")

    async def mask(self, user: str) -> Mask:
        return Mask() if self.account.sensitive else (await self.memory.profiles.of(user)).mask()

    async def beliefs(self, user: str, run: str | None = None, keys: list[str] | None = None) -> list[Belief]:
        profile = await self.memory.profiles.of(user)
        found = profile.beliefs(None if self.account.sensitive else ["*"], run)
        found = [belief for belief in found if keys is None or belief.key in keys]
        await self.memory.profiles.log_reads(
            profile, {belief.key for belief in found}, f"{self.account.name} in the console"
        )
        return found

    def page(self, template: str, status: int = 200, **values: Any) -> HTMLResponse:
        return page(self.request, template, status, **values)


def redirect(path: str, **query: str | None) -> RedirectResponse:
    given = urlencode({name: value for name, value in query.items() if value})
    return RedirectResponse(f"{path}?{given}" if given else path, 303)


async def _session(request: Request) -> Session:
    site: Site = request.app.state.site
    if (account := await site.client.database.read(accounts.signed_in, request.cookies.get(COOKIE, ""))) is None:
        raise SignInFirstError
    request.state.account = account
    if any("\0" in value for value in (*request.path_params.values(), *request.query_params.values())):
        raise HTTPException(404, "There is no such page.")
    return Session(request, site, account, await posted_form(request) if request.method == "POST" else {})


SignedIn = Annotated[Session, Depends(_session)]
