"""Engines take turns, round after round, since a shared machine's speed drifts by more than they differ."""

import json
import subprocess
import sys
from contextlib import ExitStack
from statistics import median

from benchmarks.figures import percentiles
from benchmarks.speed.measuring import ENGINES

ROUNDS = 5


def answer(process):
    return json.loads(next(line for line in process.stdout if line.startswith("{")))


def main(names):
    processes, rounds = {}, {name: [] for name in names}
    with ExitStack() as stack:
        for name in names:
            command = [sys.executable, "-m", "benchmarks.speed.measuring", name]
            process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
            processes[name] = stack.enter_context(process)
            answer(process)
        for _ in range(ROUNDS):
            for name, process in processes.items():
                print(file=process.stdin, flush=True)
                rounds[name].append(answer(process))
    for name, own in rounds.items():
        shares = [ours["rate"] / first["rate"] for ours, first in zip(own, rounds[names[0]], strict=True)]
        rate, steps = (median(figures[what] for figures in own) for what in ("rate", "steps"))
        alone, last = percentiles([seconds for figures in own for seconds in figures["alone"]]), own[-1]
        print(
            f"{name:<24} {rate:5.1f} runs/s, {steps:3.0f} steps/s; "
            f"{median(shares):.2f} of {names[0]} ({min(shares):.2f} to {max(shares):.2f}); alone {alone}; "
            f"{last['events']} events, {last['size']:,} bytes; {last['memory']:.0f} MB"
        )


if __name__ == "__main__":
    main(sys.argv[1:] or list(ENGINES))
