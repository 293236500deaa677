"""Where the recipient of a marketing letter unsubscribes.

Nobody signs in here, and fetching changes nothing.
"""

import asyncio
from contextlib import suppress
from pathlib import Path

from fastapi import APIRouter, Request
from fastapi.responses import FileResponse, HTMLResponse

from batonpass.console.rendering import templates
from batonpass.console.site import Site
from batonpass.errors import BatonpassError
from batonpass.integrations.mail.unsubscribing import ONE_CLICK, PATH, subscription_in
from batonpass.store import correspondence, suppression
from batonpass.store.database import DatabaseAwayError

router = APIRouter()

_MAX_BODY = 10_000
_TELLING_SECONDS = 2


def _page(state: str, status: int = 200) -> HTMLResponse:
    return HTMLResponse(templates.get_template("unsubscribe.html").render(state=state), status)


@router.get(PATH + "style.css")
async def style() -> FileResponse:
    """Serves the style sheet here too, since a proxy may pass on nothing but this folder."""
    return FileResponse(Path(__file__).parents[1] / "static" / "console.css")


@router.api_route(PATH + "{token}", methods=["GET", "HEAD"])
async def ask(request: Request, token: str) -> HTMLResponse:
    if subscription_in(request.app.state.site.client.settings, token) is None:
        return _page("unknown", 404)
    return _page("asking")


@router.post(PATH + "{token}")
async def unsubscribe(request: Request, token: str) -> HTMLResponse:
    site: Site = request.app.state.site
    if (subscription := subscription_in(site.client.settings, token)) is None:
        return _page("unknown", 404)
    if not await _says_one_click(request):
        return _page("asking", 400)
    try:
        await site.client.database.write(suppression.unsubscribe, subscription.entry)
    except DatabaseAwayError:
        return _page("away", 503)
    await _tell_its_run(site, subscription.letter)
    return _page("done")


async def _says_one_click(request: Request) -> bool:
    """Whether the body has the one-click field, which comes in either of a form's two encodings."""
    body = b""
    async for chunk in request.stream():
        body += chunk
        if len(body) > _MAX_BODY:
            return False
    return all(word.encode() in body for word in ONE_CLICK.split("="))


async def _tell_its_run(site: Site, token: str) -> None:
    """Tells the run that sent a letter, if it can, so that the run need not wait.

    The suppression list stops the run's letters in any case.
    """
    with suppress(BatonpassError, TimeoutError):
        async with asyncio.timeout(_TELLING_SECONDS):
            _, letter = await site.client.database.read(correspondence.letter_for, [token])
            if letter:
                await site.client.send(
                    letter.run, suppression.UNSUBSCRIBED | {"id": f"unsubscribed {token}"}
                )
