"""Erasing a user."""

import asyncio
import json

import pytest
from temporalio.service import RPCError

from batonpass import END, Task
from tests.support.content import BRIEF, DRAFT, REPLIES
from tests.support.pipelines import pipeline
from tests.support.processes import wait_for

SECRET = "zanzibar"


def test_a_forgotten_user_is_gone_to_the_byte_and_nobody_else_is(project, model_server):
    model_server.answer = lambda asked: (
        {"confidence": 0.9}
        | (REPLIES | {"writer": DRAFT | {"body": SECRET * 5000 if SECRET in asked.text else "b"}})[asked.state]
    )
    user = f"{SECRET}-ltd"
    project.up()
    project.cli("memory", "set", "style.banned_word", f"{SECRET}ish", "--user", user)
    for name, id in ((user, f"{SECRET}-1"), ("bo", "other")):
        project.cli("run", "content", "--id", id, "--input", json.dumps({"user": name, "brief": f"A trip for {name}"}))
    project.cli(
        "run", "content", "--detach", "--id", "open", "--input", json.dumps(BRIEF | {"user": user, "review": True})
    )
    wait_for(lambda: project.json("reviews"))
    project.cli("reindex")
    before = {path.name for path in (project.home / "chroma").iterdir() if path.is_dir()}
    assert before
    assert SECRET in project.cli("memory", "export", "--user", user).stdout
    assert "--yes" in project.error("memory", "forget", "--user", user)

    assert project.json("memory", "forget", "--user", user, "--yes")["left"] == []

    assert not any(SECRET.encode() in path.read_bytes() for path in project.home.glob("batonpass.db*"))
    assert not before & {path.name for path in project.home.glob("chroma/*")}
    assert ([run["id"] for run in project.json("runs")], project.json("reviews")) == (["other"], [])
    listing = ("temporal", "workflow", "list", "--output", "json")
    wait_for(lambda: len(json.loads(project.cli(*listing).stdout)) == 1, 120)
    assert project.json("memory", "search", "slow queries", "--user", "bo")


async def test_an_effect_is_not_repeated_for_a_user_who_was_forgotten(serve, settings):
    paid = []

    def pay(order: str) -> str:
        paid.append(order)
        return SECRET

    def order_id(order: str) -> str:
        return order

    paying = pipeline({"pay": Task(pay, sees=["input.text"], once=order_id, then=END)})
    async with serve(paying, settings={"database_url": settings.database_url}) as test:
        await test.result(first := await test.start("example", {"user": "ada"}))
        await test.memory.forget("ada")
        assert await test.memory.export("ada") == {"user": "ada", "beliefs": []}
        review = await test.review(await test.start("example", {"user": "ada"}))
        with pytest.raises(RPCError):
            async with asyncio.timeout(120):
                while await test.temporal.get_workflow_handle(first).describe():
                    await asyncio.sleep(0.2)
    assert paid == ["hello"]
    assert "since been erased" in review.reason
