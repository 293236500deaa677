"""Research in two rounds: a planner, child pipelines side by side, and a report with citations."""

from typing import Literal

from pydantic import BaseModel, Field
from temporalio import workflow

from batonpass import (
    END,
    SEARCH_MEMORY,
    Agent,
    Budget,
    Loop,
    Machine,
    Parallel,
    Pipeline,
    Recall,
    Review,
    Route,
    Task,
)


class Topic(BaseModel):
    topic: str


class Question(BaseModel):
    question: str


class Questions(BaseModel):
    questions: list[Question] = Field(min_length=1, max_length=5)


class Finding(BaseModel):
    text: str
    sources: list[str] = []


class Verdict(BaseModel):
    verdict: Literal["enough", "gaps"]
    gaps: list[str] = []


@workflow.defn(name="inquiry")
class Inquiry(Pipeline):
    """Answer one question from the team's documents."""

    machine = Machine(
        input=Question,
        states={
            "reader": Agent(
                "Answer the question from the passages. Use recall to look further.",
                output=Finding,
                recall=Recall("input.question"),
                tools=[SEARCH_MEMORY],
                cites="sources",
                review=Review(below=0.5),
                then=END,
            )
        },
    )


@workflow.defn(name="research")
class Research(Pipeline):
    machine = Machine(
        input=Topic,
        budget=Budget(tokens=500_000),
        states={
            "planner": Agent(
                "Ask the questions that this topic needs, and that the findings so far leave open.",
                output=Questions,
                sees=["input", "findings[*]", "critic.gaps?"],
                then="findings",
            ),
            "findings": Parallel(
                {"inquiry": Task(Inquiry, sees=["item"])}, each="planner.questions", then="critic"
            ),
            "critic": Agent(
                "Are these findings enough for a report on the topic?",
                output=Verdict,
                sees=["input", "findings[*]"],
                then=Route(
                    "verdict", enough="report", gaps=Loop("planner", times=1, otherwise="report")
                ),
            ),
            "report": Agent(
                "Write a short report from the findings, and cite the passages that bear them out.",
                output=Finding,
                sees=["input", "findings[*]"],
                recall=Recall("findings[*]", passages=10),
                cites="sources",
                then=END,
            ),
        },
    )
