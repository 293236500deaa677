"""Agents in other frameworks: the real framework and its own loop, on a scripted model."""

import json
import os
import sys

import agents
import pydantic_ai
import pytest
from autogen_agentchat.agents import AssistantAgent
from autogen_core import FunctionCall
from autogen_core.model_context import BufferedChatCompletionContext
from autogen_core.models import ChatCompletionClient, CreateResult, RequestUsage, UserMessage
from langchain_core.language_models import FakeListChatModel
from langgraph.config import get_store
from langgraph.graph import START, MessagesState, StateGraph
from mcp import Client, StdioServerParameters
from openai import AsyncOpenAI
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

from batonpass import InputError, Memory, RefusedError, Settings
from batonpass.adapters.autogen import AutoGenMemory
from batonpass.adapters.langgraph import UserStore, namespace
from batonpass.adapters.mcp import mcp_server
from batonpass.adapters.openai_agents import UserFilter
from batonpass.adapters.pydantic_ai import UserCapability
from tests.support.model_server import ModelServer, Raw
from worker import app

USER, NOTE = "ada@a.example", {"key": "audience.who", "value": "nurses", "quote": "I write for nurses."}


@pytest.fixture
async def guest(tmp_path):
    """An agent that may read and write all but the budget, for a user with a tone and a budget."""
    async with Memory.open(Settings(home=tmp_path / "home")) as memory:
        await app.share_schema(memory.database)
        await memory.observe(USER, "style.tone", "wry")
        await memory.observe(USER, "account.budget", 48500)
        await memory.remember(USER, "We can spend 48500 on posts.")
        yield await memory.as_agent("guest", reads=["*"], writes=["*"])


def is_briefed(prompt):
    return "wry" in str(prompt) and "48500" not in str(prompt)


async def openai_agent(guest, server):
    known, client = UserFilter(guest, USER), AsyncOpenAI(base_url=server.environment["OPENAI_BASE_URL"], api_key="x")
    agent = agents.Agent("writer", model=agents.OpenAIChatCompletionsModel("main", client), tools=known.tools)
    return await agents.Runner.run(
        agent, "Write.", run_config=agents.RunConfig(call_model_input_filter=known, tracing_disabled=True)
    )


async def test_a_preference_learned_in_pydantic_ai_is_in_the_openai_agents_prompt(guest):
    prompts = []

    def learner(messages, info):
        prompts.append(info.instructions)
        calls = [
            ToolCallPart("note_preference", NOTE),
            ToolCallPart("note_preference", NOTE | {"key": "account.budget"}),
        ]
        prompts.extend(str(part.content) for part in messages[-1].parts if len(messages) > 1)
        return ModelResponse(calls if len(messages) == 1 else [TextPart("Noted.")])

    await pydantic_ai.Agent(FunctionModel(learner), capabilities=[UserCapability(guest, USER)]).run(NOTE["quote"])
    assert is_briefed(prompts[0])
    assert prompts[-2] == "Kept."
    assert "no grant" in prompts[-1]
    search = {"id": "1", "type": "function", "function": {"name": "search_memory", "arguments": '{"query": "spend"}'}}
    with ModelServer(lambda asked: Raw(text="Done.") if "posts" in asked.text else Raw(tool_calls=[search])) as server:
        assert (await openai_agent(guest, server)).final_output == "Done."
    assert is_briefed(server.asked[-1].text)
    assert 'audience.who: "nurses"' in server.asked[0].text


class Scripted(ChatCompletionClient):
    model_info = capabilities = {"function_calling": True, "vision": False, "json_output": False, "family": "unknown"}
    create_stream = close = actual_usage = total_usage = count_tokens = remaining_tokens = None

    def __init__(self, *replies):
        self.replies, self.prompts = iter(replies), []

    async def create(self, messages, **_):
        self.prompts.append(str(messages))
        return CreateResult(content=next(self.replies), finish_reason="stop", usage=RequestUsage(0, 0), cached=False)


async def test_autogen_reads_and_writes_the_user_model(guest):
    known, model = (
        AutoGenMemory(guest, USER),
        Scripted([FunctionCall("1", json.dumps(NOTE), "note_preference")], "Done."),
    )
    agent = AssistantAgent("writer", model, memory=[known], tools=known.tools)
    await agent.run(task="Hello.")
    await agent.run(task="Write.")
    assert is_briefed(model.prompts[0])
    assert model.prompts[1].count("wry") == 1
    assert 'audience.who: "nurses"' in model.prompts[1]
    assert (await known.query("spend")).results[0].content == "We can spend [withheld] on posts."


@pytest.mark.parametrize(("size", "kinds"), [(9, ["SystemMessage", "UserMessage"]), (1, ["UserMessage"])])
async def test_autogen_is_never_given_a_late_system_message(guest, size, kinds):
    context = BufferedChatCompletionContext(size, [UserMessage(content="Hello.", source="user")])
    await AutoGenMemory(guest, USER).update_context(context)
    messages = await context.get_messages()
    assert ([message.type for message in messages], "wry" in messages[0].content) == (kinds, True)


async def test_langgraph_reads_and_writes_the_user_model(guest):
    prompts = []

    def agent(state):
        store = get_store()
        store.put(namespace(USER), "audience.who", {"value": "nurses"})
        prompts.append(
            str(
                [
                    item.value
                    for kind in ("beliefs", "texts")
                    for item in store.search(namespace(USER, kind), query="spend")
                ]
            )
        )
        return {
            "messages": [FakeListChatModel(responses=["Done."]).invoke([("system", prompts[0]), *state["messages"]])]
        }

    graph = (
        StateGraph(MessagesState).add_node(agent).add_edge(START, "agent").compile(store=(store := UserStore(guest)))
    )
    assert graph.invoke({"messages": ["Write."]})["messages"][-1].content == "Done."
    assert is_briefed(prompts[0])
    assert "posts" in prompts[0]
    assert "nurses" in await store.briefing(USER)
    assert await store.aget(namespace(USER), "account.budget") is None
    with pytest.raises(RefusedError):
        await store.aput(namespace(USER), "account.budget", {"value": 1})
    with pytest.raises(InputError, match="as_agent"):
        UserStore(Memory(guest.settings, guest.database))


async def test_an_mcp_client_is_one_agent_with_its_grants(guest):
    arguments = ["-m", "batonpass", "mcp", "--agent", "content.writer", "--user", USER]
    environment = os.environ | {"BATONPASS_HOME": str(guest.settings.home)}
    async with Client(StdioServerParameters(command=sys.executable, args=arguments, env=environment)) as client:
        await client.call_tool("note_preference", NOTE)
        known = (await client.call_tool("get_preferences", {})).content[0].text
        assert is_briefed(known)
        assert "nurses" in known
        assert not any("user" in tool.input_schema["properties"] for tool in (await client.list_tools()).tools)


async def test_our_mcp_server_says_why_it_refuses_and_which_tools_only_read(guest):
    async with Client(mcp_server(guest)) as client:
        hints = {tool.name: tool.annotations.read_only_hint for tool in (await client.list_tools()).tools}
        assert hints == {"get_preferences": True, "search_memory": True, "note_preference": False}
        for tool, arguments, reason in [
            ("get_preferences", {"user": " "}, "user: must be a string that is not empty"),
            ("get_preferences", {"user": USER, "where": {"channel": "x" * 500}}, "In `where`, each name and value"),
            ("search_memory", {"user": "x" * 500, "query": "tone"}, "user: must be at most 200 characters"),
            ("note_preference", NOTE | {"user": ""}, "user: must be a string that is not empty"),
        ]:
            result = await client.call_tool(tool, arguments)
            assert (result.is_error, reason in result.content[0].text) == (True, True)
