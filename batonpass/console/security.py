"""What guards every request, and passwords."""

import hashlib
import hmac
import secrets
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from batonpass.integrations.mail import unsubscribing
from batonpass.protocol.values import digest

COOKIE = "batonpass_session"
API = "/api/v1"
MAX_BODY = 6_000_000
MAX_UPLOAD_BYTES = 4_000_000  # Of one message's files. As Base64 they still fit a body.
TOO_LARGE = (
    "That is too large to send. "
    f"The files of one message can take up to {MAX_UPLOAD_BYTES // 10**6} MB."
)
HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' blob:; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
}


class Guard:
    """Middleware that adds the security headers, and refuses unsafe requests.

    It refuses a foreign Host (as in DNS rebinding), a post from another site, and a body that is
    too large.
    """

    def __init__(self, app: ASGIApp, public_url: str | None) -> None:
        self._app = app
        self._hosts = {"127.0.0.1", "localhost", "::1"}
        if public_host := urlsplit(public_url or "").hostname:
            self._hosts.add(public_host)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                caching = "no-cache" if scope["path"].startswith("/static/") else "no-store"
                MutableHeaders(scope=message).update(HEADERS | {"Cache-Control": caching})
            await send(message)

        app = self._refusal(scope) or self._app
        await app(scope, receive, send_with_headers)

    def _refusal(self, scope: Scope) -> PlainTextResponse | None:
        # These routes take no cookie, so no other site can act in somebody's name.
        if scope["path"].startswith((f"{API}/", unsubscribing.PATH)):
            return None
        headers = Headers(scope=scope)
        try:
            host = urlsplit("//" + headers.get("host", "")).hostname
        except ValueError:
            host = None
        if host not in self._hosts:
            return PlainTextResponse(
                "This is not the console's address. Set BATONPASS_CONSOLE_URL to it.", 400
            )
        if scope.get("method") == "POST":
            if headers.get("sec-fetch-site", "same-origin") not in ("same-origin", "none"):
                return PlainTextResponse("A form on another site cannot post here.", 403)
            if "transfer-encoding" in headers or int(headers.get("content-length", 0)) > MAX_BODY:
                return PlainTextResponse(
                    f"A form must state its size, and the limit is {MAX_BODY:,} bytes.", 413
                )
        return None


def form_token(cookie: str) -> str:
    """Returns the CSRF token, which only a page served to the cookie's holder can know."""
    return digest("form", cookie)


def hash_password(password: str, like: str | None = None) -> str:
    """Returns a hash that carries its costs and salt. `like` is a hash to take those from."""
    parameters = like or f"scrypt${2**15}$8$3${secrets.token_hex(16)}"
    _, n, r, p, salt, *_ = parameters.split("$")
    key = hashlib.scrypt(
        password.encode(), salt=salt.encode(), n=int(n), r=int(r), p=int(p), maxmem=2**30
    )
    return f"scrypt${n}${r}${p}${salt}${key.hex()}"


def is_password(password: str, hashed: str | None) -> bool:
    """Checks a password. With no hash it takes as long, so timing reveals no account."""
    return hmac.compare_digest(hash_password(password, like=hashed), hashed or "")
