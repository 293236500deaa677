"""Orders, refunds and replies. They are files in the home folder: put your shop and help desk in their place."""

import json
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

from pydantic import BaseModel
from temporalio import activity

from batonpass import Letter, Mailer, Memory, current_step


class Order(BaseModel):
    id: str
    user: str
    amount: Decimal
    currency: str = "USD"
    description: str = ""


class Payment(BaseModel):
    user: str
    order: str
    amount: Decimal


class Handover(BaseModel):
    reply: str
    message: str = ""
    latest: str = ""
    known: list[str] = []
    history: list[str] = []


@dataclass(frozen=True)
class Shop:
    folder: Path
    mailer: Mailer

    @activity.defn(name="find_order")
    def find(self, id: str | None) -> Order | None:
        """Only the customer's own, from the list in `orders.json`."""
        path = self.folder / "orders.json"
        orders = map(Order.model_validate, json.loads(path.read_bytes()) if path.exists() else [])
        return next((order for order in orders if (order.id, order.user) == (id, current_step().user)), None)

    @activity.defn(name="refund")
    def refund(self, payment: Payment) -> Payment:
        """A repeat writes the same file again, because the effect's key is its name."""
        self._keep("refunds", payment.model_dump_json())
        return payment

    @activity.defn(name="send_reply")
    async def reply(self, text: str, email: str | None) -> str:
        if email:
            await self.mailer.send(Letter(to=email, subject="Your question", text=text))
        else:
            self._keep("replies", json.dumps({"to": current_step().user, "text": text}))
        return text

    def _keep(self, kind: str, content: str) -> None:
        (self.folder / kind).mkdir(parents=True, exist_ok=True)
        (self.folder / kind / f"{current_step().idempotency_key}.json").write_text(content, encoding="utf-8")


@dataclass(frozen=True)
class Handovers:
    memory: Memory

    @activity.defn(name="prepare_handover")
    async def prepare(self, message: str, latest: str | None = None, draft: str | None = None) -> Handover:
        """All that is known of the customer, short of what is sensitive, for the person who takes over."""
        user, memory = current_step().user, await self.memory.as_agent("handover", reads=["*"])
        return Handover(
            reply=draft or "Thank you. One of us is looking into this.",
            message=message,
            latest=latest or "",
            known=[f"{belief.key}: {belief.value}" for belief in await memory.beliefs(user)],
            history=(await memory.look_back(user)).lines,
        )
