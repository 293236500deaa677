"""One request by a signed-in person: their form, and their page."""

import hmac
from dataclasses import dataclass
from typing import Annotated, Any
from urllib.parse import parse_qsl, urlencode

from fastapi import Depends, HTTPException, Query, Request
from fastapi.responses import HTMLResponse, RedirectResponse

from batonpass.console.rendering import templates
from batonpass.console.security import COOKIE, MAX_BODY, form_token
from batonpass.console.site import Site
from batonpass.console.viewer import Viewer
from batonpass.protocol.values import printable
from batonpass.store import accounts
from batonpass.store.accounts import Account
from batonpass.store.acting import ACTOR

_NOTICE = "batonpass_notice"


class SignInFirstError(Exception):
    """The request has no live session."""


async def posted_form(request: Request) -> dict[str, str]:
    """A form's fields, if it carries the token of the page that it came from."""
    form = await request.form(max_files=0, max_fields=5000, max_part_size=MAX_BODY)
    fields = {name: printable(str(value)).replace("\r\n", "\n") for name, value in form.items()}
    cookie = request.cookies.get(COOKIE)
    posted_token = fields.get("csrf", "").encode()
    if not cookie or not hmac.compare_digest(posted_token, form_token(cookie).encode()):
        raise HTTPException(403, "That form has expired. Go back, reload the page and try again.")
    return fields


def page(
    request: Request,
    template: str,
    status: int = 200,
    /,
    *,
    cookie: str | None = None,
    **values: Any,
) -> HTMLResponse:
    site: Site = request.app.state.site
    notice: dict[str, str] = {}
    if "x-refresh" not in request.headers:  # A script's refresh must not use up the notice.
        notice = dict(parse_qsl(request.cookies.get(_NOTICE, "").strip('"')))
    common = {
        "csrf": form_token(cookie or request.cookies.get(COOKIE, "")),
        "path": request.url.path,
        "site": site,
        "account": getattr(request.state, "account", None),
        "notice": notice,
        "query": request.query_params,
    }
    response = HTMLResponse(templates.get_template(template).render(common | values), status)
    if notice:
        response.delete_cookie(_NOTICE)
    return response


@dataclass
class Session(Viewer):
    request: Request
    form: dict[str, str]

    def page(self, template: str, status: int = 200, **values: Any) -> HTMLResponse:
        return page(self.request, template, status, **values)


def redirect(address: str, **notice: str) -> RedirectResponse:
    """Redirects with a 303. A notice's `text` is shown once, on the next page."""
    response = RedirectResponse(address, 303)
    if notice:
        response.set_cookie(_NOTICE, urlencode(notice), 60, httponly=True, samesite="lax")
    return response


async def account_of(request: Request) -> Account | None:
    """Returns who is signed in. A session ends if its way of signing in is turned off."""
    client = request.app.state.site.client
    account: Account | None = await client.database.read(
        accounts.signed_in, request.cookies.get(COOKIE, "")
    )
    if account is None:
        return None
    is_enabled = client.settings.oidc_issuer if account.subject else client.settings.passwords
    return account if is_enabled else None


async def _session(request: Request) -> Session:
    site: Site = request.app.state.site
    account = await account_of(request)
    if account is None:
        raise SignInFirstError
    request.state.account = account
    ACTOR.set(account.name)
    parameters = (*request.path_params.values(), *request.query_params.values())
    if any("\0" in value for value in parameters):
        raise HTTPException(404, "There is no such page.")
    form = await posted_form(request) if request.method == "POST" else {}
    return Session(site, account, request, form)


SignedIn = Annotated[Session, Depends(_session)]


PageNumber = Annotated[int, Query(ge=0, le=10**6)]
