"""A Pydantic AI agent that charges a card, as a state of a pipeline."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta

import pydantic_ai
from pydantic import BaseModel, Field
from pydantic_ai.models import Model
from temporalio import workflow

from batonpass import END, Machine, Pipeline, Review, Task, current_step
from batonpass.adapters.pydantic_ai import StepCapability


class Purchase(BaseModel):
    request: str


class Receipt(BaseModel):
    text: str
    confidence: float = Field(ge=0, le=1)


@dataclass(frozen=True)
class Cashier:
    model: Model | str
    bank: Callable[[str, int], str]

    async def serve(self, request: str) -> str:
        def charge(cents: int) -> str:
            """Charge the customer's card."""
            return self.bank(current_step().user, cents)

        agent = pydantic_ai.Agent(
            self.model,
            tools=[charge],
            output_type=Receipt,
            capabilities=[StepCapability(effects=["charge"])],
        )
        receipt = (await agent.run(f"Charge for this, and write a receipt: {request}")).output
        current_step().report(confidence=receipt.confidence)
        return receipt.text


@workflow.defn(name="checkout")
class Checkout(Pipeline):
    machine = Machine(
        input=Purchase,
        states={
            "cashier": Task(
                Cashier.serve,
                sees=["input.request"],
                # Its one effect goes through the ledger, so it may be run again.
                effect="idempotent",
                reads=["style.*", "other"],
                enforce=True,
                review=Review(below=0.7),
                timeout=timedelta(minutes=5),
                then=END,
            )
        },
    )
