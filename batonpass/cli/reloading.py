"""`up --reload`: a worker in its own process, which is replaced when the application changes.

Importing libraries takes most of a start, so the next process does that in advance. It then loads
the application, and only if that works is the last one stopped.
"""

import asyncio
import json
import os
import socket
import sys
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from batonpass.cli.common import CTRL_C_SECONDS, say
from batonpass.cli.loading import application_folder

_POLL_SECONDS = 0.1
_ANSWER_SECONDS = 120


@dataclass
class _Worker:
    """A `cli.standby` process.

    The first line that it is sent makes it load the application, and the second makes it serve.
    It stops when its socket closes.
    """

    process: asyncio.subprocess.Process
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter

    @classmethod
    async def start(cls, address: str) -> Self:
        ours, theirs = socket.socketpair()
        with theirs:
            command = [sys.executable, "-P", "-m", "batonpass.cli.standby"]
            process = await asyncio.create_subprocess_exec(
                *command,
                str(theirs.fileno()),
                address,
                env={"BATONPASS_KEEP_PROMPTS": "true"} | os.environ,
                pass_fds=[theirs.fileno()],
                stdin=asyncio.subprocess.DEVNULL,
                start_new_session=True,  # Ctrl-C is for `up`, which stops things in order.
            )
        reader, writer = await asyncio.open_connection(sock=ours, limit=2**24)
        return cls(process, reader, writer)

    async def advance(self) -> dict[str, Any]:
        try:
            self.writer.write(b"\n")
            line = await asyncio.wait_for(self.reader.readline(), _ANSWER_SECONDS)
            return dict(json.loads(line))
        except TimeoutError:
            return {"error": f"The application did not load within {_ANSWER_SECONDS} s."}
        except (ValueError, ConnectionError):
            return {"error": "The worker exited while it was starting."}

    async def stop(self, timeout: float) -> None:
        self.writer.close()
        with suppress(TimeoutError):
            await asyncio.wait_for(self.process.wait(), timeout)
        with suppress(ProcessLookupError):
            self.process.kill()
        await self.process.wait()


@dataclass
class Reloader:
    address: str
    grace: float = CTRL_C_SECONDS
    _serving: _Worker | None = None
    _standby: _Worker | None = None
    # What the application opened as it loaded, such as prompts.
    _read: set[Path] = field(default_factory=set)
    _seen: dict[Path, tuple[int, int]] = field(default_factory=dict)

    def _versions(self) -> dict[Path, tuple[int, int]]:
        """The modification time and the size of each file that is watched."""
        folders = {application_folder(), *(path.parent for path in self._read)}
        found = {}
        for path in self._read.union(*(folder.glob("[!.]*.py") for folder in folders)):
            with suppress(OSError):
                status = path.stat()
                found[path] = status.st_mtime_ns, status.st_size
        return found

    async def reload(self) -> str | None:
        """Replaces the worker, and returns what the new one serves.

        If that fails, it prints why and returns None.
        """
        if self._standby is None:
            self._standby = await _Worker.start(self.address)
        new = self._standby
        before = self._versions()
        answer = await new.advance()
        self._read |= set(map(Path, answer.get("read", [])))
        # A save while it was loading counts as another change.
        self._seen = self._versions() | before
        if "error" not in answer:
            if self._serving:
                await self._serving.stop(self.grace + 5)
            answer = await new.advance()
            self._serving = None
        if "error" in answer:
            then = (
                "The last good worker keeps serving."
                if self._serving
                else "No worker runs until you save again."
            )
            say(f"error: {answer['error']}\n{then}", fg="red", err=True)
            await new.stop(0)
        else:
            self._serving = new
        self._standby = await _Worker.start(self.address)
        return answer.get("serving")

    async def watch(self) -> None:
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            if self._versions() != self._seen:
                await asyncio.sleep(_POLL_SECONDS)  # An editor may save in several steps.
                if serving := await self.reload():
                    say(f"Reloaded. The worker serves {serving}.", fg="green")
            elif self._serving and self._serving.process.returncode is not None:
                say(
                    "error: The worker has exited. Save a file to start it again.",
                    fg="red",
                    err=True,
                )
                self._serving = None

    async def aclose(self) -> None:
        standby, serving = self._standby, self._serving
        if standby:
            await standby.stop(0)
        if serving:
            await serving.stop(self.grace + 5)
