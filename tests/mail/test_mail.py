"""Threads, replies, approvals and recovery, on real Dovecot."""

import asyncio
import json
import time
from dataclasses import replace
from datetime import timedelta
from email.message import EmailMessage
from itertools import pairwise
from uuid import uuid4

import pytest

from batonpass import END, MAILBOX, Agent, Mailer, RefusedError, Review, Settings, Task
from batonpass.mail.post import Post
from batonpass.mail.recovery import find_thread, recover
from batonpass.mail.sorting import Sorter
from batonpass.mail.thread import Threads
from batonpass.mirroring.relay import deliveries
from batonpass.models.base import CallError
from batonpass.operations import pruning
from batonpass.store import correspondence, suppression
from batonpass.testing import ScriptedModel, ToolCall
from tests.memory.test_learning import claims
from tests.support.console import console_for
from tests.support.content import BRIEF, script
from tests.support.mail_server import DOMAIN, PASSWORD, mail_server
from tests.support.pipelines import ADA, OK, Answer, pipeline
from tests.support.processes import wait_for
from tests.support.stand_in import StandIn, mirrored, route, until


@pytest.fixture(scope="module")
def server():
    with mail_server() as started:
        yield started


@pytest.fixture
def account():
    return f"b{uuid4().hex[:6]}@{DOMAIN}"


@pytest.fixture
def person():
    return f"p{uuid4().hex[:6]}@people.example"


async def received(test, count):
    async def enough():
        return len(found := await test.database.read(correspondence.latest, 100)) >= count and found[::-1]

    return await until(enough)


async def test_a_handoff_logged_twice_keeps_its_place_in_the_thread(content, server, account):
    async with content(script(), server.settings(account)) as test:
        await test.result(run := await test.start("content", BRIEF))
        found = await deliveries(test.memory, await test.get_run(run))
        first = next(one for one in found if one.event.kind == "entered" and one.event.state == "writer")
        again = replace(first, event=first.event.model_copy(update={"number": first.event.number + 1}))
        threads = Threads(Post(test.settings, test.database), test.database)
        original, repeat = await threads.message(first), await threads.message(again)
    for header in ("Message-ID", "In-Reply-To", "References", "From"):
        assert repeat[header] == original[header]


async def test_a_run_is_one_thread_even_if_the_server_was_down(content, server, account):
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
                test, Post(test.settings.model_copy(update={"secret": "other"}), test.database), ["example"], id
            )
        found = await recover(test, post := Post(test.settings, test.database), ["example"], id)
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
            await recover(test, Post(test.settings, test.database), ["example"], id)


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


async def test_onboarding_reminds_ignores_robots_and_learns_from_the_answer(content, server, account, person):
    guide = {"text": "Noted.", "complete": True}
    model = ScriptedModel(
        welcome={"text": "Welcome!"}, guide=guide, preferences=claims(("nurses", "audience.who", "nurses"))
    )
    async with content(model, server.settings(account)) as test:
        run = await test.start("onboarding", {"user": "ada", "email": person})
        await test.advance(run, timedelta(days=3))
        welcome, reminder = server.inbox(person)
        assert reminder["In-Reply-To"] == welcome["Message-ID"]
        server.reply(welcome, "I am away.", Auto_Submitted="auto-replied")
        server.reply(welcome, "We write for pirates.", sender="other@people.example")
        server.reply(welcome, "We write for nurses.", In_Reply_To="<rewritten@x.example>")
        assert (await test.result(run)).status == "done"
        assert [mail["taken"] for mail in await received(test, 3)] == [False, False, True]
        assert [belief.value for belief in await test.memory.beliefs("ada")] == ["nurses"]
    assert model.prompts("guide")[0].count("We write") == 1
    assert "Welcome!" not in model.prompts("guide")[0]


async def test_silence_hands_onboarding_to_a_person_and_a_bounce_is_no_answer(content, server, account, person):
    async with content(ScriptedModel(welcome={"text": "Welcome!"}), server.settings(account)) as test:
        await test.settle(run := await test.start("onboarding", {"user": "ada", "email": person}))
        server.reply(server.inbox(person)[0], "No such user.", sender="mailer-daemon@people.example")
        await received(test, 1)
        await test.advance(run, timedelta(days=9))
        assert ((await test.get_run(run)).cause, len(server.inbox(person))) == ("suppressed", 1)
        await test.database.write(suppression.allow, suppression.key_of(person))
        await test.retry(run)
        await test.advance(run, timedelta(days=9))
        assert ((await test.review(run)).to, len(server.inbox(person))) == ("onboarding", 3)


async def test_one_who_opted_out_gets_only_a_reply_to_each_later_message(content, server, account, person):
    model = ScriptedModel(
        welcome={"text": "Welcome!"}, guide={"text": "Noted.", "complete": False}, preferences=claims()
    )
    async with content(model, server.settings(account)) as test:
        await test.settle(run := await test.start("onboarding", {"user": "ada", "email": person}))
        await Mailer(test.memory).stop_writing(person)
        server.reply(server.inbox(person)[0], "We write for nurses.")
        await until(lambda: len(server.inbox(person)) == 2)
        assert (await test.advance(run, timedelta(days=3))).cause == "suppressed"  # The reminder is no reply.
        assert [await test.reviews(), len(server.inbox(person))] == [[], 2]


async def test_a_doubtful_opt_out_is_held_where_a_reviewer_sees_it(serve, settings):
    writing = pipeline({"writer": Agent("Write.", output=str, then=END)})
    options = {"database_url": settings.database_url}
    async with serve(writing, ScriptedModel(), settings=options) as test, console_for(test) as console:
        await test.database.write(suppression.heard, "bo@b.example", None, "bo", "Enough <b>now</b>.")
        reviewer, may_write = await console.person("sam"), Mailer(test.memory).may_write
        assert "Mail is on hold" in (await reviewer.get("/")).text
        assert "Enough &lt;b&gt;now" in (await reviewer.get("/holds")).text
        assert not await may_write("Bo@b.example")
        await reviewer.submit("/holds", hold=suppression.key_of("bo@b.example"), decision="allow")
        assert await may_write("Bo@b.example")


async def test_microsoft_365_is_read_and_sent_through(content, server, account, person):
    model = ScriptedModel(welcome={"text": "Hi!"}, guide={"text": "Noted.", "complete": True}, preferences=claims())
    with server.like_microsoft(account) as chosen:
        async with content(model, chosen) as test:
            await test.settle(run := await test.start("onboarding", {"user": "ada", "email": person}))
            [welcome] = server.inbox(person)
            assert (welcome["From"], welcome["Reply-To"]) == (account, account.replace("@", "+onboarding@"))
            server.reply(welcome, "We write for nurses.")
            assert (await test.result(run)).status == "done"


async def test_mail_starts_one_run_across_restarts_copies_and_a_new_uidvalidity(
    content, server, account, person, tmp_path
):
    to, chosen = account.replace("@", "+support@"), server.settings(account) | {"home": tmp_path, "task_queue": account}

    def write(text, sender=person, **attachment):
        message = EmailMessage()
        message["From"], message["To"] = person, to
        message.set_content(text)
        if attachment:
            message.add_attachment(attachment["content"], "application", "pdf", filename="big.pdf")
        server.send(message, to, sender)

    server.send(f'To: {to}\r\nContent-Type: multipart/mixed; boundary="b"\r\n\r\nbroken'.encode(), to, person)
    write("Huge", content=bytes(23_000_000))
    write("Forged", "x@evil.example")
    write("Help")
    async with content(ScriptedModel(), chosen) as test:
        outcomes = [mail["outcome"] for mail in await received(test, 4)]
        assert [
            word in said
            for word, said in zip(("broken", "limit", "not authenticated", "started"), outcomes, strict=True)
        ] == [True] * 4
    with server.imap(account) as imap:
        imap.remove_flags(imap.search(), ["$Batonpass"])
        before = imap.folder_status("INBOX")[b"UIDVALIDITY"]
    for path in (server.folder / "mail" / account).glob("dovecot*"):
        path.unlink() if "uidvalidity" not in path.name else None
    write("Help")
    write("More")
    async with content(ScriptedModel(), chosen) as test:

        async def both():
            return len(runs := await test.runs()) >= 2 and runs

        assert [run.user for run in await until(both)] == [person] * 2
        assert sum(mail["taken"] for mail in await received(test, 7)) == 2
    with server.imap(account) as imap:
        assert imap.folder_status("INBOX")[b"UIDVALIDITY"] != before


async def test_only_the_authenticated_approvers_own_fresh_reply_decides(serve, server, account, person):
    writing = pipeline({"writer": Agent("Write.", output=Answer, review=Review(to="legal", recheck=True), then=END)})
    async with serve(
        writing,
        model := ScriptedModel(writer=OK),
        settings=server.settings(account) | {"mail_reviewers": {"legal": person}},
    ) as test:
        first = await test.review(run := await test.start("example", ADA))
        [asked] = await until(lambda: server.inbox(person))
        own_stamp = {"Authentication_Results": "mx.agents.example; dmarc=pass header.from=people.example"}
        server.reply(asked, "approve", envelope="x@evil.example", **own_stamp)
        server.reply(asked, "approve", sender="forwarded@people.example")
        server.reply(asked, "approve", Auto_Submitted="auto-replied")
        server.reply(asked, "I might approve")
        assert not any(mail["taken"] for mail in await received(test, 4))
        assert (await test.review(run)).id == first.id
        unclear = server.inbox(person)[1]
        assert "Nothing was decided" in unclear.get_content()
        server.reply(unclear, "Reject\nToo short.")
        await until(lambda: len(server.inbox(person)) == 3)
        server.reply(asked, "approve")  # To the first request again.
        assert "already" in (await received(test, 6))[-1]["outcome"]
        assert "Too short." in model.prompts("writer")[1]
        server.reply(server.inbox(person)[2], "Approve")
        assert (await test.result(run)).status == "done"
        await mirrored(test)
        await test.database.write(pruning.prune_some, time.time())
        server.reply(asked, "approve")
        assert "pruned" in (await received(test, 8))[-1]["outcome"]


async def test_a_message_that_trips_a_fault_does_not_hold_up_the_next(serve, server, account, person, monkeypatch):
    async def act(_sorter, mail, *_):
        return str(1 / len(mail.text.strip("0")))

    monkeypatch.setattr(Sorter, "_act", act)
    writing = pipeline({"writer": Agent("Write.", output=Answer, review=Review(), then=END)})
    settings = server.settings(account) | {"mail_reviewers": {"*": person}}
    async with serve(writing, ScriptedModel(writer=OK), settings=settings) as test:
        await test.start("example", ADA)
        [asked] = await until(lambda: server.inbox(person))
        for text in ("0", "1"):
            server.reply(asked, text)
        outcomes = {mail["taken"]: mail["outcome"] for mail in await received(test, 2)}
    assert "ZeroDivisionError" in outcomes[False]
    assert outcomes[True] == "1.0"


async def test_tls_is_verified_and_a_token_can_stand_for_the_password(server, account, database):
    async def read(**more):
        url = f"imaps://{account.replace('@', '%40')}@127.0.0.1:{server.ports['imaps']}"
        post = Post(Settings(imap_url=url, mail_domain=DOMAIN, **more), database)
        return (await post.mailbox("example")).unhandled((0, 0))[1]

    assert await read(mail_token=PASSWORD, mail_ca_file=server.folder / "cert.pem") == []
    with pytest.raises(CallError, match="CERTIFICATE_VERIFY_FAILED"):
        await read(mail_token=PASSWORD)


class AgentMail(StandIn):
    key = PASSWORD
    inboxes = None

    @route("POST", "/v0/inboxes")
    def create(self, call):
        self.inboxes = self.inboxes or {}
        return {"inbox_id": self.inboxes.setdefault(call.body["client_id"], "{username}@{domain}".format(**call.body))}


async def test_with_an_agentmail_key_each_inbox_is_made_once(serve, server):
    with AgentMail() as api:
        api.fail("POST", "inboxes", 503, landed=True)
        servers = {
            "smtp_url": server.settings()["smtp_url"],
            "imap_url": f"imap://{{address}}@127.0.0.1:{server.ports['imap']}",
        }
        chosen = servers | {"agentmail_key": PASSWORD, "agentmail_url": f"{api.url}/v0"}
        async with serve(
            pipeline({"writer": Agent("Write.", output=Answer, then=END)}), ScriptedModel(writer=OK), settings=chosen
        ) as test:
            await test.result(run := await test.start("example", ADA))
            await mirrored(test)
            assert len(await find_thread(Post(test.settings, test.database), ["example"], run)) == 2
    assert sorted(address.partition("-")[0] for address in api.inboxes.values()) == ["example", "writer.example"]


@pytest.mark.long
def test_up_with_mail_shows_a_thread_at_once(project):
    project.up("--mail")
    project.cli("run", "content", "--id", "post", "--input", json.dumps(BRIEF))
    wait_for(lambda: len(list(project.home.glob("mail/*.eml"))) == 10)
    assert "From: writer <writer.content@batonpass.localhost>" in project.cli("mail", "thread", "post").stdout
