"""A database that has gone back in time does not let a run do again what it has done since."""

import json
import shutil
import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta
from uuid import uuid4

import pytest
from temporalio.client import (
    Schedule,
    ScheduleActionStartWorkflow,
    ScheduleBackfill,
    ScheduleIntervalSpec,
    ScheduleOverlapPolicy,
    ScheduleSpec,
    ScheduleState,
)

from batonpass import END, Application, InputError, Message, Settings, Task, Wait
from batonpass.operations.backup import back_up
from batonpass.protocol.jobs import RunRef
from batonpass.store import restores
from batonpass.store.database import Database
from batonpass.store.tables import runs
from tests.support.pipelines import ADA, outcome, pipeline
from tests.support.processes import wait_for
from tests.support.stand_in import until

SHOP = """
from pathlib import Path
from temporalio import workflow
from batonpass import *

def pay(order: str) -> str:
    with Path("paid.txt").open("a") as paid:
        print(order, file=paid)
    return "paid"

@workflow.defn(name="shop")
class Shop(Pipeline):
    machine = Machine(input=Message, states={
        "order": Wait(Message, then="pay"),
        "pay": Task(pay, sees=["order.text"], then=END),
    })

app = Application([Shop])
if __name__ == "__main__":
    app.serve()
"""


def test_a_message_that_was_queued_at_the_backup_does_not_pay_again(project):
    def order(run, text):
        project.cli("temporal", "workflow", "signal", "-w", run, "--name", "message", "-i", json.dumps({"text": text}))

    def start(run):
        project.cli("run", "shop", "--id", run, "--detach", "--input", json.dumps(ADA | {"text": "Hello"}))

    (project.folder / "worker.py").write_text(SHOP)
    project.environment["BATONPASS_INDEX"] = "false"
    stack = project.up("--no-worker")
    start("old")
    order("old", "A1")
    (project.home / "notes.log").write_text("The application's own.")
    project.cli("backup", "copy")
    worker = project.worker(project.folder / "worker.py")
    wait_for(lambda: project.json("show", "old")["status"] == "done")
    for process in (worker, stack):
        process.terminate()
        process.wait()
    shutil.rmtree(project.home)
    shutil.move(project.folder / "copy", project.home)
    project.up()
    [review] = wait_for(lambda: project.json("reviews"))
    assert (review["kind"], "from a backup" in review["reason"]) == ("effect", True)
    project.cli("review", review["id"], "edit", "--output", '"paid"')
    start("new")
    order("new", "B2")
    wait_for(lambda: [run["status"] for run in project.json("runs")] == ["done", "done"])
    assert (project.folder / "paid.txt").read_text().split() == ["A1", "B2"]
    assert (project.home / "notes.log").exists()


class Bank:
    def __init__(self):
        self.paid = []

    def pay(self, order: str) -> str:
        self.paid.append(order)
        return "paid"

    def find(self, order: str) -> str | None:
        return "found" if order in self.paid else None


def order_id(order: str) -> str:
    return order


def shop(bank, then="order", **options):
    states = {
        "order": Wait(Message, timeout=timedelta(days=1), on_timeout=END, then="pay"),
        "pay": Task(Bank.pay, sees=["order.text"], once=order_id, then=then, **options),
    }
    return Application([pipeline(states)], activities=[bank])


@pytest.fixture
def home(tmp_path):
    return {"home": tmp_path / "home", "task_queue": uuid4().hex}


def dump(home):
    """A copy that nothing marks, as `pg_dump` would make."""
    with closing(sqlite3.connect(home["home"] / "batonpass.db")) as database:
        database.backup(copy := sqlite3.connect(":memory:"))
    return copy


def restore(copy, home):
    with closing(copy), closing(sqlite3.connect(home["home"] / "batonpass.db")) as database:
        copy.backup(database)


@pytest.mark.parametrize("cause", ["schedule", "mail"])
async def test_a_run_that_is_started_again_after_a_restore_asks_and_a_later_one_does_not(serve, home, cause):
    async def start(test, due):
        if cause == "mail":
            await test.start_if_new("example", ADA, id=uuid4().hex, due=due)
        else:
            action = ScheduleActionStartWorkflow("example", ADA, id=uuid4().hex, task_queue=home["task_queue"])
            slot = ScheduleBackfill(due - timedelta(seconds=0.999), due, ScheduleOverlapPolicy.ALLOW_ALL)
            spec = ScheduleSpec(intervals=[ScheduleIntervalSpec(timedelta(seconds=1))])
            schedule = Schedule(action, spec, state=ScheduleState(paused=True))
            await test.temporal.create_schedule(uuid4().hex, schedule, backfill=[slot])

    async with Database.open(Settings(home=home["home"])) as database:
        await database.write(restores.note_restore)
    missed = datetime.now(UTC)
    paying = pipeline({"pay": Task(Bank.pay, sees=["input.text"], then=END)})
    async with serve(Application([paying], activities=[bank := Bank()]), settings=home) as test:
        await start(test, missed)
        [review] = await until(test.reviews)
        assert (review.kind, bank.paid) == ("effect", [])
        await start(test, datetime.now(UTC) + timedelta(seconds=1))
        await until(lambda: test.runs(status="done"))
    assert bank.paid == ["hello"]


@pytest.mark.parametrize("began", ["before the copy", "after the copy"])
async def test_a_run_that_is_ahead_of_the_database_asks_before_it_acts(serve, home, began):
    async with serve(shop(bank := Bank()), settings=home) as test:
        if began == "after the copy":
            copy = dump(home)
        await test.settle(run := await test.start("example", ADA))
        if began == "before the copy":
            copy = dump(home)
        await test.send(run, {"text": "A1"})
        await test.settle(run)
        restore(copy, home)
        await test.send(run, {"text": "A1"})
        review = await test.review(run)
        await test.decide(review.id, "edit", by="sam", output="paid")
        await test.settle(await test.start("example", ADA, message={"text": "A1"}))
    assert (review.kind, bank.paid) == ("effect", ["A1"])


@pytest.mark.parametrize("ending", ["done", "done and dropped", "terminated"])
async def test_a_retry_from_a_checkpoint_that_temporal_has_left_behind_looks_its_effects_up(serve, home, ending):
    bank = Bank()
    async with serve(shop(bank, "order" if ending == "terminated" else END, lookup=Bank.find), settings=home) as test:
        await test.settle(run := await test.start("example", ADA))
        copy, handle = dump(home), test.temporal.get_workflow_handle(run)
        await test.send(run, {"text": "A1"})
        await test.settle(run)
        await (handle.terminate() if ending == "terminated" else outcome(handle))
        restore(copy, home)
        await until(test.dead_letters)
        if ending == "done and dropped":
            await test.database.write(lambda c: c.execute(runs.update().values(executions=[str(uuid4())])))
        await test.retry(run)
        if ending == "done and dropped":
            await test.send(run, {"text": "A1"})
        await until(lambda: found_it(test, run))
    assert bank.paid == ["A1"]


async def found_it(test, run):
    return any([event.details.get("output") == "found" async for event in test.events(run, follow=False)])


async def test_a_backup_of_either_database_is_a_marked_home_with_all_the_rows(serve, settings, tmp_path_factory):
    bank, copy = Bank(), tmp_path_factory.mktemp("copy")
    chosen = {"home": settings.home, "database_url": settings.database_url, "task_queue": uuid4().hex}
    async with serve(shop(bank), settings=chosen) as test:
        await test.memory.remember("ada", "My cat is called Miso.", id="pet")
        await test.settle(run := await test.start("example", ADA, message={"text": "A1"}))
        await back_up(settings, copy)
        await test.send(run, {"text": "B2"})
        assert (await test.settle(run)).status == "waiting"
    async with serve(shop(bank), settings=chosen | {"home": copy, "database_url": None}) as test:
        assert (await test.memory.search("ada", "my cat"))[0].id == "pet"
        await test.memory.remember("bo", "A new scope.")
        assert await test.database.read(restores.may_lack_effects, RunRef(key="", pipeline="", user="", began=1))
        await test.settle(await test.start("example", ADA, message={"text": "A1"}))
    assert bank.paid == ["A1", "B2"]


async def test_a_backup_overwrites_nothing_and_says_why(tmp_path):
    settings = Settings(home=tmp_path / "home")
    with pytest.raises(InputError, match="nothing to back up"):
        await back_up(settings, tmp_path / "copy")
    async with Database.open(settings):
        for target, why in ((settings.home / "copy", "inside the home"), (tmp_path, "not an empty folder")):
            with pytest.raises(InputError, match=why):
                await back_up(settings, target)
    assert [path.name for path in tmp_path.iterdir()] == ["home"]
