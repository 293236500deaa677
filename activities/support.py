"""Orders, replies and handovers, for a support ticket.

A reply with no mail address is a file in the home folder: put your help desk in its place.
"""

import json
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel
from temporalio import activity

from activities.orders import Order, Orders, Payment
from batonpass import Belief, Letter, Mailer, Memory, current_step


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
        """Finds an order among the customer's own."""
        return Orders(self.folder).find(current_step().user, id)

    @activity.defn(name="refund")
    def refund(self, payment: Payment) -> Payment:
        return Orders(self.folder).refund(payment.user, payment.order, payment.amount)

    @activity.defn(name="send_reply")
    async def reply(self, text: str, email: str | None) -> str:
        if email:
            await self.mailer.send(Letter(to=email, subject="Your question", text=text))
        else:
            step = current_step()
            kept = self.folder / "replies" / f"{step.idempotency_key}.json"
            kept.parent.mkdir(parents=True, exist_ok=True)
            kept.write_text(json.dumps({"to": step.user, "text": text}), encoding="utf-8")
        return text


@dataclass(frozen=True)
class Handovers:
    memory: Memory

    @activity.defn(name="prepare_handover")
    async def prepare(
        self, message: str, latest: str | None = None, draft: str | None = None
    ) -> Handover:
        """Gathers what is known of the customer, for the person who takes over."""
        user = current_step().user
        memory = await self.memory.as_agent("handover", reads=["*"])  # "*" has no sensitive key.
        beliefs = await memory.beliefs(user)
        past = await memory.look_back(user)
        return Handover(
            reply=draft or "Thank you. One of us is looking into this.",
            message=message,
            latest=latest or "",
            known=[_describe(belief) for belief in beliefs],
            history=past.lines,
        )


def _describe(belief: Belief) -> str:
    if belief.remark:
        return f"once said: {belief.value}"
    return f"{belief.key}: {belief.value}"
