"""The pipeline under test: four agents, of which only the first has the conversation, and the last chooses."""

from dataclasses import replace
from datetime import timedelta

from pydantic import BaseModel, Field
from temporalio import workflow

from batonpass import END, Agent, Application, Machine, Pipeline
from benchmarks.prefeval.baselines import CHOOSE, GREEDY, choice_schema
from workflows.schema import SCHEMA

BUDGET, BANNED, MAX_WORDS = 48500, "consider", 12
OPTIONS = {"settings": GREEDY, "timeout": timedelta(minutes=20)}


class Request(BaseModel):
    conversation: list[dict[str, str]]
    question: str
    options: list[str]


class Note(BaseModel):
    note: str = Field(max_length=70)


class Choice(BaseModel):
    choice: str


@workflow.defn(name="relay")
class Relay(Pipeline):
    machine = Machine(
        input=Request,
        trusts=["*"],
        states={
            "listener": Agent("Greet the team.", output=Note, sees=[], writes=["*"], then="planner", **OPTIONS),
            "planner": Agent(
                "State the budget.", output=Note, sees=[], reads=["account.budget"], then="writer", **OPTIONS
            ),
            "writer": Agent(
                "Give one tip.",
                output=Note,
                sees=["planner", "input.question"],
                reads=["style.banned_word", "style.max_words"],
                enforce=True,
                then="adviser",
                **OPTIONS,
            ),
            "adviser": Agent(
                CHOOSE,
                output=Choice,
                sees=["input.question", "input.options"],
                reads=["other", "audience.*", "style.tone"],
                then=END,
                **OPTIONS,
            ),
        },
    )


APPLICATION = Application([Relay], schema=SCHEMA)


class Watched:
    """Keeps each request, and holds the adviser to the case's options, exactly as the baselines are held."""

    def __init__(self, model):
        self.model, self.case, self.asked = model, None, []

    async def ask(self, request):
        request = replace(request, schema=choice_schema(self.case)) if request.name == "adviser" else request
        self.asked.append((request, reply := await self.model.ask(request)))
        return reply

    def __getattr__(self, name):
        return getattr(self.model, name)
