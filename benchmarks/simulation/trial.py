"""Playing many scenarios at a time. Each has a worker and a task queue of its own, and they share the rest."""

import asyncio
import tempfile
import traceback
from collections import Counter
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from itertools import combinations
from pathlib import Path

from batonpass import Client, Settings
from batonpass.store.database import Database
from benchmarks.simulation import machines, promises, world
from benchmarks.simulation.actions import Play
from tests.support.pipelines import replayer

_PIPELINES = ["main", "of_stage0", "of_stage1", "of_stage2"]


@dataclass
class Report:
    scenarios: int = 0
    landings: int = 0
    upgrades: int = 0  # That moved a run to another plan.
    pairs: Counter = field(default_factory=Counter)  # In how many scenarios each two actions both took effect.
    broken: Counter = field(default_factory=Counter)  # In how many each promise was broken.
    failures: list[str] = field(default_factory=list)

    def add(self, play, violations):
        self.scenarios += 1
        self.landings += len(play.log.landings)
        self.upgrades += play.upgrades
        self.pairs.update(set(combinations(sorted(play.done), 2)))
        self.broken.update({promise for promise, _ in violations})
        if violations:
            lines = [f"{promise}: {how}" for promise, how in violations]
            again = f"python -m benchmarks.simulation --again '{play.scenario.text()}'"
            self.failures.append("\n".join([*lines, f"Done: {', '.join(play.done)}", again]))
            print(f"\n{self.failures[-1]}", flush=True)


async def play_all(scenarios, temporal, report, *, at_once, database_url=None, home=None):
    """`scenarios` is an iterator, from which the next is drawn only when there is room for it."""
    async with AsyncExitStack() as stack:
        home = Path(home or stack.enter_context(tempfile.TemporaryDirectory()))
        shared = {"home": home, "database_url": database_url, "index": False, "heartbeat_seconds": 5}
        await stack.enter_async_context(Database.open(Settings(**shared)))
        await stack.enter_async_context(world.bank(temporal))
        mcp_url = await stack.enter_async_context(world.mcp_server())
        another = replayer(_PIPELINES, home)

        async def play_in_turn():
            for scenario in scenarios:
                report.add(*await _play(scenario, temporal, shared, mcp_url, another))

        await asyncio.gather(*(play_in_turn() for _ in range(at_once)))


async def _play(scenario, temporal, shared, mcp_url, another):
    settings = shared | {
        "task_queue": f"simulation-{scenario.seed}",
        "history_events": scenario.history_events,
        "sweep_seconds": 4,
        "breaker_seconds": 1,
        "limits": {machines.SERVICE.format(seed=scenario.seed): {"concurrency": 1}},
    }
    async with Client.connect(Settings(**settings), temporal=temporal) as client:
        play = Play(scenario, client, settings, mcp_url)
        try:
            await play.run()
            return play, await promises.violations(play, another)
        except Exception:
            return play, [("no_error", traceback.format_exc())]
        finally:
            del world.LOGS[str(scenario.seed)]
