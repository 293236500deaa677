"""What people send: replies, opt-outs, requests and approvals, on real Dovecot."""

import time
from datetime import timedelta
from email.message import EmailMessage

from batonpass import END, Agent, Mailer, Review
from batonpass.integrations.mail.sorting import Sorter
from batonpass.operations import pruning
from batonpass.store import correspondence, holds, suppression
from batonpass.testing import ScriptedModel
from tests.memory.test_learning import claims
from tests.support.console import console_for
from tests.support.pipelines import ADA, OK, Answer, pipeline
from tests.support.stand_in import mirrored, until


async def received(test, count):
    async def enough():
        return len(found := await test.database.read(correspondence.latest, 100)) >= count and found[::-1]

    return await until(enough)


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
        await test.database.write(holds.decide_address, suppression.key_of(person), person, "allow")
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
    writing = pipeline({"writer": Agent("Write.", output=Answer, review=Review(to="legal"), then=END)})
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


async def test_a_hosted_model_judges_in_any_language_and_what_it_cannot_is_held(content, server, account, person):
    judged = [{"answer": "ordinary"}, ConnectionError("down"), {"answer": "stop"}]
    guide = {"text": "Noted.", "complete": False}
    model = ScriptedModel(welcome={"text": "Welcome!"}, guide=guide, preferences=claims(), opts_out=judged)
    async with content(model, server.settings(account)) as test:
        await test.settle(await test.start("onboarding", {"user": "ada", "email": person}))
        listed = []
        for count, text in enumerate(["Ja graag, stuur de offerte maar.", "Prima, tot dinsdag.", "Afmelden"], 1):
            server.reply(server.inbox(person)[0], text)
            await received(test, count)
            listed.append(getattr(await test.database.read(suppression.entry, person), "sure", None))
    assert listed == [None, False, True]


async def test_a_hosted_model_reads_a_verdict_and_the_note_is_the_reviewers_own(serve, server, account, person):
    writing = pipeline({"writer": Agent("Write.", output=Answer, review=Review(), then=END)})
    model = ScriptedModel(writer=OK, verdict=[{"answer": "reject"}, {"answer": "approve"}])
    async with serve(writing, model, settings=server.settings(account) | {"mail_reviewers": {"*": person}}) as test:
        run = await test.start("example", ADA)
        server.reply((await until(lambda: server.inbox(person)))[0], "Nee, veel te kort.")
        await until(lambda: len(server.inbox(person)) == 2)
        server.reply(server.inbox(person)[1], "Akkoord.")
        assert (await test.result(run)).status == "done"
    assert "Nee, veel te kort." in model.prompts("writer")[1]
