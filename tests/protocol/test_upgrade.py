"""Today's code takes over a project that a release left in mid-flight, Temporal's histories included."""

import asyncio
import tarfile
from importlib.metadata import version

import pytest

from batonpass import Client, Settings
from tests.support import freeze_chats
from tests.support.freeze_project import UPGRADES, answer, send, statuses
from tests.support.processes import wait_for


def each_archive(pattern):
    return pytest.mark.parametrize("frozen", sorted(UPGRADES.glob(pattern)), ids=lambda path: path.name)


async def threads(project, runs=("waiting", "approval", "ticket")):
    async with Client.connect(Settings(home=project.home)) as client:
        found = {run: await client.messages(run) for run in runs}
    return {run: [(message.role, message.text) for message in thread] for run, thread in found.items()}


@each_archive("*[0-9].tar.xz")
async def test_runs_that_a_release_left_open_finish(frozen, project, model_server):
    with tarfile.open(frozen) as archive:
        archive.extractall(project.folder, filter="data")
    model_server.answer = answer
    project.up()
    assert statuses(project) == {
        "review": "review",
        "ticket": "review",
        "approval": "review",
        "parked": "parked",
        "waiting": "waiting",
    }
    asked = {"approval": [("user", "A room, please.")], "ticket": [("user", "How do I export?")]}
    assert await threads(project) == asked | {"waiting": []}
    assert all(check["ok"] for check in project.json("check", "--live"))
    replayed = project.json("replay", "content")
    assert (replayed["runs"], replayed["turns"], replayed["outputs"], replayed["failed"]) == (2, 5, [], [])
    moved = "current" if frozen.name == f"{version('batonpass')}.tar.xz" else "upgraded"
    assert project.json("upgrade", "support") == [{"run": "ticket", "status": moved, "reason": ""}]
    assert project.json("upgrade", "content", "--run", "review")[0]["status"] == moved
    model_server.asked.clear()
    project.cli("dead-letters", "retry", "parked")
    send(project, "waiting", "A room for me too.")

    def approved_to_the_end():
        for review in project.json("reviews"):
            edit = ["edit", "--output", '{"label": "question"}'] if review["state"] == "triage" else ["approve"]
            project.cli("review", review["id"], *edit)
        return statuses(project) == dict.fromkeys(["review", "parked", "waiting", "approval"], "done") | {
            "ticket": "waiting"
        }

    wait_for(approved_to_the_end, 120)
    assert (project.folder / "bookings.txt").read_text() == "12\n12\n"
    assert "researcher" not in model_server.states()
    assert len(list(project.home.glob("replies/*"))) == 1
    if "History(" in (project.folder / "workflows" / "support.py").read_text():  # 0.1.0's starter names no replies.
        asked["ticket"].append(("assistant", "Here is how."))
    assert await threads(project) == asked | {"waiting": [("user", "A room for me too.")]}


@each_archive("*-chats.tar.xz")
@pytest.mark.parametrize("plans", ["kept", "upgraded"])
async def test_a_chat_a_child_and_an_approval_that_a_release_left_open_go_on(frozen, plans, project, model_server):
    with tarfile.open(frozen) as archive:
        archive.extractall(project.folder, filter="data")
    model_server.answer = freeze_chats.answer
    worker = project.folder / "worker.py"
    worker.write_text(worker.read_text().replace("Help.", "Be kind."))
    project.up()
    assert all(check["ok"] for check in project.json("check", "--live"))
    reviews = project.json("reviews")
    assert sorted(review["kind"] for review in reviews) == ["action", "output"]
    if plans == "upgraded":
        assert [run["status"] for run in project.json("upgrade", "reception")] == ["upgraded"] * 3

    send(project, "resting", "Thank you.")
    for review in reviews:
        project.cli("review", review["id"], "approve")
    wait_for(lambda: {run["status"] for run in project.json("runs")} == {"waiting", "done"})
    async with asyncio.timeout(60):
        while not is_answered(found := await threads(project, ("resting", "approval", "parent"))):
            await asyncio.sleep(0.1)

    assert found["resting"][0] == ("user", "Book room 11.")
    assert found["resting"][-3:] == [
        ("assistant", "Room 11 is booked."),
        ("user", "Thank you."),
        ("assistant", "Noted."),
    ]
    assert [text for role, text in found["approval"] if role == "user"] == ["Book room 12.", "With a view, please."]
    assert found["approval"].count(("assistant", "Room 12 is booked.")) == 1
    assert found["parent"] == [("user", "How much is a night?"), ("assistant", "It costs 80.")]
    assert (project.folder / "bookings.txt").read_text() == "11\n12\n"
    asked = [asked.text for asked in model_server.asked]
    assert not any("Price it." in text for text in asked)
    assert all(("Be kind." in text) == (plans == "upgraded") for text in asked)
    assert any("Book room 11." in text and "Thank you." in text for text in asked)


def is_answered(found):
    is_booked = ("assistant", "Room 12 is booked.") in found["approval"]
    return is_booked and all(thread[-1][0] == "assistant" for thread in found.values())
