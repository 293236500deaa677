"""The world outside batonpass: the callees of every kind, and their log of what was done."""

import asyncio
import time
from collections import Counter, defaultdict
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from datetime import timedelta

from mcp.server import MCPServer
from pydantic import BaseModel
from temporalio import activity, workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ApplicationError
from temporalio.worker import Worker

from batonpass import NotSentError, current_step
from batonpass.stack.web import listen, served

BANK = "simulated-bank"  # The task queue of a worker that knows nothing of batonpass.
SLOW_SECONDS = 0.7


class Order(BaseModel):
    ref: str  # Its scenario, its run, its stage and its own name, joined by slashes.
    amount: int


@dataclass
class Landing:
    tool: str
    ref: str
    amount: int
    began: float
    cut: bool = False  # Somebody stopped it halfway.


@dataclass
class Log:
    """Of one scenario."""

    troubles: dict[str, str] = field(default_factory=dict)  # By stage.
    landings: list[Landing] = field(default_factory=list)
    tries: Counter = field(default_factory=Counter)
    keys: set[str] = field(default_factory=set)
    wrong_results: list[str] = field(default_factory=list)
    prompts: list[tuple] = field(default_factory=list)  # Of a live chat, each with the message that it answers.
    withdrawn: dict[str, float] = field(default_factory=dict)  # When the model was told so of each order.
    mood: int = 0  # It grows with each reset, and the model answers by it.


LOGS = defaultdict(Log)


def log_of(ref):
    return LOGS[ref.partition("/")[0]]


def stage_of(ref):
    return ref.split("/")[2]


async def act(tool, order, *, key=None, began=None):
    """A service that is given a key drops a repeat. A stage's trouble befalls the first try of each of its orders."""
    log = log_of(order.ref)
    trouble, receipt = log.troubles.get(stage_of(order.ref)), f"{tool} {order.ref} {order.amount}"
    log.tries[tool, order.ref] += 1
    is_first = log.tries[tool, order.ref] == 1
    if is_first and trouble == "not_sent":
        raise NotSentError("the service turned it away")
    if key in log.keys:
        return receipt
    if key:
        log.keys.add(key)
    landing = Landing(tool, order.ref, order.amount, began or time.time())
    log.landings.append(landing)
    if is_first and trouble == "lands_then_fails":
        raise ConnectionError("the answer was lost")
    if trouble == "slow":
        await _take_a_while(landing)
    return receipt


async def _take_a_while(landing):
    try:
        for _ in range(7):
            if activity.in_activity() and activity.info().task_queue == BANK:
                activity.heartbeat()
            await asyncio.sleep(SLOW_SECONDS / 7)
    except asyncio.CancelledError:
        landing.cut = True
        raise


async def pay(order: Order) -> str:
    """Pays."""
    return await act("pay", order)


async def pay_keyed(order: Order) -> str:
    """Pays, once for each key."""
    return await act("pay", order, key=current_step().idempotency_key)


async def ship(order: Order) -> str:
    """Ships."""
    return await act("ship", order)


async def look(order: Order) -> str:
    """Only reads, for long enough that a message or a cancel may come meanwhile."""
    await asyncio.sleep(SLOW_SECONDS / 7)
    return f"look {order.ref} {order.amount}"


async def hear(text: str) -> str:
    return await act("hear", Order(ref=text, amount=0))


async def own_agent(order: Order) -> str:
    """Mails three people and charges. It breaks down twice, and then thinks of another amount."""
    log, step = log_of(order.ref), current_step()
    for name in ("ann", "bob", "cy"):
        await step.effect("mail", ship, Order(ref=f"{order.ref}-{name}", amount=1))
    log.tries["own agent", order.ref] += 1
    attempt = log.tries["own agent", order.ref]
    await step.effect("charge", pay, Order(ref=order.ref, amount=10 * min(attempt, 3)))
    if attempt == 1:
        raise NotSentError("its model is down")
    return "done"


@activity.defn(name="pay")
async def pay_remotely(order: Order) -> str:
    return await act("pay", order)


@activity.defn(name="pay_keyed")
async def pay_remotely_keyed(order: Order) -> str:
    return await act("pay", order, key=activity.info().activity_id)


@activity.defn
async def pay_for_a_workflow(order: Order, key: str | None, began: float) -> str:
    try:
        return await act("pay", order, key=key, began=began)
    except NotSentError as error:
        raise ApplicationError(str(error), type="NotSentError") from None


async def _pay_at_the_bank(order, key):
    """A workflow's effect begins when the workflow is started."""
    return await workflow.execute_activity(
        "pay_for_a_workflow",
        args=[order, key, workflow.info().workflow_start_time.timestamp()],
        task_queue=BANK,
        start_to_close_timeout=timedelta(seconds=30),
        retry_policy=RetryPolicy(maximum_attempts=1),
    )


@workflow.defn(name="pay", sandboxed=False)
class Pay:
    """Pays."""

    @workflow.run
    async def run(self, order: Order) -> str:
        return await _pay_at_the_bank(order, None)


@workflow.defn(name="pay_keyed", sandboxed=False)
class PayKeyed:
    """Pays, once for each workflow id."""

    @workflow.run
    async def run(self, order: Order) -> str:
        return await _pay_at_the_bank(order, workflow.info().workflow_id)


def bank(temporal):
    activities = [pay_remotely, pay_remotely_keyed, pay_for_a_workflow]
    quick = timedelta(seconds=0.1)
    return Worker(temporal, task_queue=BANK, activities=activities, default_heartbeat_throttle_interval=quick)


@asynccontextmanager
async def mcp_server():
    """Yields its address."""
    server = MCPServer("bank", log_level="CRITICAL")

    @server.tool(name="pay")
    async def pay_by_mcp(ref: str, amount: int) -> str:
        return await act("pay", Order(ref=ref, amount=amount))

    application, listening = server.streamable_http_app(), listen("127.0.0.1", 0, "")
    async with server.session_manager.run(), served(application, listening):
        yield f"http://127.0.0.1:{listening.getsockname()[1]}/mcp"
