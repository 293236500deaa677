"""What a release promises to keep working: `python -m tests.support.freeze NAME` adds a release to `tests/releases`.

A release's files are never made again.
"""

import asyncio
import sqlite3
import sys
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from batonpass.models.base import CallError
from batonpass.store import accounts
from batonpass.testing import harness
from tests.support.content import BRIEF, DRAFT, REPLIES, UNSURE, script
from tests.support.manual import PAGES
from tests.support.public_api import public_api, shown
from worker import app

RELEASES = Path(__file__).parents[1] / "releases"


async def fill(home):
    """A finished run, one waiting for review, one parked, one at a gate, and some of every kind of memory."""
    refused = CallError("key_refused", "No.", transient=False)
    model = script(writer=[UNSURE, UNSURE], researcher=[REPLIES["researcher"]] * 2 + [refused])
    async with harness(
        app, model, settings={"home": home, "task_queue": "frozen"}, fakes={"publish": DRAFT | {"path": "post.md"}}
    ) as test:
        await test.memory.set("ada", "style.banned_word", "synergy")
        await test.memory.observe("ada", "other", "I like short posts.")
        await test.memory.remember("ada", "My cat is called Miso.", id="pet")
        await test.database.write(accounts.invite, accounts.Account("sam", "reviewer"))
        await test.decide((await test.review(await test.start("content", BRIEF, id="done"))).id, "approve", by="sam")
        await test.result("done")
        for id in ("review", "parked"):
            await test.settle(await test.start("content", BRIEF, id=id))
        await test.settle(await test.start("support", {"user": "ada", "message": "How do I export?"}, id="gated"))
        await test.database.write(lambda connection: connection.exec_driver_sql("DELETE FROM batonpass_sessions"))


def main(name):
    (folder := RELEASES / name).mkdir(parents=True)
    manual = "".join(page.read_text() for page in PAGES if page.name not in ("architecture.md", "benchmarks.md"))
    (folder / "api.txt").write_text("".join(f"{line}\n" for line in sorted(shown(public_api(), manual))))
    with TemporaryDirectory() as home:
        asyncio.run(fill(home))
        with closing(sqlite3.connect(f"{home}/batonpass.db")) as database:
            (folder / "home.sql").write_text("\n".join(database.iterdump()) + "\n")


if __name__ == "__main__":
    main(sys.argv[1])
