"""The `helpdesk` starter as a team would run it: a worker and the shop's backend, each in a process of its own."""

import asyncio
import json
import re
import threading
from contextlib import asynccontextmanager
from dataclasses import dataclass
from uuid import uuid4

from batonpass import Client, Settings
from batonpass.memory.transcript import NOT_THE_USER
from batonpass.stack.service import free_port
from tests.support.console import Console, console_for
from tests.support.model_server import Raw
from tests.support.processes import Project, kill_tree


def call(name, **arguments):
    function = {"name": name, "arguments": json.dumps(arguments)}
    return Raw(tool_calls=[{"id": uuid4().hex, "type": "function", "function": function}], finish_reason="tool_calls")


class Assistant:
    """Stands in for a hosted model. It goes by words of the last message, and pauses in a reply about `care`."""

    def __init__(self):
        self.go_on = threading.Event()

    def __call__(self, asked):
        if "response_format" in asked.body:
            return {"preferences": []}
        messages, tools = asked.body["messages"], [tool["function"]["name"] for tool in asked.body["tools"]]
        last = str(messages[-1]["content"])
        if messages[-1]["role"] == "tool" or NOT_THE_USER in last:
            return self._after_a_call(last)
        if "image_url" in last:
            return Raw(text="Thank you for the photo. I can see the crack in the shade.")
        if "a person" in last:
            return call("hand_to_people")
        if "cancel that" in last:
            return call("withdraw")
        if "refund" in last:
            return call("list_orders" if "list_orders" in tools else "hand_to_billing")
        if "care" in last:
            return Raw(
                first=self._slowly(), text="\n- **Never** use vinegar\n- See [our guide](https://shop.example/care)"
            )
        said = [message["content"] for message in messages if message["role"] == "user"]
        return Raw(text=f"Noted: {said[-1]}")

    def _after_a_call(self, news):
        if "Brass floor lamp" in news:
            return call("refund_order", order="A1", amount=249)
        if re.search("withdrawn", news):
            return Raw(text="I have withdrawn that refund.")
        if "Not run yet" in news:
            return Raw(text="I have asked our team to approve $249 for your floor lamp.")
        return Raw(text="Good news: your $249 is on its way.")

    def _slowly(self):
        yield "Brass is easy to look after. "
        self.go_on.wait(120)
        yield "Dust it with a dry cloth."


@dataclass
class Storefront:
    project: Project
    client: Client
    console: Console
    url: str = ""
    worker: object = None

    async def start_worker(self):
        self.worker = await asyncio.to_thread(self.project.worker, "worker.py")

    def kill_worker(self):
        kill_tree(self.worker)

    @property
    def refunds(self):
        return [json.loads(path.read_text())["amount"] for path in self.project.home.glob("refunds/*.json")]


@asynccontextmanager
async def storefront(project, temporal):
    queue, port = f"shop-{uuid4().hex}", free_port()
    address = temporal.service_client.config.target_host
    project.environment |= {"TEMPORAL_ADDRESS": address, "BATONPASS_TASK_QUEUE": queue, "BATONPASS_INDEX": "false"}
    await asyncio.to_thread(project.cli, "init", ".", "--only", "helpdesk")
    settings = Settings(home=project.home, task_queue=queue, index=False)
    async with Client.connect(settings, temporal=temporal) as client, console_for(client) as console:
        shop = Storefront(project, client, console, f"http://127.0.0.1:{port}")
        await shop.start_worker()
        token = (await console.caller("backend")).headers["Authorization"].split()[1]
        project.environment |= {"SHOP_TOKEN": token, "BATONPASS_CONSOLE_URL": console.url, "PORT": str(port)}
        await asyncio.to_thread(project.spawn, "storefront/backend.py", ready="Uvicorn running")
        yield shop
