"""A shop's page with the chat on it, and the one route that the chat needs from your backend.

Run it with `python storefront/backend.py`, with a service account's token in SHOP_TOKEN.
"""

import os
import sys
from pathlib import Path

import httpx
import uvicorn
from fastapi import FastAPI, HTTPException, Request
from fastapi.responses import HTMLResponse, JSONResponse

CONSOLE = os.environ.get("BATONPASS_CONSOLE_URL", "http://127.0.0.1:8234").rstrip("/")
PAGE = Path(__file__).with_name("index.html")

app = FastAPI(openapi_url=None)


def signed_in_customer(request: Request) -> str:
    """Put your own sign-in here, before anybody else can reach this server.

    For now every visitor is `ada`.
    """
    return "ada"


@app.get("/")
def page() -> HTMLResponse:
    return HTMLResponse(PAGE.read_text(encoding="utf-8").replace("CONSOLE_URL", CONSOLE))


@app.get("/chat-token")
def chat_token(request: Request) -> JSONResponse:
    """The browser gets a token for one customer, and never the service's own."""
    answer = httpx.post(
        f"{CONSOLE}/api/v1/tokens",
        headers={"Authorization": f"Bearer {os.environ['SHOP_TOKEN']}"},
        json={"user": signed_in_customer(request), "pipeline": "helpdesk"},
    )
    if answer.is_error:
        print(f"The console gave no token: {answer.text}", file=sys.stderr)
        raise HTTPException(502)
    return JSONResponse(answer.json(), headers={"Cache-Control": "no-store"})


if __name__ == "__main__":
    if not os.environ.get("SHOP_TOKEN"):
        sys.exit("Set SHOP_TOKEN to what `batonpass accounts token backend` prints.")
    uvicorn.run(app, host="127.0.0.1", port=int(os.environ.get("PORT", "8000")))
