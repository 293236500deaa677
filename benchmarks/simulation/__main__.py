import argparse
import asyncio
import gc
import itertools
import logging
import random
import sys
import time
import warnings
from contextlib import AsyncExitStack

import structlog
from temporalio.runtime import LoggingConfig, Runtime, TelemetryConfig

from batonpass.testing import temporal_server
from benchmarks.simulation.scenarios import ACTIONS, IN_A_LIVE_CHAT, Scenario, generate
from benchmarks.simulation.trial import Report, play_all
from tests.support.postgres import postgres_server

_ROUND = 150  # Scenarios that share a Temporal and a database. Erasure rewrites SQLite's file, so it is kept small.


def until(end, seeds):
    for seed in seeds:
        if time.monotonic() > end:
            return
        yield generate(seed)


async def simulate(options):
    report, end, seeds = Report(), time.monotonic() + 60 * options.minutes, itertools.count(options.seed)
    async with AsyncExitStack() as stack:
        postgres = await stack.enter_async_context(postgres_server()) if options.postgres else None
        while time.monotonic() < end:
            scenarios = until(end, itertools.islice(seeds, _ROUND))
            if options.again:
                scenarios, end = iter(options.again), 0
            async with temporal_server() as temporal:
                url = postgres and postgres.new_database()
                await play_all(scenarios, temporal, report, at_once=options.at_once, database_url=url)
    return report


def show(report):
    print(f"\n{report.scenarios} scenarios, {report.landings} effects, {report.upgrades} upgrades")
    print(f"{len(report.failures)} with a violation")
    for promise, count in report.broken.most_common():
        print(f"  {promise}: {count}")
    print("\nScenarios in which both actions took effect, or one action twice:")
    names = [*ACTIONS, *IN_A_LIVE_CHAT]
    print(" " * 16 + "".join(f"{name[:7]:>8}" for name in names))
    for row in names:
        print(f"{row:<16}" + "".join(f"{report.pairs[tuple(sorted((row, column)))]:>8}" for column in names))


def main():
    parser = argparse.ArgumentParser(description="Plays generated scenarios, and judges what reached the world.")
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--seed", type=int, default=random.randrange(10**9), help="of the first scenario")
    parser.add_argument("--at-once", type=int, default=12)
    parser.add_argument("--postgres", action="store_true")
    parser.add_argument("--again", type=Scenario.model_validate_json, action="append", help="a failure, as printed")
    options = parser.parse_args()
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.ERROR))
    logging.disable(logging.ERROR)
    warnings.simplefilter("ignore")
    Runtime.set_default(Runtime(telemetry=TelemetryConfig(logging=LoggingConfig(filter="off"))))
    gc.freeze()  # A full collection of all that is imported would stall every worker at once.
    print(f"seed {options.seed}")
    report = asyncio.run(simulate(options))
    show(report)
    sys.exit(bool(report.failures))


if __name__ == "__main__":
    main()
