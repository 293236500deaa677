"""A live support chat, with a front agent, a billing agent, approved refunds and staff."""

from datetime import timedelta
from decimal import Decimal

from temporalio import workflow

from activities.orders import Order, Orders, why_not_refund
from batonpass import (
    BACK,
    END,
    Agent,
    Call,
    History,
    Machine,
    Message,
    Pipeline,
    Recall,
    Review,
    Staff,
    Tool,
    Wait,
)

FRONT = (
    "You answer the customers of a lamp shop, briefly and kindly, from the passages and their "
    "earlier threads. Hand orders and refunds to billing. "
    "Hand to people if the customer asks for a person, or you cannot help."
)
BILLING = (
    "You look after this customer's orders and refunds. "
    "Say that a refund is paid only once its call has been made. "
    "Hand to people if the customer asks for a person, "
    "and anything else that is not about an order to front."
)
APPROVAL_ABOVE = 100
PREFERENCES = ["style.*", "other"]  # Keys of the user model.


def refundable(order: str, amount: Decimal, calls: list[Call]) -> str | None:
    """Why the shop would refuse this refund, so that nobody is asked to approve it."""
    listings = [call.result for call in calls if call.tool == "list_orders" and call.ok]
    if not listings:
        return "List the customer's orders first."
    orders = {row["id"]: Order(**row) for row in listings[-1]}
    return why_not_refund(orders.get(order), amount)


def large(amount: Decimal) -> str | None:
    """Why finance must approve this refund, if they must."""
    if amount > APPROVAL_ABOVE:
        return f"Refunds above {APPROVAL_ABOVE} need approval."
    return None


def which_order(customer: str, order: str) -> list[str]:
    """The key under which an order is refunded once."""
    return [customer, order]


talk = History(user=["input.text", "reply.text"], assistant=["front", "billing"])
memories = Recall(["reply.text?", "input.text"], episodes=3)
list_orders = Tool(Orders.of, bind={"customer": "user"}, effect="none", local=True)
refund = Tool(
    Orders.refund,
    bind={"customer": "user"},
    targets=["order"],
    effect="idempotent",
    once=which_order,
    precondition=refundable,
    approve=Review(when=large, to="finance", editable=["amount"]),
)


@workflow.defn(name="helpdesk")
class Helpdesk(Pipeline):
    machine = Machine(
        input=Message,
        states={
            "front": Agent(
                FRONT,
                output=str,
                history=talk,
                stream=True,
                recall=memories,
                reads=PREFERENCES,
                writes=PREFERENCES,
                learns=["input", "reply?"],
                handoffs=["billing", "people"],
                then="reply",
            ),
            "billing": Agent(
                BILLING,
                output=str,
                history=talk,
                stream=True,
                recall=memories,
                reads=PREFERENCES,
                tools=[list_orders, refund],
                handoffs=["front", "people"],
                then="reply",
            ),
            "people": Staff(to="support", then="reply"),
            "reply": Wait(Message, live=True, timeout=timedelta(days=3), on_timeout=END, then=BACK),
        },
    )
