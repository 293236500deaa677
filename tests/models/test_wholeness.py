"""Half a reply is no reply, and neither is one to half a prompt."""

from dataclasses import replace

import pytest

from batonpass import END, Agent
from batonpass.models.base import CallError, Request, ToolSpec, Turn
from batonpass.models.hosted.model import HostedModel
from tests.support.pipelines import ADA, pipeline
from tests.support.providers import Say

WHOLE = "You may return it unless it was made to order for you."
PLAIN = Request("clerk", "Help.", (Turn("user", "May I return it?"),), None)
STREAMED = replace(PLAIN, on_text=lambda _: None)
TOOLS = (ToolSpec("refund", "Refund.", {"type": "object", "properties": {"order": {"type": "string"}}}),)


async def test_a_stream_that_closes_without_its_ending_is_a_passing_failure(provider):
    model = HostedModel(provider.model)
    provider.answer = lambda _: Say(text=WHOLE)
    assert (await model.ask(STREAMED)).text == WHOLE
    provider.answer = lambda _: Say(text=WHOLE, breaks_at="You may")
    with pytest.raises(CallError, match="broke off") as raised:
        await model.ask(STREAMED)
    assert raised.value.transient


async def test_calls_from_a_stream_that_broke_off_are_not_made(provider):
    provider.answer = lambda _: Say(
        calls=[("refund", {"order": "A1"}), ("refund", {"order": "B2"})], breaks_at="refund"
    )
    with pytest.raises(CallError, match="broke off"):
        await HostedModel(provider.model).ask(replace(STREAMED, tools=TOOLS))


async def test_claude_is_streamed_from_even_when_nobody_follows(stand_in):
    server = stand_in("anthropic", lambda _: Say(text=WHOLE, breaks_at="You may"))
    with pytest.raises(CallError) as raised:
        await HostedModel(server.model).ask(PLAIN)
    assert (server.asked[0].streamed, raised.value.transient) == (True, True)


@pytest.mark.parametrize("name", ["ollama", "openai-chat"])
@pytest.mark.parametrize("sent", [PLAIN, STREAMED], ids=["plain", "streamed"])
async def test_a_whole_reply_needs_no_finish_reason(stand_in, name, sent):
    server = stand_in(name, lambda _: Say(text=WHOLE, finish_reason=None))
    assert (await HostedModel(server.model).ask(sent)).text == WHOLE


async def test_a_gateway_that_ends_a_reply_with_an_error_has_not_answered(stand_in):
    server = stand_in("openai-chat", lambda _: Say(text="You may return it unless", finish_reason="error"))
    with pytest.raises(CallError, match="broke off"):
        await HostedModel(server.model).ask(STREAMED)


async def test_the_agent_is_asked_again_and_only_the_whole_reply_is_committed(stand_in, serve):
    replies = iter([Say(text=WHOLE, breaks_at="You may"), Say(text=WHOLE)])
    server = stand_in("openai-chat", lambda _: next(replies))
    subject = pipeline({"clerk": Agent("Help.", output=str, stream=True, then=END)})
    async with serve(subject, settings={"model": server.model}) as test:
        assert (await test.result(await test.start("example", ADA))).output == WHOLE


def of_about(tokens):
    return replace(PLAIN, turns=(Turn("user", "The terms hold. " * (tokens // 4)),))


@pytest.mark.parametrize(("keeps", "tokens"), [(2050, 4200), (4096, 4200), (4096, 40_000), (5000, 6000)])
async def test_a_prompt_that_ollama_cut_fails_and_names_the_setting(stand_in, keeps, tokens):
    server = stand_in("ollama")
    server.keeps = keeps
    with pytest.raises(CallError, match=f"read only {keeps:,} tokens.*OLLAMA_CONTEXT_LENGTH") as raised:
        await HostedModel(server.model).ask(of_about(tokens))
    assert (raised.value.cause, raised.value.transient) == ("context_too_small", False)


async def test_ollama_is_noticed_under_another_prefix(stand_in, monkeypatch):
    server = stand_in("ollama")
    monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
    monkeypatch.setenv("OPENAI_API_KEY", "none")
    with pytest.raises(CallError, match="OLLAMA_CONTEXT_LENGTH"):
        await HostedModel("openai-chat:qwen3").ask(of_about(9000))


async def test_a_whole_prompt_passes_even_with_the_count_of_a_cut_one(stand_in):
    model = HostedModel(stand_in("ollama").model)
    counts = [(await model.ask(of_about(tokens))).input_tokens for tokens in (*range(2032, 2048, 4), 4000)]
    assert any(2047 <= count <= 2051 for count in counts)
