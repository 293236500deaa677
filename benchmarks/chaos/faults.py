"""Faults for the processes that the benchmark started, and for their database."""

import asyncio
import itertools
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

import psutil

from batonpass import BatonpassError
from batonpass.store import records
from tests.support.processes import kill_tree

WORKER = Path(__file__).with_name("worker.py")


class Faults:
    def __init__(self, project, workers, chance, postgres=None):
        self.project, self.chance, self.postgres = project, chance, postgres
        self.client = None
        self.stack = project.up("--no-worker")
        self.workers = [project.worker(WORKER) for _ in range(workers)]

    def schedule(self):
        """Every fault once, in a seeded order, again and again."""
        names = [f"{verb} {what}" for verb in ("kill", "pause") for what in ("worker", "Temporal", "Chroma")]
        names.append("restart database" if self.postgres else "lock database")
        names += ["race decision", "prune store"]
        for _ in itertools.count():
            yield from self.chance.sample(names, len(names))

    async def inflict(self, fault):
        """Returns whether it could be done: a service may still be restarting."""
        verb, what = fault.split()
        seconds, index = self.chance.uniform(1, 6), self.chance.randrange(len(self.workers))
        if verb == "prune":
            await asyncio.to_thread(self.project.cli, "prune", "--older-than", 0, check=False)
        elif verb == "race":
            return await self._race()
        elif verb == "lock":
            with closing(sqlite3.connect(self.project.home / "batonpass.db", 60, check_same_thread=False)) as database:
                await asyncio.to_thread(database.execute, "BEGIN IMMEDIATE")
                await asyncio.sleep(seconds)
        elif verb == "restart":
            await asyncio.to_thread(self.postgres.stop)  # With no clean shutdown.
            await asyncio.sleep(seconds)
            await asyncio.to_thread(self.postgres.start)
        elif fault == "kill worker":
            kill_tree(self.workers[index])
            self.workers[index] = await asyncio.to_thread(self.project.worker, WORKER)
        elif (process := psutil.Process(self.workers[index].pid) if what == "worker" else self._service(what)) is None:
            return False
        elif verb == "kill":
            process.kill()  # `up` starts it again.
            await asyncio.sleep(3)
        else:
            process.suspend()
            await asyncio.sleep(seconds)
            process.resume()
        return True

    async def _race(self):
        """Kills Temporal in the instant after SQL has a decision."""
        with suppress(BatonpassError, TimeoutError):
            async with asyncio.timeout(10):
                while not (waiting := [r for r in await self.client.reviews(limit=1000) if r.kind == "action"]):
                    await asyncio.sleep(0.1)
                if (server := self._service("Temporal")) is None:
                    return False
                deciding = asyncio.gather(
                    self.client.decide(waiting[0].id, "approve", by="racer"), return_exceptions=True
                )
                while (await self.client.database.peek(records.list_reviews, id=waiting[0].id))[0].open:
                    await asyncio.sleep(0)
            server.kill()
            await asyncio.sleep(3)
            deciding.cancel()
            with suppress(asyncio.CancelledError):
                await deciding
            return True
        return False

    def _service(self, name):
        word = "start-dev" if name == "Temporal" else "chromadb_rust_bindings"
        for watchdog in psutil.Process(self.stack.pid).children():
            if word in " ".join(watchdog.cmdline()):
                return next(iter(watchdog.children()), None)
        return None
