"""The embedded mail server: SMTP on loopback, into the home's mail folder. It relays nothing."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any

from aiosmtpd.smtp import SMTP

from batonpass.integrations.mail.reading import MAX_MESSAGE_BYTES
from batonpass.integrations.mail.transport import Folder
from batonpass.stack.discovery import LOOPBACK


@dataclass(frozen=True)
class _SmtpHandler:
    folder: Folder

    async def handle_DATA(self, _server: SMTP, _session: Any, envelope: Any) -> str:
        await asyncio.to_thread(self.folder.deliver, envelope.original_content)
        return "250 Kept"


@asynccontextmanager
async def local_server(folder: Folder, port: int) -> AsyncIterator[None]:
    def session() -> SMTP:
        return SMTP(_SmtpHandler(folder), hostname="localhost", data_size_limit=MAX_MESSAGE_BYTES)

    server = await asyncio.get_running_loop().create_server(session, LOOPBACK, port)
    try:
        yield
    finally:
        server.close()
