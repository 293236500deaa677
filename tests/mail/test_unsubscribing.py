"""Marketing letters, and their one-click address."""

import email
import email.policy
import re
import string

import httpx
import pytest

from batonpass import END, Letter, Mailer, Task
from batonpass.stack.service import free_port
from batonpass.store import suppression
from batonpass.testing import ScriptedModel
from tests.support.console import console_for
from tests.support.pipelines import ADA, pipeline
from tests.support.sales import LEAD, REPLIES

ONE_CLICK = {"List-Unsubscribe": "One-Click"}
POSTAL = "Acme Ltd, 1 High Street, Leeds"


def letters(test):
    paths = sorted((test.settings.home / "mail").glob("*.eml"), key=lambda path: path.stat().st_mtime)
    return [email.message_from_bytes(path.read_bytes(), policy=email.policy.default) for path in paths]


def link(letter):
    return re.fullmatch(r"<(\S+)>", letter["List-Unsubscribe"])[1]


async def is_suppressed(test, address):
    return await test.database.read(suppression.entry, address) is not None


async def pitched(test, lead):
    await test.decide((await test.review(run := await test.start("outreach", lead))).id, "approve", by="sam")
    await test.settle(run)
    return run


@pytest.fixture
async def outreach(content):
    settings = {"mail_postal_address": POSTAL, "mail_unsubscribe_url": f"http://127.0.0.1:{(port := free_port())}"}
    async with content(ScriptedModel(REPLIES), settings) as test, console_for(test, port=port):
        yield test


async def test_only_a_post_of_one_click_unsubscribes_and_it_ends_the_run(outreach):
    run, other = await pitched(outreach, LEAD), {"user": "max", "email": "max@a.example"}
    await pitched(outreach, other)
    letter, others = letters(outreach)
    url = link(letter)
    assert letter["List-Unsubscribe-Post"] == "List-Unsubscribe=One-Click"
    assert all(words in letter.get_content() for words in (POSTAL, url))
    assert (url != link(others), "zoe" in url) == (True, False)
    async with httpx.AsyncClient() as http:
        fetched = [
            await http.get(url),
            await http.head(url),
            await http.get(url, params=ONE_CLICK),
            await http.post(url),
        ]
        assert [answer.status_code for answer in fetched] == [200, 200, 200, 400]
        assert not await is_suppressed(outreach, LEAD["email"])
        as_a_provider = {"Host": "mail.acme.example", "Sec-Fetch-Site": "cross-site"}
        assert (await http.post(url, data=ONE_CLICK, headers=as_a_provider)).status_code == 200
        assert (await outreach.result(run)).status == "rejected"
        assert (await http.post(url, files={"List-Unsubscribe": (None, "One-Click")})).status_code == 200
    assert [await is_suppressed(outreach, lead["email"]) for lead in (LEAD, other)] == [True, False]


async def test_no_other_address_can_be_made_from_one_and_it_outlasts_an_erasure(outreach):
    await pitched(outreach, LEAD)
    base, _, token = link(letters(outreach)[0]).rpartition("/")
    changed = [
        token[:at] + next(c for c in string.ascii_letters if c != token[at]) + token[at + 1 :] for at in range(64)
    ]
    await outreach.memory.forget(LEAD["user"])
    async with httpx.AsyncClient() as http:
        for wrong in [*changed, token[:-1], token + "A", "é" * 64]:
            assert (await http.post(f"{base}/{wrong}", data=ONE_CLICK)).status_code == 404
        assert not await is_suppressed(outreach, LEAD["email"])
        assert (await http.post(f"{base}/{token}", data=ONE_CLICK)).status_code == 200
    assert await is_suppressed(outreach, LEAD["email"])


def news(input) -> Letter:
    return Letter(to="zoe@a.example", subject="News", text="Hello.", marketing=input.text == "marketing")


def sending(**options):
    return pipeline({"send": Task(Mailer.send, args=news, then=END, **options)})


async def test_an_ordinary_letter_is_stored_and_sent_as_it_always_was(serve):
    async with serve(sending()) as test:
        result = await test.result(await test.start("example", ADA))
        [letter] = letters(test)
    assert (sorted(result.output), letter["List-Unsubscribe"]) == (["subject", "text", "to"], None)
    assert "marketing" not in Letter.model_json_schema()["properties"]


@pytest.mark.parametrize(
    ("settings", "missing"),
    [
        ({"console_url": "https://acme.example"}, "BATONPASS_MAIL_POSTAL_ADDRESS"),
        ({"mail_postal_address": POSTAL}, "BATONPASS_MAIL_UNSUBSCRIBE_URL"),
        ({"mail_postal_address": POSTAL, "console_url": "http://acme.example"}, "an https:// address"),
    ],
)
async def test_no_marketing_letter_goes_to_a_server_without_its_addresses(serve, settings, missing):
    server = {"smtp_url": f"smtp://127.0.0.1:{free_port()}", "mail_domain": "acme.example"}
    async with serve(sending(), settings=server | settings) as test:
        info = await test.settle(await test.start("example", ADA | {"text": "marketing"}))
    assert (info.status, missing in info.reason) == ("parked", True)


async def test_a_reply_that_is_owed_to_somebody_who_opted_out_cannot_be_marketing(serve):
    async with serve(sending()) as test:
        await test.database.write(suppression.suppress, suppression.key_of("zoe@a.example"))
        outcomes = []
        for kind in ("marketing", "answer"):
            await test.database.write(
                suppression.owe_reply, "zoe@a.example", kind, id := f"{kind}-{test.settings.task_queue}"
            )
            outcomes.append((await test.settle(await test.start("example", ADA | {"text": kind}, id=id))).status)
    assert outcomes == ["parked", "done"]
