"""Serving the console."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from temporalio.client import Client as Temporal

from batonpass.client import Client
from batonpass.console.app import make_app
from batonpass.console.site import Site
from batonpass.memory.api import Memory
from batonpass.settings import Settings
from batonpass.stack.discovery import LOOPBACK
from batonpass.stack.web import listen, served
from batonpass.store import accounts, shared_secret


@asynccontextmanager
async def serving(
    settings: Settings, temporal: Temporal | None, *, host: str = LOOPBACK, port: int
) -> AsyncIterator[str]:
    """Serves the console. Yields its address or, while no admin can sign in, a one-time link."""
    listening = listen(host, port, "Give the console another.")
    async with Client.connect(settings, temporal=temporal) as client:
        await client.database.read(shared_secret.check, settings)
        site = Site(client, Memory(settings, client.database))
        site.memory.temporal = temporal
        watching = asyncio.create_task(site.watch())
        try:
            async with served(make_app(site), listening):
                address = (settings.console_url or f"http://{LOOPBACK}:{port}").rstrip("/")
                token = None
                if settings.passwords:
                    token = await client.database.write(accounts.invite_first_admin)
                if token:
                    yield f"{address}/welcome/{token} (signs the first admin in, once)"
                else:
                    yield address
        finally:
            watching.cancel()
