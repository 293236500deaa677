"""`replay`: today's agents on past turns."""

import json
import time
from datetime import timedelta
from itertools import cycle
from typing import Literal

from pydantic import BaseModel

from batonpass import (
    END,
    Agent,
    Application,
    History,
    Key,
    Message,
    Parallel,
    Recall,
    Review,
    Route,
    Task,
    Tool,
    Wait,
)
from batonpass.insight.replay import page
from batonpass.models.base import CallError, Reply
from batonpass.operations.pruning import prune_some
from batonpass.testing import ScriptedModel, ToolCall
from tests.support.chats import Clerk, Shop
from tests.support.operating import reset
from tests.support.pipelines import ADA, OK, Answer, Ask, outcome, pipeline
from tests.support.trying import contents, evaluate, found, replay, stage_for

DAY = timedelta(days=1)
MADE = []


def find(order: str) -> str:
    MADE.append(("find", order))
    return f"{order} costs 10"


def pay(order: str, amount: int) -> str:
    MADE.append(("pay", order, amount))
    return "paid"


def cancel(order: str) -> str:
    MADE.append(("cancel", order))
    return "cancelled"


def desk(instructions="Help.", **paying):
    history = History(user=["input.text", "reply.text"], assistant=["agent"])
    tools = [Tool(find, effect="none"), Tool(pay, **paying), cancel]
    agent = Agent(instructions, output=str, history=history, tools=tools, stream=True, then="reply")
    return pipeline({"agent": agent, "reply": Wait(Message, timeout=DAY, on_timeout=END, then="agent")})


def acting(**scripts):
    """For each message, the calls to make one after another, and then the answer."""

    def answer(request):
        at = max(at for at, turn in enumerate(request.turns) if turn.role == "user")
        script = scripts[request.turns[at].text.split()[-1]]
        return script[sum(turn.role == "assistant" for turn in request.turns[at:])]

    return ScriptedModel(agent=answer)


def paying(order, amount):
    return ToolCall("pay", {"order": order, "amount": amount})


FIND, CANCEL = (ToolCall(tool, {"order": "A"}) for tool in ("find", "cancel"))
USUAL = {"hello": ["Hello."], "both": [FIND, paying("A", 10), paying("B", 20), "Paid."], "bye": ["Bye."]}
A, B = {"order": "A", "amount": 10}, {"order": "B", "amount": 20}


async def test_a_conversation_is_asked_turn_by_turn_and_nothing_is_called_or_stored(serve):
    then = acting(**USUAL)
    async with serve(desk(), then) as test:
        await test.chat("example", list(USUAL))
        MADE.clear()
        stored = await test.database.read(contents)
        same = await replay(test, desk(), now := acting(**USUAL))
        assert (same.runs, same.turns, same.counts, same.failed) == (1, 3, {}, {})
        assert [request.text for request in now.requests] == [request.text for request in then.requests]
        assert same.now.input_tokens == same.then.input_tokens > 0

        for both, effects in (
            ([FIND, paying("A", 11), paying("B", 20), "Paid."], [("pay", A, A | {"amount": 11})]),
            (
                [FIND, paying("A", 11), paying("B", 21), "Paid."],
                [("pay", A, A | {"amount": 11}), ("pay", B, B | {"amount": 21})],
            ),
            ([paying("B", 20), paying("A", 10), "Paid."], []),
            ([paying("A", 10), "Paid."], [("pay", B, None)]),
            ([paying("A", 10), paying("B", 20), paying("A", 10)], [("pay", None, A)]),
            ([FIND, CANCEL, paying("B", 20), "Paid."], [("cancel", None, {"order": "A"}), ("pay", A, None)]),
        ):
            assert found(await replay(test, desk("New."), acting(**USUAL | {"both": both}))) == effects
        assert MADE == []

        other = acting(**USUAL | {"hello": [ToolCall("find", {"order": "Z"}), FIND, "Hi."]})
        assert found(await replay(test, desk(), other), "outputs") == [("agent", "Hello.", "Hi.")]
        assert MADE == [("find", "Z")]
        assert not any("Hi." in request.text for request in other.requests)

        held = await replay(test, desk(approve=Review(when=over_15)), acting(**USUAL))
        assert found(held) == []
        assert found(held, "guards") == [("pay", None, "It waits for approval: The rule over_15 applies.")]
        assert await test.database.read(contents) == stored


def over_15(amount: int) -> bool:
    return amount > 15


async def test_repeats_tell_a_change_from_noise_and_money_or_a_dead_model_stops_it(serve):
    async with serve(desk(), acting(**USUAL)) as test:
        await test.chat("example", ["hello"] * 12)
        replies = cycle([CANCEL, "Hello."])
        noisy = await replay(test, desk(), ScriptedModel(agent=lambda _: next(replies)), repeat=2)
        assert (found(noisy), [finding.times for finding in noisy.noise["effects"]]) == ([], [1] * 12)
        steady = await replay(test, desk(), ScriptedModel(agent=CANCEL), repeat=2)
        assert [finding.times for finding in steady.changes["effects"]] == [2] * 12

        dear = await replay(test, desk(), ScriptedModel(agent=Reply("Hello.", cost=1)), repeat=3, max_cost=4)
        assert (dear.spent.cost, dear.turns, dear.is_whole) == (4, 1, False)
        unpriced = await replay(test, desk(), ScriptedModel(agent=Reply("Hello.", priced=False)), max_cost=4)
        assert (unpriced.spent.requests, "no known price" in unpriced.stopped) == (1, True)
        dead = await replay(test, desk(), ScriptedModel(agent=CallError("key_refused", "No.", transient=False)))
        assert (dead.counts, dead.stopped) == ({}, "the model failed 10 turns in a row")
        assert [(tally.reason, tally.count) for tally in dead.failed.values()] == [("agent: No", 10)]


async def test_handoffs_and_waiting_calls_are_compared_and_a_stopped_reply_is_not(serve):
    shop, clerk = Shop(), Clerk()
    async with serve(shop.application(), clerk.model) as test:
        run = (await test.chat("example", ["refund 500", "refund 300"], user="ada")).run
        await test.decide((await test.review(run)).id, "edit", by="sam", output={"customer": "ada", "amount": 400})
        await test.settle(run)
        await test.send(run, {"text": "slowly"})
        await clerk.is_writing.wait()
        await test.stop(run)
        await test.settle(run)
        clerk.go_on.set()
        await test.chat("example", ["cancel"], id=run)
        again = Clerk()
        again.go_on.set()
        same = await replay(test, shop.application(), again.model)
        assert (same.counts, same.failed, same.turns) == ({}, {}, 5)

        idle = await replay(test, shop.application(), ScriptedModel(front="No.", billing="No."))
        assert found(idle, "routes") == [("front", "billing", "reply")]
        dropped = [("refund", {"customer": "ada", "amount": 500}, None), ("withdraw", {"call": "refund-2"}, None)]
        assert found(idle) == dropped
        assert shop.paid == [("ada", 400)]


class Ruling(BaseModel):
    verdict: Literal["pay", "deny"]
    amount: int = 10


def claims(name="example", review=None):
    route = Route("verdict", pay="pay", deny=END)
    judge = Agent("Rule.", output=Ruling, sees=["input.text"], review=review, then=route)
    return pipeline({"judge": judge, "pay": Task(pay, sees=["input.text", "judge.amount"], then=END)}, name=name)


def ruling(**rulings):
    return ScriptedModel(judge=lambda request: next(r for order, r in rulings.items() if f'"{order}"' in request.text))


async def test_the_tasks_that_an_answer_leads_to_are_effects_in_a_child_too(serve):
    yes, no = Ruling(verdict="pay"), Ruling(verdict="deny")
    child = claims("claim")
    parent = pipeline({"each": Parallel({"one": Task(child, args=as_claim)}, each="input.items", then=END)})
    async with serve(parent, ruling(A=yes, B=no, C=yes)) as test:
        await test.result(await test.start("example", ADA | {"items": ["A", "B", "C"]}))
        MADE.clear()
        assert (await replay(test, parent, ruling(A=yes, B=no, C=yes))).counts == {}
        report = await replay(test, parent, ruling(A=no, B=yes, C=Ruling(verdict="pay", amount=7)))
    assert (report.runs, report.children, report.turns, MADE) == (1, 3, 3, [])
    was_c = {"order": "C", "amount": 10}
    expected = [("pay", A, None), ("pay", None, A | {"order": "B"}), ("pay", was_c, was_c | {"amount": 7})]
    assert sorted(found(report), key=str) == sorted(expected, key=str)
    assert sorted(found(report, "routes")) == [("judge", "end", "pay"), ("judge", "pay", "end")]


def as_claim(item: str) -> Ask:
    return Ask(text=item)


def publish(drafts: list[Answer]) -> None:
    MADE.append(drafts)


async def test_a_fan_out_is_asked_branch_by_branch_and_followed_past_its_join(serve):
    each = Parallel({"write": Agent("Write.", output=Answer, sees=["item"])}, each="input.items", limit=2, then="out")
    fanned = pipeline({"drafts": each, "out": Task(publish, sees=["drafts"], then=END)})

    def writer(changed):
        return ScriptedModel(write=lambda request: {"text": "new" if changed in request.text else "old"})

    async with serve(fanned, writer("none")) as test:
        await test.result(await test.start("example", ADA | {"items": ["i1", "i2", "i3"]}))
        assert (await replay(test, fanned, writer("none"))).counts == {}
        report = await replay(test, fanned, writer("i3"))
    old, new = {"text": "old"}, {"text": "new"}
    assert (report.turns, found(report, "outputs")) == (3, [("write", old, new)])
    assert found(report) == [("publish", {"drafts": [old] * 3}, {"drafts": [old, old, new]})]


async def test_each_turn_has_memory_as_it_then_was(serve):
    recall = Recall(query="input.text", episodes=1)
    writer = Agent(
        "Write.", output=Answer, sees=["input.text"], reads=["tone"], recall=recall, review=Review(), then=END
    )
    application = Application([pipeline({"writer": writer})], schema={"tone": Key(str)})
    async with serve(application, then := ScriptedModel(writer=OK)) as test:
        for number, tone in enumerate(["dry", "warm", "curt"]):
            await test.memory.set("ada", "tone", tone)
            await test.memory.remember("ada", f"I keep {number} owls")
            run = await test.start("example", ADA | {"text": f"A note on owls {number}"})
            await test.decide((await test.review(run)).id, "reject", by="sam", note=f"Again {number}.")
            await test.decide((await test.review(run)).id, "edit", by="sam", output={"text": f"Hoot {number}."})
            await test.result(run)
        await test.memory.retract("ada", "tone")
        report = await replay(test, application, now := ScriptedModel(writer=OK))
    assert (report.turns, report.counts) == (6, {})
    assert sorted(now.prompts("writer")) == sorted(then.prompts("writer"))
    assert all(part in then.prompts("writer")[-1] for part in ("curt", "Hoot 1.", "Before that", "2 owls", "Again 2."))


class Strict(BaseModel):
    text: int


async def test_what_cannot_be_replayed_is_counted_with_its_reason(serve):
    def writing(state="writer", **options):
        return pipeline({state: Agent("Write.", output=Answer, then=END)}, **options)

    async with serve(writing(), model := ScriptedModel(writer=OK)) as test:
        await test.result(pruned := await test.start("example", ADA))
        await test.database.write(prune_some, between := time.time())
        await test.result(kept := await test.start("example", ADA))
        await test.result(await test.rerun(kept, "writer"))
        for today, reason in (
            (writing("author"), "today's pipeline has no step 'writer'"),
            (writing(input=Strict), "its input no longer fits: text: Input should be a valid integer"),
        ):
            report = await replay(test, today, model)
            skipped = {tally.reason[: len(reason)]: tally.runs for tally in report.skipped.values()}
            assert skipped == {reason: [kept], "it has been pruned": [pruned]}
            assert (report.runs, report.unfit, report.is_whole) == (0, 1, False)
        for selection in ({"since": between}, {"limit": 1}):
            report = await replay(test, writing(), model, **selection)
            assert (report.runs, report.skipped) == (1, {})


async def test_a_report_masks_what_has_since_become_sensitive_and_its_page_keeps_text_as_text(serve):
    application = Application([desk()], schema={"card": Key(str, sensitive=True)})
    async with serve(application, ScriptedModel(agent="Noted 4111-2222.")) as test:
        await test.chat("example", ["<img src=x> 4111-2222"], user="ada")
        await test.memory.set("ada", "card", "4111-2222")
        model = ScriptedModel(agent=ToolCall("cancel", {"order": "<script>4111-2222</script>"}))
        report = await replay(test, application, model)
    html = page.render(report)
    assert "4111" not in html + json.dumps(report.as_json(), default=vars) + model.requests[0].text
    assert ("<script" in html, "<img" in html, "&lt;script&gt;" in html, "&lt;img" in html) == (
        False,
        False,
        True,
        True,
    )


class Notes:
    def __init__(self, memory):
        self.memory = memory

    async def jot(self, note: str) -> str:
        await self.memory.remember("ada", note)
        await self.memory.observe("ada", "tone", note)
        await self.memory.add_document("ada", "note", note)
        return "noted"


async def test_learning_is_neither_repeated_nor_counted_and_a_tool_cannot_write_to_memory(serve):
    tools = [Tool(Notes.jot, effect="none")]
    writer = Agent("Write.", output=str, writes=["tone"], learns=["input.text"], tools=tools, then=END)
    application = Application(
        [pipeline({"writer": writer})], activities=lambda memory, _: [Notes(memory)], schema={"tone": Key(str)}
    )
    async with serve(application, ScriptedModel(writer="Done.", preferences={"preferences": []})) as test:
        run = await test.start("example", ADA | {"text": "I like short answers."})
        assert (await test.result(run)).usage["requests"] == 2
        stored = await test.database.read(contents)
        report = await replay(
            test, application, now := ScriptedModel(writer=[ToolCall("jot", {"note": "dry"}), "Done."])
        )
        assert (report.then.requests, now.requests[-1].turns[-1].text) == (1, "noted")
        assert await test.database.read(contents) == stored


async def test_a_call_that_a_reset_came_to_again_is_not_dropped(serve):
    model = ruling(A=Ruling(verdict="pay"))
    async with serve(claims(), model) as test:
        await test.result(run := await test.start("example", ADA | {"text": "A"}))
        for task in (1, 0):
            await outcome(await reset(test, run, task))
        report = await replay(test, claims(), model)
    assert (report.counts, report.failed, report.turns > 0) == ({}, {}, True)


def never(amount: int) -> str:
    return "Not today."


async def test_what_a_person_or_a_guard_kept_from_happening_is_an_effect_once_they_are_gone(serve):
    model = acting(pay=[paying("A", 10), "Done."])
    async with serve(desk(approve=Review()), model) as test:
        for decision in ({"decision": "edit", "output": A | {"amount": 5}}, {"decision": "reject", "note": "No."}):
            run = await test.start("example", ADA | {"text": "pay"})
            await test.decide((await test.review(run)).id, by="sam", **decision)
            await test.settle(run)
            await test.feedback(run, (await test.messages(run))[-1].id, good=True)
        toolless = pipeline({"agent": Agent("Help.", output=str, then=END)})
        for today, replies, effects, changes in (
            (desk(approve=Review()), model, [], ["still right"] * 2),
            (desk(), model, [("pay", None, A), ("pay", A | {"amount": 5}, A)], ["broken"] * 2),
            (desk(precondition=never), model, [("pay", A, None)], ["broken", "still right"]),
            (toolless, ScriptedModel(agent="Done."), [("pay", A, None)], ["broken", "still right"]),
        ):
            assert sorted(found(await replay(test, today, replies)), key=str) == effects
            async with stage_for(test, today, replies) as stage:
                assert [trial.change for trial in await evaluate(stage)] == changes

    model = ruling(A=Ruling(verdict="pay"))
    async with serve(claims(review=Review()), model) as test:
        for verdict in ("deny", "pay"):
            review = await test.review(await test.start("example", ADA | {"text": "A"}))
            await test.decide(review.id, "edit", by="sam", output={"verdict": verdict})
            await test.result(review.run)
        assert (await replay(test, claims(review=Review()), model)).counts == {}
        assert found(await replay(test, claims(), model)) == [("pay", None, A)]
