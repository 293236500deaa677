"""Pydantic AI on Temporal, through its durability capability and plugins."""

from contextlib import asynccontextmanager

from pydantic_ai import Agent
from pydantic_ai.durable_exec.temporal import AgentPlugin, PydanticAIPlugin, TemporalDurability
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel
from temporalio import workflow
from temporalio.client import Client

from benchmarks.speed import customer
from benchmarks.speed.bare import Listening, on_temporal


async def instant(_messages, _info):
    return ModelResponse([TextPart("ok")])


AGENTS = [
    Agent(FunctionModel(instant), name=f"a{n}", instructions="Go.", capabilities=[TemporalDurability()])
    for n in range(4)
]


@workflow.defn
class Agents:
    @workflow.run
    async def run(self, text: str) -> str:
        for agent in AGENTS:
            text = (await agent.run(text)).output
        return text


async def helpful(messages, _info):
    parts = [part for message in messages for part in message.parts]
    has_results = parts[-1].part_kind == "tool-return"
    customer.model_asked(next(part.content for part in parts[::-1] if part.part_kind == "user-prompt"), has_results)
    calls = [ToolCallPart("find_order", {"number": number}) for number in customer.ORDERS]
    return ModelResponse([TextPart(customer.ANSWER)] if has_results else calls)


HELPER = Agent(
    FunctionModel(helpful),
    name="helper",
    instructions=customer.POLICY,
    tools=[customer.find_order],
    capabilities=[TemporalDurability()],
)


@workflow.defn
class Conversation(Listening):
    @workflow.run
    async def run(self, text: str) -> None:
        self.inbox.put_nowait(text)
        history = []
        for _ in range(customer.MESSAGES):
            history = (await HELPER.run(await self.inbox.get(), message_history=history)).all_messages()


@asynccontextmanager
async def serving(temporal, job, agents):
    client = await Client.connect(temporal.service_client.config.target_host, plugins=[PydanticAIPlugin()])
    async with on_temporal(client, job, plugins=[AgentPlugin(agent) for agent in agents]) as run:
        yield run


def engine(temporal, _folder):
    return serving(temporal, Agents, AGENTS)


def conversation(temporal, _folder):
    return serving(temporal, Conversation, [HELPER])
