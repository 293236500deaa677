"""Serving the console inside a running event loop."""

import asyncio
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

import uvicorn
from temporalio.client import Client as Temporal

from batonpass.client import Client
from batonpass.console.app import make_app
from batonpass.console.visit import Site
from batonpass.errors import SetupError
from batonpass.memory.api import Memory
from batonpass.settings import Settings
from batonpass.stack.discovery import LOOPBACK
from batonpass.store import accounts


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # The command that serves it handles them.


@asynccontextmanager
async def serving(
    settings: Settings, temporal: Temporal | None, *, host: str = LOOPBACK, port: int
) -> AsyncIterator[str]:
    """Yields its address or, while no admin can sign in, a one-time link."""
    try:
        listening = socket.create_server((host, port))
    except OSError as error:
        raise SetupError(f"The console cannot listen on port {port}: {error.strerror}. Pass another port.") from None
    listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    async with Client.connect(settings, temporal=temporal) as client:
        site = Site(client, Memory(settings, client.database))
        site.memory.temporal = temporal
        # No access log, since a one-time link is a path.
        config = uvicorn.Config(
            make_app(site),
            log_config=None,
            log_level="warning",
            access_log=False,
            server_header=False,
            timeout_graceful_shutdown=3,
            lifespan="off",
        )
        server = _Server(config)
        running, watching = asyncio.create_task(server.serve([listening])), asyncio.create_task(site.watch_temporal())
        try:
            address = (settings.console_url or f"http://{LOOPBACK}:{port}").rstrip("/")
            token = await client.database.write(accounts.invite_first_admin)
            yield f"{address}/welcome/{token} (signs the first admin in, once)" if token else address
        finally:
            watching.cancel()
            server.should_exit = True
            await running
