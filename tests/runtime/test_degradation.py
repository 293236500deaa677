"""What a state does when time or attempts run out, and how providers' errors are sorted."""

import asyncio
from datetime import timedelta

import pytest

from batonpass import END, Agent, Budget, Default, Task
from batonpass.testing import ScriptedModel
from tests.support.model_server import Raw
from tests.support.pipelines import ADA, OK, Answer, pipeline, signal

DOWN = ConnectionError("down")
HOSTED = {"model": "openai-chat:main"}
WITH_FALLBACK = HOSTED | {"fallback_model": "openai-chat:spare"}


def two_agents(**first):
    return pipeline(
        {
            "first": Agent("One.", output=Answer, then="second", **{"attempts": 1} | first),
            "second": Agent("Two.", output=Answer, sees=["first?"], then=END),
        }
    )


async def hang(_):
    await asyncio.Event().wait()


async def test_a_default_is_listed_and_later_agents_are_told_it_is_a_stand_in(serve):
    model = ScriptedModel(first=hang, second=OK)
    async with serve(two_agents(timeout=timedelta(seconds=0.1), on_failure=Default({"text": "n/a"})), model) as test:
        result = await test.result(await test.start("example", ADA))
    assert (result.status, result.degraded) == ("done", ["first"])
    assert "stand-in" in model.prompts("second")[0]
    assert "n/a" in model.prompts("second")[0]


@pytest.mark.parametrize("policy", ["skip", "second"])
async def test_a_failed_state_can_be_skipped_or_give_way(serve, policy):
    async with serve(two_agents(on_failure=policy), ScriptedModel(first=DOWN, second=OK)) as test:
        result = await test.result(await test.start("example", ADA))
    assert (result.output, result.degraded) == (OK, ["first"])


async def test_a_person_can_have_a_failed_state_tried_again_or_answer_for_it(serve):
    async with serve(two_agents(on_failure="ask"), model := ScriptedModel(first=DOWN, second=OK)) as test:
        run = await test.start("example", ADA)
        await test.decide((await test.review(run)).id, "approve", by="sam")
        await test.decide((await test.review(run)).id, "edit", by="sam", output={"text": "by hand"})
        assert (await test.result(run)).degraded == ["first"]
    assert len(model.prompts("first")) == 2
    assert "by hand" in model.prompts("second")[0]


@pytest.mark.parametrize(
    ("status", "cause", "requests"), [(401, "key_refused", 1), (400, "bad_request", 1), (500, "model_unavailable", 2)]
)
async def test_only_passing_errors_are_retried_and_never_by_the_sdk(serve, model_server, status, cause, requests):
    model_server.answer = lambda _: Raw(status, "Wrong key: sk-only-for-tests")
    async with serve(two_agents(attempts=2), settings=HOSTED) as test:
        run = await test.settle(await test.start("example", ADA))
    assert (run.status, run.cause, len(model_server.asked)) == ("parked", cause, requests)
    assert "sk-only-for-tests" not in run.reason


async def test_a_rate_limit_waits_as_asked_and_spends_no_attempt(serve, model_server):
    model_server.answer = lambda _: Raw(429, headers={"Retry-After": 1}) if len(model_server.asked) < 3 else OK
    async with serve(two_agents(attempts=1), settings=HOSTED) as test:
        assert (await test.result(await test.start("example", ADA))).degraded == []
    first, second, third, _ = (asked.at for asked in model_server.asked)
    assert min(second - first, third - second) >= 1


@pytest.mark.parametrize("failure", [Raw(503), Raw(text="garbage"), Raw(text='{"text": "cu', finish_reason="length")])
async def test_the_fallback_model_comes_before_the_policy(serve, model_server, failure):
    model_server.answer = lambda asked: failure if (asked.state, asked.model) == ("first", "main") else OK
    async with serve(two_agents(), settings=WITH_FALLBACK) as test:
        result = await test.result(await test.start("example", ADA))
    assert (result.status, result.degraded) == ("done", ["first"])
    assert [asked.model for asked in model_server.asked[-2:]] == ["spare", "main"]


async def test_an_agent_has_its_own_model_and_settings(serve, model_server):
    settings = HOSTED | {"models": {"cheap": "openai-chat:small"}}
    model_server.answer = lambda _: OK
    async with serve(two_agents(model="cheap", settings={"temperature": 0.1}), settings=settings) as test:
        await test.result(await test.start("example", ADA))
    assert [(a.model, a.body.get("temperature")) for a in model_server.asked] == [("small", 0.1), ("main", None)]


async def test_an_open_breaker_goes_straight_to_the_fallback(serve, model_server):
    model_server.answer = lambda asked: Raw(503) if asked.model == "main" else OK
    limits = {"concurrency": 3, "breaker_threshold": 2, "breaker_seconds": 600}
    async with serve(two_agents(attempts=3), settings=WITH_FALLBACK | limits) as test:
        runs = await asyncio.gather(*(test.start("example", ADA) for _ in range(20)))
        assert {(await test.result(run)).status for run in runs} == {"done"}
    assert 2 <= sum(asked.model == "main" for asked in model_server.asked) <= 3 + 2


async def test_queueing_for_a_provider_does_not_count_against_the_timeout(serve):
    inside, most = 0, 0

    async def slowly(_):
        nonlocal inside, most
        inside += 1
        most = max(most, inside)
        await asyncio.sleep(0.3)
        inside -= 1
        return OK

    model = ScriptedModel(first=slowly, second=OK)
    async with serve(two_agents(timeout=timedelta(seconds=1.5)), model, settings={"concurrency": 2}) as test:
        runs = await asyncio.gather(*(test.start("example", ADA) for _ in range(16)))
        assert {(await test.result(run)).status for run in runs} == {"done"}
    assert most == 2


async def slow() -> None:
    await asyncio.sleep(0.2)


@pytest.mark.parametrize("budget", [Budget(tokens=1), Budget(steps=2), Budget(time=timedelta(seconds=0.1))])
async def test_a_spent_budget_parks_and_a_retry_renews_it(serve, budget):
    states = {
        "first": Agent("One.", output=Answer, then="slow"),
        "slow": Task(slow, effect="none", then="second"),
        "second": Agent("Two.", output=Answer, then=END),
    }
    async with serve(pipeline(states, budget=budget), model := ScriptedModel(first=OK, second=OK)) as test:
        run = await test.start("example", ADA)
        assert (await test.settle(run)).cause == "budget"
        assert not model.prompts("second")
        while (await test.settle(run)).cause == "budget":
            await signal(test, run, "retry")
        assert (await test.result(run)).status == "done"


async def test_money_is_counted_from_the_providers_prices(serve, model_server):
    model_server.answer = lambda _: OK
    states = {name: Agent("Go.", output=Answer, then=then) for name, then in (("first", "second"), ("second", END))}
    async with serve(pipeline(states, budget=Budget(cost=0.0001)), settings={"model": "openai-chat:gpt-4o"}) as test:
        run = await test.settle(await test.start("example", ADA))
    assert (run.cause, run.states) == ("budget", ["second"])
    assert "dollars" in run.reason
