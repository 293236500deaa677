"""A worker's MCP servers, and how a call finds its user's session with one."""

import asyncio
import random
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from batonpass.errors import SetupError
from batonpass.machine.callees import Mcp
from batonpass.models.base import CallError
from batonpass.protocol.jobs import RunRef
from batonpass.protocol.plan import Step
from batonpass.protocol.values import Json
from batonpass.runtime.activities.code import CodeError
from batonpass.runtime.activities.mcp.pool import FullError, Pool, Seat
from batonpass.runtime.activities.mcp.results import ToolFailure, read_result
from batonpass.runtime.activities.mcp.tools import ServerTool
from batonpass.store import erasures, mcp_sessions
from batonpass.store.database import Database

if TYPE_CHECKING:
    from batonpass.runtime.activities.mcp.session import McpSession

MAX_PROCESSES = 16
MAX_HTTP_SESSIONS = 100
_START_SECONDS = 20  # The least time that a server gets to start, however short the step's timeout.
# The most time for listing the tools before a call. Two such lists, with the wait for a seat, fit
# in the activity's margin.
_LIST_SECONDS = 45
_MAX_PAUSE = 20


@dataclass
class ReadyCall:
    """A call whose session has just answered, and has the tool as the run recorded it."""

    step: Step
    tool: ServerTool
    pool: Pool
    seat: Seat
    is_in_new_session: bool = False  # The calls before this one were made in another session.
    was_answered: bool = False

    async def make(self, arguments: dict[str, Json]) -> Json | ToolFailure:
        if self.seat.is_closing:  # The activity was cancelled while it made its claim.
            raise CallError(
                "service_unavailable", "The MCP session was closed before the call.", transient=True
            )
        async with self.pool.holding(self.seat):
            result = await self.seat.session.call(self.tool, arguments, self.step.timeout)
        if isinstance(result, ToolFailure):
            return result
        self.was_answered = True
        return await asyncio.to_thread(
            read_result, result, self.tool.output_schema, for_code=self.step.kind == "task"
        )


class Servers:
    def __init__(self, known: Mapping[str, Mcp], database: Database) -> None:
        self._known = known
        self._database = database
        self._pools = {
            name: Pool(partial(_open, server), _size(server)) for name, server in known.items()
        }
        self._last_erasure: float | None = None

    async def tools(self, step: Step) -> dict[str, ServerTool]:
        """The tools of a step's server, by name.

        They come from a session that belongs to no user, since a run may never call one.
        """
        server = self._server_of(step)
        timeout = max(step.timeout, _START_SECONDS) if step.timeout else step.timeout
        try:
            async with self._seat_and_tools(server, None, None, timeout, timeout) as (_, tools):
                return tools
        except FullError:
            raise _busy(server, 0) from None
        except CallError as error:
            if error.cause == "timeout":  # The server has had long enough.
                error.transient = False
            raise

    @asynccontextmanager
    async def ready(self, step: Step, run: RunRef, waited: float) -> AsyncIterator[ReadyCall]:
        """Yields a call that is ready to be made, and keeps its session open until it has been."""
        server = self._server_of(step)
        user = None if server.shared else run.user
        await self._close_erased()
        timeout = min(step.timeout or _LIST_SECONDS, _LIST_SECONDS)
        start_timeout = max(timeout, _START_SECONDS)
        listing = self._seat_and_tools(server, user, run.key, timeout, start_timeout)
        try:
            async with listing as (seat, tools):
                call = ReadyCall(step, _unchanged(step, tools), self._pools[server.name], seat)
                async with self._noting_session(call, run, server.name):
                    yield call
        except FullError:
            raise _busy(server, waited) from None

    @asynccontextmanager
    async def _seat_and_tools(
        self,
        server: Mcp,
        user: str | None,
        run: str | None,
        timeout: float | None,
        start_timeout: float | None,
    ) -> AsyncIterator[tuple[Seat, dict[str, ServerTool]]]:
        """Holds a user's seat, and yields it with the tools that its session lists.

        A session that turns out to have been lost since its last call is replaced at once.
        """
        pool = self._pools[server.name]
        for is_last in (False, True):
            async with pool.seat_for(user, run) as seat:
                was_open = seat.session.is_open
                try:
                    tools = await seat.session.tools(timeout if was_open else start_timeout)
                except CallError:
                    if was_open and seat.session.is_lost and not is_last:
                        continue
                    raise
                yield seat, tools
                return

    @asynccontextmanager
    async def _noting_session(
        self, call: ReadyCall, run: RunRef, server: str
    ) -> AsyncIterator[None]:
        """Tells a call whether its session is a new one, and records which session the run is in.

        A new session is recorded only once an agent has had the answer that tells it so. Until
        then, each call counts as made in a new session.
        """
        if run.rehearsal or not call.seat.session.keeps_state:
            yield
            return
        last, was_this_runs = await self._database.read(mcp_sessions.last, run, server)
        call.is_in_new_session = last not in (None, call.seat.id)
        if not (call.is_in_new_session or was_this_runs):
            await self._database.write(mcp_sessions.note, run, server, call.seat.id)
        yield
        if call.is_in_new_session and call.was_answered and call.step.kind == "tool":
            await self._database.write(mcp_sessions.note, run, server, call.seat.id)

    def release_run(self, run: str) -> None:
        """Stops keeping seats for a run that has ended or is waiting, so will not call soon."""
        for pool in self._pools.values():
            pool.release_run(run)

    async def tidy(self) -> None:
        for pool in self._pools.values():
            pool.close_unused()
        if self._pools:
            await self._close_erased()

    async def _close_erased(self) -> None:
        """Closes the sessions of users whom any process has erased, since they hold their data."""
        last = await self._database.peek(erasures.last_erasure)
        if last == self._last_erasure:
            return
        for pool in self._pools.values():
            for seat in pool.seats:
                if seat.user is None:
                    continue
                if await self._database.read(erasures.erased_since, seat.user, seat.opened_at):
                    pool.retire(seat)
        self._last_erasure = last

    async def close(self) -> None:
        await asyncio.gather(*(pool.close() for pool in self._pools.values()))

    def _server_of(self, step: Step) -> Mcp:
        name = step.callee.place if step.callee else None
        if name is None or name not in self._known:
            raise CodeError(
                "code_missing", f"This run needs the MCP server {name!r}, which the worker lacks."
            )
        return self._known[name]


def _busy(server: Mcp, waited: float) -> CallError:
    pause = min(2 + waited / 2, _MAX_PAUSE) * random.uniform(0.5, 1.5)
    return CallError(
        "sessions_busy",
        f"The MCP server {server.name!r} has no session free.",
        transient=True,
        pause=pause,
    )


def _size(server: Mcp) -> int:
    return server.max_sessions or (MAX_PROCESSES if server.command else MAX_HTTP_SESSIONS)


def _open(server: Mcp) -> "McpSession":
    try:
        from batonpass.runtime.activities.mcp.session import McpSession
    except ModuleNotFoundError:
        raise SetupError("MCP tools need batonpass's `mcp` extra.") from None
    return McpSession(server)


def _unchanged(step: Step, tools: dict[str, ServerTool]) -> ServerTool:
    assert step.calling
    assert step.callee
    tool = tools.get(step.callee.name)
    if tool is None or not tool.takes_the_same_as(step.calling.parameters):
        what = "has changed what it takes" if tool else "is gone"
        raise CodeError(
            "code_changed",
            f"The tool {step.callee.name!r} of the MCP server {step.callee.place!r} {what}.",
        )
    return tool
