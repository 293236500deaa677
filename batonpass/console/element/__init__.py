"""`<batonpass-chat>`. Its parts are joined as they are into the one script that a page loads."""

import json
from functools import cache
from pathlib import Path

from fastapi import Request, Response

from batonpass.protocol.values import digest

_PARTS = (
    "words",
    "dom",
    "text",
    "files",
    "api",
    "conversation",
    "transcript",
    "composer",
    "element",
)


@cache
def _script() -> str:
    folder = Path(__file__).parent
    style = json.dumps((folder / "style.css").read_text(encoding="utf-8"))
    parts = [(folder / f"{name}.js").read_text(encoding="utf-8") for name in _PARTS]
    return "\n".join(["(() => {", '"use strict";', f"const STYLE = {style};", *parts, "})();", ""])


async def send_script(request: Request) -> Response:
    headers = {"ETag": f'"{digest(_script())}"', "Access-Control-Allow-Origin": "*"}
    if headers["ETag"] in request.headers.get("if-none-match", ""):
        return Response(status_code=304, headers=headers)
    return Response(_script(), media_type="text/javascript", headers=headers)
