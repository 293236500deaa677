"""Orders and refunds. They are files in the home folder: put your own shop in their place."""

import json
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from temporalio import activity
from temporalio.exceptions import ApplicationError

from batonpass import current_step

SAMPLES = [
    {"id": "A1", "user": "ada", "amount": "249.00", "description": "Brass floor lamp"},
    {"id": "A2", "user": "ada", "amount": "18.50", "description": "Linen shade"},
    {"id": "B1", "user": "bo", "amount": "120.00", "description": "Oak desk lamp"},
]


class Order(BaseModel):
    id: str
    user: str
    amount: Decimal
    currency: str = "USD"
    description: str = ""
    refunded: bool = False


class Payment(BaseModel):
    user: str
    order: str
    amount: Decimal


def why_not_refund(order: Order | None, amount: Decimal) -> str | None:
    """Why the shop would refuse a refund, if it would.

    An order has one refund at most, so a large one cannot be split to avoid its approval.
    """
    if order is None:
        return "This customer has no such order."
    if order.refunded:
        return "This order has been refunded already."
    if not 0 < amount <= order.amount:
        return f"A refund must be above 0, and at most the order's {order.amount} {order.currency}."
    if amount != round(amount, 2):
        return "A refund has at most two decimals."
    return None


@dataclass(frozen=True)
class Orders:
    folder: Path

    @activity.defn(name="list_orders")
    def of(self, customer: str) -> list[Order]:
        """The customer's orders."""
        refunded = {payment.order for payment in self._payments() if payment.user == customer}
        orders = [Order(**row) for row in self._rows() if row["user"] == customer]
        for order in orders:
            order.refunded = order.id in refunded
        return orders

    def find(self, customer: str, id: str | None) -> Order | None:
        for order in self.of(customer):
            if order.id == id:
                return order
        return None

    @activity.defn(name="refund_order")
    def refund(self, customer: str, order: str, amount: Decimal) -> Payment:
        """Refund one of the customer's orders, in whole or in part. List their orders first."""
        payment = Payment(user=customer, order=order, amount=amount)
        receipt = self.folder / "refunds" / f"{current_step().idempotency_key}.json"
        if receipt.exists():  # An earlier attempt at this same call has paid it.
            return payment
        if problem := why_not_refund(self.find(customer, order), amount):
            raise ApplicationError(problem, non_retryable=True)
        receipt.parent.mkdir(parents=True, exist_ok=True)
        unfinished = receipt.with_suffix(".part")
        unfinished.write_text(payment.model_dump_json(), encoding="utf-8")
        unfinished.replace(receipt)
        return payment

    def _rows(self) -> list[dict[str, Any]]:
        path = self.folder / "orders.json"
        if not path.exists():
            return SAMPLES
        rows: list[dict[str, Any]] = json.loads(path.read_bytes())
        return rows

    def _payments(self) -> list[Payment]:
        receipts = self.folder.glob("refunds/*.json")
        return [Payment.model_validate_json(path.read_bytes()) for path in receipts]
