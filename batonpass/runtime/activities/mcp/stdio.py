"""A server that is a process of ours.

The SDK's own transport keeps a line of any length in memory, and logs every line that is no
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
# After reading what is of no use, so that a flood takes little of the worker's time.
_PAUSE = 0.002
_GRACE_SECONDS = 2
_LAST_WORDS = 600
_EDGE = 100  # SDKs write a message's id within so many bytes of its start or its end.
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
    def last_words(self) -> str:
        """How it ended, and the last that it printed beside its messages."""
        code = self._process.returncode if self._process else None
        ending = "" if code is None else f"It exited with {code}. "
        printed = " ".join(self._printed.decode(errors="replace").split())
        return ending + (f"It printed: {printed}" if printed else "")

    @asynccontextmanager
    async def transport(self) -> AsyncIterator[Any]:
        self._process = process = await asyncio.create_subprocess_exec(
            *map(str, self._server.command or ()),
            env=get_default_environment() | dict(self._server.env),
            stdin=PIPE,
            stdout=PIPE,
            stderr=PIPE,
            start_new_session=True,  # So that its own children can be ended with it.
        )
        arrived, incoming = anyio.create_memory_object_stream[SessionMessage]()
        outgoing, unsent = anyio.create_memory_object_stream[SessionMessage]()
        chores = self._read(process, arrived), _write(process, unsent), _end_its_children(process)
        tasks = [asyncio.create_task(chore) for chore in chores]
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
            with suppress(TimeoutError):  # Its callers are about to ask for its last words.
                await asyncio.wait_for(asyncio.gather(logging, process.wait()), 0.5)
        finally:
            logging.cancel()
            await arrived.aclose()

    async def _read_log(self, stream: asyncio.StreamReader) -> None:
        while chunk := await stream.read(_CHUNK):
            self._note(chunk)
            await asyncio.sleep(_PAUSE)

    def _note(self, printed: bytes) -> None:
        self._printed = (self._printed + printed[-_LAST_WORDS:])[-_LAST_WORDS:]

    async def _messages(self, stream: asyncio.StreamReader) -> AsyncIterator[Any]:
        line, is_cut = bytearray(), False
        while chunk := await stream.read(_CHUNK):
            *ends, rest = chunk.split(b"\n")
            for end in ends:
                line += end
                is_too_large = is_cut or len(line) > MAX_MESSAGE_BYTES
                if (
                    message := _as_error(line, TOO_LARGE)
                    if is_too_large
                    else self._parse(bytes(line))
                ):
                    yield message
                line, is_cut = bytearray(), False
            line += rest
            if len(line) > MAX_MESSAGE_BYTES or is_cut:
                del line[_EDGE:-_EDGE]
                # The line may never end.
                if not is_cut and (error := _as_error(line[:_EDGE], TOO_LARGE)):
                    yield error
                is_cut = True
            if is_cut or len(ends) > 1:
                await asyncio.sleep(_PAUSE * (1 + len(ends) // 1000))

    def _parse(self, line: bytes) -> Any:
        """None for a notification, which we have no use for, and for what is no message."""
        if b'"jsonrpc"' not in line:
            self._note(line + b"\n")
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
    """In place of an answer that cannot be used, so that only its own call fails."""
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
        with suppress(ConnectionError):  # It has ended, and the reader will say so.
            process.stdin.write(
                sent.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n"
            )
            await process.stdin.drain()


async def _end_its_children(process: asyncio.subprocess.Process) -> None:
    """Once it has died. One that still held its output open would keep its callers waiting."""
    while process.returncode is None:
        await asyncio.sleep(0.5)
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)


async def _end(process: asyncio.subprocess.Process) -> None:
    """As the specification asks: its input is closed, and then come SIGTERM and SIGKILL."""
    assert process.stdin
    process.stdin.close()
    for stronger in (signal.SIGTERM, signal.SIGKILL):
        deadline = anyio.current_time() + _GRACE_SECONDS
        # `wait` also waits for its pipes.
        while process.returncode is None and anyio.current_time() < deadline:
            await asyncio.sleep(0.01)
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, stronger)
    with suppress(TimeoutError):  # Its pipes close only when they have been read to their end.
        await asyncio.wait_for(process.communicate(), 1)
