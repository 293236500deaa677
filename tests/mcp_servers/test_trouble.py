"""A server's trouble costs only its own call, and is told in its own words."""

import asyncio
import itertools
from datetime import timedelta

import pytest

from batonpass import END, Mcp, Task, Tool
from batonpass.runtime.activities.mcp.results import MAX_MESSAGE_BYTES
from batonpass.testing import ScriptedModel, ToolCall
from tests.support.mcp_servers import AwkwardEndpoint, agent, awkward, calling, results, results_in
from tests.support.pipelines import ADA, OK, pipeline
from tests.support.stand_in import until

TROUBLES = [
    ("fail", {}, "gave error -32603: The index is rebuilding."),
    ("fail", {"code": -32602}, "turned it down: The index is rebuilding."),
    ("promise", {}, "breaks its own output schema: the value: 'total' is a required property"),
    ("answer", {"content": [{"type": "hologram"}]}, "sent what is not MCP"),
    ("huge", {"size": 2_000_000}, "xxx"),
    ("huge", {"size": MAX_MESSAGE_BYTES}, "sent an answer of over 32,000,000 bytes"),
    ("hang", {}, "did not answer within 0.3 s"),
]


@pytest.mark.parametrize("transport", ["stdio", "json", "events"])
async def test_no_trouble_of_one_call_ends_another_or_the_session(serve, tmp_path, transport):
    troubles = [*TROUBLES, ("flood", {}, "flood got")] if transport == "stdio" else TROUBLES
    adas = [ToolCall("add", {"item": "lamp"}), ToolCall("transfer", {"log": str(tmp_path / "log")}), OK]
    bobs = [*(ToolCall(name, given) for name, given, _ in troubles), ToolCall("basket", {}), OK]
    model = ScriptedModel(agent=lambda asked: (bobs if "bob" in asked.turns[0].text else adas)[len(results_in(asked))])
    with AwkwardEndpoint(streams=transport == "events") as endpoint:
        shop = awkward(shared=True) if transport == "stdio" else Mcp("shop", url=endpoint.url, shared=True)
        hanging = Tool(shop["hang"], effect="none", attempts=1, timeout=timedelta(seconds=0.3))
        async with serve(agent(shop, hanging, sees=["input.text"]), model) as test:
            ada = await test.start("example", ADA)
            await until((tmp_path / "log").exists)
            await test.result(await test.start("example", {"user": "bob", "text": "bob"}))
            *told, basket = results(model)
            (tmp_path / "log.go").touch()
            await test.result(ada)
    for result, (_, _, words) in zip(told, troubles, strict=True):
        assert words in result
    assert (basket, results(model)) == ('["lamp"]', ["Added.", "credit"])


async def test_a_line_that_never_ends_costs_its_call_and_then_its_session(serve):
    shop = awkward()
    quick = Tool(shop, effect="none", attempts=1, timeout=timedelta(seconds=0.5))
    async with serve(agent(quick), model := calling(("endless", {}), ("basket", {}))) as test:
        await test.result(await test.start("example", ADA))
    endless, basket = results(model)
    assert ("did not answer" in endless, "new session" in basket, basket[-2:]) == (True, True, "[]")


def task(server, **options):
    return pipeline({"list": Task(server["basket"], attempts=1, then=END, **options)})


async def test_a_server_that_does_not_start_is_quoted(serve):
    async with serve(task(awkward(env={"TOKEN": ""}))) as test:
        assert "It exited with 1. It printed: TOKEN is not set" in (await test.settle(await start(test))).reason
    async with serve(task(Mcp("shop", command=["no-such-server"]))) as test:
        assert "No such file or directory: 'no-such-server'" in (await test.settle(await start(test))).reason


async def start(test):
    return await test.start("example", ADA)


@pytest.mark.parametrize("method", ["initialize", "tools/call"])
@pytest.mark.parametrize(("status", "phrase"), [(401, "401 Unauthorized"), (403, "403 Forbidden")])
async def test_a_refused_token_parks_with_the_status_and_leaves_no_doubt(serve, method, status, phrase):
    def refuse(asked, headers):
        return (status, f"{headers['authorization']} lacks the scope.") if asked == method and not mended else None

    mended = False
    with AwkwardEndpoint(refuse=refuse) as endpoint:
        async with serve(task(Mcp("shop", url=endpoint.url, headers={"Authorization": "Bearer s3cret-token"}))) as test:
            info = await test.settle(run := await start(test))
            assert (info.status, f"answered {phrase}. Bearer *** lacks the scope." in info.reason) == ("parked", True)
            mended = True
            await test.retry(run)
            assert (await test.result(run)).output == "[]"


@pytest.mark.parametrize("is_async", [False, True])
async def test_headers_from_a_function_are_renewed_within_a_session(serve, is_async):
    numbers, seen = itertools.count(), []

    def headers():
        return {"Authorization": f"Bearer {next(numbers)}"}

    async def async_headers():
        return headers()

    def refuse(method, given):
        if method != "tools/call":
            return None
        seen.append(given["authorization"])
        return (401, "Expired.") if len(seen) == 2 else None

    with AwkwardEndpoint(refuse=refuse) as endpoint:
        shop = Mcp("shop", url=endpoint.url, headers=async_headers if is_async else headers)
        async with serve(agent(shop), model := calling(("add", {"item": "lamp"}), ("basket", {}))) as test:
            await test.result(await start(test))
    assert (results(model), len(set(seen))) == (["Added.", '["lamp"]'], 3)


async def test_a_function_for_headers_that_raises_is_named(serve):
    def headers():
        raise LookupError("the vault is sealed")

    with AwkwardEndpoint() as endpoint:
        async with serve(task(Mcp("shop", url=endpoint.url, headers=headers))) as test:
            assert "`headers` raised LookupError: the vault is sealed" in (await test.settle(await start(test))).reason


async def test_a_rate_limit_is_waited_out_and_a_gateways_error_is_a_doubt(serve):
    answers = [(429, "Slow down."), None, (502, "No upstream.")]
    with AwkwardEndpoint(refuse=lambda method, _: answers.pop(0) if method == "tools/call" else None) as endpoint:
        async with serve(task(Mcp("shop", url=endpoint.url))) as test:
            assert (await test.result(await start(test))).output == "[]"
            assert "answered 502 Bad Gateway. No upstream." in (await test.review(await start(test))).reason


async def test_a_server_may_take_longer_to_start_than_its_tools_may_to_answer(serve):
    async with serve(task(awkward(env={"START_SECONDS": "0.8"}), timeout=timedelta(seconds=0.5))) as test:
        assert (await test.result(await start(test))).output == "[]"


async def test_a_server_that_is_busy_with_one_call_keeps_its_session(serve, tmp_path):
    shop = awkward(shared=True, env={"SERIAL": "1"})
    quick = Tool(shop["answer"], effect="none", attempts=1, timeout=timedelta(seconds=0.3))
    adas = [
        ToolCall("add", {"item": "lamp"}),
        ToolCall("transfer", {"log": f"{tmp_path}/log"}),
        ToolCall("basket", {}),
        OK,
    ]
    bobs, listed = [ToolCall("answer", {}), OK], asyncio.Event()

    async def reply(asked):
        is_bob = "bob" in asked.turns[0].text
        if is_bob:
            listed.set()
            await until((tmp_path / "log").exists)
        return (bobs if is_bob else adas)[len(results_in(asked))]

    async with serve(agent(shop, quick, sees=["input.text"]), model := ScriptedModel(agent=reply)) as test:
        bob = await test.start("example", {"user": "bob", "text": "bob"})
        await listed.wait()
        ada = await start(test)
        await test.result(bob)
        assert "did not answer" in results(model)[0]
        (tmp_path / "log.go").touch()
        await test.result(ada)
    assert results(model) == ["Added.", "credit", '["lamp"]']
