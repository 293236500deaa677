"""A conversation that release 0.2.0 began has a thread too."""

from datetime import timedelta

import pytest

from batonpass import END, Agent, Message, Review, Wait
from batonpass.testing import ScriptedModel
from tests.support.chats import chat, said
from tests.support.pipelines import pipeline


def without_history():
    agent = Agent("Help.", output=str, sees=["input", "reply?"], review=Review(), then="reply")
    reply = Wait(Message, sees=["agent"], timeout=timedelta(days=1), on_timeout=END, then="agent")
    return pipeline({"agent": agent, "reply": reply})


@pytest.mark.parametrize("machine", [lambda: chat(review=Review()), without_history], ids=["history", "none"])
async def test_it_reads_back_whole_before_and_after_it_moves_to_todays_format(serve, machine, run):
    async with serve(machine(), ScriptedModel(agent=["A.", "B.", "C."])) as test:

        async def approve():
            await test.decide((await test.review(run)).id, "approve", by="sam")
            await test.settle(run)

        test.plugin.services.host.format = 2
        await test.chat("example", ["one", "two"], id=run, user="ada")
        await approve()
        await test.send(run, {"text": "three", "id": "m3"})
        await test.take_over(run, by="sam")
        assert [message.id for message in (await test.review(run)).unread] == ["m3"]
        assert "older release" in (await test.status(run))["refused"][0]["reason"]
        before = await test.messages(run)
        assert [message.text for message in before] == ["one", "A.", "two", "three"]
        assert [message.at for message in before[:3]] == sorted(message.at for message in before[:3])

        test.plugin.services.host.format = 3
        await test.temporal.get_workflow_handle(run).terminate()
        await test.retry((await test.dead_letters())[0].key)
        await approve()
        await approve()
        assert [text for _, text in await said(test, run)] == ["one", "A.", "two", "three", "B.", "C."]
        assert {message.id for message in before} < {message.id for message in await test.messages(run)}
