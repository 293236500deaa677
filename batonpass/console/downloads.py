"""Sending a stored file.

Only a picture is sent under its own media type, so that no script can run on the console's origin.
"""

from urllib.parse import quote

from fastapi import HTTPException, Response

from batonpass.console.cases import attachment
from batonpass.console.viewer import Viewer
from batonpass.errors import NotFoundError
from batonpass.machine.files import File
from batonpass.reading.media import IMAGES


async def send_file(viewer: Viewer, user: str, files: list[File], digest: str) -> Response:
    file = next((file for file in files if file.digest == digest), None)
    if file is None:
        raise NotFoundError("There is no such file.")
    mask = await viewer.mask(user)
    if mask and (await attachment(viewer, user, file, mask)).withheld:
        raise HTTPException(
            403, "This file may hold something sensitive, which you have no permission to see."
        )
    return Response(
        await viewer.memory.read_file(user, file),
        headers={
            "Content-Disposition": f"attachment; filename*=UTF-8''{quote(file.name, safe='')}"
        },
        media_type=file.media_type if file.media_type in IMAGES else "application/octet-stream",
    )
