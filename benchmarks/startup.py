"""How long `--help`, `up` and a reload take."""

import json
import statistics
import tempfile
import time

from tests.support.model_server import ModelServer, Raw
from tests.support.processes import Project, wait_for

NOTE = """from pydantic import BaseModel
from temporalio import workflow

from batonpass import END, Agent, Machine, Pipeline


class Topic(BaseModel):
    topic: str


@workflow.defn(name="note")
class Note(Pipeline):
    machine = Machine(input=Topic, states={"writer": Agent("PROMPT", output=str, then=END)})
"""


def timed(action):
    started = time.perf_counter()
    return action(), time.perf_counter() - started


def report(name, seconds):
    print(f"{name:<24} median {statistics.median(seconds):.2f} s, slowest {max(seconds):.2f} s, of {len(seconds)}")


def reloads():
    """Saves a new prompt in a project with every starter pipeline, and runs it as soon as `up` says that it can."""
    with (
        tempfile.TemporaryDirectory() as folder,
        ModelServer(lambda asked: Raw(text=asked.text)) as model,
        Project(folder, model.environment) as project,
    ):
        project.cli("init", ".")
        stack, ready, finished = project.up("--reload"), [], []
        for edit in range(1, 7):
            time.sleep(10)  # Somebody reads the last output, and types.
            saved = time.perf_counter()
            (project.folder / "workflows" / "note.py").write_text(NOTE.replace("PROMPT", prompt := f"Edit {edit}."))
            wait_for(lambda edit=edit: stack.log.read_text().count("Reloaded") == edit)
            ready.append(time.perf_counter() - saved)
            output = project.json("run", "note", "--input", json.dumps({"user": "ada", "topic": "Owls"}))["output"]
            finished.append(time.perf_counter() - saved)
            assert prompt in output, output
    report("save to a new worker", ready)
    report("save to a finished run", finished)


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
    reloads()


if __name__ == "__main__":
    main()
