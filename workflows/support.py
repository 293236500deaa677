"""From a customer's ticket to an answer, a refund or a person, and then a wait for their reply."""

from datetime import timedelta
from decimal import Decimal
from typing import Literal

from pydantic import BaseModel, Field
from temporalio import workflow

from activities.orders import Order, Payment, why_not_refund
from activities.support import Handover, Handovers, Shop
from batonpass import (
    END,
    Agent,
    Classify,
    History,
    Loop,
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

LABELS = {
    "question": "a question about how something works",
    "refund": "I want my money back for an order",
    "fault": "something is broken or does not work",
    "complaint": "I am unhappy and want to speak to a person",
}
ANSWER = (
    "Answer the customer's latest message from the passages alone, and escalate if they do not "
    "cover it. If they want money back for an order that `assess` has not yet dealt with, choose "
    "refund. Only `pay` shows that a refund was paid."
)
ASSESS = "Decide by our refund policy, which is in the passages, what this customer is owed."
APPROVAL_ABOVE = 100
SHARES = {"full": Decimal(1), "half": Decimal("0.5")}
PREFERENCES = ["style.*", "audience.*", "other"]  # Keys of the user model.


class Ticket(BaseModel):
    message: str = Field(pattern=r"\S")
    order: str | None = None
    email: MailAddress | None = Field(None, description="where replies go")


class Answer(BaseModel):
    text: str = Field(description="the reply to the customer")
    sources: list[str] = []
    next: Literal["send", "refund", "escalate", "close"] = Field(
        description="close only if they need nothing more"
    )
    order: str | None = Field(
        None, description="for a refund, the order's id, if the customer has given it"
    )


class Assessment(BaseModel):
    reason: str
    refund: Literal["full", "half", "none"]


def order_meant(input: Ticket, answer: Answer | None = None) -> str | None:
    """The order that the customer named last."""
    if answer and answer.order:
        return answer.order
    return input.order


def found(order: Order | None) -> Literal["assess", "person"]:
    """Where a request for a refund goes, once the order has been looked up."""
    if order is None or order.refunded:
        return "person"
    return "assess"


def price(assess: Assessment, order: Order | None) -> Payment:
    """The refund to pay. The model chooses a share, and code works out the amount."""
    assert order is not None
    amount = round(order.amount * SHARES[assess.refund], 2)
    return Payment(user=order.user, order=order.id, amount=amount)


def order_id(payment: Payment) -> list[str]:
    """The key under which an order is refunded once."""
    return [payment.user, payment.order]


def owed(payment: Payment, order: Order | None) -> str | None:
    """Why the shop would refuse this refund, if it would."""
    return why_not_refund(order, payment.amount)


def large(payment: Payment) -> str | None:
    """Why finance must approve this refund, if they must."""
    if payment.amount > APPROVAL_ABOVE:
        return f"Refunds above {APPROVAL_ABOVE} need approval."
    return None


def outgoing(
    input: Ticket, answer: Answer | None = None, person: Handover | None = None
) -> tuple[str, str | None]:
    """The reply to send, which is the agent's or else a person's, and its address."""
    if answer and answer.next == "send":
        return answer.text, input.email
    assert person is not None
    return person.reply, input.email


@workflow.defn(name="support")
class Support(Pipeline):
    machine = Machine(
        input=Ticket,
        audience=["support", "finance"],
        states={
            # A ticket is labelled, and most are answered from the documents.
            "triage": Classify(
                LABELS,
                sees=["input.message"],
                then=Route("label", refund="order", complaint="person", otherwise="answer"),
            ),
            "answer": Agent(
                ANSWER,
                output=Answer,
                history=History(user=["input.message", "reply.text"], assistant=["send"]),
                sees=["order?", "assess?", "pay?"],
                recall=Recall(["reply.text?", "input.message"], episodes=2),
                cites="sources",
                reads=PREFERENCES,
                writes=PREFERENCES,
                learns=["input.message", "reply?"],
                enforce=True,
                grounded=True,
                review=Review(max_error=0.05, matters=["text", "next"], learn=False),
                on_failure="person",
                then=Route(
                    "next",
                    send="send",
                    refund=Loop("order", times=3, otherwise="person"),
                    escalate="person",
                    close="reply",
                ),
            ),
            # A refund: find the order, decide what is owed, pay, and tell the customer.
            "order": Task(Shop.find, args=order_meant, effect="none", then=Route(found)),
            "assess": Agent(
                ASSESS,
                output=Assessment,
                sees=["input.message", "reply.text?", "order"],
                recall=Recall(["reply.text?", "input.message"]),
                review=Review(below=0.7),
                then=Route("refund", none="answer", otherwise="pay"),
            ),
            "pay": Task(
                Shop.refund,
                args=price,
                effect="idempotent",
                once=order_id,
                precondition=owed,
                approve=Review(
                    when=large,
                    to="finance",
                    shows=["order", "assess"],
                    editable=["payment.amount"],
                    rejected="answer",
                ),
                then="answer",
            ),
            # A person writes the reply, by editing the one that is prepared for them.
            "person": Task(
                Handovers.prepare,
                sees=["input.message", "reply.text?", "answer.text?"],
                effect="none",
                review=Review(to="support", shows=["order?", "pay?"], editable=["reply"]),
                then="send",
            ),
            # The reply goes out, and the customer may write again.
            "send": Task(Shop.reply, args=outgoing, then="reply"),
            "reply": Wait(Message, timeout=timedelta(days=3), on_timeout=END, then="answer"),
        },
    )

    @staticmethod
    def from_mail(mail: Mail) -> Ticket:
        """Mail to this pipeline's address starts a run for its sender."""
        return Ticket(message=f"{mail.subject}\n\n{mail.text}".strip(), email=mail.sender)
