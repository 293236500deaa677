"""AG-UI's own client, CopilotKit and assistant-ui, from npm, in one Node.js process."""

import asyncio
import json
import os
import shutil
import subprocess
from contextlib import asynccontextmanager
from dataclasses import dataclass

from filelock import FileLock

from batonpass.protocol.values import digest
from batonpass.settings import cache_folder
from batonpass.stack.programs import install
from tests.support.processes import ROOT

NODE = "22.9.0"
PACKAGES = [
    "@ag-ui/client@1.0.5",
    "@copilotkit/core@1.85.0",
    "@assistant-ui/react-ag-ui@0.1.0",
    "react@19.3.1",
    "react-test-renderer@19.3.1",
]
QUIET = {"COPILOTKIT_TELEMETRY_DISABLED": "true", "DO_NOT_TRACK": "1"}


@dataclass
class Screen:
    events: list
    messages: list
    ran: list  # The front end's own tools.

    @property
    def texts(self):
        return [one["text"] for one in self.messages if one["role"] in ("user", "assistant") and one["text"]]

    def each(self, kind, field):
        return [event[field] for event in self.events if event["type"] == kind]


@dataclass
class FrontEnd:
    process: asyncio.subprocess.Process

    async def _command(self, **command):
        self.process.stdin.write(f"{json.dumps(command)}\n".encode())
        async with asyncio.timeout(60):
            while not (line := await self.process.stdout.readline()).startswith(b"answer "):
                assert line, "Node.js has stopped."
        return Screen(**json.loads(line.removeprefix(b"answer ")))

    async def open(self, user, thread, kind="client"):
        """As a page that has just loaded."""
        url = f"{user.base_url}pipelines/example/ag-ui"
        await self._command(open={"url": url, "bearer": user.headers["Authorization"], "thread": thread, "kind": kind})

    async def say(self, *messages, abort_at=None):
        return await self._command(say=messages, abortAt=abort_at)


@asynccontextmanager
async def front_end():
    programs, folder = await install("nodejs", NODE), cache_folder() / f"front-ends-{digest(PACKAGES)[:8]}"
    environment = os.environ | QUIET | {"PATH": f"{programs}:{os.environ['PATH']}"}
    with FileLock(f"{folder}.lock"):
        if not (script := folder / "front_ends.mjs").exists():
            options = ["--prefix", folder, "--ignore-scripts", "--no-audit", "--no-fund", "--no-update-notifier"]
            subprocess.run([programs / "npm", "install", *options, *PACKAGES], env=environment, check=True)
        copy = shutil.copy(ROOT / "tests" / "support" / script.name, folder / "copy")
        copy.replace(script)  # A module finds packages only beside it, and another process may be reading this one.
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "limit": 10**7}
    process = await asyncio.create_subprocess_exec(programs / "node", script, env=environment, **pipes)
    try:
        yield FrontEnd(process)
    finally:
        process.kill()
        await process.wait()
