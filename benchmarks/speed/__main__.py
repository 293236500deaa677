"""Engines take turns, round after round, since a shared machine's speed drifts by more than they differ."""

import argparse
import json
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from benchmarks.figures import percentiles, ratio
from benchmarks.speed.measuring import ENGINES, TALKING

ROOT = Path(__file__).parents[2]
COMPARED = ("batonpass", f"batonpass{TALKING}", f"batonpass, local{TALKING}")


def answer(process):
    return json.loads(next(line for line in process.stdout if line.startswith("{")))


def checked_out(commit, folder):
    """An earlier batonpass beside today's benchmarks."""
    archive = subprocess.run(["git", "archive", commit, "batonpass"], cwd=ROOT, stdout=subprocess.PIPE, check=True)
    subprocess.run(["tar", "x"], cwd=folder, input=archive.stdout, check=True)
    Path(folder, "benchmarks").symlink_to(ROOT / "benchmarks")
    return folder


def measure(names, count, against):
    with ExitStack() as stack:
        engines, processes = {name: (name, ROOT) for name in names}, {}
        if against:
            folder = checked_out(against, stack.enter_context(tempfile.TemporaryDirectory()))
            engines |= {f"{name} at {against}": (name, folder) for name in names if name in COMPARED}
        for name, (engine, folder) in engines.items():
            command = [sys.executable, "-m", "benchmarks.speed.measuring", engine]
            process = subprocess.Popen(command, cwd=folder, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
            processes[name] = stack.enter_context(process)
            answer(process)
        rounds = {name: [] for name in engines}
        for number in range(count):
            for name in list(engines)[:: -1 if number % 2 else 1]:  # A steady drift then cancels out.
                print(file=processes[name].stdin, flush=True)
                rounds[name].append(answer(processes[name]))
    return rounds


def report(rounds):
    first = next(iter(rounds))
    for name, own in rounds.items():
        shares = [ours["rate"] / theirs["rate"] for ours, theirs in zip(own, rounds[first], strict=True)]
        rate, steps, cpu = (median(figures[what] for figures in own) for what in ("rate", "steps", "worker"))
        alone, last = percentiles([seconds for figures in own for seconds in figures["alone"]]), own[-1]
        compared, interval = ratio(shares)
        worker = f"worker CPU {1000 * cpu:.1f} ms a run"
        if last["events"]:
            worker += ", {} of the server's {}".format(*ratio([one["worker"] / one["server"] for one in own]))
        print(
            f"{name:<42} {rate:5.1f} runs/s, {steps:3.0f} steps/s; {compared} of {first.removesuffix(TALKING)} "
            f"{interval}; {worker}; {'message to model' if TALKING in name else 'alone'} {alone}; "
            f"{last['events']} events, {last['size']:,} bytes; {last['memory']:.0f} MB",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("engines", nargs="*", help=f"Any of: {'; '.join(ENGINES)}.")
    parser.add_argument("--rounds", type=int, default=8)
    parser.add_argument("--against", metavar="COMMIT", help="Also run the batonpass of this commit.")
    given = parser.parse_args()
    if unknown := [name for name in given.engines if name not in ENGINES]:
        parser.error(f"there is no engine {unknown[0]!r}")
    for talking in (False, True):
        if names := [name for name in given.engines or ENGINES if name.endswith(TALKING) == talking]:
            report(measure(names, given.rounds, given.against))


if __name__ == "__main__":
    main()
