"""A run as a mail thread, and its recovery from one, on real Dovecot."""

import asyncio
import json
from dataclasses import replace
from itertools import pairwise
from uuid import uuid4

import pytest

from batonpass import END, MAILBOX, Agent, RefusedError, Review, Task
from batonpass.integrations.mail.post import PostOffice
from batonpass.integrations.mail.recovery import find_thread, recover
from batonpass.integrations.mail.thread import Threads
from batonpass.integrations.mirroring.relay import deliveries
from batonpass.testing import ScriptedModel, ToolCall
from tests.support.content import BRIEF, script
from tests.support.mail_server import DOMAIN
from tests.support.pipelines import ADA, OK, Answer, pipeline
from tests.support.processes import wait_for
from tests.support.stand_in import mirrored


async def test_a_handoff_logged_twice_keeps_its_place_in_the_thread(content, server, account):
    async with content(script(), server.settings(account)) as test:
        await test.result(run := await test.start("content", BRIEF))
        found = await deliveries(test.memory, await test.get_run(run))
        first = next(one for one in found if one.event.kind == "entered" and one.event.state == "writer")
        again = replace(first, event=first.event.model_copy(update={"number": first.event.number + 1}))
        threads = Threads(PostOffice(test.settings, test.database), test.database)
        original, repeat = await threads.message(first), await threads.message(again)
    for header in ("Message-ID", "In-Reply-To", "References", "From"):
        assert repeat[header] == original[header]


async def test_a_run_is_one_thread_even_if_the_server_was_down(content, server, account):
    server.inbox(account)  # If Dovecot is killed while it makes a mailbox, deliveries to it can hang.
    async with content(
        script(strategist={"angle": "Spend 48500.", "outline": ["x"]}), server.settings(account)
    ) as test:
        await test.memory.observe("ada", "account.budget", 48500)
        await asyncio.to_thread(server.kill)
        assert (
            await test.result(await test.start("content", BRIEF | {"conversation": "A secret."}, id="a\nBcc: b"))
        ).status == "done"
        await asyncio.to_thread(server.start)
        await mirrored(test)
    thread = server.inbox(account)
    assert [m["To"].addresses[0].display_name for m in thread][2:6] == [
        "researcher",
        "strategist",
        "writer",
        "reviewer",
    ]
    assert len(thread) == 10
    assert thread[4]["From"].addresses[0].username.endswith("+strategist.content")
    for before, after in pairwise(thread):
        assert after["References"].split() == [*(before["References"] or "").split(), after["In-Reply-To"]]
        assert after["In-Reply-To"] == before["Message-ID"]
        assert "Bcc" not in after
    assert "angle: Spend [withheld]." in thread[4].get_body().get_content()
    assert not any(
        word in part.get_payload(decode=True)
        for m in thread
        for part in m.iter_parts()
        for word in (b"48500.", b"A secret")
    )


async def test_a_lost_run_is_rebuilt_from_its_thread_and_doubts_each_later_effect(serve, server, account):
    done = []

    def act(text: str) -> str:
        done.append(text)
        return "sent"

    states = {"a": Agent("Go.", output=Answer, then="b"), "b": Agent("Go.", output=Answer, review=Review(), then="act")}
    acting, id = pipeline(states | {"act": Task(act, sees=["a.text"], then=END)}), uuid4().hex
    chosen = server.settings(account) | {"secret": "kept", "task_queue": id}
    async with serve(acting, ScriptedModel(a={"text": "long " * 9000}, b=OK), settings=chosen) as test:
        await test.review(await test.start("example", ADA, id=id))
        await mirrored(test)
    await test.temporal.get_workflow_handle(id).terminate()
    async with serve(acting, model := ScriptedModel(b=OK), settings=chosen | {"sweep_seconds": 999}) as test:
        with pytest.raises(RefusedError, match=rf"checkpoint in <.*start@{DOMAIN}> has been altered"):
            await recover(
                test, PostOffice(test.settings.model_copy(update={"secret": "other"}), test.database), ["example"], id
            )
        found = await recover(test, post := PostOffice(test.settings, test.database), ["example"], id)
        assert found.states == ["b"]
        assert "beliefs" in found.missing[0]
        await test.decide((await test.review(id)).id, "approve", by="sam")
        doubt = await test.review(id)
        assert (doubt.kind, done) == ("effect", [])
        await test.decide(doubt.id, "approve", by="sam")
        assert (await test.result(id)).status == "done"
        assert done == ["long " * 9000]
        assert len(model.requests) == 1
        await mirrored(test)
        thread = await find_thread(post, ["example"], id)
        assert [after["In-Reply-To"] for after in thread[1:]] == [before["Message-ID"] for before in thread[:3]]
    altered = thread[1]
    (attached := altered.get_payload()[1]).set_content(
        attached.get_content().replace(b"long", b"evil"), "application", "json", filename="checkpoint.json"
    )
    server.send(altered, account, account)
    async with serve(acting, settings=chosen | {"model": "test"}) as test:
        with pytest.raises(RefusedError, match=r"b-1@.* has been altered"):
            await recover(test, PostOffice(test.settings, test.database), ["example"], id)


@pytest.mark.parametrize("own_accounts", [False, True])
async def test_an_agent_reads_its_own_mailbox_and_only_about_its_user(serve, server, account, own_accounts):
    async def look(_):
        await mirrored(test)
        return ToolCall("read_mailbox", {"words": "owl"})

    states = {
        "a": Agent("Go.", output=Answer, then="b"),
        "b": Agent("Go.", output=Answer, sees=[], tools=[MAILBOX], then=END),
    }
    model = ScriptedModel(a=[{"text": "Bo's owl"}, {"text": "Ada's owl"}], b=[OK, look, OK])
    async with serve(
        pipeline(states), model, settings=server.settings("{address}" if own_accounts else account)
    ) as test:
        for user in ("bo", "ada"):
            await test.result(await test.start("example", {"user": user, "text": "an owl for a only"}))
    assert ["Ada's owl" in (read := model.prompts("b")[-1]), "Bo's owl" in read, "for a only" in read] == [
        True,
        False,
        False,
    ]


def test_up_with_mail_shows_a_thread_at_once(project):
    project.up("--mail")
    project.cli("run", "content", "--id", "post", "--input", json.dumps(BRIEF))
    wait_for(lambda: len(list(project.home.glob("mail/*.eml"))) == 10)
    assert "From: writer <writer.content@batonpass.localhost>" in project.cli("mail", "thread", "post").stdout
