"""How long `--help` and `up` take."""

import statistics
import tempfile
import time

from tests.support.model_server import ModelServer
from tests.support.processes import Project


def timed(action):
    started = time.perf_counter()
    return action(), time.perf_counter() - started


def report(name, seconds):
    print(f"{name:<24} median {statistics.median(seconds):.2f} s, slowest {max(seconds):.2f} s, of {len(seconds)}")


def main():
    with tempfile.TemporaryDirectory() as folder, Project(folder) as project:
        report("--help", [timed(lambda: project.cli("--help"))[1] for _ in range(20)])
    for name, environment in {"up, hosted model": ModelServer().environment, "up, local model": {}}.items():
        with tempfile.TemporaryDirectory() as folder, Project(folder, environment) as project:
            seconds = []
            for _ in range(4):
                stack, taken = timed(project.up)
                stack.terminate()
                stack.wait()
                seconds.append(taken)
            report(name, seconds[1:])


if __name__ == "__main__":
    main()
