"""One approved mail to a lead, a follow-up if they are silent, and nothing once they say no."""

from datetime import timedelta
from typing import Literal

from pydantic import BaseModel, Field
from temporalio import workflow

from activities.sales import Delivery, Lead, Pitch, Sender
from batonpass import (
    END,
    REJECTED,
    Agent,
    Loop,
    Machine,
    Message,
    Pipeline,
    Recall,
    Review,
    Route,
    Task,
    Wait,
)

DRAFT = (
    "Write a short, honest sales mail to this lead. "
    "If `draft` is there, they have not answered it: follow up."
)
SORT = "What does the lead's reply mean? Any wish not to hear from us again is an opt-out."
PREFERENCES = ["style.*", "other"]  # Keys of the user model.


class Reply(Message):
    bounced: bool = False
    unsubscribed: bool = False


class Intent(BaseModel):
    intent: Literal["interested", "not_now", "opt_out"]
    summary: str = Field(description="one sentence")


def allowed(may_write: bool) -> bool:
    return may_write


def sent_by(way: Delivery) -> Delivery:
    return way


def unreachable(message: Reply) -> bool:
    """Whether the address bounced or unsubscribed, in which case there is nothing to read."""
    return message.bounced or message.unsubscribed


@workflow.defn(name="outreach")
class Outreach(Pipeline):
    machine = Machine(
        input=Lead,
        audience=["sales"],
        states={
            "check": Task(
                Sender.may_write,
                sees=["input"],
                effect="none",
                then=Route(allowed, true="draft", false=REJECTED),
            ),
            "draft": Agent(
                DRAFT,
                output=Pitch,
                sees=["input", "draft?"],
                recall=Recall("input.company", episodes=3),
                reads=PREFERENCES,
                enforce=True,
                review=Review(),
                then="send",
            ),
            "send": Task(
                Sender.send,
                sees=["input", "draft"],
                attempts=5,
                then=Route(sent_by, mail="reply", campaign="campaign", stopped=REJECTED),
            ),
            "reply": Wait(
                Reply,
                timeout=timedelta(days=4),
                on_timeout=Loop("check", times=1, otherwise=END),
                then=Route(unreachable, true="stop", false="sort"),
            ),
            "campaign": Wait(
                Reply,
                timeout=timedelta(days=30),
                on_timeout=END,  # A campaign sends its own follow-ups.
                then=Route(unreachable, true="stop", false="sort"),
            ),
            "sort": Agent(
                SORT,
                output=Intent,
                sees=["reply.text?", "campaign.text?"],
                review=Review(below=0.7, matters=["intent"]),
                then=Route("intent", interested="hand_over", not_now=END, opt_out="stop"),
            ),
            "hand_over": Task(
                Sender.introduce,
                sees=["input", "sort.summary"],
                effect="none",
                review=Review(to="sales"),
                then=END,
            ),
            "stop": Task(Sender.stop, sees=["input"], effect="idempotent", then=REJECTED),
        },
    )
