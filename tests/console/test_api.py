"""The HTTP API, as a backend calls it."""

import asyncio
import logging.handlers
from contextlib import AsyncExitStack

import httpx
import pytest
from jsonschema import Draft202012Validator

from batonpass import END, Agent, Review
from batonpass.console.api.bodies import wrong_fields
from batonpass.console.api.callers import RateMeter
from batonpass.protocol.plan import Shape
from batonpass.stack.service import free_port
from batonpass.store import accounts
from batonpass.testing import ScriptedModel
from tests.support.chats import chat
from tests.support.console import console_for, sent_events
from tests.support.pipelines import ADA, OK, Answer, pipeline
from tests.support.proxy import tls_proxy

START = {"pipeline": "example", "input": ADA}


def reviewed():
    return pipeline({"writer": Agent("Write.", output=Answer, review=Review(), then=END)})


async def test_a_run_is_started_once_decided_once_and_read(serve, settings):
    options = {"database_url": settings.database_url}
    async with serve(reviewed(), ScriptedModel(writer=OK), settings=options) as test, console_for(test) as console:
        service, sam = await console.caller("app"), await console.caller("sam", "reviewer")
        other = START | {"input": {"user": "bo"}}
        id = f"tickets/{test.settings.task_queue}"
        assert [(await service.put(f"/runs/{id}", json=body)).status_code for body in (START, START, other)] == [
            201,
            200,
            409,
        ]
        await test.review(id)
        [review] = (await sam.get("/reviews")).json()
        decide = lambda output: sam.post(f"/reviews/{review['id']}", json={"decision": "edit", "output": output})  # noqa: E731
        assert list((await decide({"text": 1})).json()["fields"]) == ["text"]
        assert [(await decide({"text": "Mine"})).status_code for _ in range(2)] == [200, 409]
        await test.result(id)
        run = (await service.get(f"/runs/{id}")).json()
        assert (run["status"], run["output"]) == ("done", {"text": "Mine"})
        assert [e.details["by"] async for e in test.events(id) if e.kind == "decided"] == ["sam"]
        assert (await service.get("/runs?status=done&user=ada")).headers["X-Total-Count"] == "1"


async def test_bad_requests_get_the_field_or_the_limit(serve):
    bad = {
        b"{": (400, "not JSON"),
        b"\xff\xfe\xfa": (400, "not JSON"),
        b"[]": (422, "one JSON object"),
        b"[" * 100_000: (422, "limit"),
        b'{"a":' * 200 + b"1" + b"}" * 200: (422, "nest"),
        b" " * 7_000_000: (413, "limit"),
        b'{"pipeline": "example"}': (422, "input"),
        b'{"pipeline": "exampel", "input": {}}': (422, "example"),
        b'{"pipeline": "example", "input": {}}': (422, "input.user"),
        b'{"pipeline": "example", "input": {"user": "a", "items": [1]}}': (422, "input.items.0"),
        b'{"pipeline": "example", "input": {"user": "a", "txet": ""}}': (422, "input.txet"),
        b'{"pipeline": "example", "input": {"user": "a", "text": NaN}}': (422, ""),
        b'{"pipeline": "example", "input": {"user": "a\\ud800"}}': (422, ""),
    }
    async with serve(reviewed(), ScriptedModel(writer=OK)) as test, console_for(test) as console:
        service = await console.caller("app")
        for body, (status, said) in bad.items():
            answer = await service.put("/runs/bad", content=body)
            assert (answer.status_code, said in answer.json()["error"]) == (status, True), (body[:80], answer.text)
        for path in (
            "/runs/%00",
            "/runs/none/events",
            "/runs?since=x",
            "/runs?limit=0",
            "/runs?since=0001-01-01T00:00%2B09:00&offset=-1",
        ):
            assert (await service.get(path)).status_code in (404, 422)
        assert await test.runs() == []
        document = (await service.get("/openapi.json")).json()
    body = document["paths"]["/runs/{id}"]["put"]["requestBody"]["content"]["application/json"]["schema"]
    fits = Draft202012Validator(body | {"components": document["components"]}).is_valid
    assert [fits(START), fits(START | {"input": {"user": "ada", "items": 1}})] == [True, False]


async def test_a_stream_resumes_and_ends_with_its_token(serve):
    async with serve(chat(), ScriptedModel(agent=["One.", "Two."])) as test, console_for(test) as console:
        service, run = await console.caller("app"), await test.start("example", ADA)
        async with service.stream("GET", f"/runs/{run}/events") as first:
            last = await anext(event async for event in sent_events(first) if event["event"] == "committed")
        assert (await service.post(f"/runs/{run}/messages", json={"txet": "More"})).status_code == 422
        assert (await service.post(f"/runs/{run}/messages", json={"text": "More"})).status_code == 202
        async with service.stream("GET", f"/runs/{run}/events", headers={"Last-Event-ID": last["id"]}) as second:
            events = sent_events(second)
            assert await anext(e["data"]["details"]["text"] async for e in events if e["event"] == "delta") == "Two."
            await test.database.write(accounts.revoke, "app")
            assert "revoked" in [event async for event in events][-1]["data"]["error"]


async def test_stopping_the_console_ends_an_open_stream_with_no_error(serve):
    logged = logging.handlers.BufferingHandler(100)
    async with serve(chat(), ScriptedModel(agent="One.")) as test, AsyncExitStack() as outside:
        async with console_for(test) as console:
            logging.getLogger("uvicorn.error").addHandler(logged)
            outside.callback(logging.getLogger("uvicorn.error").removeHandler, logged)
            service, run = await console.caller("app"), await test.start("example", ADA)
            events = sent_events(await outside.enter_async_context(service.stream("GET", f"/runs/{run}/events")))
            assert (await anext(events))["event"] == "started"
        assert [record.getMessage() for record in logged.buffer] == []


async def test_other_origins_need_the_setting_and_a_token_has_a_rate(serve):
    options = {"api_origins": ["https://shop.example"], "api_per_minute": 3}
    async with serve(reviewed(), ScriptedModel(), settings=options) as test, console_for(test) as console:
        service = await console.caller("app")
        answers = [
            await service.get("/runs", headers={"Origin": f"https://{name}.example"}) for name in ("shop", "x") * 2
        ]
    assert [answer.status_code for answer in answers] == [200, 200, 200, 429]
    assert ["access-control-allow-origin" in answer.headers for answer in answers] == [True, False] * 2


def test_a_rate_allows_a_burst_and_then_a_trickle():
    meter = RateMeter()
    assert [meter.wait("a", 2, now) for now in (0, 0, 0, 30, 30)] == pytest.approx([0, 0, 30, 0, 30])


async def test_pages_and_streams_pass_through_a_tls_proxy(serve, tmp_path):
    heard = asyncio.Event()

    async def reply(_request):
        yield "First "
        await heard.wait()
        yield "second."

    async with (
        tls_proxy(tmp_path, port := free_port()) as (url, trust),
        serve(chat(), ScriptedModel(agent=reply), settings={"console_url": url}) as test,
        console_for(test, port=port) as console,
        httpx.AsyncClient(base_url=url, verify=trust, follow_redirects=True, timeout=60) as outside,
    ):
        welcomed = await outside.post(console.first_link)
        assert welcomed.url == f"{url}/account"
        assert "Secure" in welcomed.history[0].headers["set-cookie"]
        run, bearer, said = await test.start("example", ADA), (await console.caller("app")).headers["Authorization"], []
        async with outside.stream("GET", f"/api/v1/runs/{run}/events", headers={"Authorization": bearer}) as stream:
            async for event in sent_events(stream):
                if event["event"] == "delta":
                    said.append(event["data"]["details"]["text"])
                    heard.set()
                elif event["event"] == "committed":
                    break
    assert said == ["First ", "second."]


def test_an_alternative_with_several_types_is_named():
    field = {"anyOf": [{"type": ["string", "null"]}, {"type": "integer"}, False]}
    shape = Shape(name="Custom", json_schema={"properties": {"size": field}})
    assert wrong_fields(shape, {"size": []}, "user") == {
        "size": "it must be a fitting string or null or integer or object"
    }
