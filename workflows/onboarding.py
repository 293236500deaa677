"""A new customer's first days, by mail: welcome, ask, remind, learn, and hand over if stuck."""

from datetime import timedelta

from pydantic import BaseModel, Field
from temporalio import workflow

from activities.support import Handover, Handovers
from batonpass import (
    END,
    MAILBOX,
    Agent,
    Letter,
    Loop,
    Machine,
    MailAddress,
    Mailer,
    Message,
    Pipeline,
    Review,
    Route,
    Task,
    Wait,
)

WELCOME = (
    "Welcome a new customer in a short mail. "
    "Ask who their audience is, what tone they like, and what to avoid."
)
GUIDE = (
    "Reply to a new customer. We want to know their audience, the tone they like, and what to "
    "avoid. Say what we have noted, and ask for whatever is still missing."
)
SUBJECT = "Getting you started"
REMINDER = "Did our questions reach you? A line or two is plenty."
PREFERENCES = ["style.*", "audience.*", "other"]  # Keys of the user model.


class Signup(BaseModel):
    email: MailAddress
    name: str = ""
    about: str = Field("", description="what they signed up for")


class Note(BaseModel):
    text: str = Field(description="the whole mail, without a subject")


class FollowUp(Note):
    complete: bool = Field(description="whether they have answered all three questions")


def welcoming(input: Signup, welcome: Note) -> Letter:
    return Letter(to=input.email, subject=SUBJECT, text=welcome.text)


def reminding(input: Signup) -> Letter:
    return Letter(to=input.email, subject=SUBJECT, text=REMINDER)


def answering(input: Signup, guide: FollowUp) -> Letter:
    return Letter(to=input.email, subject=SUBJECT, text=guide.text)


def personally(input: Signup, stuck: Handover) -> Letter:
    return Letter(to=input.email, subject=SUBJECT, text=stuck.reply)


def complete(guide: FollowUp) -> bool:
    return guide.complete


def situation(input: Signup, answer: Message | None = None) -> tuple[str, str]:
    """What the person who takes over is told, and a reply for them to start from."""
    last_heard = "They have not answered."
    if answer:
        last_heard = f"They last wrote: {answer.text}"
    summary = f"Onboarding {input.email} is stuck. {last_heard}"
    return summary, "Would a short call be easier than mail?"


@workflow.defn(name="onboarding")
class Onboarding(Pipeline):
    machine = Machine(
        input=Signup,
        audience=["onboarding"],
        states={
            "welcome": Agent(
                WELCOME,
                output=Note,
                sees=["input.name", "input.about"],
                reads=PREFERENCES,
                review=Review(below=0.7),
                then="send",
            ),
            "send": Task(Mailer.send, args=welcoming, attempts=10, then="answer"),
            "answer": Wait(
                Message,
                timeout=timedelta(days=3),
                on_timeout=Loop("remind", times=2, otherwise="stuck"),
                then="guide",
            ),
            "remind": Task(Mailer.send, args=reminding, attempts=10, then="answer"),
            "guide": Agent(
                GUIDE,
                output=FollowUp,
                sees=["answer"],
                tools=[MAILBOX],
                reads=PREFERENCES,
                writes=[*PREFERENCES, "account.budget"],
                learns=["answer"],
                review=Review(below=0.7, learn=False),
                on_failure="stuck",
                then="follow_up",
            ),
            "follow_up": Task(
                Mailer.send,
                args=answering,
                attempts=10,
                then=Route(complete, true=END, false=Loop("answer", times=2, otherwise="stuck")),
            ),
            "stuck": Task(
                Handovers.prepare,
                args=situation,
                effect="none",
                review=Review(to="onboarding", editable=["reply"]),
                then="personal",
            ),
            "personal": Task(Mailer.send, args=personally, attempts=10, then=END),
        },
    )
