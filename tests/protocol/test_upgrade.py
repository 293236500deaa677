"""Today's code takes over a project that a release left in mid-flight, Temporal's histories included."""

import tarfile

import pytest

from batonpass import Client, Settings
from tests.support.freeze_project import UPGRADES, answer, send, standing
from tests.support.processes import wait_for


async def threads(project):
    async with Client.connect(Settings(home=project.home)) as client:
        found = {run: await client.messages(run) for run in ("waiting", "approval", "ticket")}
    return {run: [(message.role, message.text) for message in thread] for run, thread in found.items()}


@pytest.mark.parametrize("frozen", sorted(UPGRADES.iterdir()), ids=lambda path: path.name)
async def test_runs_that_a_release_left_open_finish(frozen, project, model_server):
    with tarfile.open(frozen) as archive:
        archive.extractall(project.folder, filter="data")
    model_server.answer = answer
    project.up()
    assert standing(project) == {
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
    assert project.json("upgrade", "support") == [{"run": "ticket", "status": "upgraded", "reason": ""}]
    assert project.json("upgrade", "content", "--run", "review")[0]["status"] == "upgraded"
    model_server.asked.clear()
    project.cli("dead-letters", "retry", "parked")
    send(project, "waiting", "A room for me too.")

    def approved_to_the_end():
        for review in project.json("reviews"):
            edit = ["edit", "--output", '{"label": "question"}'] if review["state"] == "triage" else ["approve"]
            project.cli("review", review["id"], *edit)
        return standing(project) == dict.fromkeys(["review", "parked", "waiting", "approval"], "done") | {
            "ticket": "waiting"
        }

    wait_for(approved_to_the_end, 120)
    assert (project.folder / "bookings.txt").read_text() == "12\n12\n"
    assert "researcher" not in model_server.states()
    assert len(list(project.home.glob("replies/*"))) == 1
    if "History(" in (project.folder / "workflows" / "support.py").read_text():  # 0.1.0's starter names no replies.
        asked["ticket"].append(("assistant", "Here is how."))
    assert await threads(project) == asked | {"waiting": [("user", "A room for me too.")]}
