"""Every list with 100,000 runs, the next item after a decision, and 500 open streams: `[--postgres]`.

Forty reviews are real runs, half of them with a message waiting. The other runs and 10,000 reviews are copies of one's
rows. Half of the users are in the team of the accounts that ask, and the rest in nine others. A tenth of the runs are
for a group that they are not in, and a quarter of those that have ended are chats.
"""

import asyncio
import re
import sys
import time
from contextlib import AsyncExitStack
from datetime import UTC, datetime, timedelta
from functools import partial

import httpx
import psutil
from sqlalchemy import insert, select, text

from batonpass.protocol.values import digest
from batonpass.store import suppression
from batonpass.store.tables import actions, audiences, plans, profiles, reviews, runs, spending
from batonpass.telemetry import logs
from batonpass.testing import ScriptedModel, harness
from benchmarks.figures import percentiles, timed
from tests.support.chats import chat
from tests.support.console import console_for, sent_events
from tests.support.content import BRIEF, UNSURE, script
from tests.support.postgres import postgres_server
from worker import app

RUNS, REVIEWS, USERS, HOLDS, STREAMS = 100_000, 10_000, 20_000, 200, 500
LISTS = "/ /?order=urgent&pipeline=content /runs /runs?page=1000 /runs?status=parked /runs?pipeline=leads /runs?user=u7"
LISTS += " /runs?id=777 /runs?since=2020-01-01 /runs?cause=timeout /runs?feedback=bad /users /users?id=77 /health"
LISTS += " /?user=U7 /runs?user=U14 /holds /usage /usage?by=user /audit /audit?actor=sam&kind=run"
API_LISTS = "/runs /reviews /threads"


def team_of(user):
    return "acme" if user // 10 % 2 == 0 else f"team {user % 9}"


def copy(connection):
    review, run = (dict(connection.execute(select(table)).mappings().first()) for table in (reviews, runs))
    helpdesk = app.pipelines["helpdesk"].machine.plan
    connection.execute(insert(plans).values(digest=helpdesk.digest, plan=helpdesk.stored))
    for start in range(0, RUNS, 5000):
        rows = []
        for n in range(start, start + 5000):
            status = "review" if n < REVIEWS else "parked" if n % 50 == 0 else "done"
            about = {"key": f"k{n}", "id": f"r{n}", "user_id": f"u{n % USERS}", "started_at": run["started_at"] - n}
            about["audience"] = {0: '["finance"]', 1: '["support"]', 2: '["support"]'}.get(n % 10, "[]")
            if status == "done" and n % 4 == 0:
                about |= {"pipeline": "helpdesk", "plan": helpdesk.digest, "updated_at": about["started_at"]}
            about["teams"] = digest(team_of(n % USERS))
            rows.append(
                run
                | about
                | {"task_queue": "none", "status": status, "cause": "timeout" if status == "parked" else None}
            )
        connection.execute(insert(runs), [row | {"counted": row["events"]} for row in rows])
        spent = {
            "model": "scripted",
            "cost": 0.01,
            "input_tokens": 900,
            "output_tokens": 90,
            "requests": 4,
            "unpriced": 0,
        }
        spent |= {"day": f"{datetime.now(UTC) - timedelta(days=start % 7):%Y-%m-%d}"}
        whose = [
            {name: row[name] for name in ("user_id", "pipeline", "audience", "teams")} | {"run": row["key"]}
            for row in rows
        ]
        connection.execute(insert(spending), [spent | row for row in whose])
        done = {"actor": "sam", "kind": "run", "action": "approved", "detail": ""}
        named = [
            {"at": row["started_at"], "subject": row["id"], "run": row["key"], "teams": row["teams"]} for row in rows
        ]
        connection.execute(insert(actions), [done | row for row in named])
    connection.execute(insert(audiences), [{"member": one, "audience": f'["{one}"]'} for one in ("finance", "support")])
    connection.execute(
        insert(profiles), [{"user_id": f"u{n}", "stamp": "", "parent": team_of(n)} for n in range(USERS)]
    )
    for n in range(HOLDS):
        suppression.heard(connection, f"u{n}@example.com", None, f"u{n}", "Enough.", f"k{n}")
    copies = [
        {"id": f"v{n}", "run": f"k{n}", "user_id": f"u{n}", "opened_at": time.time() + n}
        | {"addressed_to": None if n % 10 else "finance"}
        for n in range(REVIEWS)
    ]
    connection.execute(insert(reviews), [review | changes for changes in copies])


def vacuum(database):
    """As PostgreSQL's autovacuum does a minute after so many inserts, which would be in the middle of the timing."""
    with database.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
        connection.execute(text("VACUUM ANALYZE"))


async def lists(settings):
    async with harness(app, script(writer=UNSURE), settings=settings) as test, console_for(test) as console:
        for n in range(40):
            await test.memory.link(f"user-{n}", "acme")
        real = [await test.review(await test.start("content", BRIEF | {"user": f"user-{n}"})) for n in range(40)]
        for review in real[:20]:
            await test.send(review.run, {"id": "more", "text": "One more thing."})
            await test.settle(review.run)
        await test.database.write(copy)
        if not test.database.is_sqlite:
            await asyncio.to_thread(vacuum, test.database)
        for who, rights in (("a group", {}), ("a group and a team", {"team": "acme"})):
            rights["groups"], seconds = ["support"], []
            person, caller = await console.person("sam", **rights), await console.caller("app", "reviewer", **rights)
            admin = await console.person("root", "admin", **rights)
            asked = [(admin if "audit" in path else person, path) for path in LISTS.split()]
            for client, path in asked + [(caller, path) for path in API_LISTS.split()]:
                started = time.perf_counter()
                assert (await client.get(path)).is_success
                first, kind = time.perf_counter() - started, "API " if client is caller else "page"
                print(
                    f"with {who}, {kind} {path}: first {first * 1000:.0f} ms,",
                    await timed([partial(client.get, path)] * 40),
                )
        token = re.search(r'name="csrf" value="(\w+)"', (await person.get("/account")).text)[1]
        for review in real[:-1]:
            started = time.perf_counter()
            answer = await person.post(
                f"/reviews/{review.id}", data={"csrf": token, "decision": "approve", "seen": "more"}
            )
            seconds.append(time.perf_counter() - started)
            assert "Is this right?" in answer.text
            await test.result(review.run)
        print("a decision and the next item:", percentiles(seconds))


async def streams(settings):
    """Each stream follows a conversation of its own. Their readers, the console and the worker share this process."""
    async with harness(chat(), ScriptedModel(agent="Hello."), settings=settings) as test, console_for(test) as console:
        ids = [await test.start("example", {"user": f"u{n}"}) for n in range(STREAMS)]
        for id in ids:
            await test.settle(id)
        service, answered, process = await console.caller("app"), {id: asyncio.Event() for id in ids}, psutil.Process()
        readers = httpx.AsyncClient(
            base_url=service.base_url, headers=service.headers, timeout=None, limits=httpx.Limits(max_connections=None)
        )

        async def follow(id):
            async with readers.stream("GET", f"/runs/{id}/events") as response:
                async for event in sent_events(response):
                    if event["event"] == "delta":
                        answered[id].set()

        async def ask(id):
            answered[id].clear()
            await test.send(id, {"text": "More."})
            await answered[id].wait()

        following = [asyncio.create_task(follow(id)) for id in ids]
        await asyncio.gather(*(event.wait() for event in answered.values()))
        process.cpu_percent()
        await asyncio.sleep(10)
        print(
            f"{sum(not task.done() for task in following)} streams open, using {process.cpu_percent():.0f}% of a core"
        )
        print("a message to its answer's first delta:", await timed([partial(ask, id) for id in ids[:100]]))
        for task in following:
            task.cancel()


async def main():
    async with AsyncExitStack() as stack:
        server = "--postgres" in sys.argv and await stack.enter_async_context(postgres_server())
        for part in (lists, streams):
            await part({"database_url": server.new_database() if server else None})


if __name__ == "__main__":
    logs.configure("error")
    asyncio.run(main())
