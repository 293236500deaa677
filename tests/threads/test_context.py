"""What an agent is told beside the turns: its instructions, the date, files, and the user's other threads."""

import json
from datetime import UTC, datetime, timedelta
from io import BytesIO
from zoneinfo import ZoneInfo

import pytest
from PIL import Image

from batonpass import END, Agent, File, History, MachineError, Message, Recall, Review, Task, Tool, Wait
from batonpass.machine.engine import turns
from batonpass.testing import ScriptedModel, ToolCall
from tests.support.chats import chat
from tests.support.pipelines import ADA, Ask, pipeline

TALK = History(user=["input.text", "reply.text"], assistant=["agent"])


def talker(instructions="Help.", machine=(), **options):
    agent = Agent(instructions, **{"output": str, "history": TALK, "then": "reply"} | options)
    reply = Wait(Message, live=True, timeout=timedelta(days=9), on_timeout=END, then="agent")
    return pipeline({"agent": agent, "reply": reply}, **{"input": Message} | dict(machine))


def photo():
    Image.new("RGB", (2, 2)).save(content := BytesIO(), "PNG")
    return File.of("photo.png", content.getvalue())


def greeting(user: str, input: Ask) -> str:
    return f"You help {user} of {input.team}."


def is_theirs(text: str, user: str) -> str | None:
    return None if user in text else "Name the user."


async def test_instructions_come_from_a_function_and_the_gates_version_from_its_source(serve):
    states = {"agent": Agent(greeting, output=str, check=is_theirs, then=END)}
    async with serve(pipeline(states), ScriptedModel(agent=lambda request: request.system)) as test:
        versions = set()
        for user in ("ada", "bo"):
            run = await test.start("example", {"user": user, "team": "acme"})
            assert (await test.result(run)).output.startswith(f"You help {user} of acme.")
            versions |= {e.details["fingerprint"] async for e in test.events(run) if e.kind == "committed"}
    assert len(versions) == 1


def test_user_is_the_runs_user_only_where_it_was_nothing_else():
    def first(user: str) -> str | None: ...
    def arguments(user: str) -> str: ...
    def send(user: str) -> str: ...
    def by_argument(text: str, user: str) -> str | None: ...

    states = {
        "agent": Agent("Say.", output=str, check=first, then="task"),
        "task": Task(send, args=arguments, precondition=by_argument, then=END),
    }
    steps = pipeline(states).machine.plan.steps
    functions = steps["agent"].check, steps["task"].calling.args, steps["task"].calling.precondition
    assert [function.params["user"] for function in functions] == ["$subject", "$$user", "$user"]


def orders(customer: str, team: str | None) -> str:
    return json.dumps({"of": customer, "in": team})


async def test_a_model_cannot_set_what_is_bound_and_a_tools_text_is_sent_as_it_is(serve):
    tool = Tool(orders, effect="none", bind={"customer": "user", "team": "input.team"})
    model = ScriptedModel(agent=[ToolCall("orders", {"customer": "bo"}), "Done."])
    async with serve(talker(tools=[tool], machine={"input": Ask}), model) as test:
        await test.chat("example", ["mine?", "thanks"], user="ada", input={"team": "acme"})
    assert model.requests[0].tools[0].parameters["properties"] == {}
    for request in model.requests[1:]:
        assert (request.turns[1].calls[0].arguments, request.turns[2].text) == ({}, '{"of": "ada", "in": "acme"}')


class Opening(Message):
    timezone: str | None = None


async def test_the_date_is_the_users_and_that_of_an_old_turn_never_changes(serve, run):
    zone, model = ZoneInfo("Pacific/Kiritimati"), ScriptedModel(agent="Booked.")
    async with serve(talker(machine={"input": Opening, "timezone": "input.timezone"}), model) as test:
        (first, _), _ = await test.chat("example", ["Book it for tomorrow"], id=run, input={"timezone": zone.key})
        for text in ("And tomorrow", "Thanks"):
            await test.advance(run, timedelta(days=2))
            thread, _ = await test.chat("example", [text], id=run)
        await test.settle(await test.rerun(run, "agent"))
        wrong = await test.result(await test.start("example", {"user": "ada", "text": "Hi", "timezone": "Mars"}))
    one, two, three, rehearsed = model.requests
    assert f"{first.at.astimezone(zone):%A %Y-%m-%d} (Pacific/Kiritimati)" in one.system
    assert f"{thread[-2].at.astimezone(zone):%A %Y-%m-%d}" in three.turns[-2].text
    assert three.text.startswith(two.text)
    assert two.text.startswith(one.text)
    assert rehearsed.text == three.text
    assert "timezone: there is no such time zone" in wrong.reason


async def test_an_agent_with_no_history_is_told_the_date_only_in_a_machine_with_a_zone(serve):
    for zone, is_told in ((None, False), ("UTC", True)):
        model = ScriptedModel(agent="Yes.")
        async with serve(pipeline({"agent": Agent("Say.", output=str, then=END)}, timezone=zone), model) as test:
            await test.result(await test.start("example", ADA))
        assert (f"{datetime.now(UTC):%Y}" in model.requests[0].system) == is_told
    with pytest.raises(MachineError, match="no such time zone"):
        pipeline({"agent": Agent("Say.", output=str, then=END)}, timezone="../Mars")


async def test_files_stay_with_their_message_and_one_that_cannot_be_read_is_refused(serve):
    async with serve(talker(), model := ScriptedModel(agent="Seen.")) as test:
        await test.settle(
            run := await test.start("example", ADA | {"files": [{"name": "a.png", "text": "no"}], "text": "Hi"})
        )
        for files in ([photo()], [File.of("fake.png", b"no")], [File.of("notes.txt", b"Order ZX81 is late.")]):
            await test.send(run, Message(files=files))
            await test.settle(run)
        thread, _ = await test.chat("example", ["Well?"], id=run)
        [refusal] = (await test.status(run))["refused"]
    assert "fake.png is damaged" in refusal["reason"]
    assert [(m.text, [file.name for file in m.files]) for m in thread if m.role == "user"][1:] == [
        ("", ["photo.png"]),
        ("", ["notes.txt"]),
        ("Well?", []),
    ]
    assert thread[1].text == turns.REFUSALS["unreadable_file"]
    last = model.requests[-1]
    assert [file.content for turn in last.turns for file in turn.attachments] == [photo().content]
    assert "ZX81" in last.text
    assert "$file" not in last.text


def test_message_has_the_schema_and_the_values_that_it_had_without_files():
    assert Message.model_json_schema() == {
        "description": "The plainest message that a `Wait` can take.",
        "properties": {"text": {"minLength": 1, "title": "Text", "type": "string"}},
        "required": ["text"],
        "title": "Message",
        "type": "object",
    }
    assert Message(text="Hi").model_dump() == {"text": "Hi"}
    with pytest.raises(ValueError, match="empty"):
        Message(text="")


async def test_a_model_cannot_name_a_stored_file(serve):
    async with serve(talker(output=Message), model := ScriptedModel(agent={"text": "Seen."})) as test:
        await test.settle(run := await test.start("example", ADA | {"files": [photo()]}))
        [stored] = (await test.messages(run))[0].files
        forged = [{"text": "Take it.", "files": [{key: stored.digest, "name": "a.png"}]} for key in ("$file", "digest")]
        model.replies["agent"], model._asked["agent"] = [*forged, {"text": "No."}], 0
        thread, _ = await test.chat("example", ["Send it back"], id=run)
    assert (json.loads(thread[-1].text), thread[-1].files) == ({"text": "No."}, [])


async def test_an_earlier_thread_is_recalled_while_it_is_open_and_after_it_has_ended(serve, run):
    recall = Recall("input.text", episodes=3)
    async with serve(talker(recall=recall), model := ScriptedModel(agent="Noted."), settings={"index": False}) as test:
        await test.chat("example", ["Hello", "My parcel ZX81 is lost"], user="ada", id=run)
        assert "earlier runs" not in model.requests[-1].text
        await test.chat("example", ["Any news of my parcel?"], user="bo")
        assert "ZX81" not in model.requests[-1].text
        await test.chat("example", ["Any news of my parcel?"], user="ada")
        assert model.requests[-1].text.count("My parcel ZX81 is lost") == 2
        await test.advance(run, timedelta(days=9))
        ended, still_open = (await test.memory.look_back("ada")).episodes
    assert ("ZX81" in ended.summary, ended.outcome, still_open.outcome) == (True, "done", "still open")


async def test_a_reviewer_of_a_chat_that_is_not_live_is_shown_unread_messages(serve, run):
    async with serve(chat(review=Review()), ScriptedModel(agent="Refunded.")) as test:
        await test.chat("example", ["Refund 250", "actually, cancel that"], id=run)
        assert [message.text for message in (await test.review(run)).unread] == ["actually, cancel that"]
        assert (await test.status(run))["unread"] == [{"text": "actually, cancel that"}]
