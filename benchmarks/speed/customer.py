"""The conversation that every engine holds: ten messages, each answered after two calls to a tool."""

import asyncio
import time
from uuid import uuid4

MESSAGES = 10
POLICY = "Help the customer with their orders. Look an order up before you say anything about it."
ANSWER = "Both orders left our warehouse on Tuesday, and the carrier expects to deliver them by Friday. " * 2
ORDERS = ("A-1001", "A-1002")
QUESTION = "I ordered two lamps last week and have heard nothing since. Could you tell me where they are?"
_asked, _answered = {}, {}


async def find_order(number: str) -> dict:
    """Looks an order up."""
    return {"number": number, "status": "shipped", "carrier": "post", "items": ["desk lamp", "bulb"], "total": 49.9}


def model_asked(message, has_results):
    """Each engine's model calls this with the customer's latest message."""
    name = message.split()[0]
    if has_results:
        _answered[name].set()
    else:
        _asked[name] = time.perf_counter()


async def converse(start, send, delays=None):
    """With `delays`, the customer pauses before each message, and notes how long it took to reach the model."""
    name = uuid4().hex
    answered = _answered[name] = asyncio.Event()
    handle = await start(name, f"{name} {QUESTION}")
    for _ in range(MESSAGES - 1):
        await answered.wait()
        answered.clear()
        await asyncio.sleep(0 if delays is None else 0.2)
        sent = time.perf_counter()
        await send(handle, f"{name} {QUESTION}")
        if delays is not None:
            await answered.wait()
            delays.append(_asked[name] - sent)
    await handle.result()
    del _asked[name], _answered[name]
    return handle
