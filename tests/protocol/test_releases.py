"""Today's code offers what each release offered, and opens what it stored."""

import sqlite3
from contextlib import closing

import pytest

from batonpass.runtime.worker.sweep import adopt
from batonpass.store import accounts
from tests.support.content import DRAFT, script
from tests.support.freeze import RELEASES
from tests.support.public_api import name_in, public_api

each_release = pytest.mark.parametrize("release", sorted(RELEASES.iterdir()), ids=lambda path: path.name)


# Each has its upgrade step in the changelog.
NEW_DEFAULTS = {
    "batonpass.Agent(prompt_tokens)": "None",
    "batonpass.Machine(trusts)": "()",
    "batonpass.Review(recheck)": "True",
    "batonpass.Settings.encrypt": "False",
}


@each_release
def test_what_a_releases_manual_showed_is_still_there_with_its_default(release):
    now = {name_in(line): line for line in public_api()}
    then = {name_in(line): line for line in (release / "api.txt").read_text().splitlines()}
    assert then.keys() - now.keys() == set()
    with_defaults = {name: line for name, line in then.items() if " = " in line}
    expected = with_defaults | {name: f"{name} = {NEW_DEFAULTS[name]}" for name in then.keys() & NEW_DEFAULTS.keys()}
    assert {name: now[name] for name in expected} == expected
    called = {name.partition("(")[0] for name in then if "(" in name}
    required = {line for name, line in now.items() if line.endswith(" required") and name.partition("(")[0] in called}
    assert required - set(then.values()) == set()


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
