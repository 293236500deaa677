"""Who may see a run is settled when it starts, and nothing that happens later changes it."""

import sqlite3
import time
from contextlib import closing

import pytest
from sqlalchemy import update

from batonpass import END, Agent, Application, MachineError, Recall, Review, Settings, Task
from batonpass.machine.compile.audience import narrowed_reviews
from batonpass.operations import pruning
from batonpass.store import access, audiences
from batonpass.store.accounts import Account
from batonpass.store.database import Database
from batonpass.store.tables import runs
from batonpass.testing import ScriptedModel
from tests.support.console import console_for
from tests.support.freeze import RELEASES
from tests.support.pipelines import ADA, OK, Answer, pipeline


def asking(to, name="example", then=END, recall=None, **options):
    agent = Agent("Go.", output=Answer, review=Review(to=to), recall=recall, then=then)
    return pipeline({"agent": agent}, name=name, **options)


def parent_of(child, to=None, **options):
    return pipeline({"child": Task(child, sees=["input"], review=to and Review(to=to), then=END)}, **options)


async def who_sees(database, check, name):
    accounts = [Account(group, "viewer", [group]) for group in ("finance", "support", "legal")]
    return [account.name for account in accounts if await database.read(check, account, name)]


def test_it_is_every_group_that_is_named_unless_it_is_stated():
    child = asking("finance", "child")
    assert asking(None).machine.plan.audience == []
    assert parent_of(parent_of(child, name="middle"), "support").machine.plan.audience == ["finance", "support"]
    assert asking("finance", audience=["legal", "finance"]).machine.plan.audience == ["finance", "legal"]
    checked = {"child": Task(child, sees=["input"], review=Review(), then=END)}
    assert narrowed_reviews(pipeline(checked).machine) == ["child"]
    assert narrowed_reviews(pipeline(checked, audience=["finance"]).machine) == []


@pytest.mark.parametrize(
    ("make", "problem"),
    [
        (lambda: asking("finance", audience=["support"]), "State 'agent' asks the group 'finance'"),
        (lambda: parent_of(asking("finance", "child"), audience=["support"]), "The child 'child' asks"),
        (lambda: parent_of(asking(None, "child", audience=["finance"])), "which is everybody"),
        (lambda: parent_of(asking("finance", "child", audience=["finance"]), "support"), "is only for finance"),
        (lambda: asking(None, audience=[]), "at least 1"),
        (lambda: asking(None, audience="finance"), "audience='finance'"),
        (lambda: asking(None, audience=["input.team"]), "takes the names of groups"),
    ],
)
def test_an_audience_that_cannot_hold_is_refused_at_definition(make, problem):
    with pytest.raises(MachineError, match=problem):
        make()


async def test_a_child_has_its_parents_and_pruning_opens_nothing(serve, settings):
    application = parent_of(asking("finance", "child"), "support")
    async with serve(application, ScriptedModel(agent=OK), settings={"database_url": settings.database_url}) as test:
        run = await test.start("example", ADA)
        for _ in range(2):
            await test.decide((await test.review(run)).id, "approve", by="sam")
        await test.result(run)
        assert (await test.database.write(pruning.prune_some, time.time()))["runs"] == 2
        for info in await test.runs():
            assert await who_sees(test.database, access.allows_run, info.key) == ["finance", "support"]
        assert await who_sees(test.database, access.allows_user, "ada") == ["finance", "support"]


async def test_a_group_that_the_input_names_joins_it_unless_it_was_stated(serve):
    application = Application([asking("input.team"), asking("input.team", "stated", audience=["finance"])])
    async with serve(application, ScriptedModel(agent=OK)) as test:
        review = await test.review(await test.start("example", ADA | {"team": "legal"}))
        assert await who_sees(test.database, access.allows_run, review.run_key) == ["legal"]
        refused = await test.settle(await test.start("stated", ADA | {"team": "legal"}))
        assert "not in this pipeline's audience" in refused.reason
        assert await who_sees(test.database, access.allows_run, refused.key) == ["finance"]


async def test_work_for_everybody_stays_so_and_quotes_nothing_of_a_closed_run(serve):
    application = Application([asking("finance", "refunds"), asking(None, recall=Recall("input.text", episodes=3))])
    async with (
        serve(application, ScriptedModel(agent=OK), settings={"keep_prompts": True}) as test,
        console_for(test) as console,
    ):
        closed = await test.start("refunds", ADA | {"text": "Marker 1"})
        await test.decide((await test.review(closed)).id, "approve", by="fay")
        await test.result(closed)
        await test.memory.observe("ada", "other", "Marker 2")
        review = await test.review(await test.start("example", ADA))
        sam = await console.person("sam", groups=["support"])
        paths = (
            "/",
            f"/reviews/{review.id}",
            f"/runs/{review.run_key}",
            f"/runs/{review.run_key}/prompts",
            "/user?id=ada",
        )
        pages = [await sam.get(path) for path in paths]
        assert [page.status_code for page in pages] == [200, 200, 200, 403, 403]
        assert (review.id in pages[0].text, [page.url for page in pages if "Marker" in page.text]) == (True, [])


async def test_what_an_older_worker_stores_is_for_admins_until_it_has_an_audience(serve, settings):
    options = {"database_url": settings.database_url, "sweep_seconds": 999}
    async with serve(asking("finance"), ScriptedModel(agent=OK), settings=options) as test:
        key = (await test.review(await test.start("example", ADA))).run_key
        for stored, before in ((None, []), (audiences.EVERYBODY, ["finance", "support", "legal"])):
            as_older = update(runs).values(audience=stored, has_fixed_audience=None)
            await test.database.write(lambda connection, change=as_older: connection.execute(change))
            assert await who_sees(test.database, access.allows_run, key) == before
            assert await who_sees(test.database, access.allows_user, "ada") == before
            await test.database.write(audiences.catch_up, 0)
            assert await who_sees(test.database, access.allows_run, key) == ["finance"]


async def test_upgrading_opens_no_run_state_or_user(tmp_path):
    with closing(sqlite3.connect(tmp_path / "batonpass.db")) as stored:
        stored.executescript((RELEASES / "0.2.0" / "home.sql").read_text())
        keys = dict(stored.execute("SELECT id, key FROM batonpass_runs"))
        for run, group in (("review", "finance"), ("gated", "support")):
            stored.execute("UPDATE batonpass_reviews SET addressed_to = ? WHERE run = ?", (group, keys[run]))
        stored.commit()
    async with Database.open(Settings(home=tmp_path)) as database:
        assert {run: await who_sees(database, access.allows_run, keys[run]) for run in ("review", "gated", "done")} == {
            "review": ["finance"],
            "gated": ["support"],
            "done": ["finance", "support"],
        }
        assert await who_sees(database, access.allows_user, "ada") == ["finance", "support"]
        assert await who_sees(database, access.closed_states, keys["review"]) == ["support", "legal"]
