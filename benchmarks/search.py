"""Search time and memory as memory grows: `python -m benchmarks.search LOCOMO_FOLDER`.

Each item joins two real turns, and its vector is their mean, which spares embedding 100,000 texts.
Queries are embedded for real. The searching is done by a fresh process, so that its memory is a worker's.
"""

import asyncio
import json
import multiprocessing
import random
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import psutil

from batonpass import Memory, Settings
from batonpass.stack.embedded import chroma_service
from batonpass.stack.service import free_port
from batonpass.store import texts
from benchmarks.figures import timed


async def fill(memory, turns, size, users):
    chance = random.Random(0)
    for start in range(0, size, batch := min(size // users, 2000)):
        new = []
        for number in range(start, start + batch):
            a, b = chance.sample(turns, 2)
            vector = np.frombuffer(a.vector, np.float32) + np.frombuffer(b.vector, np.float32)
            vector = (vector / np.linalg.norm(vector)).tobytes()
            fields = f"{a.text} {b.text}", a.terms + b.terms, vector, number, f"t{number // 20}"
            new.append(texts.Text(str(number), "turn", *fields))
        owner = str(start // batch) if users > 1 else texts.TEAM
        await memory.database.write(texts.put, owner, memory.embedder.name, new)


async def searching(settings, questions, users):
    async with Memory.open(settings) as memory:
        assert not (await memory.search("0", "warm up")).degraded
        took = await timed(partial(memory.search, str(n * 7 % users), asked) for n, asked in enumerate(questions))
        print(
            f"  {'Chroma' if settings.index else 'no index':<9} {took}; "
            f"{psutil.Process().memory_info().rss / 1e6:.0f} MB",
            flush=True,
        )


def search_apart(*arguments):
    asyncio.run(searching(*arguments))


async def main(folder):
    conversations, turns = [json.loads(path.read_text()) for path in sorted(folder.glob("*.json"))], None
    questions = [asked["question"] for conversation in conversations for asked in conversation["questions"]][::3]
    for size, users in ((10_000, 100), (10_000, 1), (100_000, 1000), (100_000, 1)):
        with tempfile.TemporaryDirectory() as home:
            chroma = chroma_service(Path(home), free_port())
            await chroma.start()
            settings = Settings(home=home, chroma_url=f"http://127.0.0.1:{chroma.port}")
            try:
                async with Memory.open(settings) as memory:
                    said = (
                        {"name": "", "kind": "", "at": 0, "text": t["text"]} for c in conversations for t in c["turns"]
                    )
                    turns, started = turns or await memory.knowledge.prepared(list(said)), time.monotonic()
                    await fill(memory, turns, size, users)
                    stored = time.monotonic()
                    await memory.indexer.catch_up()
                print(
                    f"{size:,} items, {users} scopes: stored in {stored - started:.0f} "
                    f"s, indexed in {time.monotonic() - stored:.0f} s",
                    flush=True,
                )
                for index in (True, False):
                    arguments = settings.model_copy(update={"index": index}), questions, users
                    process = multiprocessing.get_context("spawn").Process(target=search_apart, args=arguments)
                    process.start()
                    process.join()
            finally:
                await chroma.stop()


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1])))
