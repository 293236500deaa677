"""`up --reload`: the worker runs in a process of its own, which is replaced when the application
changes.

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
    """Each line that it is sent moves it on: to load, and then to serve.

    It stops when its socket closes.
    """

    process: asyncio.subprocess.Process
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter

    @classmethod
    async def start(cls, address: str) -> Self:
        ours, theirs = socket.socketpair()
        with theirs:
            process = await asyncio.create_subprocess_exec(
                *(
                    sys.executable,
                    "-P",
                    "-m",
                    "batonpass.cli.standby",
                    str(theirs.fileno()),
                    address,
                ),
                env={"BATONPASS_KEEP_PROMPTS": "true"} | os.environ,
                pass_fds=[theirs.fileno()],
                stdin=asyncio.subprocess.DEVNULL,
                start_new_session=True,  # Ctrl-C is for `up`, which stops things in order.
            )
        return cls(process, *await asyncio.open_connection(sock=ours, limit=2**24))

    async def advance(self) -> dict[str, Any]:
        try:
            self.writer.write(b"\n")
            return dict(json.loads(await asyncio.wait_for(self.reader.readline(), _ANSWER_SECONDS)))
        except TimeoutError:
            return {"error": f"The application did not load within {_ANSWER_SECONDS} s."}
        except (ValueError, ConnectionError):
            return {"error": "The worker exited while it was starting."}

    async def stop(self, patience: float) -> None:
        self.writer.close()
        with suppress(TimeoutError):
            await asyncio.wait_for(self.process.wait(), patience)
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
        folders = {application_folder(), *(path.parent for path in self._read)}
        found = {}
        for path in self._read.union(*(folder.glob("[!.]*.py") for folder in folders)):
            with suppress(OSError):
                found[path] = (status := path.stat()).st_mtime_ns, status.st_size
        return found

    async def reload(self) -> str | None:
        """Returns what the new worker serves, or else says why there is none."""
        self._standby = new = self._standby or await _Worker.start(self.address)
        before, answer = self._versions(), await new.advance()
        self._read |= set(map(Path, answer.get("read", [])))
        # A save while it was loading counts as another change.
        self._seen = self._versions() | before
        if "error" not in answer:
            if self._serving:
                await self._serving.stop(self.grace + 5)
            self._serving, answer = None, await new.advance()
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
        for worker, patience in ((self._standby, 0), (self._serving, self.grace + 5)):
            if worker:
                await worker.stop(patience)
