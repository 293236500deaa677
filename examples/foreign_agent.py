"""A Pydantic AI agent as a state of a pipeline. Any framework fits the same way: a Task that runs it."""

from dataclasses import dataclass
from datetime import timedelta

import pydantic_ai
from pydantic import BaseModel
from pydantic_ai.models import Model
from temporalio import workflow

from batonpass import END, Machine, Memory, Pipeline, Review, Task, current_step
from batonpass.adapters.pydantic_ai import UserCapability


class Topic(BaseModel):
    topic: str


@dataclass(frozen=True)
class Poet:
    memory: Memory
    model: Model | str

    async def write(self, topic: str) -> str:
        memory = await self.memory.as_agent("poet", reads=["style.*", "other"])
        agent = pydantic_ai.Agent(self.model, capabilities=[UserCapability(memory, current_step().user)])
        return (await agent.run(f"Write four lines about {topic}.")).output


@workflow.defn(name="poem")
class Poem(Pipeline):
    machine = Machine(
        input=Topic,
        states={
            "poet": Task(
                Poet.write, sees=["input.topic"], effect="none", timeout=timedelta(minutes=5), review=Review(), then=END
            )
        },
    )
