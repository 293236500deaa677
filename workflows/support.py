"""From a customer's ticket to an answer, a refund or a person, and then a wait for their reply."""

from collections.abc import Mapping, Sequence
from datetime import timedelta
from decimal import Decimal
from functools import partial
from typing import Literal

from pydantic import BaseModel, Field
from temporalio import workflow

from activities.support import Handover, Handovers, Order, Payment, Shop
from batonpass import (
    END,
    SEARCH_MEMORY,
    Agent,
    Classify,
    History,
    Machine,
    Mail,
    MailAddress,
    Message,
    Pipeline,
    Recall,
    Review,
    Route,
    Task,
    Wait,
)
from workflows.claims import claims_only_what_happened

LABELS = {
    "question": "a question about how something works",
    "refund": "I want my money back for an order",
    "fault": "something is broken or does not work",
    "complaint": "I am unhappy and want to speak to a person",
}
ROUTES = {"refund": "order", "fault": "specialist", "complaint": "person"}
APPROVAL_ABOVE = 100
SHARES = {"full": Decimal(1), "half": Decimal("0.5")}
CUSTOMER = ["style.*", "audience.*", "other"]


class Ticket(BaseModel):
    message: str = Field(pattern=r"\S")
    order: str | None = None
    email: MailAddress | None = Field(None, description="where replies go")


class Answer(BaseModel):
    text: str = Field(description="the reply to the customer")
    sources: list[str] = []
    next: Literal["send", "escalate", "close"] = Field(description="close only if the customer needs nothing more")


class Assessment(BaseModel):
    reason: str
    refund: Literal["full", "half", "none"]


def found(order: Order | None) -> Literal["assess", "person"]:
    return "assess" if order else "person"


def price(assess: Assessment, order: Order | None) -> Payment:
    assert order is not None
    return Payment(user=order.user, order=order.id, amount=round(order.amount * SHARES[assess.refund], 2))


def order_id(payment: Payment) -> list[str]:
    return [payment.user, payment.order]


def owed(payment: Payment, order: Order | None) -> str | None:
    assert order is not None
    if not 0 < payment.amount <= order.amount:
        return f"A refund must be above 0, and at most the order's {order.amount} {order.currency}."
    return "A refund has at most two decimals." if payment.amount != round(payment.amount, 2) else None


def large(payment: Payment) -> str | None:
    return f"Refunds above {APPROVAL_ABOVE} need approval." if payment.amount > APPROVAL_ABOVE else None


def outgoing(
    input: Ticket, answer: Answer | None = None, specialist: Answer | None = None, person: Handover | None = None
) -> tuple[str, str | None]:
    """Each of the three writes only if those before it have passed the ticket on."""
    drafts = [draft.text for draft in (answer, specialist) if draft and draft.next == "send"]
    return drafts[0] if drafts or not person else person.reply, input.email


# fmt: off
def support(labels: Sequence[str] | Mapping[str, str], routes: Mapping[str, str]) -> Machine:
    asked = ["reply.text?", "input.message"]
    speaking = partial(
        Agent, output=Answer, history=History(user=["input.message", "reply.text"], assistant=["send"]),
        sees=["assess?", "pay?"], cites="sources", reads=CUSTOMER, enforce=True, check=claims_only_what_happened,
    )
    return Machine(input=Ticket, states={
        "triage": Classify(labels, sees=["input.message"], then=Route("label", routes, otherwise="answer")),
        "order": Task(Shop.find, sees=["input.order"], effect="none", then=Route(found)),
        "assess": Agent(
            "Decide by our refund policy, which is in the passages, what this customer is owed.",
            output=Assessment, sees=["input.message", "order"], recall=Recall("input.message"),
            review=Review(below=0.7), then=Route("refund", none="answer", otherwise="pay"),
        ),
        "pay": Task(
            Shop.refund, args=price, once=order_id, precondition=owed, effect="idempotent", then="answer",
            approve=Review(
                when=large, to="finance", shows=["order", "assess"], editable=["payment.amount"], rejected="answer",
            ),
        ),
        "answer": speaking(
            "Answer the customer's latest message from the passages alone. Escalate if they do not cover it.",
            recall=Recall(asked, episodes=2), writes=CUSTOMER, learns=["input.message", "reply?"],
            review=Review(max_error=0.05, matters=["text", "next"], learn=False), on_failure="specialist",
            then=Route("next", send="send", escalate="specialist", close="reply"),
        ),
        "specialist": speaking(
            "You are a technical specialist. Use recall to look further, and answer. Escalate if you cannot.",
            recall=Recall(asked, episodes=5), tools=[SEARCH_MEMORY], on_failure="person",
            review=Review(below=0.7),
            then=Route("next", send="send", escalate="person", close="reply"),
        ),
        "person": Task(
            Handovers.prepare, sees=["input.message", "reply.text?", "specialist.text?"], effect="none",
            review=Review(to="support", shows=["order?", "pay?"], editable=["reply"]), then="send",
        ),
        "send": Task(Shop.reply, args=outgoing, then="reply"),
        "reply": Wait(Message, timeout=timedelta(days=3), on_timeout=END, then="answer"),
    })
# fmt: on


@workflow.defn(name="support")
class Support(Pipeline):
    machine = support(LABELS, ROUTES)

    @staticmethod
    def from_mail(mail: Mail) -> Ticket:
        """Mail to this pipeline's address starts a run for its sender."""
        return Ticket(message=f"{mail.subject}\n\n{mail.text}".strip(), email=mail.sender)
