"""The MCP servers that tests use: other people's, and an awkward one of ours."""

import json
import subprocess
import sys
from contextlib import suppress
from uuid import uuid4

from filelock import FileLock

from batonpass import END, Agent, Mcp
from batonpass.settings import cache_folder
from batonpass.testing import ScriptedModel, ToolCall
from tests.support import awkward_server
from tests.support.loopback import Handler, LoopbackServer
from tests.support.node import installed
from tests.support.pipelines import OK, Answer, pipeline

REFERENCE = [f"@modelcontextprotocol/server-{name}@2026.8.31" for name in ("everything", "filesystem", "memory")]
# Arguments for each tool of `everything`. The default of `data` would fetch a URL.
EVERYTHING = {
    "echo": {"message": "hello"},
    "get-annotated-message": {"messageType": "error", "includeImage": True},
    "get-env": {},
    "get-resource-links": {"count": 2},
    "get-resource-reference": {"resourceType": "Blob"},
    "get-structured-content": {"location": "Chicago"},
    "get-sum": {"a": 2, "b": 3},
    "get-tiny-image": {},
    "gzip-file-as-resource": {"data": "data:text/plain;base64,aGk=", "outputType": "resource"},
    "toggle-simulated-logging": {},
    "toggle-subscriber-updates": {},
    "trigger-long-running-operation": {"duration": 0.2, "steps": 2},
    "simulate-research-query": {"topic": "tides"},
}


async def reference_server(name, *arguments):
    """The command for one of the reference servers, which are written with TypeScript's SDK."""
    node, folder = await installed(REFERENCE)
    return [
        node,
        folder / "node_modules" / "@modelcontextprotocol" / f"server-{name}" / "dist" / "index.js",
        *arguments,
    ]


def git_server():
    """The reference server, in an environment of its own because it needs another version of the SDK."""
    folder, uv = cache_folder() / "mcp-server-git", [sys.executable, "-m", "uv", "--quiet"]
    with FileLock(f"{folder}.lock"):
        if not (folder / "bin" / "mcp-server-git").exists():
            subprocess.run([*uv, "venv", "--clear", "--python", sys.executable, folder], check=True)
            subprocess.run([*uv, "pip", "install", "--python", folder, "mcp-server-git==2026.10.19"], check=True)
    return [str(folder / "bin" / "mcp-server-git")]


def awkward(*arguments, **options):
    return Mcp("shop", command=[sys.executable, "-S", awkward_server.__file__, *arguments], **options)


def listing(folder, tools):
    """A server with these tools, each of which says what it was given."""
    (folder / "tools.json").write_text(json.dumps(tools))
    return awkward(folder / "tools.json")


def agent(*tools, **options):
    return pipeline({"agent": Agent("Go.", output=Answer, tools=tools, then=END, **options)})


def calling(*calls):
    return ScriptedModel(agent=[*(ToolCall(*call) for call in calls), OK])


def results(model):
    return results_in(model.requests[-1])


def results_in(request):
    return [turn.text for turn in request.turns if turn.role == "tool"]


class AwkwardEndpoint(LoopbackServer):
    """`refuse` maps a request's method and headers to a status and words, or to None."""

    def __init__(self, *, streams=False, refuse=lambda method, headers: None):
        super().__init__(_Handler)
        self.streams, self.refuse, self.baskets = streams, refuse, {}


class _Handler(Handler):
    def do_POST(self):
        server, request = self.server, json.loads(self.content())
        session = self.headers["mcp-session-id"]
        if request["method"] == "initialize":
            server.baskets[session := uuid4().hex] = []
        if refusal := server.refuse(request["method"], self.headers):
            self._send(*refusal)
        elif session not in server.baskets:
            self._send(404 if session else 400, "No such session.")
        elif "id" not in request:
            self._send(202, "")
        elif server.streams:
            line = awkward_server.reply(server.baskets[session], awkward_server.TOOLS, request)
            self._send(200, f"data: {line}\n\n", "text/event-stream", session)
        else:
            line = awkward_server.reply(server.baskets[session], awkward_server.TOOLS, request)
            self._send(200, line, "application/json", session)

    def do_GET(self):
        self._send(405, "")

    def do_DELETE(self):
        self.server.baskets.pop(self.headers["mcp-session-id"], None)
        self._send(200, "")

    def _send(self, status, body, kind="text/plain", session=None):
        with suppress(ConnectionError):
            headers = {"Content-Type": kind, "Retry-After": 0.1} | ({"Mcp-Session-Id": session} if session else {})
            self.reply(status, body.encode(), headers)
