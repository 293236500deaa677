"""Reading beliefs with 100,000 observations stored, spread over users or all one user's."""

import asyncio
import random
import tempfile
import time
from dataclasses import asdict
from functools import partial

from batonpass import Memory, Settings
from batonpass.memory.beliefs.derivation import Observation
from batonpass.store import observations
from benchmarks.figures import timed

TOTAL = 100_000


async def measure(users):
    chance = random.Random(0)
    with tempfile.TemporaryDirectory() as home:
        async with Memory.open(Settings(home=home)) as memory:
            for user in range(users):
                rows = [
                    Observation(
                        str(n), f"k{n % 20}", chance.randrange(4), "stated", chance.random(), False, n, quote=f"q{n}"
                    )
                    for n in range(TOTAL // users)
                ]
                await memory.database.write(observations.add, str(user), map(asdict, rows))
            cold = await timed(partial(memory.beliefs, str(user)) for user in range(users))
            seconds = []
            for n in range(200):
                await memory.observe(user := str(n % users), f"k{n % 20}", 1, quote=f"new {n}")
                started = time.perf_counter()
                await memory.beliefs(user)
                seconds.append(time.perf_counter() - started)
            first = f"p95 {sorted(seconds)[189] * 1000:.1f} ms"
            again = await timed(partial(memory.beliefs, str(chance.randrange(users))) for _ in range(1000))
    print(f"{users:>5} users: in a new process {cold}; first read after a change {first}; later reads {again}")


if __name__ == "__main__":
    for count in (1000, 1):
        asyncio.run(measure(count))
