"""What people, operators and time do to a scenario's runs, through the public client and Temporal's own."""

import asyncio
import time
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field
from uuid import uuid4

from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice.v1 import ResetWorkflowExecutionRequest
from temporalio.service import RPCError

from batonpass import END, Application, BatonpassError, Memory, Task
from batonpass.operations.pruning import prune_some
from batonpass.testing import harness
from benchmarks.simulation import live, machines, world
from tests.support.pipelines import pipeline

MARGIN = 0.5  # What is sent this close to a deadline may count as late.
_FINISH_SECONDS = 300


@dataclass
class Decision:
    review: str
    kind: str
    verdict: str
    ref: str
    amount: int  # As it was shown, or as it was edited.
    at: float
    in_time: bool
    opened: float  # When its review was.


@dataclass
class Subject:
    """One run, and what was done to it."""

    id: str
    user: str
    messages: list[tuple[str, bool]] = field(default_factory=list)  # Each with whether it was sent in time.
    decisions: list[Decision] = field(default_factory=list)
    cancelled_at: float | None = None
    forgotten_at: float | None = None
    resets: int = 0
    endings: list[str] = field(default_factory=list)  # Each that a follower has seen.
    discarded: list[str] = field(default_factory=list)  # The causes that no retry mended.
    chat: live.Chat = field(default_factory=live.Chat)

    @property
    def stopped_at(self):
        return min(filter(None, [self.cancelled_at, self.forgotten_at]), default=None)


def order_in(value):
    """The order among a review's arguments, wherever its callee keeps it."""
    if isinstance(value, dict) and "ref" in value:
        return value
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return next(filter(None, map(order_in, inner)), None)


class Play(live.LiveActions):
    """Each action returns whether it could be done."""

    def __init__(self, scenario, client, settings, mcp_url):
        self.scenario, self.client, self.temporal, self.settings = scenario, client, client.temporal, settings
        self.builder, self.log = machines.Builder(scenario, mcp_url), world.LOGS[str(scenario.seed)]
        self.subjects = [Subject(f"{scenario.seed}-{run}", f"user-{scenario.seed}-{run}") for run in range(2)]
        self.done, self.upgrades = [], 0
        self._worker, self._version, self._serves_main = None, 0, False
        for number, stage in enumerate(scenario.stages):
            self.log.troubles[f"stage{number}"] = (stage.inner or stage).trouble

    async def run(self):
        await self._start_worker(self.builder.application())
        watching = [asyncio.create_task(self._watch())]
        try:
            for number, subject in enumerate(self.subjects):
                given = machines.brief(self.scenario, number) | {"user": subject.user}
                await self.client.start("main", given, id=subject.id)
                if self.scenario.stages[-1].kind == "live":
                    watching.append(asyncio.create_task(self._read_along(subject)))
            for action in self.scenario.actions:
                await asyncio.sleep(action.pause)
                with suppress(BatonpassError, RPCError):  # It was refused, and must then have changed nothing.
                    if await getattr(self, action.name)(self.subjects[action.run], action.choice):
                        self.done.append(action.name)
            with suppress(TimeoutError):
                async with asyncio.timeout(_FINISH_SECONDS):
                    await self._finish()
        finally:
            for task in watching:
                task.cancel()
            await self.stop_worker()

    async def _watch(self):
        """As a follower would, it notes each ending that it is told of."""
        while True:
            for subject in self.subjects:
                info = await self._info(subject)
                is_final = info and not info.open and not info.cause
                if is_final and subject.endings[-1:] != [info.status]:
                    subject.endings.append(info.status)
            await asyncio.sleep(0.1)

    async def _info(self, subject):
        return next(iter(await self.client.runs(user=subject.user, pipeline="main")), None)

    async def message(self, subject, choice):
        chat = next((f"stage{n}" for n, stage in enumerate(self.scenario.stages) if stage.kind == "chat"), None)
        if chat is None:
            return False
        text = f"{self.scenario.seed}/{subject.id[-1]}/{chat}/message{len(subject.messages)}"
        info = await self._info(subject)
        events = [event async for event in self.client.events(subject.id, follow=False)]
        await self.client.send(subject.id, {"text": text, "id": text} if choice % 2 else {"text": text})
        of_chat = [event for event in events if event.state == chat and event.kind in ("entered", "timed_out")]
        if not of_chat:
            in_time = info.open and time.time() < info.updated_at.timestamp() + machines.DEADLINE.total_seconds()
        else:
            due = of_chat[-1].at + machines.DEADLINE
            in_time = of_chat[-1].kind == "entered" and time.time() < due.timestamp() - MARGIN
        subject.messages.append((text, in_time and not subject.resets))
        return True

    async def decision(self, subject, choice):
        reviews = await self._soon_undecided(subject, patience=1)
        if not reviews:
            return False
        review = reviews[choice % len(reviews)]
        verdict = ("approve", "reject", "edit", "reject", "approve")[choice % 5]
        await self._decide(subject, review, verdict, by_signal=choice % 3 == 0 or not self._serves_main)
        return True

    async def _soon_undecided(self, subject, patience):
        reviews, until = await self._undecided(subject), time.time() + patience
        while not reviews and self._serves_main and time.time() < until:
            await asyncio.sleep(0.1)
            reviews = await self._undecided(subject)
        return reviews

    async def _undecided(self, subject):
        decided = {decision.review for decision in subject.decisions}
        reviews = await self.client.reviews(user=subject.user)
        return [review for review in reviews if review.id not in decided and review.kind != "thread"]

    async def _decide(self, subject, review, verdict, *, by_signal=False):
        """Approving an effect that is in doubt allows one more landing of exactly what was shown."""
        order, said = order_in(review.output) or {"ref": "", "amount": 0}, {"decision": verdict, "by": "sam"}
        if verdict == "reject":
            said["note"] = "No."
        elif verdict == "edit" and review.kind == "effect":
            said["output"] = "It has happened."
        elif verdict == "edit":
            order["amount"] += 1000
            said["output"] = review.output
        decision = Decision(
            review.id,
            review.kind,
            verdict,
            order["ref"],
            order["amount"],
            time.time(),
            False,
            review.opened_at.timestamp(),
        )
        subject.decisions.append(decision)
        if by_signal:
            await self.temporal.get_workflow_handle(review.run).signal("review", said | {"id": review.id})
        else:
            await self.client.decide(review.id, **said)
        decision.in_time = not (by_signal and review.due_at and time.time() > review.due_at.timestamp() - MARGIN)

    async def timer(self, *_):
        await asyncio.sleep(machines.DEADLINE.total_seconds() + MARGIN)
        return True

    async def cancel(self, subject, choice):
        info = await self._info(subject)
        if not (info and info.open):
            return False
        if choice % 3:
            await self.client.cancel(subject.id)
        else:
            await self.temporal.get_workflow_handle(subject.id).cancel()
            # Temporal takes a cancel of a closed workflow without a word, and drops it.
            found = await self.temporal.get_workflow_handle(subject.id).describe()
            if not found.raw_description.workflow_extended_info.cancel_requested:
                return False
        subject.cancelled_at = subject.cancelled_at or time.time()
        return True

    async def retry(self, subject, choice):
        letters = [letter for letter in await self.client.dead_letters() if letter.user == subject.user]
        if letters:
            await self.client.retry(letters[choice % len(letters)].key)
        return bool(letters)

    async def reset(self, subject, choice):
        handle = self.temporal.get_workflow_handle(subject.id)
        found = await handle.describe()
        events = (await self.temporal.get_workflow_handle(subject.id, run_id=found.run_id).fetch_history()).events
        points = [event.event_id for event in events if event.HasField("workflow_task_completed_event_attributes")]
        if not points or subject.forgotten_at:
            return False
        request = ResetWorkflowExecutionRequest(
            namespace="default",
            workflow_execution=WorkflowExecution(workflow_id=subject.id, run_id=found.run_id),
            workflow_task_finish_event_id=points[choice % len(points)],
            request_id=uuid4().hex,
        )
        self.log.mood += 1
        subject.resets += 1
        await self.temporal.workflow_service.reset_workflow_execution(request, retry=True)
        return True

    async def terminate(self, subject, choice):
        runs = [run for run in await self.client.runs(user=subject.user) if run.open]
        if runs:
            await self.temporal.get_workflow_handle(runs[choice % len(runs)].id).terminate()
        return bool(runs)

    async def stop_worker(self, *_):
        worker, self._worker, self._serves_main = self._worker, None, False
        if worker:
            await worker.aclose()
        return bool(worker)

    async def deploy(self, _, choice):
        """One deploy in six leaves the pipelines out, so that their runs are stuck."""
        await self.stop_worker()
        self._version += 1
        if choice % 6:
            await self._start_worker(self.builder.application(self._version))
        else:
            unrelated = {"look": Task(world.look, sees=["input.order"], effect="none", then=END)}
            await self._start_worker(Application([pipeline(unrelated, input=machines.Work, name="unrelated")]))
        return True

    async def upgrade(self, subject, choice):
        """Of a run or a child, mostly just after a deploy."""
        if choice % 4:
            await self.deploy(subject, 1)
        runs = [run for run in await self.client.runs(user=subject.user) if run.open]
        if not runs:
            return False
        run = runs[choice % len(runs)]
        if choice % 3 or not self._serves_main:
            await self.temporal.get_workflow_handle(run.id).signal("upgrade")
        else:
            await self.client.upgrade(run.key)
        return True

    async def _start_worker(self, application):
        stack = AsyncExitStack()
        serving = harness(application, machines.model(), temporal=self.temporal, settings=self.settings)
        await stack.enter_async_context(serving)
        self._worker, self._serves_main = stack, "main" in application.pipelines

    async def continue_as_new(self, subject, _):
        """Junk makes the history long."""
        handle = self.temporal.get_workflow_handle(subject.id)
        before = (await handle.describe()).run_id
        for _ in range(30):
            await handle.signal("junk")
            await asyncio.sleep(0.05)
            if (await handle.describe()).run_id != before:
                return True
        return False

    async def prune(self, *_):
        return bool(await self.client.database.write(prune_some, time.time()))

    async def forget(self, subject, _):
        memory = Memory(self.client.settings, self.client.database)
        memory.temporal = self.temporal
        await memory.forget(subject.user)
        subject.forgotten_at = subject.forgotten_at or time.time()
        return True

    async def _finish(self):
        """An honest operator answers every review and retries every dead letter, until nothing is left."""
        if not self._serves_main:
            await self.deploy(None, 1)
        retries = {}
        while await self._anything_left():
            for subject in self.subjects:
                with suppress(BatonpassError, RPCError):
                    await self._answer_reviews(subject)
            for letter in await self.client.dead_letters():
                with suppress(BatonpassError, RPCError):
                    await self._mend(letter, retries)
            await asyncio.sleep(0.5)

    async def _anything_left(self):
        for subject in self.subjects:
            runs = await self.client.runs(user=subject.user)
            if any(run.open or run.cause for run in runs):
                return True
            for id in {subject.id, *(run.id for run in runs)}:
                with suppress(RPCError):  # It was erased.
                    if (await self.temporal.get_workflow_handle(id).describe()).status.name == "RUNNING":
                        return True
        return False

    async def _answer_reviews(self, subject):
        """A signal that was sent in time is given a moment to take effect, so that a lost one shows."""
        recent = {decision.review for decision in subject.decisions if decision.at > time.time() - 3}
        for review in await self.client.reviews(user=subject.user):
            if review.id in recent:
                continue
            if review.kind == "thread":
                await self.hand_back(subject, 0)
                continue
            order = order_in(review.output) or {"ref": ""}
            tool = "ship" if review.state.endswith(".ship") or review.output.get("effect") == "mail" else "pay"
            landed = any((landing.tool, landing.ref) == (tool, order["ref"]) for landing in self.log.landings)
            await self._decide(subject, review, "edit" if review.kind == "effect" and landed else "approve")

    async def _mend(self, letter, retries):
        subject = next((subject for subject in self.subjects if subject.user == letter.user), None)
        if subject is None:
            return
        attempt = letter.key, letter.cause, tuple(letter.states)
        retries[attempt] = retries.get(attempt, 0) + 1
        if letter.cause in ("review_deadline", "stuck") or retries[attempt] <= 8:
            await self.client.retry(letter.key)
        else:
            await self.client.discard(letter.key)
            subject.discarded.append(f"{letter.cause}: {letter.reason}")
