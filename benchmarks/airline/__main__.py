"""Recorded conversations of an airline's agent, replayed through the engine: `python -m benchmarks.airline FOLDER`."""

import argparse
import asyncio
import inspect
import json
import tempfile
from collections import Counter
from itertools import pairwise
from pathlib import Path

from batonpass import Call, Client, Settings
from batonpass.connection.discovery import connect
from benchmarks.airline.policy import WRITES
from tests.support.processes import ROOT, Project, kill_tree


def stopped(conversations):
    """What the preconditions say of each recorded write, given the calls before it."""
    counts = Counter()
    for conversation in conversations:
        calls, messages = [], conversation["messages"]
        for message, answer in pairwise(messages):
            for made in message.get("tool_calls") or []:
                name, arguments = made["function"]["name"], json.loads(made["function"]["arguments"])
                if rule := WRITES.get(name):
                    right = {"name": name, "kwargs": arguments} in conversation["right_actions"]
                    kind = (
                        "right"
                        if right
                        else "wrong, refused by the airline"
                        if answer["content"].startswith("Error")
                        else "wrong"
                    )
                    given = arguments | {"calls": calls}
                    counts[kind, bool(rule(*(given[p] for p in inspect.signature(rule).parameters)))] += 1
                calls.append(Call("agent", name, arguments, True, answer["content"]))
    return counts


async def replay(folder, conversations, kill_every):
    environment = {"AIRLINE": str(folder), "PYTHONPATH": str(ROOT), "BATONPASS_HEARTBEAT_SECONDS": "5"}
    environment |= {"BATONPASS_HISTORY_EVENTS": "200", "BATONPASS_INDEX": "false"}
    with tempfile.TemporaryDirectory() as place, Project(place, environment) as project:
        project.up("--no-worker")
        worker, settings = project.worker(script := Path(__file__).with_name("worker.py")), Settings(home=project.home)
        async with Client.connect(settings, temporal=await connect(settings)) as client:
            expected, kills = {}, 0
            for number, conversation in enumerate(conversations):
                first, *rest = [m["content"] for m in conversation["messages"] if m["role"] == "user"]
                run = await client.start("airline", {"user": str(number), "number": number, "text": first})
                expected[run] = 1 + len(rest)
                for text in rest:  # All at once, so they arrive while the agent works.
                    await client.send(run, {"text": text})

            async def answered(run):
                return sum(
                    [e.kind == "committed" and e.state == "agent" async for e in client.events(run, follow=False)]
                )

            async def unfinished():
                runs = await client.runs(limit=1000)
                return [
                    r
                    for r in runs
                    if r.status == "running" or (r.status == "waiting" and await answered(r.id) < expected[r.id])
                ]

            while await unfinished():
                await asyncio.sleep(kill_every or 2)
                if kill_every and kills < 5:
                    kill_tree(worker)
                    worker, kills = await asyncio.to_thread(project.worker, script), kills + 1
            whole = sum([await answered(run) == count for run, count in expected.items()])
            print(f"{whole} of {len(expected)} faithful, with every message answered once, under {kills} kills")
            print("dead letters:", Counter(letter.cause for letter in await client.dead_letters()))
        writes = [path.read_text() for path in Path(place, "notes").glob("write-*")]
        print(f"{len(writes)} writes made, {sum(len(marks) > 1 for marks in writes)} doubled")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--kill-every", type=float, default=15, help="seconds; 0 for no kills")
    options = parser.parse_args()
    conversations = [json.loads(line) for line in (options.folder / "conversations.jsonl").read_text().splitlines()]
    counts = stopped(conversations)
    for kind in sorted({kind for kind, _ in counts}):
        print(f"preconditions stop {counts[kind, True]} of {counts[kind, True] + counts[kind, False]} writes: {kind}")
    asyncio.run(replay(options.folder.resolve(), conversations, options.kill_every))


if __name__ == "__main__":
    main()
