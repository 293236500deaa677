"""What spares a run trips through Temporal: enclosed commits, messages that need no check, and one timer."""

import asyncio
from datetime import timedelta

from hypothesis import given, strategies as st

from batonpass import END, Agent, Application, History, Message, Review, Task, Wait
from batonpass.machine.engine import plain_messages
from batonpass.protocol import jobs
from batonpass.protocol.threads import FROM_USER
from batonpass.runtime.activities.message import check_message
from batonpass.testing import ScriptedModel
from benchmarks.actions import actions_in
from tests.support.operating import reset
from tests.support.pipelines import ADA, OK, Answer, history, kinds, pipeline, replayer
from tests.support.stand_in import until

TALK = History(user=["input.text", "reply.text"], assistant=["agent"])


def chat(timeout=timedelta(days=1), **options):
    agent = Agent("Help.", output=str, history=TALK, then="reply", **options)
    return pipeline({"agent": agent, "reply": Wait(Message, live=True, timeout=timeout, on_timeout=END, then="agent")})


async def has_event(test, run, event):
    return event in await kinds(test, run)


async def test_a_step_is_stored_before_the_next_begins_with_no_local_activity_between(serve):
    async def second(_request):
        stored.extend(await kinds(test, "enclosing"))
        return OK

    stored, states = [], {"a": Agent("Go.", output=Answer, then="b"), "b": Agent("Go.", output=Answer, then=END)}
    async with serve(pipeline(states), ScriptedModel(a=OK, b=second)) as test:
        await test.result(run := await test.start("example", ADA, id="enclosing"))
        await test.temporal.get_workflow_handle(run).result()
        assert actions_in(await history(test, run))["tasks with local activities"] == 2
        assert (await test.result(await test.rerun(run, "b"))).status == "done"
    assert stored[:4] == [("started", None), ("entered", "a"), ("committed", "a"), ("entered", "b")]


async def test_a_commit_does_not_wait_in_a_queue_with_its_job(serve):
    release, begun = asyncio.Event(), asyncio.Event()

    async def hog() -> str:
        begun.set()
        await release.wait()
        return "done"

    subject = pipeline({"hog": Task(hog, effect="none", then=END)})
    async with serve(subject, worker_options={"max_concurrent_activities": 1}) as test:
        await test.start("example", ADA)
        await begun.wait()
        queued = await test.start("example", ADA)
        await until(lambda: has_event(test, queued, ("entered", "hog")), 15)
        release.set()
        await test.result(queued)
        assert [kind for kind, _ in await kinds(test, queued)] == ["started", "entered", "committed", "ended"]


async def test_a_chat_message_takes_three_actions(serve):
    async with serve(chat(), ScriptedModel(agent="Yes.")) as test:
        await test.settle(run := await test.start("example", ADA))
        before = actions_in(await history(test, run))
        await test.send(run, {"text": "And now?"})
        await test.settle(run)
        added = actions_in(await history(test, run)) - before
    assert added == {"signals": 1, "activities": 1, "tasks with local activities": 1}


async def test_a_timer_from_an_earlier_wait_does_not_end_a_later_one(serve):
    async with serve(chat(timedelta(seconds=3)), ScriptedModel(agent="Yes.")) as test:
        await test.settle(run := await test.start("example", ADA))
        await asyncio.sleep(1)
        await test.send(run, {"text": "Still here."})
        await until(lambda: has_event(test, run, ("timed_out", "reply")))
        events = [event async for event in test.events(run) if event.state == "reply"]
    assert [event.kind for event in events] == ["entered", "committed", "entered", "timed_out"]
    assert events[-1].at - events[-2].at >= timedelta(seconds=3)


async def test_the_workflow_accepts_only_what_the_activity_would(serve):
    texts = st.text(max_size=400) | st.text(st.sampled_from(" \n\0\ud800a9"), max_size=3) | st.integers()
    optional = {"id": st.text(max_size=3), FROM_USER: st.booleans(), "files": st.just([]), "txt": st.just("")}
    messages = []

    @given(st.fixed_dictionaries({"text": texts}, optional=optional))
    def draw(message):
        messages.append(message)

    draw()
    accepted = 0
    for prompt_tokens in (None, 150):
        application = Application([chat(prompt_tokens=prompt_tokens)])
        async with serve(application, ScriptedModel()) as test:
            plan, run = application.machine("example").plan, jobs.RunRef(key="k", pipeline="example", user="u", began=0)
            for message in messages:
                if unread := plain_messages.checked(plan, waits := [plan.steps["reply"]], message):
                    sent = jobs.SentMessage(run=run, waits=waits, message=dict(message))
                    assert (await check_message(test.plugin.services, sent)).data() == unread.data()
                    accepted += 1
    assert accepted


async def test_a_run_that_is_reset_to_its_start_replays_although_it_refused_a_resent_decision(serve, tmp_path):
    writing = pipeline({"writer": Agent("Write.", output=Answer, review=Review(), then=END)})
    async with serve(writing, ScriptedModel(writer=OK)) as test:
        run = await test.start("example", ADA)
        await test.decide((await test.review(run)).id, "approve", by="sam")
        await test.result(run)
        again = await reset(test, run, 0, send_again=True)
        async for event in again.fetch_history_events(wait_new_event=True):
            if event.HasField("activity_task_completed_event_attributes"):
                break
        recorded = await again.fetch_history()
    assert (await replayer(["example"], tmp_path).replay_workflow(recorded)).replay_failure is None
