"""The transport to a server that runs as our subprocess.

The SDK's own transport keeps a line of any length in memory, and logs every line that is not a
message.
"""

import asyncio
import os
import re
import signal
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from subprocess import PIPE
from typing import Any

import anyio
from anyio.abc import ObjectReceiveStream, ObjectSendStream
from mcp.client.stdio import get_default_environment
from mcp.shared.message import SessionMessage
from mcp_types import PARSE_ERROR, ErrorData, JSONRPCError, jsonrpc_message_adapter

from batonpass.machine.callees import Mcp
from batonpass.runtime.activities.mcp.results import MAX_MESSAGE_BYTES, TOO_LARGE

_CHUNK = 2**16
# The pause after reading what is of no use, so that a flood takes little of the worker's time.
_PAUSE_SECONDS = 0.002
_GRACE_SECONDS = 2
_PRINTED_BYTES = 600  # How much of the end of what a server prints is kept for error messages.
_EDGE = 100  # SDKs write a message's id within this many bytes of its start or its end.
_ID_FIRST = re.compile(
    rb'\s*\{\s*(?:"jsonrpc"\s*:\s*"2.0"\s*,\s*)?"id"\s*:\s*(\d+)\s*,(?!\s*"method")'
)
_ID_LAST = re.compile(rb'"id"\s*:\s*(\d+)\s*(?:,\s*"jsonrpc"\s*:\s*"2.0"\s*)?\}\s*\Z')


class Process:
    def __init__(self, server: Mcp) -> None:
        self._server = server
        self._process: asyncio.subprocess.Process | None = None
        self._printed = b""
        self.has_ended = False

    @property
    def diagnostics(self) -> str:
        """The process's exit code, and the last that it printed beside its messages."""
        text = ""
        if self._process and self._process.returncode is not None:
            text += f"It exited with {self._process.returncode}. "
        if printed := " ".join(self._printed.decode(errors="replace").split()):
            text += f"It printed: {printed}"
        return text

    @asynccontextmanager
    async def transport(self) -> AsyncIterator[Any]:
        process = await asyncio.create_subprocess_exec(
            *map(str, self._server.command or ()),
            env=get_default_environment() | dict(self._server.env),
            stdin=PIPE,
            stdout=PIPE,
            stderr=PIPE,
            start_new_session=True,  # So that its own children can be ended with it.
        )
        self._process = process
        arrived, incoming = anyio.create_memory_object_stream[SessionMessage]()
        outgoing, unsent = anyio.create_memory_object_stream[SessionMessage]()
        tasks = [
            asyncio.create_task(self._read(process, arrived)),
            asyncio.create_task(_write(process, unsent)),
            asyncio.create_task(_end_its_children(process)),
        ]
        try:
            yield incoming, outgoing
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            await _end(process)

    async def _read(
        self, process: asyncio.subprocess.Process, arrived: ObjectSendStream[SessionMessage]
    ) -> None:
        assert process.stdout
        assert process.stderr
        logging = asyncio.create_task(self._read_log(process.stderr))
        try:
            with suppress(anyio.BrokenResourceError):
                async for message in self._messages(process.stdout):
                    await arrived.send(SessionMessage(message))
            self.has_ended = True
            with suppress(TimeoutError):  # Callers are about to ask for `diagnostics`.
                await asyncio.wait_for(asyncio.gather(logging, process.wait()), 0.5)
        finally:
            logging.cancel()
            await arrived.aclose()

    async def _read_log(self, stream: asyncio.StreamReader) -> None:
        while chunk := await stream.read(_CHUNK):
            self._keep_printed(chunk)
            await asyncio.sleep(_PAUSE_SECONDS)

    def _keep_printed(self, printed: bytes) -> None:
        self._printed = (self._printed + printed[-_PRINTED_BYTES:])[-_PRINTED_BYTES:]

    async def _messages(self, stream: asyncio.StreamReader) -> AsyncIterator[Any]:
        """Yields each line's message. Of a line that is too long, only the two ends are kept."""
        line = bytearray()
        is_cut = False
        while chunk := await stream.read(_CHUNK):
            *ends, rest = chunk.split(b"\n")
            for end in ends:
                line += end
                if is_cut or len(line) > MAX_MESSAGE_BYTES:
                    message = _as_error(line, TOO_LARGE)
                else:
                    message = self._parse(bytes(line))
                if message:
                    yield message
                line = bytearray()
                is_cut = False
            line += rest
            if len(line) > MAX_MESSAGE_BYTES or is_cut:
                del line[_EDGE:-_EDGE]
                # Fail the call now if the line starts with its id, since the line may never end.
                error = None if is_cut else _as_error(line[:_EDGE], TOO_LARGE)
                if error:
                    yield error
                is_cut = True
            if is_cut or len(ends) > 1:
                await asyncio.sleep(_PAUSE_SECONDS * (1 + len(ends) // 1000))

    def _parse(self, line: bytes) -> Any:
        """A line's message. None for other text, and for a notification, which we do not use."""
        if b'"jsonrpc"' not in line:
            self._keep_printed(line + b"\n")
            return None
        if b'"id"' not in line:
            return None
        try:
            return jsonrpc_message_adapter.validate_json(
                line.decode(errors="replace"), by_name=False
            )
        except ValueError:
            return _as_error(line, "sent an answer that is not valid JSON-RPC")


def _as_error(line: bytes | bytearray, reason: str) -> JSONRPCError | None:
    """An error in place of an answer that cannot be used, so that only its own call fails.

    None if the line does not show which request it answers.
    """
    found = _ID_FIRST.match(line[:_EDGE]) or _ID_LAST.search(line[-_EDGE:])
    if found is None:
        return None
    return JSONRPCError(
        jsonrpc="2.0", id=int(found[1]), error=ErrorData(code=PARSE_ERROR, message=f"It {reason}.")
    )


async def _write(
    process: asyncio.subprocess.Process, unsent: ObjectReceiveStream[SessionMessage]
) -> None:
    assert process.stdin
    async for sent in unsent:
        with suppress(ConnectionError):  # The process has ended, and the reader will say so.
            text = sent.message.model_dump_json(by_alias=True, exclude_unset=True)
            process.stdin.write(text.encode() + b"\n")
            await process.stdin.drain()


async def _end_its_children(process: asyncio.subprocess.Process) -> None:
    """Kills a process's children once it has died.

    A child that still held the output open would keep callers waiting.
    """
    while process.returncode is None:
        await asyncio.sleep(0.5)
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)


async def _end(process: asyncio.subprocess.Process) -> None:
    """Ends a process as the specification asks: by closing its input, then SIGTERM and SIGKILL."""
    assert process.stdin
    process.stdin.close()
    for stronger in (signal.SIGTERM, signal.SIGKILL):
        deadline = anyio.current_time() + _GRACE_SECONDS
        # Poll, since `process.wait` would also wait for the pipes to close.
        while process.returncode is None and anyio.current_time() < deadline:
            await asyncio.sleep(0.01)
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, stronger)
    with suppress(TimeoutError):  # Its pipes close only when they have been read to their end.
        await asyncio.wait_for(process.communicate(), 1)
