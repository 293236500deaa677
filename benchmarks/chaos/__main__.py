import argparse
import asyncio
import random
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass

from batonpass import BatonpassError, Client, Settings
from batonpass.stack.discovery import connect
from benchmarks.chaos.faults import Faults
from benchmarks.chaos.world import Dice, World, unreliable_model
from tests.support.model_server import ModelServer
from tests.support.pipelines import replayer
from tests.support.postgres import postgres_server
from tests.support.processes import Project

EFFECTS = ("charge/{}", "pack/{}-a", "pack/{}-b", "ship/{}", "mail/{}")
PATIENCE_SECONDS = 120  # With no run moving for this long, those still running are stuck.


@dataclass
class Report:
    runs: int
    lost: int
    stuck: int
    doubled: int
    missing: int
    disagreeing: int
    unreplayable: int
    done: int
    dead_letters: Counter
    asked: int
    faults: Counter
    seconds: float

    @property
    def passed(self):
        wrong = self.lost, self.stuck, self.doubled, self.missing, self.disagreeing, self.unreplayable
        return not any(wrong) and self.done == self.runs


async def start_runs(client, count, seconds):
    for number in range(count):
        id = f"order-{number}"
        given = {"order": id, "parcels": [f"{id}-a", f"{id}-b"], "user": f"user-{number % 23}"}
        while True:
            with suppress(BatonpassError):
                await client.start("orders", given, id=f"run-{number}")
                break
            await asyncio.sleep(0.5)
        await asyncio.sleep(seconds / count)


async def at_rest(client):
    """Waits until no run is working, or until none has moved for a long time."""
    last, moved = None, time.monotonic()
    while time.monotonic() - moved < PATIENCE_SECONDS:
        runs = await client.runs(limit=10**6)
        listed = await client.temporal.count_workflows("ExecutionStatus = 'Running'")
        if all(run.status != "running" for run in runs) and listed.count == sum(run.open for run in runs):
            break
        if runs != last:
            last, moved = runs, time.monotonic()
        await asyncio.sleep(1)
    return await client.runs(limit=10**6)


async def play_the_operator(client, world):
    """Retries the dead letters, and answers each doubt about an effect by looking at what happened."""
    letters, reviews = await client.dead_letters(), await client.reviews(limit=10**6)
    for letter in letters:
        await client.retry(letter.key)
    for review in reviews:
        if (
            review.kind == "effect"
            and world.landed[f"/{review.state.rpartition('.')[2]}/{next(iter(review.output.values()))}"]
        ):
            await client.decide(review.id, "edit", by="operator", output="done")
        else:
            await client.decide(review.id, "approve", by="operator")
    return letters, reviews


async def disagreeing(client, runs):
    """Runs that SQL calls done and Temporal does not, or the reverse."""
    count = 0
    for run in runs:
        found = await client.temporal.get_workflow_handle(run.id).describe()
        count += (found.status.name == "COMPLETED") != (run.status == "done")
    return count


async def unreplayable(client):
    """Histories that another worker could not have taken over."""
    another = replayer(["orders"], client.settings.home)
    histories = client.temporal.list_workflows().map_histories()
    failures = (await another.replay_workflows(histories, raise_on_replay_failure=False)).replay_failures
    for execution, failure in failures.items():
        print(f"{execution} does not replay: {failure}")
    return len(failures)


async def chaos(*, runs, seed, workers=2, rounds=4, postgres=None):
    dice, started = Dice(seed), time.monotonic()
    world = World(dice)
    environment = {"CHAOS_WORLD": world.url}
    environment |= {
        "BATONPASS_HEARTBEAT_SECONDS": "5",
        "BATONPASS_BREAKER_SECONDS": "3",
        "BATONPASS_SWEEP_SECONDS": "10",
    }
    url = postgres and postgres.new_database()
    environment |= {"BATONPASS_DATABASE_URL": url or ""}
    with (
        tempfile.TemporaryDirectory() as folder,
        ModelServer(unreliable_model(dice)) as model,
        Project(folder, model.environment | environment, forking=True) as project,
    ):
        faults, settings = (
            Faults(project, workers, random.Random(seed), postgres),
            Settings(home=project.home, database_url=url),
        )
        temporal = await connect(settings, address=f"127.0.0.1:{project.port}")
        async with Client.connect(settings, temporal=temporal) as client:
            faults.client = client
            starting = asyncio.create_task(start_runs(client, runs, seconds=max(30 * rounds, runs / 3)))
            for number, fault in enumerate(faults.schedule()):
                await asyncio.sleep(1.5)
                dice.rolled[fault] += await faults.inflict(fault)
                if number + 1 >= 9 * rounds and starting.done():
                    break
            rested = await at_rest(client)
            dice.calm, causes, asked = True, Counter(), 0
            for _ in range(8):
                letters, reviews = await play_the_operator(client, world)
                causes, asked = causes + Counter(letter.cause for letter in letters), asked + len(reviews)
                await asyncio.sleep(2 if letters else 0)
                final = await at_rest(client)
                if not any(run.open for run in final):
                    break
            differing, broken = await disagreeing(client, final), await unreplayable(client)
    world.shutdown()
    landed = [world.landed["/" + kind.format(f"order-{number}")] for kind in EFFECTS for number in range(runs)]
    return Report(
        runs=runs,
        lost=runs - len({run.id for run in rested}),
        stuck=sum(run.status == "running" for run in rested),
        doubled=sum(count > 1 for count in landed),
        missing=landed.count(0),
        disagreeing=differing,
        unreplayable=broken,
        done=sum(run.status == "done" for run in final),
        dead_letters=causes,
        asked=asked,
        faults=dice.rolled,
        seconds=round(time.monotonic() - started),
    )


async def on_postgres(**options):
    async with postgres_server() as server:
        return await chaos(**options, workers=3, postgres=server)


def main():
    parser = argparse.ArgumentParser(description="Runs under faults.")
    parser.add_argument("--runs", type=int, default=500)
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    parser.add_argument("--rounds", type=int, default=4, help="times that each process fault is inflicted, at least")
    parser.add_argument("--postgres", action="store_true", help="three workers on PostgreSQL")
    options = vars(parser.parse_args())
    print(f"seed {options['seed']}")
    trial = on_postgres if options.pop("postgres") else chaos
    report = asyncio.run(trial(**options))
    for name, value in vars(report).items():
        print(f"  {name:<13} {dict(sorted(value.items())) if isinstance(value, Counter) else value}")
    sys.exit(0 if report.passed else 1)


if __name__ == "__main__":
    main()
