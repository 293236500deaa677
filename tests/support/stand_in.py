"""The base of every stand-in for a hosted service: a server on loopback that keeps state, and can be made to fail."""

import asyncio
import json
import re
import threading
import time
from dataclasses import dataclass, field
from urllib.parse import parse_qsl, unquote, urlsplit

from batonpass.store import outbox
from tests.support.loopback import Handler, LoopbackServer


@dataclass
class Call:
    method: str
    path: str
    query: dict
    headers: dict
    content: bytes
    at: float = field(default_factory=time.time)

    @property
    def body(self):
        return json.loads(self.content or "null")


def route(method, pattern):
    def mark(function):
        function.route = method, pattern
        return function

    return mark


class StandIn(LoopbackServer):
    """A route returns a body, or a status, a body and perhaps headers. With `key` set, any other gets a 401."""

    key = None

    def __init__(self):
        super().__init__(_Handler)
        self.calls, self._faults, self._lock = [], [], threading.Lock()
        self._routes = [
            (*member.route, member) for name in dir(type(self)) if hasattr(member := getattr(self, name), "route")
        ]

    def fail(self, method, pattern, status=500, *, landed=False, body=None, headers=None):
        """Makes the next such call fail, after doing its work if it `landed`."""
        self._faults.append((method, pattern, landed, (status, body or {"message": "No."}, headers or {})))

    def refuse(self, call):
        if self.key and self.key not in (
            call.headers.get("authorization", "").removeprefix("Bearer "),
            call.headers.get("api-key"),
        ):
            return 401, {"message": "The key has expired."}
        return None

    def answer(self, call):
        with self._lock:
            self.calls.append(call)
            fault = next((f for f in self._faults if f[0] == call.method and re.search(f[1], call.path)), None)
            if fault:
                self._faults.remove(fault)
            answer = self.refuse(call) or (self._routed(call) if not fault or fault[2] else None)
            return fault[3] if fault else answer

    def _routed(self, call):
        for method, pattern, handler in self._routes:
            if method == call.method and (found := re.fullmatch(pattern, call.path)):
                return handler(call, *map(unquote, found.groups()))
        return 404, {"message": f"No route {call.method} {call.path}"}

    def handle_error(self, *_):
        """A killed client is no news."""


class _Handler(Handler):
    def do_GET(self):
        address, headers = urlsplit(self.path), {name.lower(): value for name, value in self.headers.items()}
        call = Call(self.command, address.path, dict(parse_qsl(address.query)), headers, self.content())
        answer = self.server.answer(call)
        status, body, extra = (*answer, {})[:3] if isinstance(answer, tuple) else (200, answer, {})
        self.reply(status, body if isinstance(body, bytes) else json.dumps(body).encode(), extra)

    do_POST = do_PUT = do_PATCH = do_DELETE = do_GET


async def until(condition, seconds=60):
    async with asyncio.timeout(seconds):
        while not (found := await result if asyncio.iscoroutine(result := condition()) else result):
            await asyncio.sleep(0.05)
    return found


async def mirrored(test):
    await until(
        lambda: test.database.read(lambda connection: not any(lag.runs for lag in outbox.lags(connection))), 120
    )
