"""Freezes a project in mid-flight: `python -m tests.support.freeze_project NAME`, on the release of that name.

The archive has the application that the release's `init` made, and its home with Temporal's own database.
"""

import json
import sqlite3
import sys
import tarfile
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.support.content import BRIEF
from tests.support.model_server import ModelServer, Raw, usual
from tests.support.processes import Project, wait_for

UPGRADES = Path(__file__).parents[1] / "upgrades"
CONCIERGE = """
from temporalio import workflow

from batonpass import END, Agent, Machine, Message, Pipeline, Review, Tool, Wait


def book(room: str) -> str:
    with open("bookings.txt", "a") as bookings:
        print(room, file=bookings)
    return f"{room} is booked"


@workflow.defn(name="concierge")
class Concierge(Pipeline):
    machine = Machine(input=Message, states={
        "wish": Wait(Message, then="host"),
        "host": Agent("Book it.", output=Message, sees=["wish"], tools=[Tool(book, approve=Review())], then=END),
    })
"""


def answer(asked):
    if asked.state == "answer":
        return {"text": "Here is how.", "next": "send", "confidence": 0.9}
    if asked.state != "host":
        return usual(asked)
    if "is booked" in asked.text:
        return {"text": "Booked.", "confidence": 1}
    call = {"name": "book", "arguments": json.dumps({"room": "12"})}
    return Raw(tool_calls=[{"id": "call_1", "type": "function", "function": call}], finish_reason="tool_calls")


def send(project, run, text):
    signal = "temporal", "workflow", "signal", "--workflow-id", run, "--name", "message"
    project.cli(*signal, "--input", json.dumps({"text": text}))


def statuses(project):
    return {run["id"]: run["status"] for run in project.json("runs")}


def fill(project):
    def start(id, pipeline, input):
        project.cli("run", pipeline, "--id", id, "--detach", "--input", json.dumps({"user": "ada"} | input))

    start("review", "content", BRIEF | {"review": True})
    start("parked", "content", {"brief": "Garbled"})
    start("ticket", "support", {"message": "How do I export?"})
    for id in ("waiting", "approval"):
        start(id, "concierge", {"text": "Hello."})
    send(project, "approval", "A room, please.")
    wanted = dict.fromkeys(["review", "ticket", "approval"], "review") | {"parked": "parked", "waiting": "waiting"}
    wait_for(lambda: statuses(project) == wanted)


def main(name):
    def garbling(asked):
        return Raw(text="Hm.") if "Garbled" in asked.text and asked.state == "writer" else answer(asked)

    with TemporaryDirectory() as folder, ModelServer(garbling) as server:
        with Project(folder, server.environment) as project:
            project.cli("init", ".")
            (project.folder / "workflows" / "concierge.py").write_text(CONCIERGE)
            stack = project.up()
            fill(project)
            stack.terminate()
            stack.wait()
        archive(project, name)


def archive(project, name):
    """Packs a stopped project's code and databases."""
    for path in project.home.rglob("*.db"):
        with closing(sqlite3.connect(path)) as database:
            database.executescript("VACUUM; PRAGMA wal_checkpoint(TRUNCATE)")
    files = [*project.folder.rglob("*.py"), *project.folder.glob("*.txt"), *project.home.rglob("*.db")]
    with tarfile.open(UPGRADES / f"{name}.tar.xz", "x:xz") as packed:
        for path in sorted(files):
            packed.add(path, path.relative_to(project.folder))


if __name__ == "__main__":
    main(sys.argv[1])
