"""The application under test. It has one effect of each kind that the ledger guards."""

import os
import sys
from dataclasses import dataclass
from datetime import timedelta

import httpx
from pydantic import BaseModel
from temporalio import workflow

from batonpass import (
    END,
    Agent,
    Application,
    Machine,
    Memory,
    NotSentError,
    Parallel,
    Pipeline,
    RateLimitedError,
    Review,
    Task,
    Tool,
    current_step,
)

SHORT = timedelta(seconds=3)


class Order(BaseModel):
    order: str
    parcels: list[str]


class Text(BaseModel):
    text: str


@dataclass
class Outside:
    memory: Memory
    http: httpx.AsyncClient

    async def _write(self, kind, order, key=None):
        response = await self.http.post(f"/{kind}/{order}", params={"key": key} if key else {})
        if response.status_code == 503:
            raise NotSentError("the service turned the request away")
        if response.status_code == 429:
            raise RateLimitedError(timedelta(days=20))
        if response.status_code == 418:
            sys.exit(2)
        response.raise_for_status()
        return response.json()

    async def _find(self, kind, order):
        return "done" if (await self.http.get(f"/{kind}/{order}")).raise_for_status().json() else None

    async def recall(self, order: str) -> int:
        await self.memory.remember(current_step().user, f"Placed {order}.", id=order)
        return len(await self.memory.search(current_step().user, order))

    async def look(self, order: str) -> str:
        """Reads the order's file, which is now and then far too long."""
        return "looked " * (30_000 if order.endswith("00") else 1)

    async def pack(self, parcel: str) -> str:
        return await self._write("pack", parcel, current_step().idempotency_key)

    async def charge(self, order: str) -> str:
        """Charges for an order. The service takes no key, but can be asked."""
        return await self._write("charge", order)

    async def find_charge(self, order: str) -> str | None:
        return await self._find("charge", order)

    async def ship(self, order: str) -> str:
        return await self._write("ship", order, current_step().idempotency_key)

    async def mail(self, order: str) -> str:
        """This service takes no key and cannot be asked, so a doubt goes to a person."""
        return await self._write("mail", order)


def every_fifth(order: str) -> bool:
    return order.endswith(("0", "5"))


@workflow.defn(name="orders")
class Orders(Pipeline):
    machine = Machine(
        input=Order,
        states={
            "recall": Task(Outside.recall, sees=["input.order"], effect="idempotent", then="clerk"),
            "clerk": Agent(
                "Charge for the order.",
                output=Text,
                tools=[
                    Tool(Outside.look, effect="none", local=True),
                    Tool(Outside.charge, lookup=Outside.find_charge, service="bank", timeout=SHORT),
                ],
                timeout=SHORT,
                then="parcels",
            ),
            "parcels": Parallel(
                {"pack": Task(Outside.pack, sees=["item"], effect="idempotent", timeout=SHORT)},
                each="input.parcels",
                then="ship",
            ),
            "ship": Task(
                Outside.ship,
                sees=["input.order"],
                effect="idempotent",
                approve=Review(when=every_fifth),
                timeout=SHORT,
                then="writer",
            ),
            "writer": Agent("Write the receipt.", output=Text, timeout=SHORT, then="mail"),
            "mail": Task(Outside.mail, sees=["input.order"], timeout=SHORT, then=END),
        },
    )


def activities(memory, _settings):
    return [Outside(memory, httpx.AsyncClient(base_url=os.environ["CHAOS_WORLD"], timeout=None))]


if __name__ == "__main__":
    Application([Orders], activities=activities).serve()
