"""The other end of `cli.reloading`: a worker that has imported its libraries, and waits to load the
application.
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
from batonpass.cli.loading import application_folder, load_application, what_is_served
from batonpass.errors import BatonpassError
from batonpass.models.registry import Models
from batonpass.settings import Settings, without_secrets
from batonpass.stack.discovery import connect
from batonpass.telemetry import logs


def _files_opened(folder: Path, opened: set[str], home: Path) -> list[str]:
    """The application's own, among all that were opened."""
    sources = (
        source_from_cache(name) if "__pycache__" in name and name.endswith(".pyc") else name
        for name in opened
    )
    others = home, Path(sys.prefix), Path(__file__).parents[1]
    inside = [
        path for path in map(Path.absolute, map(Path, sources)) if path.is_relative_to(folder)
    ]
    return [
        str(path)
        for path in inside
        if not any(path.is_relative_to(o) for o in others if o.is_relative_to(folder))
    ]


async def serve(channel: socket.socket, address: str) -> None:
    reader, writer = await asyncio.open_connection(sock=channel)
    settings, opened, loading = Settings.load(), set[str](), True

    def note_reading(event: str, about: tuple[Any, ...]) -> None:
        if (
            loading
            and event == "open"
            and isinstance(about[0], str | Path)
            and not about[2] & (os.O_WRONLY | os.O_RDWR)
        ):
            opened.add(str(about[0]))

    async def answer(**said: Any) -> bytes:
        writer.write(
            json.dumps(
                said | {"read": _files_opened(application_folder(), set(opened), settings.home)}
            ).encode()
            + b"\n"
        )
        return await reader.readline()

    with suppress(BatonpassError):  # It is reported below, if the application uses this model.
        await (await Models(settings).get(settings.model)).check()
    if not await reader.readline():
        return
    sys.dont_write_bytecode = True  # Its cache would take two saves within a second for one.
    sys.addaudithook(note_reading)
    try:
        plugin = (application := load_application()).plugin(settings)
        loading = False
        await plugin.check()
        if await answer():
            async with working(await connect(settings, address=address), plugin, CTRL_C_SECONDS):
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
