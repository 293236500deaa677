"""Freezes chats in mid-flight: `python -m tests.support.freeze_chats NAME CHECKOUT [--live]`.

CHECKOUT is a folder with that release's code. One chat is at rest, one waits for an approval, and one for a child run.
"""

import json
import sys
from tempfile import TemporaryDirectory

from tests.support.freeze_project import archive, send
from tests.support.model_server import ModelServer, Raw
from tests.support.processes import Project, wait_for
from tests.support.storefront import call

WORKER = """
from datetime import timedelta

from temporalio import workflow

from batonpass import END, Agent, Application, History, Machine, Message, Pipeline, Review, Tool, Wait


def book(room: str) -> str:
    with open("bookings.txt", "a") as bookings:
        print(room, file=bookings)
    return f"Room {room} is booked."


@workflow.defn(name="quote")
class Quote(Pipeline):
    "Price a stay."

    machine = Machine(input=Message, states={
        "clerk": Agent("Price it.", output=Message, review=Review(), then=END),
    })


@workflow.defn(name="reception")
class Reception(Pipeline):
    machine = Machine(input=Message, states={
        "host": Agent("Help.", output=str, stream=True, tools=[Tool(book, approve=Review()), Quote],
                      history=History(user=["input.text", "reply.text"], assistant=["host"]), then="reply"),
        "reply": Wait(Message, timeout=timedelta(days=36500), on_timeout=END, then="host"),
    })


app = Application([Reception, Quote])
"""


def answer(asked):
    """Books or prices what the last message asks for, and otherwise says what it has last heard."""
    if "Price it." in asked.text:
        return {"text": "It costs 80.", "confidence": 1}
    last = str(asked.body["messages"][-1]["content"])
    for news in ("Room 11 is booked.", "Room 12 is booked.", "It costs 80."):
        if news in last:
            return Raw(text=news)
    if "Book room" in last:
        return call("book", room=last.rpartition("Book room ")[2][:2])
    if "How much" in last:
        return call("quote", text="One night.")
    return Raw(text="Noted.")


def fill(project):
    def start(id, text):
        project.cli("run", "reception", "--id", id, "--detach", "--input", json.dumps({"user": "ada", "text": text}))

    start("resting", "Book room 11.")
    project.cli("review", wait_for(lambda: project.json("reviews"))[0]["id"], "approve")
    wait_for(lambda: "Room 11 is booked." in project.cli("show", "resting").stdout)
    wait_for(lambda: project.json("runs")[0]["status"] == "waiting")
    start("approval", "Book room 12.")
    start("parent", "How much is a night?")
    wait_for(lambda: len(project.json("reviews")) == 2)
    send(project, "approval", "With a view, please.")
    query = "temporal", "workflow", "query", "--workflow-id", "approval", "--name", "status"
    wait_for(lambda: '"working":false' in project.cli(*query).stdout)


def main(name, checkout, *options):
    code = WORKER.replace("Wait(Message,", "Wait(Message, live=True,") if "--live" in options else WORKER
    with (
        TemporaryDirectory() as folder,
        ModelServer(answer) as server,
        Project(folder, server.environment | {"PYTHONPATH": checkout}) as project,
    ):
        (project.folder / "worker.py").write_text(code)
        stack = project.up()
        fill(project)
        stack.terminate()
        stack.wait()
        archive(project, f"{name}-chats")


if __name__ == "__main__":
    main(*sys.argv[1:])
