"""A real crew on a scripted model. It prints the agent's prompt."""

import asyncio
import sys

from crewai import Agent, BaseLLM, Crew, Task

from batonpass import Memory
from batonpass.adapters.crewai import crew_memory


class Scripted(BaseLLM):
    def call(self, messages, *_, **__):
        if "Write a post" in str(messages) and "Writer" in str(messages):
            print(messages)
        return "Final Answer: Done."

    def supports_function_calling(self):
        return False


async def main(user):
    async with Memory.open() as memory:
        model = Scripted(model="scripted")
        shared = crew_memory(await memory.as_agent("crew", reads=["*"]), user, model)
        writer = Agent(role="Writer", goal="Write.", backstory="You write.", llm=model)
        task = Task(description="Write a post on what to spend.", expected_output="A post.", agent=writer)
        await asyncio.to_thread(Crew(agents=[writer], tasks=[task], memory=shared).kickoff)
        await asyncio.to_thread(shared.remember, "They like owls.", scope="/", categories=[], importance=0.5)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
