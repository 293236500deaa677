"""An effect is known by its callee and arguments, and an approval covers only what was shown."""

import asyncio

import pytest

from batonpass import END, Agent, NotSentError, Parallel, Review, Task, Tool, current_step
from batonpass.testing import ScriptedModel, ToolCall
from tests.support.operating import reset
from tests.support.pipelines import ADA, outcome, pipeline
from tests.support.stand_in import until


def shop(done):
    def look(order: str) -> str:
        return "not shipped"

    def refund(order: str) -> str:
        done.append(f"refund {order}")
        return f"refunded {order}"

    def cancel(order: str) -> str:
        done.append(f"cancel {order}")
        return f"cancelled {order}"

    return pipeline({"agent": Agent("Go.", output=str, tools=[Tool(look, effect="none"), refund, cancel], then=END)})


def calls(*texts):
    return [ToolCall(text.split()[0], {"order": text.split()[1]}) for text in texts]


def told(model):
    return [turn.text.strip('"') for turn in model.requests[-1].turns if turn.role == "tool"]


@pytest.mark.parametrize(
    ("before", "after", "effects", "results"),
    [
        (["refund A"], ["look A", "refund A"], ["refund A"], ["not shipped", "refunded A"]),
        (["refund A"], ["cancel A"], ["refund A", "cancel A"], ["cancelled A"]),
        (["refund A", "refund B"], ["refund B", "refund A"], ["refund A", "refund B"], ["refunded B", "refunded A"]),
        (["refund A"] * 2, ["refund A"] * 3, ["refund A"] * 3, ["refunded A"] * 3),
    ],
)
async def test_after_a_reset_each_call_gets_its_own_result_once(serve, before, after, effects, results):
    done, model = [], ScriptedModel(agent=[*calls(*before), "Done.", *calls(*after), "Done again."])
    async with serve(shop(done), model) as test:
        await test.result(run := await test.start("example", ADA))
        assert (await outcome(await reset(test, run, 0)))["output"] == "Done again."
    assert (done, told(model)) == (effects, results)


async def test_after_a_reset_other_arguments_need_a_person_once(serve):
    done = []
    model = ScriptedModel(agent=[*calls("refund A"), "Done.", *calls("refund B", "refund C", "refund A"), "Done."])
    async with serve(shop(done), model) as test:
        await test.result(run := await test.start("example", ADA))
        handle = await reset(test, run, 0)
        [review] = await until(test.reviews)
        assert (review.kind, review.output, done) == ("effect", {"order": "B"}, ["refund A"])
        await test.decide(review.id, "approve", by="sam")
        await outcome(handle)
    assert done == ["refund A", "refund B", "refund C"]


async def test_identical_branches_each_act_once_through_a_reset(serve):
    keys = []

    async def send(to: str) -> str:
        keys.append(current_step().idempotency_key)
        return "sent"

    machine = pipeline({"all": Parallel({"one": Task(send, sees=["item"])}, each="input.items", limit=3, then=END)})
    async with serve(machine) as test:
        await test.result(run := await test.start("example", ADA | {"items": list("aaaaab")}))
        await outcome(await reset(test, run, 0))
    assert len(keys) == len(set(keys)) == 6


async def test_an_approval_inside_a_task_covers_only_the_arguments_shown(serve):
    charged, amounts = [], iter([10, 20, 500, 500])

    async def own_agent(text: str) -> str:
        amount = next(amounts)
        await current_step().effect("charge", charged.append, amount)
        if amount == 10:
            raise NotSentError("Its model is down.")
        return "done"

    async with serve(pipeline({"own": Task(own_agent, sees=["input.text"], effect="idempotent", then=END)})) as test:
        run = await test.start("example", ADA)
        for amount in (20, 500):
            review = await test.review(run)
            assert (review.output["arguments"], charged) == ([amount], [10])
            await test.decide(review.id, "approve", by="sam")
        await test.result(run)
    assert charged == [10, 500]


@pytest.mark.parametrize("together", [False, True])
async def test_one_name_in_a_loop_is_an_effect_for_each_argument(serve, together):
    mailed, tries = [], []

    async def notify(text: str) -> str:
        tries.append(text)
        people = ["ann", "bob"] if len(tries) == 1 else ["cy", "bob", "ann"] if together else ["ann", "bob", "cy"]
        mails = [current_step().effect("mail", mailed.append, to) for to in people]
        if together:
            await asyncio.gather(*mails)
        else:
            for mail in mails:
                await mail
        if len(tries) == 1:
            raise NotSentError("Its model is down.")
        return "done"

    async with serve(pipeline({"own": Task(notify, sees=["input.text"], effect="idempotent", then=END)})) as test:
        await test.result(await test.start("example", ADA))
    assert sorted(mailed) == ["ann", "bob", "cy"]


async def test_the_ledger_is_asked_before_a_precondition_that_the_call_has_changed(deployment):
    cancelled, started = set(), asyncio.Event()

    async def cancel(order: str) -> str:
        started.set()
        await asyncio.sleep(1)
        cancelled.add(order)
        return "cancelled"

    def is_open(order: str) -> str | None:
        return "That order is not open." if order in cancelled else None

    machine = pipeline({"agent": Agent("Go.", output=str, tools=[Tool(cancel, precondition=is_open)], then=END)})
    model = ScriptedModel(agent=[*calls("cancel A"), "Done."])
    async with deployment.worker(machine, model) as test:
        run = await test.start("example", ADA)
        await started.wait()
    async with deployment.worker(machine, model) as test:
        await test.result(run)
    assert told(model) == ["cancelled"]


def is_short(text: str) -> str | None:
    return "Too long." if "long" in text else None


def writer(booked):
    def book(text: str) -> str:
        booked.append(text)
        return "booked"

    def save(text: str) -> str:
        return "saved"

    states = {
        "book": Task(book, sees=["input.text"], then="save"),
        "save": Task(save, sees=["input.text"], effect="idempotent", then="write"),
        "write": Agent("Write.", output=str, then=END),
    }
    return pipeline(states, name="writer")


@pytest.mark.parametrize("guard", [{"check": is_short}, {"review": Review()}])
async def test_a_child_that_is_turned_down_runs_again_with_the_reason_and_repeats_no_effect(serve, guard):
    booked, model = [], ScriptedModel(write=["A long draft.", "Short."])
    machine = pipeline({"call": Task(writer(booked), sees=["input"], effect="idempotent", then=END, **guard)})
    async with serve(machine, model) as test:
        run = await test.start("example", ADA)
        if "review" in guard:
            await test.decide((await test.review(run)).id, "reject", by="sam", note="Too long.")
            await test.decide((await test.review(run)).id, "approve", by="sam")
        result = await test.result(run)
    assert (result.output, result.usage["requests"]) == ("Short.", 2)
    assert "Too long." in model.requests[1].turns[-1].text
    assert booked == ["hello"]


async def test_rejecting_an_unrepeatable_child_ends_the_run(serve):
    machine = pipeline({"call": Task(writer([]), sees=["input"], check=is_short, then=END)})
    async with serve(machine, ScriptedModel(write="A long draft.")) as test:
        run = await test.start("example", ADA)
        await test.decide((await test.review(run)).id, "reject", by="sam", note="Too long.")
        assert (await test.result(run)).status == "rejected"


async def test_a_rehearsal_stops_where_its_child_does(serve):
    booked = []
    machine = pipeline({"call": Task(writer(booked), sees=["input"], then=END)})
    async with serve(machine, ScriptedModel(write="A draft.")) as test:
        await test.result(run := await test.start("example", ADA))
        assert "stopped before 'call'" in (await test.result(await test.rerun(run, "call"))).reason
    assert booked == ["hello"]


async def test_a_child_that_ends_with_no_output_fails_its_task(serve):
    child = pipeline({"write": Agent("Write.", output=str, review=Review(rejected=END), then=END)}, name="child")
    machine = pipeline({"call": Task(child, sees=["input"], on_failure=END, then=END)})
    async with serve(machine, ScriptedModel(write="A draft.")) as test:
        run = await test.start("example", ADA)
        await test.decide((await test.review(run)).id, "reject", by="sam", note="No.")
        assert "child_failed" in (await test.result(run)).reason
