"""kill -9 of the writer, the worker and Chroma while texts are being indexed, ten times."""

import asyncio
import random
import sys
import tempfile
import time
from itertools import count

from batonpass import Memory, Settings
from tests.support.model_server import ModelServer
from tests.support.processes import ROOT, Project, kill_tree, wait_for


def note(id):
    return f"Snapshot {id} went to locker {random.Random(id).randrange(10**6)}."


async def write(round):
    async with Memory.open() as memory:
        for number in count():
            print("acknowledged", await memory.remember("ada", note(id := f"r{round}n{number}"), id=id), flush=True)


async def missing(home, ids):
    async with Memory.open(Settings(home=home)) as memory:
        return [id for id in ids if id not in [hit.id for hit in await memory.search("ada", note(id))]]


def main():
    chance, acknowledged, lost = random.Random(0), [], []
    with (
        tempfile.TemporaryDirectory() as folder,
        ModelServer() as model,
        Project(folder, model.environment | {"PYTHONPATH": str(ROOT)}) as project,
    ):
        stack = project.up()
        for round in range(10):
            writer = project.spawn("-m", "benchmarks.index_crash", round, ready="acknowledged")
            wait_for(lambda: list(project.home.glob("chroma/*/*.bin")), what="indexing to begin")
            time.sleep(chance.uniform(0.5, 2.5))
            kill_tree(stack)
            kill_tree(writer)
            new = [
                line.split()[1] for line in writer.log.read_text().split("\n")[:-1] if line.startswith("acknowledged")
            ]
            stack = project.up()
            lost += asyncio.run(missing(project.home, new[-30:]))
            acknowledged += new
        lost += asyncio.run(missing(project.home, acknowledged))
    print(f"{len(acknowledged):,} texts acknowledged, {len(set(lost))} missing from search")
    sys.exit(bool(lost))


if __name__ == "__main__":
    asyncio.run(write(sys.argv[1])) if sys.argv[1:] else main()
