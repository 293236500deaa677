"""From a brief to a published post, by a researcher, a strategist, a writer and a reviewer."""

from datetime import timedelta
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field
from temporalio import workflow

from activities.episodes import Episodes
from activities.knowledge import Knowledge
from activities.publishing import Draft, Publisher
from batonpass import END, Agent, Loop, Machine, Message, Pipeline, Review, Route, Task, Wait

INTERVIEW = (
    "You are a researcher. "
    "Ask the user up to three short questions whose answers would most improve the post."
)
RESEARCH = (
    "You are a researcher. List the most useful facts for a blog post on the brief. "
    "Use `sources` if they are relevant. `history` is what this user has published already."
)
PLAN = (
    "You are a content strategist. Choose one angle for a blog post on the brief, and outline it."
)
WRITE = (
    "You are a writer. Write a short blog post in full paragraphs, following the strategist's "
    "plan. If there is a reviewer's note, revise your draft to meet it."
)
EDIT = (
    "You are an editor. Accept the draft if it is clear and answers the brief. "
    "Otherwise ask for a revision."
)
PREFERENCES = ["style.*", "audience.*", "process.*", "other"]  # Keys of the user model.

Line = Annotated[str, Field(min_length=1)]


class Brief(BaseModel):
    brief: str = Field(pattern=r"\S", description="what the post is about")
    conversation: str | list[dict[str, Any]] | None = Field(
        None, description="the chat about it; agents get what is learned from it"
    )
    interview: bool = Field(False, description="ask the user up to three questions first")
    review: bool = Field(
        False, description="show the draft to a person, however sure the writer is"
    )


class Questions(BaseModel):
    questions: list[Line] = Field(min_length=1, max_length=3)


class Research(BaseModel):
    findings: list[Line] = Field(min_length=1, max_length=5, description="facts, one sentence each")
    sources: list[str] = []


class Plan(BaseModel):
    angle: Line = Field(description="the post's main idea, in one sentence")
    outline: list[Line] = Field(
        min_length=1, max_length=5, description="the points to make, in order"
    )


class Verdict(BaseModel):
    notes: str = Field(description="one or two sentences on what, if anything, must change")
    verdict: Literal["accept", "revise"]


def opening(input: Brief) -> Literal["interviewer", "researcher"]:
    """The first agent to work."""
    if input.interview:
        return "interviewer"
    return "researcher"


def requested(input: Brief) -> str | None:
    """Why a person should see the draft, if they should."""
    if input.review:
        return "The request asked for a review."
    return None


def unaccepted(reviewer: Verdict) -> str | None:
    """Why a person should approve publishing, if they should."""
    if reviewer.verdict == "revise":
        return f"The reviewer still wants changes: {reviewer.notes}"
    return None


@workflow.defn(name="content")
class Content(Pipeline):
    machine = Machine(
        input=Brief,
        result="publish",
        trusts=["*"],  # The user is our client, so what they ask for may become a rule.
        states={
            "sources": Task(
                Knowledge.search,
                sees=["input.brief"],
                effect="none",
                on_failure="skip",
                then="history",
            ),
            "history": Task(Episodes.look_back, effect="none", then=Route(opening)),
            "interviewer": Agent(
                INTERVIEW,
                output=Questions,
                sees=["input.brief"],
                reads=PREFERENCES,
                on_failure="researcher",
                then="answers",
            ),
            "answers": Wait(
                Message,
                sees=["interviewer"],
                timeout=timedelta(days=2),
                on_timeout="researcher",
                then="researcher",
            ),
            "researcher": Agent(
                RESEARCH,
                output=Research,
                sees=["history", "sources?", "interviewer?", "answers?", "input.brief"],
                cites="sources",
                learns=["input.conversation", "answers?"],
                writes=[*PREFERENCES, "account.budget"],
                reads=["audience.*", "other"],
                then="strategist",
            ),
            "strategist": Agent(
                PLAN,
                output=Plan,
                sees=["researcher", "input.brief"],
                reads=["audience.*", "account.budget", "other"],
                then="writer",
            ),
            "writer": Agent(
                WRITE,
                output=Draft,
                sees=["input.brief", "researcher", "strategist", "writer?", "reviewer.notes?"],
                reads=PREFERENCES,
                enforce=True,
                writes=PREFERENCES,
                learns=[],  # It learns only from the notes of people who review its draft.
                review=Review(below=0.7, when=requested, shows=["strategist", "reviewer.notes?"]),
                then="reviewer",
            ),
            "reviewer": Agent(
                EDIT,
                output=Verdict,
                sees=["input.brief", "writer"],
                reads=PREFERENCES,
                model="cheap",
                then=Route(
                    "verdict",
                    accept="publish",
                    revise=Loop("writer", times=2, otherwise="publish"),
                ),
            ),
            "publish": Task(
                Publisher.publish,
                sees=["writer"],
                effect="idempotent",
                approve=Review(when=unaccepted),
                then="file",
            ),
            "file": Task(
                Knowledge.file,
                sees=["publish"],
                effect="idempotent",
                on_failure="skip",
                then="summarise",
            ),
            "summarise": Task(
                Episodes.summarise,
                sees=["input.brief", "publish"],
                effect="idempotent",
                then=END,
            ),
        },
    )
