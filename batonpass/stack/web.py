"""Serving a web application inside a running event loop."""

import asyncio
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

import uvicorn
from starlette.types import ASGIApp

from batonpass.errors import SetupError


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # The command that runs the server handles signals itself.

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        # An event stream never ends by itself, so uvicorn would wait for it and then log an error.
        for connection in self.server_state.connections:
            request = getattr(connection, "cycle", None)
            if request and request.response_started:
                connection.transport.close()
        await super().shutdown(sockets)


def listen(host: str, port: int, advice: str) -> socket.socket:
    try:
        listening = socket.create_server((host, port))
    except OSError as error:
        raise SetupError(f"Cannot listen on port {port}: {error.strerror}. {advice}") from None
    listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    # Otherwise a peer that has stopped reading would keep its socket for ever.
    if hasattr(socket, "TCP_USER_TIMEOUT"):
        listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 60_000)
    return listening


@asynccontextmanager
async def served(app: ASGIApp, listening: socket.socket) -> AsyncIterator[None]:
    config = uvicorn.Config(
        app,
        log_config=None,
        log_level="warning",
        access_log=False,  # An access log would record the paths of one-time links.
        server_header=False,
        timeout_graceful_shutdown=3,
        lifespan="off",
    )
    server = _Server(config)
    running = asyncio.create_task(server.serve([listening]))
    try:
        yield
    finally:
        server.should_exit = True
        await running
