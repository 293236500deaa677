"""Limits hold across workers that keep their slots between calls."""

import asyncio
import time
from contextlib import suppress

import pytest
from sqlalchemy import event, func, select

from batonpass.admission import breakers
from batonpass.admission.limiter import NotAdmittedError
from batonpass.models.base import CallError
from batonpass.store.tables import slots
from tests.support.stand_in import until


async def call(limiter, seconds=0, error=None):
    async with limiter.enter("p:model", "p"):
        await asyncio.sleep(seconds)
        if error:
            raise error


def held(connection):
    return connection.scalar(select(func.count()).select_from(slots))


async def test_calls_write_nothing_while_all_is_calm_and_closing_frees_the_slots(worker, database):
    async with worker(concurrency=8) as one:
        await call(one)
        statements = []
        event.listen(database.engine, "before_cursor_execute", lambda _c, _k, said, *_: statements.append(said))
        for _ in range(50):
            await call(one)
        assert [said for said in statements if not said.startswith("SELECT")] == []
    assert await database.read(held) == 0


async def test_busy_workers_share_the_limit_and_none_is_starved(worker):
    inside, most, done = 0, 0, [0, 0]

    async def keep_calling(limiter, number):
        nonlocal inside, most
        while min(done) < 10:
            async with limiter.enter("p:model", "p"):
                most = max(most, inside := inside + 1)
                await asyncio.sleep(0.02)
                inside -= 1
            done[number] += 1

    async with worker(concurrency=4) as one, worker(concurrency=4) as other, asyncio.timeout(60):
        first = asyncio.gather(*(keep_calling(one, 0) for _ in range(4)))
        await until(lambda: most >= 4)
        await asyncio.gather(first, *(keep_calling(other, 1) for _ in range(4)))
    assert most == 4


async def test_workers_together_keep_to_the_rate(worker):
    async with worker(per_minute=1200) as one, worker(per_minute=1200) as other:
        started = time.time()
        await asyncio.gather(*(call(limiter) for limiter in (one, other) for _ in range(25)))
        assert time.time() - started >= 49 * 60 / 1200


async def test_another_workers_pause_stops_one_that_has_spare_slots(worker):
    async with worker(concurrency=16) as one, worker(concurrency=16) as other:
        await call(one)
        with suppress(CallError):
            await call(other, error=CallError("rate_limited", "Slow down.", transient=True, pause=30))
        await asyncio.sleep(0.3)
        with pytest.raises(NotAdmittedError, match="asked us to wait"):
            await call(one)


async def test_a_dead_workers_block_counts_until_it_runs_out(database):
    target = breakers.Destination("p:model", "p", concurrency=8, per_minute=None, threshold=2, cooldown=10)

    async def admitted(now):
        found = [await database.write(breakers.admit, target, f"{now}-{n}", now) for n in range(10)]
        return sum(admission.verdict == "go" for admission in found)

    block = await database.write(breakers.admit, target, "dead", 0, block=True)
    assert block.spare
    assert await admitted(1) == 8 - 1 - len(block.spare)
    assert await admitted(breakers.LEASE_SECONDS + 0.5) == 1 + len(block.spare)
