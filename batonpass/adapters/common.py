"""One user's memory within one agent's grants, as text for a prompt and as two tools."""

import asyncio
import threading
from collections.abc import Awaitable, Callable, Collection, Coroutine, Mapping, Sequence
from datetime import timedelta
from functools import cache, cached_property
from typing import Any, TypeVar

from temporalio.exceptions import ApplicationError

from batonpass.errors import InputError, RefusedError, suggest
from batonpass.machine.compile.targets import why_no_target
from batonpass.memory.api import Memory
from batonpass.memory.beliefs.validation import typed
from batonpass.memory.search.knowledge import current_run
from batonpass.memory.working import DATA_ONLY, belief_piece, render
from batonpass.protocol.outcomes import Usage
from batonpass.protocol.values import Json, encode
from batonpass.step import OwnCall, current_step

T = TypeVar("T")


class UserMemory:
    """`memory` comes from `Memory.as_agent`. `where` is the context in which beliefs are read."""

    def __init__(
        self, memory: Memory, user: str, *, where: Mapping[str, str] | None = None
    ) -> None:
        if memory.grant is None:
            raise InputError(
                "An adapter needs an agent's grants. Pass it `await memory.as_agent(...)`."
            )
        self.memory, self.user, self._grant = memory, user, memory.grant
        self.where = where

    @cached_property
    def apart(self) -> "UserMemory":
        """For use with `blocking`."""
        return UserMemory(self.memory.for_another_loop(), self.user, where=self.where)

    async def briefing(self) -> str:
        """The beliefs that the agent may read, as batonpass's own agents are given them."""
        profile = await self.memory.profiles.for_run(self.user, current_run())
        beliefs = await self.memory.beliefs(self.user, where=self.where)
        beliefs = await self.memory.profiles.with_few_remarks(profile, beliefs)
        text = render([belief_piece(belief, profile.schema) for belief in beliefs])
        return text and f"{profile.mask(self._grant.reads).text(text)}\n{DATA_ONLY}"

    async def instructions(self) -> str:
        """The briefing, and the keys that the agent may write."""
        schema = await self.memory.profiles.schema()
        keys = [
            f"{key} ({schema.spec(key).description})" for key in schema.matching(self._grant.writes)
        ]
        writable = f"Keys for note_preference: {'; '.join(keys)}." if keys else ""
        return "\n\n".join(filter(None, [await self.briefing(), writable]))

    async def note_preference(
        self, key: str, value: str, quote: str, only_here: bool = False, days: int = 0
    ) -> str:
        """Keep a lasting preference that the user has stated. `quote` is their own words.

        `only_here` keeps it to the present context, and `days` says for how long it holds, if not
        for good.
        """
        try:
            spelt = typed(key, (await self.memory.profiles.schema()).spec(key), value, text=True)
            # Never firm: another framework's conversation is not here to check the quote against.
            await self.memory.observe(
                self.user,
                key,
                spelt,
                confidence=0.75,
                quote=quote,
                where=self.where if only_here else None,
                expires=timedelta(days=min(days, 36_500)) or None,
            )
        except (InputError, RefusedError) as refusal:
            return f"Not kept: {refusal}"
        return "Kept."

    async def search_memory(self, query: str) -> str:
        """Search what is known of this user, their earlier work, and the team's documents."""
        return encode(
            [
                {"id": hit.id, "text": hit.text}
                for hit in await self.memory.search(self.user, query, limit=5)
            ]
        )

    @property
    def tools(self) -> list[Any]:
        return [self.search_memory, *[self.note_preference] * bool(self._grant.writes)]


@cache
def _background_loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True, name="batonpass-adapters").start()
    return loop


def blocking(work: Coroutine[Any, Any, T]) -> T:
    """For a framework that calls synchronously, perhaps from the thread of a running loop."""
    return asyncio.run_coroutine_threadsafe(work, _background_loop()).result()


class OwnAgent:
    """A Task's side of one run of somebody's own agent.

    The tools named in `effects` go through the ledger. `targets` and `outside` are as for a `Tool`,
    by tool.
    """

    def __init__(
        self,
        effects: Collection[str] = (),
        *,
        targets: Mapping[str, Sequence[str]] | None = None,
        outside: Collection[str] = (),
    ) -> None:
        self._targets = dict(targets or {})
        if any(isinstance(names, str) for names in (effects, outside, *self._targets.values())):
            raise InputError(
                "`effects`, `outside` and each tool's `targets` are lists of names, not one name."
            )
        self.effects, self._outside, self._step = (
            frozenset(effects),
            frozenset(outside),
            current_step(),
        )
        self._parameters: Mapping[str, Json] = {}
        self._step._running.note_agent()

    def briefing(self) -> str:
        """The beliefs that the Task reads, and why it is being asked again, as text for a prompt."""
        return self._step._running.briefing()

    def used(self, input_tokens: int, output_tokens: int, cost: float | None) -> None:
        usage = Usage(
            requests=1,
            input_tokens=input_tokens,
            output_tokens=output_tokens,
            cost=cost or 0,
            unpriced=cost is None,
        )
        self._step._running.report(None, usage)

    def _check_names(self, tools: Mapping[str, Json]) -> None:
        """`tools` has the schema of each one's parameters.

        A misspelt name would turn a guard off.
        """
        for name in sorted({*self._targets, *self._outside} - tools.keys()):
            raise _misnamed(
                f"`targets` or `outside` names {name!r}, which is no tool here. {suggest(name, tools)}"
            )
        for name, paths in self._targets.items():
            for path in paths:
                if problem := why_no_target(path, tools[name]):
                    raise _misnamed(f"For {name}, {problem}")
        self._parameters = tools

    async def once(
        self,
        tool: str,
        arguments: Any,
        call: Callable[[], Awaitable[Any]],
        instructions: Sequence[str] = (),
    ) -> Any:
        """For a call with an effect.

        `instructions` are the agent's own, which may name its targets.
        """
        return await self._step._running.own_call(
            self._call(tool, arguments, instructions, has_effect=True), call
        )

    async def _read(
        self,
        tool: str,
        arguments: Any,
        call: Callable[[], Awaitable[Any]],
        instructions: Sequence[str],
    ) -> Any:
        """For any other call, whose result may be the origin of a later target."""
        return await self._step._running.own_call(
            self._call(tool, arguments, instructions, has_effect=False), call
        )

    def _call(
        self, tool: str, arguments: Any, instructions: Sequence[str], *, has_effect: bool
    ) -> OwnCall:
        named = self._targets.get(tool, None if has_effect else ())
        return OwnCall(
            tool=tool,
            arguments=arguments,
            instructions=list(instructions),
            has_effect=has_effect,
            targets=None if named is None else list(named),
            outside=tool in self._outside,
            parameters=self._parameters.get(tool),
        )


def _misnamed(problem: str) -> ApplicationError:
    return ApplicationError(problem, non_retryable=True)
