"""Each provider's real SDK, against a server that refuses what the provider refuses."""

import json
from datetime import timedelta
from itertools import pairwise
from typing import Any

import pytest
from pydantic import BaseModel, Field, create_model

from batonpass import END, Agent, History, Message, Recall, Review, Settings, SetupError, Tool, Wait
from batonpass.models.base import Request, Turn
from batonpass.models.registry import Models
from tests.support.content import BRIEF, REPLIES
from tests.support.pipelines import ADA, OK, Answer, history, pipeline
from tests.support.providers import Say

SURE = OK | {"confidence": 0.9}
STOCK = ("stock", {"item": "tea"})
THINKS_ALOUD = ("openai", "anthropic", "google", "bedrock")


def stock(item: str) -> int:
    """How many of an item there are."""
    return 41


def looks_up(asked):
    return Say(output=SURE) if asked.results else Say(text="Let me look.", calls=[STOCK])


def agent(output=Answer, **options):
    return pipeline({"clerk": Agent("Help.", output=output, then=END, **options)})


@pytest.fixture
def provider(provider):
    provider.answer = looks_up
    return provider


@pytest.fixture
def run(serve):
    """A run's result, or the run itself if it did not end."""

    async def to_rest(subject, server, **settings):
        async with serve(subject, settings={"model": server.model} | settings) as test:
            info = await test.settle(await test.start("example", ADA))
            return info if info.open else await test.result(info.id)

    return to_rest


async def test_the_starters_pipelines_run(provider, content):
    answers = REPLIES | {"answer": {"text": "Here is how.", "next": "send", "sources": ["s1"]}}

    def answer(asked):
        shown = json.dumps(asked.schema) if asked.schema else asked.text
        reply = next(reply for reply in answers.values() if all(f'"{field}"' in shown for field in reply))
        return Say(output=reply | {"confidence": 0.9})

    provider.answer = answer
    async with content(None, {"model": provider.model}) as test:
        await test.memory.add_document(None, 'the "export" page', "Export your data under Settings.")
        post = await test.start("content", BRIEF | {"conversation": "User: Hello there."})
        assert (await test.result(post)).degraded == []
        ticket = await test.start("support", ADA | {"message": "How do I export?"})
        await test.decide((await test.review(ticket)).id, "edit", by="sam", output={"label": "question"})
        assert (await test.review(ticket)).output["sources"] == ['the "export" page#1']


async def test_thinking_goes_back_after_a_restart_and_a_days_wait(provider, serve, tmp_path):
    subject = agent(tools=[Tool(stock, approve=Review())], settings=provider.thinking)
    settings = {"model": provider.model, "home": tmp_path, "task_queue": f"thinking-{provider.name}"}
    async with serve(subject, settings=settings) as test:
        await test.advance(id := await test.start("example", ADA), timedelta(days=1))
    async with serve(subject, settings=settings) as test:
        await test.decide((await test.review(id)).id, "approve", by="sam")
        result = await test.result(id)
        assert not any(b"Let me look" in event.SerializeToString() for event in await history(test, id))
        await test.memory.forget("ada")
    assert (result.output, result.usage["requests"]) == (OK, 2)
    assert any(role == "assistant" and "Let me look." in text for role, text in provider.asked[1].turns)
    assert provider.name not in THINKS_ALOUD or provider.asked[1].signatures
    assert set(provider.asked[1].signatures) <= set(provider.issued)
    assert b"Let me look" not in (tmp_path / "batonpass.db").read_bytes()


@pytest.mark.parametrize(("main", "spare"), list(zip(THINKS_ALOUD, [*THINKS_ALOUD[1:], "openai"], strict=True)))
async def test_a_fallback_model_gets_none_of_anothers_parts(main, spare, stand_in, run):
    first = stand_in(main, lambda asked: Say(status=400, error="No.") if asked.results else looks_up(asked))
    second = stand_in(spare, lambda asked: Say(output=SURE) if len(asked.results) > 1 else Say(calls=[STOCK]))
    subject = agent(tools=[Tool(stock, effect="none")], settings=first.thinking | second.thinking)
    result = await run(subject, first, fallback_model=second.model)
    assert (first.refused, second.refused) == ([], [])
    assert not set(second.asked[-1].signatures) & set(first.issued)
    assert (result.output, result.degraded) == (OK, ["clerk"])


class Scores(BaseModel):
    scores: dict[str, int]


class Tree(BaseModel):
    name: str
    children: list["Tree"] = []


class Loose(BaseModel):
    anything: Any


Wide = create_model("Wide", **{f"field_{n}": (str | None, None) for n in range(17)})


@pytest.mark.parametrize("thinks", [False, True])
async def test_any_schema_is_carried_by_some_mode(provider, serve, thinks):
    outputs = {
        Scores: {"scores": {"tea": 3}},
        Tree: {"name": "a", "children": [{"name": "b", "children": []}]},
        Loose: {"anything": {"a": [1]}},
        Wide: dict.fromkeys(Wide.model_fields) | {"field_3": "x"},
    }
    replies, names = iter(outputs.values()), [kind.__name__ for kind in outputs]
    provider.answer = lambda _: Say(output=next(replies) | {"confidence": 1})
    options = {"settings": provider.thinking if thinks else {}}
    states = {
        kind.__name__: Agent("Go.", output=kind, then=then, **options)
        for kind, then in zip(outputs, [*names[1:], END], strict=True)
    }
    async with serve(pipeline(states), settings={"model": provider.model}) as test:
        await test.result(id := await test.start("example", ADA))
        made = [event.details["output"] async for event in test.events(id) if event.kind == "committed"]
    assert made == list(outputs.values())


class Invoice(BaseModel):
    number: str | None = None
    currency: str = Field("EUR", description="as printed")


async def test_every_field_is_asked_for_and_null_means_the_default(provider, run):
    provider.answer = lambda _: Say(output={"number": "7", "currency": None, "confidence": 1})
    assert (await run(agent(Invoice), provider)).output == {"number": "7", "currency": "EUR"}
    assert provider.asked[0].schema["required"] == ["number", "currency", "confidence"]
    assert ("as printed" in provider.asked[0].system) == (provider.name == "ollama")


async def test_an_older_gemini_gets_tools_without_a_response_format(stand_in, run):
    server = stand_in("google", looks_up)
    result = await run(agent(tools=[Tool(stock, effect="none")]), server, model="google:gemini-2.5-flash")
    assert (result.output, server.asked[0].mode, server.refused) == (OK, "tool", [])


async def test_after_its_last_call_an_agent_can_still_answer(provider, run):
    assert (await run(agent(tools=[Tool(stock, effect="none")], max_calls=1), provider)).output == OK
    last = provider.asked[-1]
    assert ("stock" in last.tools) == (provider.name != "ollama")
    assert provider.name == "bedrock" or "stock" not in last.allowed


async def test_a_tool_loop_is_cached_and_its_tokens_are_counted(provider, run):
    result = await run(agent(tools=[Tool(stock, effect="none")], settings=provider.thinking), provider)
    assert bool(provider.asked[0].cache_markers) == (provider.name in ("anthropic", "bedrock"))
    assert provider.name in ("groq", "ollama") or 0 < result.usage["cached_tokens"] < result.usage["input_tokens"]
    assert provider.name not in ("openai", "openai-chat", "google") or result.usage["reasoning_tokens"] > 0
    assert bool(result.usage["cost"]) != bool(result.usage.get("unpriced"))


@pytest.mark.parametrize("cache", [True, False])
async def test_a_chats_cache_also_ends_before_what_changes_between_messages(provider, cache):
    provider.answer = lambda _: Say(text="Yes.")
    turns = (
        Turn("user", "One."),
        Turn("assistant", "Yes."),
        Turn("user", "Passages.", passing=True),
        Turn("user", "Two."),
    )
    model = await Models(Settings(), None).get(provider.model)
    await model.ask(Request("clerk", "Help.", turns, None, settings={} if cache else {"cache": False}))
    await model.close()
    marked = [before.text for before, part in pairwise(provider.asked[0].parts) if part.kind == "marker"]
    assert ("One." in marked) == (cache and provider.name in ("anthropic", "bedrock"))


@pytest.mark.parametrize(
    ("say", "cause", "words"),
    [
        (Say(refusal="I cannot help with that."), "model_refused", "refused"),
        (Say(status=413, error="Too many bytes."), "request_too_large", "Too many bytes."),
        (
            Say(status=429, error="Request too large: Limit 30000, Requested 31538."),
            "request_too_large",
            "prompt_tokens",
        ),
        (Say(text="so on", endless=True), "reply_too_large", "16,000,000 bytes"),
        (Say(status=503, error="Busy."), "model_unavailable", "Busy."),
    ],
    ids=["refusal", "oversized", "over-a-minutes-limit", "endless", "unavailable"],
)
async def test_a_bad_reply_costs_one_request_and_has_its_own_cause(provider, run, say, cause, words):
    if say.refusal and provider.name in ("groq", "ollama"):
        cause, words = "invalid_output", "not JSON"  # They mark no refusal, so it is one more wrong answer.
    provider.answer = lambda _: say
    parked = await run(agent(attempts=1 if say.status == 503 else 3, reasks=2 * (cause != "invalid_output")), provider)
    assert (parked.cause, len(provider.asked)) == (cause, 1)
    assert words in parked.reason


async def test_a_refusal_has_the_providers_words_and_follows_the_fallback(stand_in, serve):
    main = stand_in("openai", lambda _: Say(refusal="I cannot help with that."))
    spare = stand_in("anthropic", lambda _: Say(output=SURE))
    async with serve(agent(), settings={"model": main.model, "fallback_model": spare.model}) as test:
        id = await test.start("example", ADA)
        assert (await test.result(id)).usage["requests"] == 2
        [said] = [event.details async for event in test.events(id) if event.kind == "falling_back"]
    assert "I cannot help with that." in said["message"]


async def test_responses_are_not_stored_and_commentary_is_no_answer(stand_in, run):
    server = stand_in("openai", lambda _: Say(text="Working on {it}.", output=SURE))
    assert (await run(agent(), server)).output == OK
    assert [asked.body["store"] for asked in server.asked] == [False]
    await run(agent(settings={"openai_store": True}), server)
    assert server.asked[-1].body["store"] is True


async def test_an_answer_without_usage_stands(stand_in, run):
    result = await run(agent(), stand_in("openai-chat", lambda _: Say(output=SURE, usage=False)))
    assert (result.output, result.usage["requests"], result.usage["unpriced"]) == (OK, 1, 1)


async def test_a_setting_prices_an_unknown_model(stand_in, run):
    server = stand_in("ollama", lambda _: Say(output=SURE))
    usage = (await run(agent(), server, prices={server.model: {"input": 1e6, "output": 2e6}})).usage
    assert usage["cost"] == usage["input_tokens"] + 2 * usage["output_tokens"] > 0


async def test_the_schema_of_citations_is_the_same_whatever_is_cited(stand_in, serve):
    server = stand_in("openai-chat", lambda _: Say(output=SURE | {"sources": ["s1"]}))
    cited = create_model("Cited", text=str, sources=list[str])
    subject = agent(cited, recall=Recall("input.text"), cites="sources")
    async with serve(subject, settings={"model": server.model}) as test:
        for name in ('"a"', "b"):
            await test.memory.add_document(None, name, f"Hello, {name}.")
            result = await test.result(await test.start("example", ADA | {"text": name}))
            assert result.output["sources"] == [f"{name}#1"]
    assert server.asked[0].schema == server.asked[1].schema


@pytest.mark.parametrize(
    ("name", "variable"),
    [
        ("openai:gpt-5", "OPENAI_API_KEY"),
        ("anthropic:claude-sonnet-4-5", "ANTHROPIC_API_KEY"),
        ("google:gemini-2.5-flash", "GOOGLE_API_KEY"),
        ("groq:openai/gpt-oss-120b", "GROQ_API_KEY"),
        ("ollama:qwen3", "OLLAMA_BASE_URL"),
    ],
)
async def test_a_missing_key_is_named_and_no_more(name, variable, monkeypatch):
    monkeypatch.delenv(variable, raising=False)
    with pytest.raises(SetupError) as raised:
        await Models(Settings()).get(name)
    assert str(raised.value) == f"Cannot use the model {name!r}. Set {variable}."


UNFIT = """
from temporalio import workflow
from batonpass import *

@workflow.defn(name="unfit")
class Unfit(Pipeline):
    machine = Machine(input=Message, budget=Budget(cost=1), states={
        "odd": Agent("Go.", output=Message, settings={"output_mode": "native"}, then=END),
    })

app = Application([Unfit])
"""


def test_check_tries_the_models_and_names_what_cannot_work(project, stand_in):
    def answer(asked):
        if asked.tools and not asked.results:
            return Say(calls=[("door_code", {"door": "front"})])
        return Say(text="4917") if "Repeat" in asked.text else Say(output={"code": "4917"})

    server = stand_in("groq", answer)
    project.environment |= server.environment
    checks = {check["name"]: check["ok"] for check in project.json("check", "--models")}
    assert all(checks[f"{what} on {server.model}"] for what in ("plain text", "structured output", "tool round trip"))
    (project.folder / "worker.py").write_text(UNFIT)
    server.answer = lambda _: Say(status=401, error="Wrong key.")
    printed = project.cli("check", "--models", check=False, BATONPASS_MODEL="groq:home-made").stdout
    assert "FAIL  state unfit.odd: groq:home-made: Native structured output is not supported" in printed
    assert "FAIL  budget of unfit: its `cost` cannot bind" in printed
    assert printed.count("Wrong key.") == 3


async def test_a_thread_in_which_two_agents_and_staff_speak_suits_every_provider(provider, serve):
    def answer(asked):
        is_second = "Check." in asked.system
        return Say(calls=[STOCK]) if is_second and asked.turns[-1][0] != "tool" else Say(text="Yes.")

    provider.answer, talk = answer, History(user=["input.text", "reply.text"], assistant=["first", "second"])
    states = {
        "first": Agent("Greet.", output=str, history=talk, then="second"),
        "second": Agent("Check.", output=str, history=talk, tools=[stock], settings=provider.thinking, then="reply"),
        "reply": Wait(Message, live=True, timeout=timedelta(days=1), on_timeout=END, then="first"),
    }
    async with serve(pipeline(states), settings={"model": provider.model}) as test:
        run = (await test.chat("example", ["Tea?"])).run
        await test.say(run, "Sam here.", by="sam")
        thread, calls = await test.chat("example", ["More tea?"], id=run)
    assert [message.author for message in thread] == ["tester", "first", "second", "sam", "tester", "first", "second"]
    assert [call.ok for call in calls] == [True, True]
