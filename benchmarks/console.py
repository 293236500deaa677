"""The inbox with 10,000 waiting reviews, and the next item after a decision.

Forty reviews are real runs. The others are copies of one's rows.
"""

import asyncio
import logging
import re
import time
from functools import partial

from sqlalchemy import insert, select

from batonpass import logs
from batonpass.store.tables import reviews, runs
from batonpass.testing import harness
from benchmarks.figures import percentiles, timed
from tests.support.console import console_for
from tests.support.content import BRIEF, UNSURE, script
from worker import app


def copy(connection, count):
    review, run = (dict(connection.execute(select(table)).mappings().first()) for table in (reviews, runs))
    connection.execute(
        insert(runs), [run | {"key": f"k{n}", "id": f"r{n}", "task_queue": "none"} for n in range(count)]
    )
    copies = [{"id": f"v{n}", "run": f"k{n}", "user_id": f"u{n}", "opened_at": time.time() + n} for n in range(count)]
    connection.execute(insert(reviews), [review | changes for changes in copies])


async def main():
    async with harness(app, script(writer=UNSURE)) as test, console_for(test) as console:
        real = [await test.review(await test.start("content", BRIEF | {"user": f"user-{n}"})) for n in range(40)]
        await test.database.write(copy, 10_000 - len(real))
        person, seconds = await console.person("sam"), []
        for path in ("/", "/?order=urgent&pipeline=content"):
            print(f"GET {path}:", await timed([partial(person.get, path)] * 50))
        token = re.search(r'name="csrf" value="(\w+)"', (await person.get("/account")).text)[1]
        for review in real[:-1]:
            started = time.perf_counter()
            answer = await person.post(f"/reviews/{review.id}", data={"csrf": token, "decision": "approve"})
            seconds.append(time.perf_counter() - started)
            assert "Is this right?" in answer.text and review.id not in answer.url.path
            await test.result(review.run)
        print("a decision and the next item:", percentiles(seconds))


if __name__ == "__main__":
    logs.configure()
    logging.getLogger("batonpass").setLevel(logging.ERROR)
    asyncio.run(main())
