"""`leads` and `outreach`: from a file, by our own mail, and through Instantly."""

import csv
from datetime import timedelta
from email import message_from_bytes, policy
from functools import partial

import pytest

from batonpass.integrations.mail.transport import Folder
from batonpass.store import suppression
from batonpass.testing import ScriptedModel
from tests.support.sales import LEAD, REPLIES
from tests.support.services import Instantly
from tests.support.stand_in import until


def test_a_file_of_leads_starts_each_good_row_once_and_exports_safely(project, model_server):
    model_server.answer = lambda asked: {"confidence": 0.9} | REPLIES[asked.state]
    lines = [
        "Leads, May;;",
        "",
        "E-Mail Address;COMPANY NAME;Staff",
        "zoe@a.example;=Café();12",
        ";;",
        "nobody;X;1",
        "ZOE@a.example;Again;2",
        "bo@b.example;;",
    ]
    (project.folder / "leads.csv").write_bytes("\r\n".join(lines).encode("cp1252"))
    project.up()
    done = project.cli("run", "leads", "--from", "leads.csv", "--out", "out.csv", check=False)
    assert done.stdout == "2 started, 1 repeated, 1 refused, 2 done. Wrote out.csv.\n"
    assert "row 6: email: 'nobody' is not" in done.stderr
    assert "an earlier row: 7" in done.stderr
    (project.folder / "leads.csv").write_bytes("\r\n".join([*lines[:-1], "bo@b.example;Corrected;"]).encode("cp1252"))
    again = project.cli("run", "leads", "--from", "leads.csv", check=False)
    assert again.stdout.startswith("0 started, 2 started before")
    assert "since they ran: 8\n" in again.stderr
    assert "folder is missing" in project.error("run", "leads", "--from", "leads.csv", "--out", "no/out.csv")
    with (project.folder / "out.csv").open(encoding="utf-8-sig") as file:
        zoe = next(row for row in csv.DictReader(file) if row["user"] == "zoe@a.example")
    assert (zoe["input.company"], zoe["input.details.staff"], zoe["output.verdict"]) == ("'=Café()", "12", "qualified")


async def sent(test, lead=LEAD):
    await test.decide((await test.review(run := await test.start("outreach", lead))).id, "approve", by="sam")
    await test.settle(run)
    return run


async def test_outreach_follows_up_once_and_stops_for_good_on_an_opt_out(content):
    async with content(ScriptedModel(REPLIES, sort={"intent": "not_now", "summary": "Misread."})) as test:
        folder = test.settings.home / "mail"
        await test.advance(run := await sent(test), timedelta(days=4))
        await test.decide((await test.review(run)).id, "approve", by="sam")
        await test.settle(run)
        first, second = (
            message_from_bytes(path.read_bytes(), policy=policy.default) for path in sorted(folder.glob("*.eml"))
        )
        assert second["In-Reply-To"] == first["Message-ID"]
        Folder(folder).deliver(
            f"From: {LEAD['email']}\r\nIn-Reply-To: {second['Message-ID']}\r\n\r\nPlease remove me.".encode()
        )
        await test.result(run)
        await test.memory.forget(LEAD["user"])
        assert (await test.result(await test.start("outreach", LEAD))).status == "rejected"


@pytest.fixture
def instantly():
    with Instantly() as api:
        yield api


async def test_a_lead_joins_the_campaign_once_and_its_reply_comes_back(content, instantly):
    instantly.fail("POST", "leads/add", 502, landed=True)
    async with content(model := ScriptedModel(REPLIES), instantly.settings()) as test:
        run = await sent(test)
        instantly.receive(LEAD["email"], "I am away.", automatic=1)
        instantly.receive(LEAD["email"], "Tell me more.\n\nOn 4 May 2026, you wrote:\n> Hello")
        async for event in test.events(run):
            if event.kind == "review_opened" and event.details["to"] == "sales":
                break
    assert [lead["custom_variables"]["subject"] for lead in instantly.leads] == ["Hello"]
    assert model.prompts("sort")[0].endswith('campaign.text: "Tell me more."')


async def test_a_bounce_ends_the_run_and_a_200_that_added_nobody_parks_it(content, instantly):
    async with content(ScriptedModel(REPLIES), instantly.settings()) as test:
        run = await sent(test)
        instantly.leads[0]["status"] = -1
        assert (await test.result(run)).status == "rejected"
        blocked = await test.get_run(await sent(test, LEAD | {"email": "blocked@a.example"}))
    assert (blocked.status, blocked.reason) == ("parked", "Instantly added nobody: in_blocklist.")


async def test_a_lead_who_unsubscribes_at_instantly_is_suppressed_even_after_an_erasure(content, instantly):
    async with content(ScriptedModel(REPLIES), instantly.settings()) as test:
        run = await sent(test)
        await sent(test, {"user": "max", "email": "max@a.example"})
        await test.memory.forget("max")
        for lead in instantly.leads:
            lead["status"] = -2
        assert (await test.result(run)).status == "rejected"
        for address in (LEAD["email"], "max@a.example"):
            assert (await until(partial(test.database.read, suppression.entry, address))).sure


async def test_a_pitch_goes_to_instantly_as_html_with_the_postal_address(content, instantly):
    draft = {"subject": "R&D\nhelp", "body": "Hi <Zoe>,\r\n\r\nR&D {{companyName}}"}
    settings = instantly.settings() | {"mail_postal_address": "Acme & Co, Leeds"}
    async with content(ScriptedModel(REPLIES | {"draft": draft}), settings) as test:
        await sent(test)
    variables = instantly.leads[0]["custom_variables"]
    assert variables["subject"] == "R&D help"
    assert variables["body"].startswith("Hi &lt;Zoe&gt;,<br><br>R&amp;D &#123;&#123;companyName&#125;&#125;<br><br>")
    assert variables["body"].endswith("<br><br>Acme &amp; Co, Leeds")


async def test_an_erased_leads_reply_does_not_come_back_with_a_new_pitch(content, instantly):
    async with content(model := ScriptedModel(REPLIES), instantly.settings()) as test:
        await sent(test)
        instantly.receive(LEAD["email"], "Call me on 555 0100.")
        await until(lambda: model.prompts("sort"))
        await test.memory.forget(LEAD["user"])
        await sent(test)
        instantly.receive(LEAD["email"], "Tell me more.")
        await until(lambda: len(model.prompts("sort")) == 2)
        assert "555 0100" not in model.prompts("sort")[1] + str(await test.memory.export(LEAD["user"]))
