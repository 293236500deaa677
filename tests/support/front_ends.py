"""AG-UI's own client, CopilotKit and assistant-ui, from npm, in one Node.js process."""

import asyncio
import json
from contextlib import asynccontextmanager
from dataclasses import dataclass

from tests.support.node import node

PACKAGES = [
    "@ag-ui/client@1.0.5",
    "@copilotkit/core@1.85.0",
    "@assistant-ui/react-ag-ui@0.1.0",
    "react@19.3.1",
    "react-test-renderer@19.3.1",
]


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
    process = await node("front_ends.mjs", PACKAGES)
    try:
        yield FrontEnd(process)
    finally:
        process.kill()
        await process.wait()
