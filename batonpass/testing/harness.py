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
from batonpass.protocol.plan import Plan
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
PARKED_SECONDS = 10  # How long `events` waits for another task to retry a parked run.


@dataclass(frozen=True)
class Chatted:
    """The result of `Harness.chat`. It also unpacks: `thread, calls = await test.chat(...)`."""

    thread: list[ThreadMessage]
    """All the messages so far, the user's and the replies."""
    calls: list[Call]
    """The calls that the run has made."""
    run: str
    """The run's id."""

    def __iter__(self) -> Iterator[Any]:
        return iter((self.thread, self.calls))


class Harness(Client):
    """A `Client` for tests, which can also wait for a run to come to rest and move its clock.

    Get one from `harness()`. `memory` is the worker's `Memory`, to set up or inspect what it knows.
    """

    memory: Memory
    plugin: Plugin

    async def settle(self, run: str) -> RunInfo:
        """Waits until a run has ended, or is waiting for a person, a message or a timer.

        Returns the run as it then is. Raises `TimeoutError` after a minute.
        """
        async with asyncio.timeout(SETTLE_SECONDS):
            info = await self._wait_until_recorded(run)
            while info.open:
                if info.status != "running":
                    # A query sees every signal sent before it, which the store may not have yet.
                    status = await self.status(info.id)
                    info = await self.get_run(info.key)
                    is_idle = status["status"] == info.status != "running" and not status["working"]
                    if is_idle and await self._knows_of_children(status):
                        break
                await asyncio.sleep(0.02)
                info = await self.get_run(info.key)
        return info

    async def _knows_of_children(self, status: dict[str, Any]) -> bool:
        """Whether a run knows each child's status. It hears of a change a moment after it."""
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
        """Holds a conversation, sending each message once the one before has been answered.

        It starts a run for `user`, with `input` as the rest of its input. Given the `id` of an open
        run, it continues that one instead. It fails the test if a message is refused.
        """
        name = pipeline if isinstance(pipeline, str) else callee_of(pipeline).name
        plan = await todays_plan(self.database, name)
        texts = list(messages)
        if isinstance(messages, str):
            raise InputError("`messages` must be a list of texts.")
        known = await self.database.read(records.find_run, id) if id else None
        if known and user not in (None, known.user):
            raise RunIdTakenError(f"The id {id!r} belongs to a run of another user.")
        if id is None or known is None:
            given = {"user": user or "tester", **(input or {})}
            opening = writing.opening(plan, texts[0]) if texts else None
            if opening:  # The first message is part of the input.
                given.update(opening)
                del texts[0]
            id = await self.start(name, given, id=id)
        await self.settle(id)
        for text in texts:
            await self._say(id, plan, text)
        return Chatted(await self.messages(id), await self._calls(id), id)

    async def _say(self, run: str, plan: Plan, text: str) -> None:
        message_id = uuid4().hex
        await self.send(run, writing.message(plan, text) | {"id": message_id})
        await self.settle(run)
        async for event in self.events(run, follow=False):
            if event.kind == "refused" and event.details.get("id") == message_id:
                raise AssertionError(f"{text[:100]!r} was refused: {event.details['reason']}")

    async def _calls(self, run: str) -> list[Call]:
        info = await self.get_run(run)
        checkpoint = await self.database.read(checkpoints.latest, info.key)
        last_entry = checkpoint.past if checkpoint else None
        entries = await self.database.read(past.chain, info.user, last_entry)
        return Past(entries).calls()

    async def status(self, run: str) -> dict[str, Any]:
        """The run's answer to the Temporal query `status`."""
        answer: dict[str, Any] = await self.temporal.get_workflow_handle(run).query("status")
        return answer

    async def dead_letters(self, *, cause: str | None = None) -> list[RunInfo]:
        """Like `Client.dead_letters`, but first looks for stuck runs, as a worker's sweep does."""
        await sweep(
            self.temporal, self.database, self.settings.task_queue, self.plugin.services.plans
        )
        return await super().dead_letters(cause=cause)

    async def review(self, run: str) -> ReviewInfo:
        """Waits for a run to settle and returns its oldest open review, or fails the test."""
        info = await self.settle(run)
        if reviews := await self.reviews(run=run):
            return reviews[0]
        raise AssertionError(f"No review is open: {run} is {info.status}. {info.reason}")

    async def result(self, run: str) -> Result:
        """Like `Client.result`, but fails the test if the run parks, instead of waiting on."""
        async with asyncio.timeout(SETTLE_SECONDS):
            info = await self.settle(run)
            while info.open:
                if info.status == "parked":
                    raise _parked(info)
                await asyncio.sleep(0.05)
                info = await self.settle(run)
        return await super().result(run)

    async def events(
        self, run: str, *, after: int = 0, follow: bool = True, deltas: bool = False
    ) -> AsyncIterator[Event]:
        """Like `Client.events`, but fails the test if the run stays parked."""
        events = super().events(run, after=after, follow=follow, deltas=deltas)
        while True:
            next_event = asyncio.ensure_future(anext(events, None))
            try:
                await self._wait_unless_parked(run, next_event)
            finally:
                next_event.cancel()
            if (event := next_event.result()) is None:
                return
            yield event

    async def _wait_unless_parked(self, run: str, future: asyncio.Future[Any]) -> None:
        """Waits for `future`, but fails if the run is parked and unchanged at two looks."""
        previous = None
        while True:
            done, _ = await asyncio.wait([future], timeout=PARKED_SECONDS / 2)
            if done:
                return
            info = await self.database.read(records.find_run, run)
            if info and info.cause and info == previous:
                raise _parked(info)
            previous = info

    async def advance(self, run: str, by: timedelta) -> RunInfo:
        """Moves a run's clock forward, and returns the run once it has settled.

        Timers and deadlines that fall due on the way fire in order.
        """
        left = by.total_seconds()
        info = await self.settle(run)
        while info.open and left > 0:
            left = await self._to_next_timer(run, left)
            info = await self.settle(run)
        return info

    async def _to_next_timer(self, run: str, at_most: float) -> float:
        handle = await handle_for(self.temporal, self.database, run)
        left: float = await handle.execute_update(ADVANCE, at_most)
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
    """Runs a worker for an application, or for one pipeline, and yields a client for it.

        async with harness(Support, ScriptedModel(answer={"text": "Hello"})) as test:
            thread, calls = await test.chat(Support, ["Hi"])

    All data goes to a temporary home, and `BATONPASS_*` variables are ignored.

    - `model` answers for every agent. Without it, they ask the real model that `settings` names.
    - `fakes` replaces Tasks and tools. It maps a Task's state, or `agent.tool`, to a result or to a
      function of the activity's arguments.
    - `temporal` is a server to use, as from `temporal_server()`. Without it, one is started.
    - `settings` gives fields of `Settings`, by name.
    - `worker_options` go to Temporal's `Worker`.
    """
    application = subject if isinstance(subject, Application) else Application([subject])
    fakes = fakes or {}
    _check_fakes(application, fakes)
    async with AsyncExitStack() as stack:
        temporal = temporal or await stack.enter_async_context(temporal_server())
        home = stack.enter_context(tempfile.TemporaryDirectory())
        configured = _test_settings(home, model, settings or {})
        replacements = {name: _as_function(fake) for name, fake in fakes.items()}
        plugin = Plugin(application, configured, model=model, replacements=replacements)
        options = {"interceptors": [MovableClock()], **(worker_options or {})}
        await stack.enter_async_context(working(temporal, plugin, 0, **options))
        client = await stack.enter_async_context(Harness.connect(configured, temporal=temporal))
        client.memory = plugin.memory
        client.plugin = plugin
        yield client


def _check_fakes(application: Application, fakes: Mapping[str, Any]) -> None:
    known: set[str] = set()
    for pipeline in application.pipelines.values():
        known.update(step.name for step in pipeline.machine.plan.steps.values() if step.calling)
    if unknown := sorted(fakes.keys() - known):
        raise NotFoundError(
            f"There is no Task or tool {unknown[0]!r} to fake. {suggest(unknown[0], known)}"
        )


def _test_settings(home: str, model: Model | None, overrides: Mapping[str, Any]) -> Settings:
    # Every field is given, so that none is read from the environment.
    values: dict[str, Any] = {name: field.default for name, field in Settings.model_fields.items()}
    values.update(models={}, home=home, task_queue=f"test-{uuid4().hex}", outage_seconds=0)
    if model:
        values["model"] = "scripted"
    values.update(overrides)
    return Settings(**values)


def _as_function(fake: Any) -> Callable[..., Any]:
    return fake if callable(fake) else lambda *_: fake
