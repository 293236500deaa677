"""The providers' stand-ins, against plain Pydantic AI and the real SDKs."""

import json
from contextlib import ExitStack

import httpx
import pytest
from pydantic import create_model
from pydantic_ai import Agent, NativeOutput, ToolOutput
from pydantic_ai.direct import model_request, model_request_stream
from pydantic_ai.exceptions import ModelHTTPError
from pydantic_ai.messages import ModelRequest

from tests.support.providers import PROVIDERS, Say
from tests.support.providers.schemas import claude_faults, constrained, openai_faults

City = create_model("City", name=str)
HELLO = [ModelRequest.user_text_prompt("Hello there, whoever you are")]
SHORT = {"max_tokens": 4096}  # Without a limit, Pydantic AI streams from Claude even when not asked to.
SIGNING = ["openai", "anthropic", "google", "bedrock"]
each_provider = pytest.mark.parametrize("name", PROVIDERS)
each_way = pytest.mark.parametrize("streamed", [False, True], ids=["plain", "streamed"])


def country(user: str):
    return "Peru"


def look_then_answer(asked):
    if asked.results:
        return Say(output={"name": "Lima"})
    return Say(text="Looking.", calls=[("country", {"user": "Ann"}), ("country", {"user": "Bo"})])


@pytest.fixture
def start(monkeypatch):
    def started(name, answer=look_then_answer):
        server = stack.enter_context(PROVIDERS[name](answer))
        for variable, value in server.environment.items():
            monkeypatch.setenv(variable, value)
        return server

    with ExitStack() as stack:
        yield started


async def drain(_, events):
    async for _ in events:
        pass


async def round_trip(server, streamed=False, model=None, **settings):
    agent = Agent(model or server.model, output_type=ToolOutput(City), instructions="Be brief.", tools=[country])
    handler = drain if streamed else None
    settings |= server.thinking | SHORT
    return await agent.run("Which city?", model_settings=settings, event_stream_handler=handler)


async def ask(server, streamed):
    if not streamed:
        return await model_request(server.model, HELLO, model_settings=SHORT)
    async with model_request_stream(server.model, HELLO, model_settings=SHORT) as stream:
        await drain(None, stream)
        return stream.get()


def address(server):
    paths = {"google": "/v1beta/models/{}:generateContent", "bedrock": "/model/{}/converse"}
    provider, _, model = server.model.partition(":")
    return server.url + paths.get(provider, server.route).format(model)


def refusal_of(server, body, url=None):
    assert httpx.post(url or address(server), json=body, trust_env=False).status_code in (400, 404)
    return server.refused[-1]


def without(value, unwanted):
    if isinstance(value, list):
        return [without(item, unwanted) for item in value if not unwanted(item)]
    return {key: without(item, unwanted) for key, item in value.items()} if isinstance(value, dict) else value


@each_provider
@each_way
async def test_a_round_trip_with_thinking_and_tools_is_accepted(start, name, streamed):
    server = start(name)
    result = await round_trip(server, streamed, cache=True)
    first, second = server.asked
    assert (result.output.name, server.refused) == ("Lima", [])
    # Pydantic AI adds words of its own: to some system prompts, and on Groq the thoughts to the assistant's text.
    turns = [(role, text.splitlines()[-1]) for role, text in second.turns]
    assert turns == [("user", "Which city?"), ("assistant", "Looking."), ("tool", "Peru"), ("tool", "Peru")]
    assert "Be brief." in first.system
    assert (first.mode, first.may_call, first.thinking, first.streamed) == ("tool", True, True, streamed)
    assert second.signatures == (list(server.issued)[:1] if name in SIGNING else [])
    assert bool(result.usage.cache_read_tokens) == (name != "ollama")


@pytest.mark.parametrize("name", SIGNING)
async def test_a_lost_or_altered_thought_is_refused(start, name):
    server = start(name)
    await round_trip(server)
    body, [signature] = server.asked[1].body, server.asked[1].signatures
    middle = signature[4:].replace("+", "-").replace("/", "_") if name == "google" else signature[4:]
    assert refusal_of(server, json.loads(json.dumps(body).replace(middle, middle[::-1])))
    if name == "google":
        lost = json.loads(json.dumps(body).replace("thoughtSignature", "ignored"))
    else:
        lost = without(body, lambda item: middle in str(item) and "role" not in item)
    assert any(word in refusal_of(server, lost) for word in ("required 'reasoning'", "must start", "missing"))


@pytest.mark.parametrize("name", sorted(PROVIDERS.keys() - {"ollama"}))
async def test_calls_and_results_must_pair_up(start, name):
    server = start(name)
    await round_trip(server)
    body, (first, second) = server.asked[1].body, (call.id for call in server.asked[1].of("call"))
    assert "unique" in refusal_of(server, json.loads(json.dumps(body).replace(second, first)))
    assert "No tool call" in refusal_of(server, json.loads(json.dumps(body).replace(second, "other", 1)))
    unanswered = without(body, lambda item: "Peru" in str(item) and second in str(item) and first not in str(item))
    assert "No tool result" in refusal_of(server, unanswered)


@pytest.mark.parametrize(
    ("name", "change", "reason"),
    [
        ("anthropic", {"system": "Be long."}, "bound to a different conversation"),
        ("anthropic", {"system": [{"type": "text", "text": ""}]}, "non-empty"),
        ("anthropic", {"system": [{"type": "text", "text": "a", "cache_control": {"type": "ephemeral"}}] * 5}, "of 4"),
        ("anthropic", {"tool_choice": {"type": "any"}}, "not supported"),
        ("bedrock", {"toolConfig": {}}, "toolConfig"),
        ("bedrock", {"toolConfig": {"toolChoice": {"none": {}}}}, "toolChoice"),
        ("groq", {"response_format": {"type": "json_object"}}, "cannot be combined"),
        ("openai", {"store": False, "input": [{"type": "reasoning", "id": "rs_1"}]}, "not persisted"),
    ],
)
async def test_a_providers_own_rule(start, name, change, reason):
    server = start(name)
    await round_trip(server)
    assert reason in refusal_of(server, server.asked[1].body | change)


@pytest.mark.filterwarnings("ignore:Model .* is deprecated")
async def test_gemini_2_takes_tools_but_not_with_json(start):
    server = start("google")
    await round_trip(server, model="google:gemini-2.5-flash")
    body = server.asked[0].body | {"generationConfig": {"responseMimeType": "application/json"}}
    assert "unsupported" in refusal_of(server, body, f"{server.url}/v1beta/models/gemini-2.5-flash:generateContent")


async def test_ollama_does_not_call_under_a_format(start):
    server = start("ollama", lambda _: Say(calls=[("country", {"user": "Ann"})], output={"name": "Oslo"}))
    result = await Agent(server.model, output_type=NativeOutput(City), tools=[country]).run("Which city?")
    assert (result.output.name, len(server.asked)) == ("Oslo", 1)


@each_provider
async def test_native_output_is_read(start, name):
    server = start(name, lambda _: Say(output={"name": "Lima"}))
    assert (await Agent(server.model, output_type=NativeOutput(City)).run("Which city?")).output.name == "Lima"
    assert (server.asked[0].mode, list(server.asked[0].schema["properties"])) == ("native", ["name"])


@each_provider
@each_way
async def test_replies_that_end_badly(start, name, streamed):
    server = start(name, lambda _: Say(text="One two.", truncated=True))
    response = await ask(server, streamed)
    assert (response.text, response.finish_reason) == ("One ", "length")
    server.answer = lambda _: Say(refusal="I will not.")
    assert (await ask(server, streamed)).finish_reason == ("stop" if name in ("groq", "ollama") else "content_filter")
    server.answer = lambda _: Say(status=403, error="Not for you.")
    with pytest.raises(ModelHTTPError, match="Not for you"):
        await ask(server, streamed)


@each_provider
@each_way
async def test_an_endless_reply_goes_on(start, name, streamed):
    server = start(name, lambda _: Say(text="Hello."))
    await ask(server, streamed)
    server.answer, url = lambda _: Say(endless=True), address(server)
    if streamed:
        url = url.replace(":generate", ":streamGenerate").replace("converse", "converse-stream")
    with httpx.stream("POST", url, json=server.asked[0].body, trust_env=False) as response:
        assert any(response.num_bytes_downloaded > 1_000_000 for _ in response.iter_raw())


def closed(**properties):
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


NULLABLE = {"anyOf": [{"type": "string"}, {"type": "null"}]}


@pytest.mark.parametrize(
    ("schema", "openai_refuses", "claude_refuses"),
    [
        (closed(a=NULLABLE), False, False),
        (closed(a={"type": "object"}), True, True),
        (closed(a={}), True, True),
        (closed(a=NULLABLE) | {"required": []}, True, False),
        (closed(a={"enum": ['say "hi"']}), True, False),
        (closed(a={"type": "array", "items": {"$ref": "#"}}), False, True),
        (closed(**{f"a{n}": NULLABLE for n in range(17)}), False, True),
        (closed(**{f"a{n}": {"type": "string"} for n in range(25)}) | {"required": []}, True, True),
    ],
)
def test_strict_schemas(schema, openai_refuses, claude_refuses):
    assert (any(openai_faults(schema)), any(claude_faults([schema]))) == (openai_refuses, claude_refuses)


def test_decoding_drops_unknown_keys_and_adds_nulls():
    schema = closed(scores={"anyOf": [{"$ref": "#/$defs/Scores"}, {"type": "null"}]}, note=NULLABLE)
    schema["$defs"] = {"Scores": closed()}
    assert constrained({"scores": {"a": 1}, "other": 2}, schema, schema) == {"scores": {}, "note": None}
