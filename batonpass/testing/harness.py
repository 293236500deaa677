"""A worker, a store and a client for the length of one test."""

import asyncio
import tempfile
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any
from uuid import uuid4

from temporalio.client import Client as Temporal

from batonpass.application import Application, working
from batonpass.client import Client, writing
from batonpass.client.recovery import todays_plan
from batonpass.errors import InputError, NotFoundError, RunIdTakenError, suggest
from batonpass.machine.compile.workflows import callee_of
from batonpass.machine.states import Call
from batonpass.memory.api import Memory
from batonpass.models.base import Model
from batonpass.runtime.activities.past import Past
from batonpass.runtime.control import handle_for
from batonpass.runtime.worker.plugin import Plugin
from batonpass.runtime.worker.sweep import sweep
from batonpass.runtime.workflow.pipeline import Pipeline
from batonpass.settings import Settings
from batonpass.stack.discovery import LOOPBACK
from batonpass.stack.embedded import temporal_service
from batonpass.stack.service import free_port
from batonpass.store import checkpoints, past, records
from batonpass.store.records import Event, Result, ReviewInfo, RunInfo
from batonpass.store.threads import ThreadMessage
from batonpass.testing.clock import ADVANCE, MovableClock

SETTLE_SECONDS = 60
PARKED_SECONDS = 10  # For which a follower waits for another task to retry a run.


@dataclass(frozen=True)
class Chatted:
    """It unpacks as `thread, calls`."""

    thread: list[ThreadMessage]
    calls: list[Call]
    run: str

    def __iter__(self) -> Iterator[Any]:
        return iter((self.thread, self.calls))


class Harness(Client):
    """A `Client` that can also wait for a run to come to rest, and move its clock."""

    memory: Memory
    plugin: Plugin

    async def settle(self, run: str) -> RunInfo:
        """Waits until a run has ended, or is waiting for a person, a message or a timer."""
        async with asyncio.timeout(SETTLE_SECONDS):
            info = await self._recorded(run)
            while info.open:
                if info.status != "running":
                    # A query sees every signal sent before it, which the store may not have yet.
                    status = await self.status(info.id)
                    info = await self.get_run(info.key)
                    is_idle = status["status"] == info.status != "running" and not status["working"]
                    if is_idle and await self._is_up_to_date(status):
                        break
                await asyncio.sleep(0.02)
                info = await self.get_run(info.key)
        return info

    async def _is_up_to_date(self, status: dict[str, Any]) -> bool:
        """A run hears of a change in its children a moment later."""
        for child, known in status.get("children", {}).items():
            info = await self.settle(child)
            if known != ("parked" if info.cause else info.status):
                return False
        return True

    async def chat(
        self,
        pipeline: str | type[Pipeline],
        messages: Sequence[str],
        *,
        user: str | None = None,
        id: str | None = None,
        input: Mapping[str, Any] | None = None,
    ) -> Chatted:
        """Sends each message once the one before has been answered. With the `id` of an open run,
        it goes on with that.

        It fails the test if a message is refused.
        """
        name = pipeline if isinstance(pipeline, str) else callee_of(pipeline).name
        plan, texts = await todays_plan(self.database, name), list(messages)
        if isinstance(messages, str):
            raise InputError("`messages` must be a list of texts.")
        known = await self.database.read(records.find_run, id) if id else None
        if known and user not in (None, known.user):
            raise RunIdTakenError(f"The id {id!r} belongs to a run of another user.")
        if id is None or known is None:
            first = writing.opening(plan, texts[0]) if texts else None
            id = await self.start(
                name, {"user": user or "tester", **(input or {}), **(first or {})}, id=id
            )
            texts = texts[1:] if first else texts
        await self.settle(id)
        for text in texts:
            await self.send(id, writing.message(plan, text) | {"id": (message := uuid4().hex)})
            await self.settle(id)
            async for event in self.events(id, follow=False):
                if event.kind == "refused" and event.details.get("id") == message:
                    raise AssertionError(f"{text[:100]!r} was refused: {event.details['reason']}")
        return Chatted(await self.messages(id), await self._calls(id), id)

    async def _calls(self, run: str) -> list[Call]:
        info = await self.get_run(run)
        checkpoint = await self.database.read(checkpoints.latest, info.key)
        return Past(
            await self.database.read(past.chain, info.user, checkpoint.past if checkpoint else None)
        ).calls()

    async def status(self, run: str) -> dict[str, Any]:
        """The answer to the `status` query."""
        answer: dict[str, Any] = await self.temporal.get_workflow_handle(run).query("status")
        return answer

    async def dead_letters(self, *, cause: str | None = None) -> list[RunInfo]:
        """As `Client.dead_letters`, once this test's worker has swept."""
        await sweep(
            self.temporal, self.database, self.settings.task_queue, self.plugin.services.plans
        )
        return await super().dead_letters(cause=cause)

    async def review(self, run: str) -> ReviewInfo:
        """Waits for a run's oldest open review."""
        info = await self.settle(run)
        for review in await self.reviews(run=run):
            return review
        raise AssertionError(f"No review is open: {run} is {info.status}. {info.reason}")

    async def result(self, run: str) -> Result:
        """As `Client.result`, but fails the test if the run parks, where that would wait for ever."""
        async with asyncio.timeout(SETTLE_SECONDS):
            while (info := await self.settle(run)).open:
                if info.status == "parked":
                    raise _parked(info)
                await asyncio.sleep(0.05)
        return await super().result(run)

    async def events(
        self, run: str, *, after: int = 0, follow: bool = True, deltas: bool = False
    ) -> AsyncIterator[Event]:
        """As `Client.events`, but fails the test if the run stays parked, where that would follow
        it for ever.
        """
        events = super().events(run, after=after, follow=follow, deltas=deltas)
        while True:
            following = asyncio.ensure_future(anext(events, None))
            try:
                await self._unless_parked(run, following)
            finally:
                following.cancel()
            if (event := following.result()) is None:
                return
            yield event

    async def _unless_parked(self, run: str, waiting: asyncio.Future[Any]) -> None:
        parked = None
        while not (await asyncio.wait([waiting], timeout=PARKED_SECONDS / 2))[0]:
            info = await self.database.read(records.find_run, run)
            if info and info.cause and info == parked:
                raise _parked(info)
            parked = info

    async def advance(self, run: str, by: timedelta) -> RunInfo:
        """Moves a run's timers and deadlines on, letting it do whatever falls due on the way."""
        left = by.total_seconds()
        while (info := await self.settle(run)).open and left > 0:
            left = await self._to_next_timer(run, left)
        return info

    async def _to_next_timer(self, run: str, at_most: float) -> float:
        left: float = await (await handle_for(self.temporal, self.database, run)).execute_update(
            ADVANCE, at_most
        )
        return left


def _parked(run: RunInfo) -> AssertionError:
    return AssertionError(f"{run.id} parked in {run.states}: {run.cause}: {run.reason}")


@asynccontextmanager
async def temporal_server() -> AsyncIterator[Temporal]:
    """A real, empty Temporal server. Share one between tests to save a second or two in each."""
    with tempfile.TemporaryDirectory() as folder:
        service = await temporal_service(Path(folder), free_port(), None)
        try:
            await service.start()
            yield await Temporal.connect(f"{LOOPBACK}:{service.port}")
        finally:
            await service.stop()


@asynccontextmanager
async def harness(
    subject: Application | type[Pipeline],
    model: Model | None = None,
    *,
    fakes: Mapping[str, Any] | None = None,
    temporal: Temporal | None = None,
    settings: Mapping[str, Any] | None = None,
    worker_options: Mapping[str, Any] | None = None,
) -> AsyncIterator[Harness]:
    """Serves an application, or one pipeline, from a temporary home. `BATONPASS_*` variables are
    ignored.

    `fakes` maps a Task's state, or `agent.tool`, to a result or to a function of the activity's
    arguments. Without a `model`, agents ask the real one that `settings` names.
    """
    application = subject if isinstance(subject, Application) else Application([subject])
    callers = {
        s.name
        for p in application.pipelines.values()
        for s in p.machine.plan.steps.values()
        if s.calling
    }
    if unknown := sorted((fakes or {}).keys() - callers):
        raise NotFoundError(
            f"There is no Task or tool {unknown[0]!r} to fake. {suggest(unknown[0], callers)}"
        )
    async with AsyncExitStack() as stack:
        temporal = temporal or await stack.enter_async_context(temporal_server())
        chosen: dict[str, Any] = {
            name: field.default for name, field in Settings.model_fields.items()
        } | {"models": {}}
        chosen |= {
            "home": stack.enter_context(tempfile.TemporaryDirectory()),
            "task_queue": f"test-{uuid4().hex}",
        }
        chosen |= {"outage_seconds": 0} | ({"model": "scripted"} if model else {})
        configured = Settings(**chosen | dict(settings or {}))
        replacements = {name: _as_function(fake) for name, fake in (fakes or {}).items()}
        plugin = Plugin(application, configured, model=model, replacements=replacements)
        options = {"interceptors": [MovableClock()], **(worker_options or {})}
        await stack.enter_async_context(working(temporal, plugin, 0, **options))
        client = await stack.enter_async_context(Harness.connect(configured, temporal=temporal))
        client.memory, client.plugin = plugin.memory, plugin
        yield client


def _as_function(fake: Any) -> Callable[..., Any]:
    return fake if callable(fake) else lambda *_: fake
