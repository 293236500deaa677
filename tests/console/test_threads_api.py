"""The `/threads` routes, and what staff do over HTTP."""

import asyncio
from base64 import b64encode
from contextlib import asynccontextmanager
from datetime import timedelta
from types import SimpleNamespace
from uuid import uuid4

import pytest
from pydantic import BaseModel, field_validator

from batonpass import END, Agent, History, Message, Staff, Wait
from batonpass.store import threads
from batonpass.testing import ScriptedModel
from tests.support.console import console_for, photo, sent_events
from tests.support.operating import reset
from tests.support.pipelines import pipeline

PHOTO = {"name": "lamp.png", "base64": b64encode(photo()["buffer"]).decode()}


@pytest.fixture
def site(serve, shop, clerk):
    """The helpdesk, with a token for a user of its own, since a thread's name decides its workflow id."""

    @asynccontextmanager
    async def opened(application=None, model=None, **options):
        serving = serve(application or shop.application(), model or clerk.model, **options)
        async with serving as test, console_for(test) as console:
            service, name = await console.caller("app"), f"ada-{uuid4().hex}"
            user = await console.end_user(service, name)
            yield SimpleNamespace(test=test, console=console, service=service, user=user, name=name)

    return opened


async def post(user, text, id=None, thread="t", **more):
    return await user.post(f"/threads/{thread}/messages", json={"id": id or text[:50], "text": text, **more})


async def settled(at):
    [run] = await at.test.runs(user=at.name)
    await at.test.settle(run.key)
    return run


async def texts(user, thread="t"):
    return [message["text"] for message in (await user.get(f"/threads/{thread}/messages")).json()]


async def next_of(events, kind, **wanted):
    async with asyncio.timeout(30):
        async for event in events:
            if event["event"] == kind and wanted.items() <= event["data"].items():
                return event["data"]
    raise AssertionError(f"The stream ended before any {kind}.")


async def test_a_message_is_taken_once_however_it_is_resent(site, shop, settings, monkeypatch):
    monkeypatch.setattr(threads, "note_opening", lambda *_: None)  # As if the console died just after each start.
    async with site(settings={"database_url": settings.database_url}) as at:
        answers = await asyncio.gather(*(post(at.user, "refund 5") for _ in range(6)))
        assert {answer.status_code for answer in answers} == {202}
        await settled(at)
        await asyncio.gather(*(post(at.user, "hello") for _ in range(3)), post(at.user, "refund 5"))
        await settled(at)
        assert (await post(at.user, "refund 6", id="refund 5")).status_code == 409
        messages = (await at.user.get("/threads/t/messages")).json()
        assert (await post(at.user, messages[1]["text"], id=messages[1]["id"])).status_code == 409
        assert [(m["role"], m["text"]) for m in messages] == [
            ("user", "refund 5"),
            ("assistant", "news: refunded 5"),
            ("user", "hello"),
            ("assistant", "re: hello"),
        ]
        assert [thread["id"] for thread in (await at.user.get("/threads")).json()] == ["t"]
        assert await texts(at.service) == await texts(at.user)
    assert len(shop.paid) == 1


async def test_a_token_reaches_only_its_users_threads_and_writes_only_as_them(site):
    async with site() as at:
        await post(at.user, "secret", files=[PHOTO])
        run = await settled(at)
        first, reply = (await at.user.get("/threads/t/messages")).json()
        stored = f"files/{first['files'][0]['$file']}"
        assert (await at.user.get(f"/threads/t/{stored}")).headers["content-type"] == "image/png"

        other = await at.console.end_user(at.service, f"bo-{uuid4().hex}")
        theirs = {"user": at.name, "pipeline": "example"}
        assert (await other.get("/threads", params=theirs)).json() == []
        for name in ("t", run.id, run.key):
            asked = [other.get(f"/threads/{name}/{part}", params=theirs) for part in ("messages", "events", stored)]
            asked += [other.post(f"/threads/{name}/stop")]
            asked += [other.post(f"/threads/{name}/feedback", json={"message_id": reply["id"], "good": False})]
            assert {(await answer).status_code for answer in asked} == {404}
        for name in ("t", run.id):
            for scope in ({"user": "bo"}, {"pipeline": "other"}):
                assert (await at.service.get(f"/threads/{name}/messages", params=scope)).status_code == 404
        await post(other, "mine", thread=run.id)
        assert (await other.get(f"/threads/{run.id}/{stored}")).status_code == 404
        for extra in ({"role": "staff"}, {"author": "sam"}, {"files": first["files"]}):
            assert (await post(at.user, "forged", **extra)).status_code == 422
        assert await texts(at.user) == ["secret", reply["text"]]


async def test_the_stream_stays_open_and_tells_of_all_that_the_user_may_know(site, clerk):
    async with site() as at:
        sam = await at.console.caller("sam", "reviewer", groups=["support"])
        fay = await at.console.caller("fay", "reviewer", groups=["finance"])
        await post(at.user, "slowly")
        async with at.user.stream("GET", "/threads/t/events") as response:
            events = sent_events(response)
            assert (await next_of(events, "delta"))["text"] == "One two "
            await at.user.post("/threads/t/stop")
            assert (await next_of(events, "message", stopped=True))["text"] == "One two "
            await clerk.was_cancelled.wait()

            await post(at.user, "refund 250")
            await next_of(events, "state", status="idle", approvals=1)
            run = await settled(at)
            assert (await fay.post(f"/runs/{run.id}/take_over")).status_code == 403
            assert (await sam.post(f"/runs/{run.id}/hand_back")).status_code == 409
            [review] = await at.test.reviews()
            assert (await sam.post(f"/reviews/{review.id}", json={"decision": "approve"})).status_code == 403
            assert (await fay.post(f"/reviews/{review.id}", json={"decision": "approve"})).status_code == 200
            assert "has been made" in (await next_of(events, "message"))["text"]

            assert (await sam.post(f"/runs/{run.id}/take_over")).status_code == 200
            await next_of(events, "state", status="staff", staff="sam", approvals=0)
            for _ in range(2):
                assert (await sam.post(f"/runs/{run.id}/say", json={"id": "1", "text": "Hello."})).status_code == 200
            await next_of(events, "message", role="staff", author="sam", text="Hello.")
            assert (await texts(at.user)).count("Hello.") == 1

            await reset(at.test, run.id, 1)
            assert "Hello." not in str(await next_of(events, "snapshot"))
            await at.test.cancel(run.key)
            await next_of(events, "state", status="ended")
        assert (await post(at.user, "more")).json()["code"] == "ended"
        assert (await post(at.user, "slowly")).status_code == 202


async def test_what_cannot_be_taken_is_refused_in_a_customers_words_and_the_thread_goes_on(site, clerk):
    refused = {
        "setup.exe is not a kind of file": {"files": [{"name": "setup.exe", "text": "MZ"}]},
        "lamp.png could not be opened": {"files": [{"name": "lamp.png", "text": "Not a picture."}]},
        "scan.pdf could not be opened": {"files": [{"name": "scan.pdf", "text": "%PDF"}]},
        "up to 4 MB": {"files": [{"name": "a.txt", "text": "a" * 4_500_000}]},
        "too large to send": {"files": [{"name": "a.txt", "text": "a" * 7_000_000}]},
        "up to 10 files": {"files": [PHOTO] * 11},
        "Not sent: the message is too long": {"text": "word " * 60_000},
        "it is empty": {"text": " "},
    }
    async with site() as at:
        for round in ("first", "later"):
            for words, message in refused.items():
                answer = await at.user.post("/threads/t/messages", json=message)
                assert (answer.status_code in (413, 422), words in answer.json()["error"]) == (True, True)
            assert (await post(at.user, "", id=round, files=[PHOTO])).status_code == 202
            [thread] = (await at.user.get("/threads")).json()
            await at.test.settle((await at.test.runs(user=at.name))[0].key)
        run = (await at.test.runs(user=at.name))[0]
        assert (await at.service.post(f"/runs/{run.id}/messages", json={"files": [PHOTO]})).status_code == 202
        await at.test.settle(run.key)
        assert (thread["id"], len(await texts(at.user))) == ("t", 6)
    assert len([file for turn in clerk.model.requests[-1].turns for file in turn.attachments]) == 3


class Paid(BaseModel):
    text: str
    amount: int


class Lowered(BaseModel):
    text: str

    @field_validator("text")
    @classmethod
    def lower(cls, text):
        return text.lower()


async def test_a_users_id_cannot_shadow_a_callback_and_a_validator_does_not_make_a_repeat_differ(site):
    history = History(user=["input.text", "reply.text"], assistant=["agent"])
    states = {
        "agent": Agent("Help.", output=str, history=history, then="reply"),
        "reply": Wait(Lowered, timeout=timedelta(days=1), on_timeout=END, then="paid"),
        "paid": Wait(Paid, then=END),
    }
    async with site(pipeline(states, Message), ScriptedModel(agent="Hello.")) as at:
        await post(at.user, "Hi", id="payment-1")
        assert [(await post(at.user, "PAY", id="payment-2")).status_code for _ in range(2)] == [202, 202]
        assert "cannot be sent" in (await post(at.user, "Look", files=[PHOTO])).json()["error"]
        run = await settled(at)
        await at.test.send(run.id, {"id": "payment-1", "text": "Card 4242", "amount": 5})
        assert (await at.test.settle(run.id)).status == "done"
        assert await texts(at.user) == ["Hi", "Hello.", "pay"]


async def test_a_sensitive_value_is_the_users_to_read_and_erasure_ends_their_stream(content):
    model = ScriptedModel(preferences={"preferences": []}, front="You have 98765.")
    async with content(model) as test, console_for(test) as console:
        service, name = await console.caller("app"), f"ada-{uuid4().hex}"
        user = await console.end_user(service, name, "helpdesk")
        await test.memory.observe(name, "account.budget", 98765)
        await post(user, "I have 98765.")
        await test.settle((await test.runs())[0].key)
        assert await texts(user) == ["I have 98765.", "You have [withheld]."]
        assert "98765" not in str(await texts(service))

        async with user.stream("GET", "/threads/t/events") as response:
            await next_of(events := sent_events(response), "state")
            await test.memory.forget(name)
            assert [event async for event in events][-1]["event"] in ("error", "state")
        assert (await post(user, "Still there?")).status_code == 401
        assert (await service.get("/threads/t/messages")).status_code == 404


async def test_any_page_may_chat_until_origins_are_listed(site):
    async def allowed(at, path):
        return (
            "access-control-allow-origin" in (await at.user.get(path, headers={"Origin": "https://x.example"})).headers
        )

    async with site() as at:
        assert [await allowed(at, path) for path in ("/threads", "/chat", "/runs")] == [True, True, False]
    async with site(settings={"api_origins": ["https://shop.example"]}) as at:
        assert not await allowed(at, "/threads")


async def test_an_admins_trial_and_the_users_own_threads_are_out_of_each_others_reach(site):
    async with site() as at:
        admin = await at.console.person("root", "admin")
        granted = await admin.get("/try/token", params={"pipeline": "example", "user": at.name})
        callers = {"own": at.user, "trial": at.console.bearing(granted.json()["token"])}
        for text, caller in callers.items():
            await post(caller, text)
        runs = await at.test.runs()
        for text, caller in callers.items():
            assert (await texts(caller))[0] == text
            assert len((await caller.get("/threads")).json()) == 1
            found = [(await caller.get(f"/threads/{run.id}/messages")).status_code for run in runs]
            assert found == ([404, 200] if text == "own" else [200, 404])


async def test_a_message_to_a_run_that_temporal_has_ended_is_not_called_accepted(site):
    async with site(settings={"sweep_seconds": 999}) as at:
        await post(at.user, "hello")
        await at.test.temporal.get_workflow_handle((await settled(at)).id).terminate()
        assert (await post(at.user, "more")).json()["code"] == "ended"


async def test_with_no_worker_a_refusal_comes_later_for_every_message_that_it_loses(deployment, shop, clerk, run):
    async with deployment.worker(shop.application(), clerk.model):
        pass
    async with deployment.client() as client, console_for(client) as console:
        user = await console.end_user(await console.caller("app"), run)
        answers = [await post(user, "word " * 60_000, id="long"), await post(user, "short")]
        assert [answer.status_code for answer in answers] == [202, 202]
        async with user.stream("GET", "/threads/t/events") as response:
            await next_of(events := sent_events(response), "state")
            async with deployment.worker(shop.application(), clerk.model):
                refused = {
                    event["data"]["id"]: event["data"]["error"] async for event in events if "code" in event["data"]
                }
    assert refused["long"].startswith("Not sent: the message is too long")
    assert refused["short"].startswith("Not sent: the conversation could not start")


async def test_the_group_that_a_thread_was_escalated_to_can_answer_after_its_deadline(site, shop):
    staff = Staff(
        to="support", escalate=timedelta(minutes=5), escalate_to="leads", deadline=timedelta(hours=1), then="reply"
    )
    async with site(shop.application(staff)) as at:
        await post(at.user, "people")
        run = await settled(at)
        assert (await at.test.advance(run.id, timedelta(hours=2))).status == "parked"
        lead = await at.console.person("lee", groups=["leads"])
        for text in ("Sorry.", "I am here."):
            assert (await lead.submit(f"/threads/{run.key}", text=text)).status_code == 200
        assert (await texts(at.user))[-2:] == ["Sorry.", "I am here."]


async def test_staff_are_not_offered_a_reply_that_no_mail_would_carry(content):
    async with content(ScriptedModel()) as test, console_for(test) as console:
        review = await test.review(await test.start("support", {"user": "ada", "message": "Help!"}))
        sam = await console.person("sam", groups=["support"])
        assert "<textarea" not in (await sam.get(f"/threads/{review.run_key}")).text
        assert (await sam.submit(f"/threads/{review.run_key}", text="Hello.")).status_code == 409
