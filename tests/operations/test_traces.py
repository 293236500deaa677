"""What a worker exports over OTLP, and what its metrics add up to."""

import json
from collections import Counter

import pytest
from opentelemetry import trace
from opentelemetry.util._once import Once
from temporalio import activity

from batonpass import END, Agent, Application, File, Key, Parallel, Review, Task, Tool
from batonpass.insight import usage
from batonpass.memory.beliefs.masking import Mask
from batonpass.models.base import CallError, Reply, Request
from batonpass.models.hosted.model import HostedModel
from batonpass.runtime.activities import tracing
from batonpass.telemetry import metrics
from batonpass.testing import ScriptedModel, ToolCall
from tests.support.chats import Clerk, Shop
from tests.support.mcp_servers import agent, awkward, calling
from tests.support.operating import reset
from tests.support.pipelines import ADA, OK, Answer, Ask, outcome, pipeline
from tests.support.providers import PROVIDERS, Say
from tests.support.stand_in import until
from tests.support.traces import Collector, tree

CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"


@pytest.fixture
def collector(monkeypatch):
    """A process can set its provider only once, so each test has that undone."""
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", None)
    monkeypatch.setattr(trace, "_TRACER_PROVIDER_SET_ONCE", Once())
    with Collector() as collector:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url)
        monkeypatch.setenv("OTEL_SERVICE_NAME", "tests")
        yield collector
        trace.get_tracer_provider().shutdown()


async def answered(test, run, count):
    async def has_them():
        return sum(message.role == "assistant" for message in await test.messages(run)) >= count

    await until(has_them)
    return await test.settle(run)


async def test_each_turn_of_a_chat_is_a_whole_trace_while_it_is_open_on_any_worker(deployment, collector):
    application, model = Shop().application(), Clerk().model
    deployment.settings["history_events"] = 20  # So that it continues as new in the middle of turns.
    async with deployment.worker(application, model) as test:
        await answered(test, run := await test.start("example", ADA | {"text": "refund 500"}), 1)
    async with deployment.worker(application, model) as test:
        await test.decide((await test.review(run)).id, "approve", by="sam")
        key = (await answered(test, run, 2)).key
    assert tree(collector.spans) == [
        "invoke_workflow example (review)",
        "  invoke_agent front",
        "    chat scripted",
        "  invoke_agent billing",
        "    chat scripted",
        "    chat scripted",
        "invoke_workflow example (waiting)",
        "  execute_tool refund",
        "  invoke_agent billing",
        "    chat scripted",
    ]
    names = "user.id", "session.id", "gen_ai.conversation.id"
    assert {tuple(map(span.attributes.get, names)) for span in collector.spans} == {("ada", key, key)}
    by_id = {span.id: span for span in collector.spans}
    inner = [(span, by_id[span.parent]) for span in collector.spans if span.parent]
    assert all(outer.start <= span.start and span.end <= outer.end for span, outer in inner)


@activity.defn
async def look_up(order: str) -> str:
    """Finds an order."""
    return f"{order} is within the budget of 48500."


def family():
    writer = Agent("Write.", output=Answer, tools=[Tool(look_up, effect="none")], then=END)
    child = pipeline({"writer": writer}, name="child")
    each = Parallel({"post": Task(child, args=item_as_input)}, each="input.items", limit=1, then="editor")
    return Application([pipeline({"each": each, "editor": Agent("Edit.", output=Answer, then=END)}), child])


def item_as_input(item: str) -> Ask:
    return Ask(text=item)


def counted():
    totals = Counter()
    for sample in (sample for metric in metrics.WORK.collect() for sample in metric.samples):
        if sample.name.endswith(("_total", "_sum")):
            totals[sample.labels.get("direction") or sample.name] += sample.value
    return totals


def spent(spans, name):
    return sum(span.attributes.get(f"gen_ai.usage.{name}", 0) for span in spans)


async def test_children_and_retries_are_in_their_parents_trace_and_count_once(serve, collector):
    answer = Reply(json.dumps(OK | {"confidence": 1}), input_tokens=100, output_tokens=10, cost=0.5, cached_tokens=80)
    writer = [CallError("model_unavailable", "Down.", transient=True), ToolCall("look_up", {"order": "A1"}), answer]
    before = counted()
    async with serve(family(), ScriptedModel(writer=writer, editor=answer)) as test:
        await test.result(await test.start("example", ADA | {"items": ["a", "b"]}))
        total = (await test.database.read(usage.report, "pipeline")).total.usage
    assert tree(spans := collector.spans) == [
        "invoke_workflow example (done)",
        "  invoke_workflow child (done)",
        "    invoke_agent writer",
        "      chat scripted (model_unavailable)",
        "      chat scripted",
        "      execute_tool look_up",
        "      chat scripted",
        "  invoke_workflow child (done)",
        "    invoke_agent writer",
        "      chat scripted",
        "  invoke_agent editor",
        "    chat scripted",
    ]
    assert len({span.attributes["session.id"] for span in spans}) == 1
    added = counted() - before
    expected = total.input_tokens, total.output_tokens, 1.5
    assert (added["input"], added["output"], added["batonpass_cost_dollars_total"]) == pytest.approx(expected)
    assert (spent(spans, "input_tokens"), spent(spans, "output_tokens"), spent(spans, "cost")) == expected
    assert added["batonpass_state_seconds_sum"] == pytest.approx(total.seconds)
    assert spent(spans, "cache_read.input_tokens") == 240


async def test_a_stopped_reply_counts_in_metrics_and_traces_as_in_usage(serve, collector):
    clerk, before = Clerk(), counted()
    async with serve(Shop().application(), clerk.model) as test:
        run = await test.start("example", ADA | {"text": "slowly"})
        await clerk.is_writing.wait()
        await test.send(run, {"text": "hello"})
        await until(lambda: len(clerk.model.requests) == 2)
        await clerk.was_cancelled.wait()
        await test.settle(run)
        await test.cancel(run)
        await until(lambda: _has_ended(test, run))
        total = (await test.database.read(usage.report, "pipeline")).total.usage
    assert (counted() - before)["input"] == spent(collector.spans, "input_tokens") == total.input_tokens
    assert tree(collector.spans)[-1] == "invoke_workflow example (cancelled)"


async def _has_ended(test, run):
    return (await test.settle(run)).status == "cancelled"


async def test_a_park_a_retry_and_a_reset_are_traces_of_their_own(serve, collector):
    model = ScriptedModel(agent=[CallError("key_refused", "The key of zanzibar is wrong.", transient=False), OK])
    async with serve(pipeline({"agent": Agent("Go.", output=Answer, review=Review(), then=END)}), model) as test:
        await test.settle(run := await test.start("example", ADA))
        await test.retry(run)
        await test.decide((await test.review(run)).id, "approve", by="sam")
        await test.result(run)
        again = await reset(test, run, 0)
        await until(lambda: len(model.requests) == 3)
        await test.decide((await test.review(run)).id, "approve", by="sam")
        await outcome(again)
    lines = tree(collector.spans)
    assert lines[:3] == [
        "invoke_workflow example (key_refused)",
        "  invoke_agent agent (key_refused)",
        "    chat scripted (key_refused)",
    ]
    assert [line.split()[-1] for line in lines[3:] if line.startswith("invoke")] == ["(review)", "(done)"] * 2
    assert not any(b"zanzibar" in call.content for call in collector.calls)


@pytest.mark.parametrize("sampler", ["parentbased_traceidratio", "traceidratio"])
async def test_a_sampler_keeps_or_drops_whole_traces(serve, collector, monkeypatch, sampler):
    monkeypatch.setenv("OTEL_TRACES_SAMPLER", sampler)
    monkeypatch.setenv("OTEL_TRACES_SAMPLER_ARG", "0.5")
    async with serve(pipeline({"agent": Agent("Go.", output=Answer, then=END)}), ScriptedModel(agent=OK)) as test:
        for run in [await test.start("example", ADA) for _ in range(24)]:
            await test.result(run)
    kept = Counter(span.trace for span in collector.spans)
    assert (0 < len(kept) < 24, set(kept.values()), len(tree(collector.spans))) == (True, {3}, 3 * len(kept))


@pytest.mark.parametrize("setting", ["", "NO_CONTENT", "SPAN_ONLY", "true"])
async def test_content_is_exported_only_if_asked_for_and_then_masked(serve, collector, monkeypatch, setting):
    monkeypatch.setenv(CAPTURE, setting)
    reader = Agent(
        "Go.", output=Answer, reads=["budget"], sees=["input"], tools=[Tool(look_up, effect="none")], then=END
    )
    application = Application([pipeline({"agent": reader})], schema={"budget": Key(int, "the budget", sensitive=True)})
    model = ScriptedModel(agent=[ToolCall("look_up", {"order": "zanzibar"}), {"text": "You have 48500."}])
    async with serve(application, model) as test:
        await test.memory.observe("ada", "budget", 48500)
        await test.result(await test.start("example", ADA))
    assert "48500" in model.requests[0].text
    content = {name: value for span in collector.spans for name, value in span.attributes.items()}
    names = ["system_instructions", "input.messages", "output.messages", "tool.call.arguments", "tool.call.result"]
    is_on = setting in ("SPAN_ONLY", "true")
    assert [f"gen_ai.{name}" in content for name in names] == [is_on] * 5
    exported = json.dumps([span.attributes for span in collector.spans])
    assert ("zanzibar" in exported, " 48500" in exported) == (is_on, False)


async def test_an_mcp_servers_words_stay_out_of_traces(serve, collector):
    async with serve(agent(awkward()), calling(("fail", {}))) as test:
        await test.result(await test.start("example", ADA))
    assert "    execute_tool fail (task_failed)" in tree(collector.spans)
    assert not any(b"rebuilding" in call.content for call in collector.calls)


def test_providers_have_the_conventions_names():
    names = {"google": "gcp.gemini", "google-cloud": "gcp.vertex_ai", "bedrock": "aws.bedrock", "groq": "groq"}
    names |= {"azure": "azure.ai.openai", "openai-chat": "openai", "gateway/anthropic": "anthropic", "xai": "x_ai"}
    for ours, theirs in names.items():
        about = tracing.of_request(f"{ours}:a:b", Request("agent", "", (), None))
        assert (about["gen_ai.provider.name"], about["gen_ai.request.model"]) == (theirs, "a:b")


@pytest.mark.parametrize("sampler", ["parentbased_always_on", "always_on"])
async def test_a_providers_sdk_adds_no_span_that_would_count_its_tokens_again(serve, collector, monkeypatch, sampler):
    with PROVIDERS["anthropic"](lambda _: Say(text="Hello.")) as provider:
        for name, value in (provider.environment | {"OTEL_TRACES_SAMPLER": sampler}).items():
            monkeypatch.setenv(name, value)
        greeting = pipeline({"agent": Agent("Go.", output=str, then=END)})
        async with serve(greeting, HostedModel(provider.model)) as test:
            result = await test.result(await test.start("example", ADA))
    assert len(tree(collector.spans)) == 3
    assert spent(collector.spans, "input_tokens") == result.usage["input_tokens"]


def test_a_files_content_is_never_exported():
    result = {"files": [File.of("budget.txt", b"48500").model_dump()]}
    [shown] = tracing.call_content("result", result, Mask()).values()
    assert ("budget.txt" in shown, "base64" in shown) == (True, False)
