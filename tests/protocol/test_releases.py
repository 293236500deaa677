"""Today's code offers what each release offered, and opens what it stored."""

import sqlite3
from contextlib import closing

import pytest

from batonpass.runtime.worker.sweep import adopt
from batonpass.store import accounts
from tests.support.content import DRAFT, script
from tests.support.freeze import RELEASES, public_api

each_release = pytest.mark.parametrize("release", sorted(RELEASES.iterdir()), ids=lambda path: path.name)


@each_release
def test_the_public_api_has_only_grown(release):
    then, now = set((release / "api.txt").read_text().splitlines()), public_api()
    assert {line for line in then if not {line, line.removesuffix(" required")} & now} == set()
    assert {line for line in now - then if line.endswith(" required") and line.partition("(")[0] in then} == set()


@each_release
async def test_a_releases_home_opens_whole_and_its_open_runs_finish(release, content, tmp_path):
    with closing(sqlite3.connect(tmp_path / "batonpass.db")) as database:
        database.executescript((release / "home.sql").read_text())
    settings = {"home": tmp_path, "task_queue": "frozen", "sweep_seconds": 999}
    async with content(script(), settings, temporal=None) as test:  # Its own, since releases share their runs' ids.
        assert {run.id: run.status for run in await test.runs()} == {
            "done": "done",
            "review": "review",
            "parked": "parked",
            "gated": "review",
        }
        assert (await test.result("done")).output["title"] == DRAFT["title"]
        assert [belief.value for belief in await test.memory.beliefs("ada")] == ["I like short posts.", "synergy"]
        assert (await test.memory.search("ada", "my cat"))[0].id == "pet"
        assert (await test.memory.look_back("ada")).episodes
        assert (await test.database.read(accounts.get, "sam")).role == "reviewer"
        await adopt(test.temporal, test.database, "frozen")
        for letter in await test.dead_letters():  # This Temporal has never seen them, so they resume from SQL.
            await test.retry(letter.key)
        for run in ("review", "gated"):
            await test.decide((await test.review(run)).id, "approve", by="sam")
        assert [(await test.result(run)).status for run in ("review", "parked")] == ["done", "done"]
