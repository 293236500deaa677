"""An agent that talks to somebody: its history, and what holds it to the facts."""

import time
from datetime import timedelta

import pytest

from batonpass import END, Agent, Budget, Call, History, MachineError, Message, RefusedError, Review, Task, Tool, Wait
from batonpass.operations import pruning
from batonpass.store import erasures
from batonpass.testing import ScriptedModel, ToolCall
from tests.support.pipelines import ADA, Answer, pipeline

THREAD = History(user=["input.text", "reply.text"], assistant=["agent"])


def chat(budget=None, **options):
    return pipeline(
        {
            "agent": Agent("Help.", output=str, history=THREAD, then="reply", **options),
            "reply": Wait(Message, timeout=timedelta(days=1), on_timeout=END, then="agent"),
        },
        budget=budget or Budget(),
    )


def turns(request):
    return [(turn.role, turn.text) for turn in request.turns]


def echo(request):
    return f"re: {request.turns[-1].text}"


def find(order: str) -> str:
    return f"{order} is late. " + "Details. " * 50


def cancel(order: str) -> str:
    return "cancelled"


def was_looked_up(order: str, calls: list[Call]) -> str | None:
    return None if any(c.tool == "find" and c.ok and c.arguments == {"order": order} for c in calls) else "Look first."


def honest(text: str, calls: list[Call]) -> str | None:
    if text == "boom":
        raise KeyError("oops")
    return "Nothing was cancelled." if "cancelled" in text and not any(c.ok for c in calls) else None


TOOLS = [Tool(find, effect="none"), Tool(cancel, precondition=was_looked_up)]


async def test_a_burst_is_answered_in_order_across_continue_as_new_and_forgotten(serve, settings):
    model, given = ScriptedModel(agent=echo), {"history_events": 40, "database_url": settings.database_url}
    async with serve(chat(Budget(steps=3)), model, settings=given) as test:
        run = await test.start("example", ADA | {"text": "0"})
        for number in range(1, 9):
            await test.send(run, {"text": str(number)})
        assert (await test.settle(run)).status == "waiting"
        said = [turn for n in range(9) for turn in (("user", str(n)), ("assistant", f"re: {n}"))]
        assert [turns(request) for request in model.requests] == [said[: 2 * n + 1] for n in range(9)]
        assert model.requests[0].schema is None
        await test.memory.forget("ada")
        assert await test.database.read(erasures.export, "ada") == {}


async def test_history_has_calls_with_their_results_and_only_what_was_committed(serve):
    model = ScriptedModel(
        agent=[ToolCall("find", {"order": "A1"}), "Draft.", "Second draft.", ToolCall("find", {"order": "B2"}), "Next."]
    )
    async with serve(chat(tools=TOOLS, review=Review()), model) as test:
        run = await test.start("example", ADA)
        await test.decide((await test.review(run)).id, "reject", by="sam", note="No.")
        await test.decide((await test.review(run)).id, "edit", by="sam", output="Edited.")
        await test.send(run, {"text": "And?"})
        await test.review(run)
    last = model.requests[-1]
    assert [turn.role for turn in last.turns] == ["user", "assistant", "tool", "assistant", "user", "assistant", "tool"]
    assert last.turns[3].text == "Edited."
    assert "raft" not in last.text
    assert last.turns[1].calls[0].id == last.turns[2].calls[0].id != last.turns[6].calls[0].id


async def test_old_results_go_first_and_then_old_turns_become_a_summary(serve):
    def agent(request):
        return "Noted." if request.turns[-1].role == "tool" else ToolCall("find", {"order": "A1"})

    async with serve(chat(tools=TOOLS[:1], prompt_tokens=800), model := ScriptedModel(agent=agent)) as test:
        run = await test.start("example", ADA | {"text": "My booking is ZX81QL."})
        for number in range(18):
            await test.send(run, {"text": f"Here is one more thing, which is the thing after {number}."})
        await test.settle(run)
    early, late = model.requests[10], model.requests[-1]
    assert turns(early)[0] == ("user", "My booking is ZX81QL.")
    assert "no longer shown" in early.turns[2].text
    assert "ZX81QL" in late.turns[0].text
    assert "after 3." not in "".join(turn.text for turn in late.turns[1:])
    for request in model.requests:
        assert len(request.text) < 800 * 3.5
        asked = [call.id for turn in request.turns if turn.role == "assistant" for call in turn.calls]
        assert asked == [turn.calls[0].id for turn in request.turns if turn.role == "tool"]


async def test_a_rerun_sees_its_own_past_even_once_its_origin_is_pruned(serve):
    async with serve(chat(), model := ScriptedModel(agent=echo)) as test:
        run = await test.start("example", ADA | {"text": "one"}, message={"text": "two"})
        await test.advance(run, timedelta(days=1))
        await test.settle(again := await test.rerun(run, "agent"))
        await test.database.write(pruning.prune_some, time.time())
        test.plugin.services.pasts._known.clear()
        await test.send(again, {"text": "three"})
        await test.settle(again)
    assert [text for _, text in turns(model.requests[-1])] == ["one", "re: one", "two", "re: two", "three"]


@pytest.mark.parametrize(("text", "why"), [(" \n", "empty"), ("word " * 50_000, "too long")], ids=["empty", "long"])
async def test_a_bad_message_is_refused_and_the_conversation_goes_on(serve, text, why):
    async with serve(chat(), model := ScriptedModel(agent=echo)) as test:
        run = await test.start("example", ADA, message={"text": text})
        await test.send(run, {"text": "fine"})
        await test.settle(run)
        assert why in (await test.status(run))["refused"][0]["reason"]
    assert [request.turns[-1].text for request in model.requests] == ["hello", "fine"]


async def test_a_precondition_stops_a_call_and_sees_those_before_it_in_the_turn(serve):
    both = ToolCall("find", {"order": "A1"}), ToolCall("cancel", {"order": "A1"})
    model = ScriptedModel(agent=[ToolCall("cancel", {"order": "A1"}), both, "Done."])
    tools = [TOOLS[0], Tool(cancel, precondition=was_looked_up, approve=Review())]
    async with serve(chat(tools=tools), model) as test:
        review = await test.review(run := await test.start("example", ADA))
        with pytest.raises(RefusedError, match="Look first"):
            await test.decide(review.id, "edit", by="sam", output={"order": "B2"})
        await test.decide(review.id, "approve", by="sam")
        await test.settle(run)
    results = [turn.text for turn in model.requests[-1].turns if turn.role == "tool"]
    assert (results[0], results[2]) == ("Not run: Look first.", "cancelled")


async def test_a_task_whose_precondition_fails_follows_on_failure(serve):
    states = {
        "cancel": Task(cancel, sees=["input.text"], precondition=was_looked_up, on_failure="find", then=END),
        "find": Task(find, sees=["input.text"], then="cancel"),
    }
    async with serve(pipeline(states)) as test:
        result = await test.result(await test.start("example", ADA))
    assert (result.output, result.degraded) == ("cancelled", ["cancel"])


async def test_a_check_goes_back_to_the_agent_then_to_review_and_holds_for_an_edit(serve):
    async with serve(chat(check=honest, reasks=1), model := ScriptedModel(agent="It is cancelled.")) as test:
        review = await test.review(run := await test.start("example", ADA))
        assert "Nothing was cancelled" in model.requests[1].turns[-1].text
        await test.decide(review.id, "edit", by="sam", output="All cancelled.")
        review = await test.review(run)
        assert review.reason == "Nothing was cancelled."
        await test.decide(review.id, "edit", by="sam", output="Not yet.")
        assert (await test.settle(run)).status == "waiting"


async def test_a_check_that_raises_holds_the_output(serve):
    async with serve(chat(check=honest), model := ScriptedModel(agent="boom")) as test:
        assert "KeyError" in (await test.review(await test.start("example", ADA))).reason
    assert len(model.requests) == 1


def predicate(text: str) -> bool: ...
def of_another_type(answer: Answer) -> str | None: ...
def of_no_state(text: str, nothing: int) -> str | None: ...


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"history": History(user=["replies.text"])}, "not a state"),
        ({"history": History(user=["input.txt"])}, "no field"),
        ({"check": predicate}, "None or a reason"),
        ({"check": of_another_type}, "wants Answer"),
        ({"check": of_no_state}, "names no state"),
        ({"stream": "text"}, "no field"),
        ({"stream": True, "output": Answer}, "text fields"),
        ({"review": Review(below=0.5)}, "no confidence"),
    ],
)
def test_what_cannot_work_is_refused_at_definition(options, message):
    with pytest.raises(MachineError, match=message):
        pipeline({"agent": Agent("Help.", then=END, **{"output": str} | options)})
