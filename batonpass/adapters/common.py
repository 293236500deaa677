"""What the adapters share: a user's memory as a prompt and tools, and a Task's own agent."""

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
    """One user's memory within one agent's grants, as text for a prompt and as tools.

    Use it with a framework that has no adapter: put `await briefing()` in the prompt, and offer
    `tools` to the model.

    `memory` comes from `Memory.as_agent`. `where` is the context in which beliefs are read, such as
    `{"channel": "email"}`.
    """

    def __init__(
        self, memory: Memory, user: str, *, where: Mapping[str, str] | None = None
    ) -> None:
        if memory.grant is None:
            raise InputError(
                "An adapter needs an agent's grants. Pass it `await memory.as_agent(...)`."
            )
        self.memory = memory
        self.user = user
        self.where = where
        self._grant = memory.grant

    @cached_property
    def apart(self) -> "UserMemory":
        """A copy that is safe to use on the background event loop of `blocking`."""
        return UserMemory(self.memory.for_another_loop(), self.user, where=self.where)

    async def briefing(self) -> str:
        """The beliefs that the agent may read, as text for a prompt, or "" if there are none.

        The wording is the same as batonpass's own agents get.
        """
        profile = await self.memory.profiles.for_run(self.user, current_run())
        beliefs = await self.memory.beliefs(self.user, where=self.where)
        beliefs = await self.memory.profiles.with_few_remarks(profile, beliefs)
        text = render([belief_piece(belief, profile.schema) for belief in beliefs])
        if not text:
            return ""
        masked = profile.mask(self._grant.reads).text(text)
        return f"{masked}\n{DATA_ONLY}"

    async def instructions(self) -> str:
        """The briefing, followed by the keys that the agent may write with `note_preference`."""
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
            schema = await self.memory.profiles.schema()
            parsed = typed(key, schema.spec(key), value, text=True)
            # Never firm: another framework's conversation is not here to check the quote against.
            await self.memory.observe(
                self.user,
                key,
                parsed,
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
        hits = await self.memory.search(self.user, query, limit=5)
        return encode([{"id": hit.id, "text": hit.text} for hit in hits])

    @property
    def tools(self) -> list[Any]:
        """The tools for a model: `search_memory`, and `note_preference` if the agent may write."""
        if self._grant.writes:
            return [self.search_memory, self.note_preference]
        return [self.search_memory]


@cache
def _background_loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True, name="batonpass-adapters").start()
    return loop


def blocking(work: Coroutine[Any, Any, T]) -> T:
    """Runs a coroutine on a background event loop, and waits for its result.

    This is for a framework that calls synchronously, perhaps from the thread of a running loop.
    """
    return asyncio.run_coroutine_threadsafe(work, _background_loop()).result()


class OwnAgent:
    """Connects one run of your own agent to the Task that it runs in. Make it inside the Task.

    `effects` names the tools that change something. Their calls go through the ledger, so a retry
    of the Task does not repeat them. `targets` gives, for each tool, the arguments that say whom or
    what a call acts on. `outside` names the tools whose results strangers write, which cannot vouch
    for a target.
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
        self.effects = frozenset(effects)
        self._outside = frozenset(outside)
        self._step = current_step()
        self._parameters: Mapping[str, Json] = {}
        self._step._running.note_agent()

    def briefing(self) -> str:
        """Text for the prompt: the beliefs that the Task reads, and why it is being asked again."""
        return self._step._running.briefing()

    def used(self, input_tokens: int, output_tokens: int, cost: float | None) -> None:
        """Reports one model request's usage to the run. `cost` is None if the price is unknown."""
        usage = Usage(
            requests=1,
            input_tokens=input_tokens,
            output_tokens=output_tokens,
            cost=cost or 0,
            unpriced=cost is None,
        )
        self._step._running.report(None, usage)

    def _check_names(self, tools: Mapping[str, Json]) -> None:
        """Fails the Task if `targets` or `outside` names a tool or an argument that does not exist.

        A misspelt name would turn a guard off. `tools` has the schema of each tool's parameters,
        which is kept for the calls.
        """
        for name in sorted({*self._targets, *self._outside} - tools.keys()):
            raise _misnamed(
                f"`targets` or `outside` names {name!r}, which is no tool here. "
                f"{suggest(name, tools)}"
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
        """Makes a tool call that has an effect. A repeat of it gets the stored result.

        `call` runs the tool. `instructions` are the agent's own, which may vouch for a target.
        """
        described = self._describe(tool, arguments, instructions, has_effect=True)
        return await self._step._running.own_call(described, call)

    async def _read(
        self,
        tool: str,
        arguments: Any,
        call: Callable[[], Awaitable[Any]],
        instructions: Sequence[str],
    ) -> Any:
        """Makes a tool call that has no effect. Its result may be the origin of a later target."""
        described = self._describe(tool, arguments, instructions, has_effect=False)
        return await self._step._running.own_call(described, call)

    def _describe(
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
