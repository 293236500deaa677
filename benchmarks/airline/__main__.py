"""Recorded conversations of an airline's agent, replayed through the engine: `python -m benchmarks.airline FOLDER`."""

import argparse
import asyncio
import tempfile
from collections import Counter
from itertools import starmap
from pathlib import Path
from random import Random

from batonpass import Client, Settings
from batonpass.stack.discovery import connect
from benchmarks.airline import live
from benchmarks.airline.recordings import load
from tests.support.processes import ROOT, Project, kill_tree


async def all_at_once(client, conversations):
    """Each customer sends every message at once, so that they arrive while the agent works."""
    expected = {}
    for number, conversation in enumerate(conversations):
        first, *rest = [m["content"] for m in conversation["messages"] if m["role"] == "user"]
        run = await client.start("airline", {"user": str(number), "number": number, "text": first})
        expected[run] = 1 + len(rest)
        for text in rest:
            await client.send(run, {"text": text})

    async def answered(run):
        return sum(message.role == "assistant" for message in await client.messages(run))

    async def is_unfinished(run):
        return run.status == "running" or (run.status == "waiting" and await answered(run.id) < expected[run.id])

    while any([await is_unfinished(run) for run in await client.runs(limit=1000)]):
        await asyncio.sleep(5)
    whole = sum([await answered(run) == count for run, count in expected.items()])
    print(f"{whole} of {len(expected)} faithful, with every message answered once")


async def in_bursts(client, conversations):
    places = asyncio.Semaphore(live.AT_ONCE)

    async def talk(number, conversation):
        async with places:
            return await live.talk(client, number, conversation, Random(number))

    live.report(await asyncio.gather(*starmap(talk, enumerate(conversations))), conversations)


async def replay(folder, conversations, options):
    environment = {"AIRLINE": str(folder), "PYTHONPATH": str(ROOT), "BATONPASS_HEARTBEAT_SECONDS": "5"}
    environment |= {"BATONPASS_HISTORY_EVENTS": "200", "BATONPASS_INDEX": "false"}
    if options.live:
        environment["AIRLINE_LIVE"] = "1"
    with tempfile.TemporaryDirectory() as place, Project(place, environment) as project:
        project.up("--no-worker")
        worker, settings = project.worker(script := Path(__file__).with_name("worker.py")), Settings(home=project.home)
        async with Client.connect(settings, temporal=await connect(settings)) as client:
            talking = asyncio.create_task((in_bursts if options.live else all_at_once)(client, conversations))
            kills, random = 0, Random(1)
            while kills < options.kills and not (await asyncio.wait([talking], timeout=random.uniform(10, 40)))[0]:
                kill_tree(worker)
                worker, kills = await asyncio.to_thread(project.worker, script), kills + 1
            await talking
            print(f"{kills} kills; dead letters:", Counter(letter.cause for letter in await client.dead_letters()))
        writes = [path.read_text() for path in Path(place, "notes").glob("write-*")]
        print(f"{len(writes)} writes made, {sum(len(marks) > 1 for marks in writes)} doubled")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--kills", type=int, default=5, help="of the worker, 10 to 40 seconds apart")
    parser.add_argument("--live", action="store_true", help="in a live chat, with each turn split into a burst")
    options = parser.parse_args()
    asyncio.run(replay(options.folder.resolve(), load(options.folder), options))


if __name__ == "__main__":
    main()
