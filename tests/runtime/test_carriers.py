"""A `Remote` and an ordinary workflow take the same path as a function."""

import asyncio
from datetime import timedelta
from uuid import uuid4

import pytest
from temporalio import activity, workflow
from temporalio.worker import Worker

from batonpass import END, Parallel, Remote, Review, Task
from batonpass.runtime.activities.calls import carried
from batonpass.store import carriers, restores
from tests.support.operating import reset, workflow_tasks
from tests.support.pipelines import ADA, outcome, pipeline
from tests.support.stand_in import until

PAID = []


@workflow.defn(sandboxed=False)
class Paying:
    @workflow.run
    async def run(self, text: str) -> str:
        if not workflow.unsafe.is_replaying():
            PAID.append(text)
        return "paid"


class Bank:
    """A worker that knows nothing of batonpass."""

    def __init__(self, temporal):
        self.temporal, self.queue = temporal, uuid4().hex
        self.log, self.may_end = [], asyncio.Event()

    def remote(self, name, **options):
        return Remote(name, task_queue=self.queue, **options)

    def worker(self):
        activities = [self.pay, self.transfer, self.fail, self.thumbnail, self.weigh, self.count]
        quick = timedelta(seconds=0.1)
        return Worker(
            self.temporal, task_queue=self.queue, activities=activities, default_heartbeat_throttle_interval=quick
        )

    @activity.defn
    async def pay(self, text: str) -> str:
        PAID.append(text)
        return "paid"

    @activity.defn
    async def transfer(self, text: str) -> str:
        self.log.append("debit")
        while not self.may_end.is_set():
            activity.heartbeat()
            await asyncio.sleep(0.05)
        self.log.append("credit")
        return "done"

    @activity.defn
    async def fail(self, text: str) -> str:
        self.log.append(text)
        raise ConnectionError

    @activity.defn
    async def thumbnail(self, text: str) -> bytes:
        return b"\x89PNG\xff"

    @activity.defn
    async def weigh(self, image: bytes) -> int:
        return len(image)

    @activity.defn
    async def count(self, text: str) -> int:
        return len(text)


@pytest.fixture
def bank(temporal):
    return Bank(temporal)


def by_text(text: str) -> str:
    return text


def one(callee, **options):
    return pipeline({"call": Task(callee, sees=["input.text"], then=END, **options)})


def each(task, **options):
    return pipeline({"all": Parallel({"one": task}, each="input.items", then=END, **options)})


@pytest.mark.parametrize("kind", ["remote", "workflow"])
async def test_no_reset_repeats_the_call(serve, bank, kind):
    text = uuid4().hex
    async with bank.worker(), serve(one(bank.remote("pay") if kind == "remote" else Paying)) as test:
        handle = test.temporal.get_workflow_handle(await test.start("example", ADA | {"text": text}))
        await outcome(handle)
        original = (await handle.describe()).run_id
        for point in range(len(await workflow_tasks(test, handle.id))):
            assert (await outcome(await reset(test, handle.id, point, original)))["output"] == "paid"
    assert PAID.count(text) == 1


async def test_its_service_has_a_limit(serve, bank):
    machine = each(Task(bank.remote("transfer"), sees=["item"], service="bank"))
    async with bank.worker(), serve(machine, settings={"limits": {"bank": {"concurrency": 1}}}) as test:
        run = await test.start("example", ADA | {"items": list("abc")})
        await until(lambda: bank.log)
        await asyncio.sleep(2)
        bank.may_end.set()
        await test.result(run)
    assert bank.log == ["debit", "credit"] * 3


async def test_its_service_has_a_breaker(serve, bank):
    task = Task(bank.remote("fail"), sees=["item"], effect="none", service="bank", attempts=1, on_failure="skip")
    async with bank.worker(), serve(each(task, limit=1), settings={"breaker_seconds": 600}) as test:
        await test.result(await test.start("example", ADA | {"items": list("abcdefghij")}))
    assert len(bank.log) <= test.settings.breaker_threshold + 1


async def test_a_claim_lasts_as_long_as_its_call(serve, bank):
    def never_found(text: str) -> str | None:
        return None

    machine = one(bank.remote("transfer"), once=by_text, lookup=never_found, timeout=timedelta(seconds=6))
    async with serve(machine) as test:
        runs = [await test.start("example", ADA) for _ in range(2)]
        await asyncio.sleep(4)
        async with bank.worker():
            await asyncio.sleep(4)
            bank.may_end.set()
            assert [(await test.result(run)).output for run in runs] == ["done", "done"]
    assert bank.log == ["debit", "credit"]


@pytest.mark.parametrize("how", ["cancel", "terminate", "forget"])
async def test_a_call_that_has_begun_is_left_to_finish(serve, bank, how):
    async with bank.worker(), serve(one(bank.remote("transfer"))) as test:
        run = await test.start("example", ADA)
        await until(lambda: bank.log)
        if how == "forget":
            assert "left to finish" in (await test.memory.forget("ada"))[0]
        else:
            await getattr(test.temporal.get_workflow_handle(run), how)()
        await asyncio.sleep(1)
        bank.may_end.set()
        await until(lambda: bank.log == ["debit", "credit"], 5)
        if how == "terminate":
            await test.retry(run)
            assert ((await test.result(run)).output, bank.log) == ("done", ["debit", "credit"])


async def is_queued(test):
    for row in await test.database.read(carriers.under_way, [run.key for run in await test.runs()]):
        if row.execution:
            return (await test.temporal.get_workflow_handle(row.id).describe()).raw_description.pending_activities
    return None


@pytest.mark.parametrize("how", ["cancel", "discard", "reset"])
async def test_a_call_that_no_worker_has_taken_is_withdrawn_and_frees_its_key(serve, bank, how):
    text = uuid4().hex
    async with serve(one(bank.remote("pay"), once=by_text, approve=Review())) as test:
        run = await test.start("example", ADA | {"text": text})
        await test.decide((await test.review(run)).id, "approve", by="sam")
        await until(lambda: is_queued(test))
        if how == "cancel":
            await test.cancel(run)
        elif how == "discard":
            await test.temporal.get_workflow_handle(run).terminate()
            await test.discard(run)
        else:
            await reset(test, run, 0)
            await until(test.reviews)
        async with bank.worker():
            review = await test.review(again := await test.start("example", ADA | {"text": text}))
            assert text not in PAID
            await test.decide(review.id, "approve", by="sam")
            assert (await test.result(again)).output == "paid"


async def test_a_call_that_was_queued_in_a_restored_copy_needs_a_person(deployment, bank):
    text = uuid4().hex
    async with deployment.worker(machine := one(bank.remote("pay"))) as test:
        await test.start("example", ADA | {"text": text})
        await until(lambda: is_queued(test))
        await test.database.write(restores.note_restore)
    async with deployment.worker(machine) as test, bank.worker():
        [review] = await until(test.reviews)
    assert ("backup" in review.reason, text in PAID) == (True, False)


@workflow.defn(sandboxed=False)
class Broken:
    @workflow.run
    async def run(self, text: str) -> str:
        raise KeyError(text)


async def test_a_workflow_that_is_stuck_parks_its_run(serve, monkeypatch):
    monkeypatch.setattr(carried, "_LOOK_SECONDS", (1, 1))
    async with serve(one(Broken, effect="none", on_failure="skip")) as test:
        assert (await test.settle(await test.start("example", ADA))).cause == "callee_stuck"


def megabyte(item: str) -> str:
    return item * 1_000_000


async def test_large_arguments_and_bytes_get_through(serve, bank):
    states = {
        "all": Parallel({"one": Task(bank.remote("count"), args=megabyte)}, each="input.items", then="image"),
        "image": Task(bank.remote("thumbnail", returns=bytes), sees=["input.text"], then="size"),
        "size": Task(bank.remote("weigh"), sees=["image"], then=END),
    }
    async with bank.worker(), serve(pipeline(states)) as test:
        assert (await test.result(await test.start("example", ADA | {"items": list("abcdef")}))).output == 5


async def test_a_run_in_format_2_waits_for_its_carrier_and_keeps_its_key_when_reset_to_its_start(serve, bank):
    async with bank.worker(), serve(one(bank.remote("transfer"))) as test:
        test.plugin.services.host.format = 2
        run = await test.start("example", ADA)
        await until(lambda: bank.log)
        await asyncio.sleep(1.5)
        bank.may_end.set()
        await test.result(run)
        test.plugin.services.host.format = 3
        assert (await outcome(await reset(test, run, 0)))["output"] == "done"
    assert bank.log == ["debit", "credit"]
