"""Checkpoints that are stored as patches read as they would have whole."""

from datetime import timedelta

from sqlalchemy import func, select

from batonpass import END, Agent, Message, Parallel, Task, Wait
from batonpass.protocol.commits import Change, Commit, Stale
from batonpass.store import checkpoints, journal, tables
from batonpass.testing import ScriptedModel
from tests.support.pipelines import ADA, OK, Answer, pipeline

RUN = {"key": "key", "user": "ada", "pipeline": "p", "began": 0}


async def commit(database, position, entered, **saved):
    change = Change(id=entered, at=1, state=entered, event={"kind": "entered", "visit": f"{entered}#1"})
    moment = {"id": "run", "task_queue": "q", "at": 1, "execution": "e", "position": position}
    receipt, _ = await database.write(
        journal.commit, Commit(**moment, run=RUN, status="running", changes=[change], **saved)
    )
    return receipt


async def test_each_handoff_and_the_latest_checkpoint_are_rebuilt(database):
    receipt = await commit(database, 0, "s0", checkpoint=RUN | {"format": 2, "last": "s0"})
    for n in range(1, 5):
        receipt = await commit(database, n, f"s{n}", base=receipt.revision, patch=[("set", ["last"], f"s{n}")])
    assert (await database.read(checkpoints.latest, "key")).last == "s4"
    assert (await database.read(checkpoints.entering, "key", "s2")).last == "s2"
    assert (await database.read(checkpoints.near, "key", 2)).last == "s1"


async def test_a_patch_on_anything_but_the_latest_commit_changes_nothing(database):
    first = await commit(database, 0, "a", checkpoint=RUN | {"format": 2})
    await commit(database, 1, "b", base=first.revision, patch=[("set", ["last"], "b")])
    assert await commit(database, 1, "c", base=first.revision, patch=[("set", ["last"], "c")]) == Stale(kind="stale")
    assert (await database.read(checkpoints.latest, "key")).last == "b"


def stored_bytes(connection, run):
    table = tables.checkpoints
    return [len(str(row)) for row in connection.scalars(select(table.c.checkpoint).where(table.c.run == run))]


async def test_a_run_whose_mark_is_lost_sends_its_checkpoint_whole(serve):
    states = {
        "hear": Wait(Message, timeout=timedelta(days=1), on_timeout=END, then="writer"),
        "writer": Agent("Go.", output=Answer, then="hear"),
    }
    async with serve(pipeline(states), ScriptedModel(writer=OK)) as test:
        key = (await test.settle(run := await test.start("example", ADA))).key
        for _ in range(3):
            await test.send(run, {"text": "hello"})
            await test.settle(run)
            await test.database.write(lambda c: c.execute(tables.runs.update().values(revision="another's")))
        assert (await test.database.read(checkpoints.latest, key)).visits == {"hear": 4, "writer": 3}
        patched = select(func.count()).where(tables.checkpoints.c.is_patch)
        assert await test.database.read(lambda c: c.scalar(patched)) >= 2


async def echo(item: str) -> str:
    return item


async def test_what_a_parallel_writes_for_an_item_does_not_grow_with_its_items(serve):
    each = Parallel({"one": Task(echo, sees=["item"], effect="none")}, each="input.items", limit=1, then=END)
    async with serve(pipeline({"all": each})) as test:
        written = []
        for size in (10, 100):
            run = await test.start("example", ADA | {"items": ["x" * 50] * size})
            written.append(sum(await test.database.read(stored_bytes, (await test.settle(run)).key)) / size)
        assert written[1] < 1.2 * written[0]
