"""Pydantic AI on Temporal, through its durability capability and plugins."""

from contextlib import asynccontextmanager

from pydantic_ai import Agent
from pydantic_ai.durable_exec.temporal import AgentPlugin, PydanticAIPlugin, TemporalDurability
from pydantic_ai.messages import ModelResponse, TextPart
from pydantic_ai.models.function import FunctionModel
from temporalio import workflow
from temporalio.client import Client

from benchmarks.speed.bare import on_temporal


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


@asynccontextmanager
async def engine(temporal, _folder):
    client = await Client.connect(temporal.service_client.config.target_host, plugins=[PydanticAIPlugin()])
    async with on_temporal(client, Agents, plugins=[AgentPlugin(agent) for agent in AGENTS]) as run:
        yield run
