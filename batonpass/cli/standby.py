"""The process that `cli.reloading` starts.

It imports the libraries at once, and then waits to be told to load the application and to serve.
"""

import asyncio
import gc
import json
import os
import socket
import sys
from contextlib import suppress
from importlib.util import source_from_cache
from pathlib import Path
from typing import Any

from batonpass.application import working
from batonpass.cli.common import CTRL_C_SECONDS
from batonpass.cli.loading import (
    application_folder,
    is_users_file,
    load_application,
    what_is_served,
)
from batonpass.errors import BatonpassError
from batonpass.models.registry import Models
from batonpass.settings import Settings, without_secrets
from batonpass.stack.discovery import connect
from batonpass.telemetry import logs


def _files_opened(folder: Path, opened: set[str], home: Path) -> list[str]:
    """The application's own files, among all that were opened."""
    found = []
    for name in opened:
        is_bytecode = "__pycache__" in name and name.endswith(".pyc")
        path = Path(source_from_cache(name) if is_bytecode else name).absolute()
        if is_users_file(path, folder, home):
            found.append(str(path))
    return found


async def serve(channel: socket.socket, address: str) -> None:
    reader, writer = await asyncio.open_connection(sock=channel)
    settings = Settings.load()
    opened: set[str] = set()
    loading = True

    def note_reading(event: str, arguments: tuple[Any, ...]) -> None:
        if not loading or event != "open":
            return
        path = arguments[0]
        if isinstance(path, str | Path) and not arguments[2] & (os.O_WRONLY | os.O_RDWR):
            opened.add(str(path))

    async def answer(**fields: Any) -> bytes:
        """Reports to the reloader, and returns its next line, which is empty if it has hung up."""
        fields["read"] = _files_opened(application_folder(), set(opened), settings.home)
        writer.write(json.dumps(fields).encode() + b"\n")
        return await reader.readline()

    with suppress(BatonpassError):  # It is reported below, if the application uses this model.
        model = await Models(settings).get(settings.model)
        await model.check()
    if not await reader.readline():
        return
    # The bytecode cache would mistake two saves within a second for one.
    sys.dont_write_bytecode = True
    sys.addaudithook(note_reading)
    try:
        application = load_application()
        plugin = application.plugin(settings)
        loading = False
        await plugin.check()
        if await answer():
            temporal = await connect(settings, address=address)
            async with working(temporal, plugin, CTRL_C_SECONDS):
                gc.freeze()
                await answer(serving=what_is_served(application, plugin))
    except Exception as error:
        kind = "" if isinstance(error, BatonpassError) else f"{type(error).__name__}: "
        await answer(error=without_secrets(f"{kind}{error}"))


if __name__ == "__main__":
    logs.configure()
    asyncio.run(serve(socket.socket(fileno=int(sys.argv[1])), sys.argv[2]))
    sys.stdout.flush()
    os._exit(0)  # The next worker is waiting, and a Task's thread may never end.
