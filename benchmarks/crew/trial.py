"""A real crew on a scripted model. It must be briefed, and what it saves must be found."""

import asyncio

from crewai import Agent, BaseLLM, Crew, Task

from batonpass import Memory
from batonpass.adapters.crewai import crew_memory
from worker import app

PROMPTS = []


class Scripted(BaseLLM):
    def call(self, messages, *_, **__):
        if "Write a post" in str(messages) and "Writer" in str(messages):
            PROMPTS.append(str(messages))
        return "Final Answer: Done."

    def supports_function_calling(self):
        return False


async def main(user="ada@a.example"):
    async with Memory.open() as memory:
        await app.share_schema(memory.database)
        await memory.observe(user, "style.tone", "wry")
        await memory.observe(user, "account.budget", 48500)
        await memory.remember(user, "We can spend 48500 on posts.")
        model = Scripted(model="scripted")
        shared = crew_memory(await memory.as_agent("crew", reads=["*"]), user, model)
        writer = Agent(role="Writer", goal="Write.", backstory="You write.", llm=model)
        task = Task(description="Write a post on what to spend.", expected_output="A post.", agent=writer)
        await asyncio.to_thread(Crew(agents=[writer], tasks=[task], memory=shared).kickoff)
        await asyncio.to_thread(shared.remember, "They like owls.", scope="/", categories=[], importance=0.5)
        assert (await memory.search(user, "owls"))[0].text == "They like owls."
    prompt = "".join(PROMPTS)
    assert "wry" in prompt
    assert "48500" not in prompt
    assert "[withheld] on posts" in prompt
    print("The crew was briefed, the budget was withheld, and what it saved was found.")


if __name__ == "__main__":
    asyncio.run(main())
