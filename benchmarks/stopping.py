"""From a stop, or a new message, to the provider losing its request: `python -m benchmarks.stopping`.

The worker is in another process, and asks through OpenAI's SDK. The provider is a socket that notes when it is closed.
"""

import asyncio
import json
import random
import statistics
import tempfile
import time

from batonpass import Client, Settings
from batonpass.stack.discovery import connect
from tests.support.processes import Project

ROUNDS = 100
WORKER = """
from datetime import timedelta
from temporalio import workflow
from batonpass import BACK, END, Agent, Application, History, Machine, Message, Pipeline, Wait

@workflow.defn(name="chat", sandboxed=False)
class Chat(Pipeline):
    talk = History(user=["input.text", "reply.text"], assistant=["agent"])
    machine = Machine(input=Message, states={
        "agent": Agent("Help.", output=str, history=talk, stream=True, then="reply"),
        "reply": Wait(Message, live=True, timeout=timedelta(days=1), on_timeout=END, then=BACK),
    })

Application([Chat]).serve()
"""


class Provider:
    """It sends one word, and then thinks for ever."""

    def __init__(self):
        self.asked = asyncio.Queue()

    async def __call__(self, reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        choice = {"index": 0, "delta": {"role": "assistant", "content": "Well, "}}
        chunk = {"id": "1", "object": "chat.completion.chunk", "created": 1, "model": "main", "choices": [choice]}
        writer.write(
            f"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\ndata: {json.dumps(chunk)}\n\n".encode()
        )
        self.asked.put_nowait(closed := asyncio.get_running_loop().create_future())
        try:
            await reader.read()
        finally:
            closed.set_result(time.monotonic())
            writer.close()


async def seconds_to_cancel(provider, interrupt):
    closed = await provider.asked.get()
    await asyncio.sleep(random.uniform(0.1, 0.4))
    began = time.monotonic()
    await interrupt()
    return await closed - began


async def measure(client, provider):
    seconds = {"a new message": [], "stop": []}
    for number in range(ROUNDS):
        run = await client.start("chat", {"user": f"user-{number}", "text": "Hello"})
        acts = {
            "a new message": lambda run=run: client.send(run, {"text": "Wait"}),
            "stop": lambda run=run: client.stop(run),
        }
        for name, act in acts.items():
            seconds[name].append(await seconds_to_cancel(provider, act))
    for name, found in seconds.items():
        quantiles = [1000 * quantile for quantile in statistics.quantiles(found, n=20)]
        print(f"{name}: median {quantiles[9]:.0f} ms, p95 {quantiles[18]:.0f} ms, most {1000 * max(found):.0f} ms")


async def main():
    server = await asyncio.start_server(provider := Provider(), "127.0.0.1", 0)
    environment = {
        "BATONPASS_MODEL": "openai-chat:main",
        "BATONPASS_INDEX": "false",
        "OPENAI_BASE_URL": f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1",
        "OPENAI_API_KEY": "only-for-benchmarks",
    }
    with tempfile.TemporaryDirectory() as place, Project(place, environment) as project:
        (script := project.folder / "worker.py").write_text(WORKER)
        project.up("--no-worker")
        project.worker(script)
        settings = Settings(home=project.home)
        async with server, Client.connect(settings, temporal=await connect(settings)) as client:
            await measure(client, provider)


if __name__ == "__main__":
    asyncio.run(main())
