"""Whose session a call is made in, and how long that lasts."""

import asyncio
import json
from datetime import timedelta

import psutil
import pytest

from batonpass import END, Agent, History, Mcp, Message, Task, Tool, Wait
from batonpass.runtime.activities.mcp import pool
from batonpass.testing import ScriptedModel, ToolCall
from tests.support.mcp_servers import AwkwardEndpoint, agent, awkward, calling, results, results_in
from tests.support.pipelines import ADA, OK, pipeline
from tests.support.stand_in import until

NEW = "new session"


@pytest.fixture(params=["stdio", "http"])
def shop(request):
    if request.param == "stdio":
        yield awkward
        return
    with AwkwardEndpoint() as endpoint:
        yield lambda **options: Mcp("shop", url=endpoint.url, **options)


def shopper(request):
    """Adds what the run's input names, and answers with what the basket then has."""
    match results_in(request):
        case []:
            return ToolCall("add", {"item": json.loads(request.turns[0].text.partition(": ")[2])})
        case [_]:
            return ToolCall("basket", {})
        case [*_, basket]:
            return {"text": basket}


async def basket_after(test, user, item):
    return (await test.result(await test.start("example", {"user": user, "text": item}))).output["text"]


def processes():
    return [child for child in psutil.Process().children() if any("awkward_server" in word for word in _words(child))]


def _words(process):
    try:
        return process.cmdline()
    except psutil.Error:
        return []


@pytest.mark.parametrize(("shared", "bobs"), [(False, '["rug"]'), (True, '["lamp", "rug"]')])
async def test_users_share_a_session_only_if_the_pipeline_says_so(serve, shop, shared, bobs):
    async with serve(agent(shop(shared=shared), sees=["input.text"]), ScriptedModel(agent=shopper)) as test:
        assert await basket_after(test, "ada", "lamp") == '["lamp"]'
        assert await basket_after(test, "bob", "rug") == bobs
        assert (await basket_after(test, "ada", "mug")).startswith('["lamp"')


async def test_more_users_than_sessions_each_keep_their_own_until_their_run_ends(serve):
    most, users = 0, [f"user{number}" for number in range(6)]

    def counting(request):
        nonlocal most
        most = max(most, len(processes()))
        return shopper(request)

    async with serve(agent(awkward(max_sessions=2), sees=["input.text"]), ScriptedModel(agent=counting)) as test:
        baskets = await asyncio.gather(*(basket_after(test, user, user) for user in users))
    assert baskets == [json.dumps([user]) for user in users]
    assert most == 3  # One more lists the tools.
    assert processes() == []


async def test_a_session_is_not_closed_under_a_call_however_long_others_wait(serve, tmp_path, monkeypatch):
    monkeypatch.setattr(pool, "BETWEEN_CALLS_SECONDS", 0)
    monkeypatch.setattr(pool, "_WAIT_SECONDS", 0.1)
    log = tmp_path / "log"

    def arguments(input) -> dict:
        return {"log": input.text}

    async with serve(pipeline({"pay": Task(awkward(max_sessions=1)["transfer"], args=arguments, then=END)})) as test:
        ada = await test.start("example", {"user": "ada", "text": str(log)})
        await until(log.exists)
        bob = await test.start("example", {"user": "bob", "text": str(tmp_path / "bob")})
        await asyncio.sleep(0.7)
        assert not (tmp_path / "bob").exists()
        (tmp_path / "log.go").touch()
        (tmp_path / "bob.go").touch()
        assert [(await test.result(run)).output for run in (ada, bob)] == ["credit", "credit"]


def chat(server):
    talk = History(user=["input.text", "reply.text"], assistant=["agent"])
    states = {
        "agent": Agent("Go.", output=str, history=talk, tools=[server], then="reply"),
        "reply": Wait(Message, timeout=timedelta(days=1), on_timeout=END, then="agent"),
    }
    return pipeline(states, input=Message)


async def test_an_agent_is_told_once_that_its_session_is_new_on_another_worker(deployment, shop):
    shopping, basket = chat(shop()), ToolCall("basket", {})
    async with deployment.worker(
        shopping, model := ScriptedModel(agent=[ToolCall("add", {"item": "lamp"}), "Done."])
    ) as test:
        await test.settle(run := await test.start("example", ADA | {"text": "A lamp."}))
    assert results(model) == ["Added."]
    async with deployment.worker(
        shopping, model := ScriptedModel(agent=[basket, ToolCall("basket", {"n": 2}), "Gone."])
    ) as test:
        await test.send(run, {"text": "And now?"})
        await until(lambda: len(model.requests) == 3)
    *_, first, second = results(model)
    assert (NEW in first, first.endswith("[]"), second) == (True, True, "[]")


async def test_an_idle_session_gives_way_and_its_user_is_told_next_time(serve):
    async with serve(
        agent(awkward(max_sessions=1), sees=["input.text"]), model := ScriptedModel(agent=shopper)
    ) as test:
        for user, item in [("ada", "lamp"), ("bob", "rug"), ("ada", "mug")]:
            assert await basket_after(test, user, item) == json.dumps([item])
    assert [NEW in results_in(request)[0] for request in model.requests[2::3]] == [False, False, True]


async def test_a_session_that_the_server_has_lost_costs_no_attempt(serve):
    def forgetful(request):
        if len(results_in(request)) == 1:
            endpoint.baskets.clear()
        return shopper(request)

    with AwkwardEndpoint() as endpoint:
        tools = Tool(Mcp("shop", url=endpoint.url), attempts=1)
        async with serve(agent(tools, sees=["input.text"]), ScriptedModel(agent=forgetful)) as test:
            basket = await basket_after(test, "ada", "lamp")
    assert (NEW in basket, basket.endswith("[]")) == (True, True)


async def test_the_news_of_a_new_session_comes_with_an_error_too(serve):
    model = calling(("add", {"item": "lamp"}), ("die", {}), ("fail", {}))
    server = awkward()
    async with serve(agent(server, Tool(server["die"], effect="none", attempts=1)), model) as test:
        assert (await test.result(await test.start("example", ADA))).output == OK
    _, died, failed = results(model)
    assert "It exited with 3. It printed: Out of memory." in died
    assert (NEW in failed, "The index is rebuilding." in failed) == (True, True)


async def test_erasing_a_user_ends_their_session(serve, shop):
    async with serve(agent(shop(), sees=["input.text"]), ScriptedModel(agent=shopper)) as test:
        await basket_after(test, "ada", "lamp")
        await basket_after(test, "bob", "rug")
        await test.memory.forget("ada")
        assert await basket_after(test, "ada", "mug") == '["mug"]'
        assert await basket_after(test, "bob", "mat") == '["rug", "mat"]'
