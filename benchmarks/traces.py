"""One conversation's traces as Arize Phoenix has them, and its sums: `python -m benchmarks.traces`.

It has a failed request, a tool, a child run and an approval. Each stretch of it is served by another worker process.
Phoenix is installed into an environment of its own.
"""

import asyncio
import json
import os
import signal
import subprocess
import sys
import tempfile
from collections import Counter
from contextlib import contextmanager, suppress
from datetime import datetime

import httpx
from prometheus_client.parser import text_string_to_metric_families

from batonpass import Client, Settings
from batonpass.settings import cache_folder
from batonpass.stack.discovery import connect
from batonpass.stack.service import free_port
from tests.support.processes import Project, kill_tree, wait_for
from tests.support.providers import PROVIDERS, Say
from tests.support.stand_in import until
from tests.support.traces import Span, in_order, tree

PHOENIX = "arize-phoenix==20.26.1"
ITS_SDK = "opentelemetry-sdk<1.45"  # It does not start with a later one.
# Its gRPC receiver cannot be kept to loopback, so it is left off.
LAUNCHER = """
from phoenix.server import grpc_server, main
async def nothing(*_): ...
grpc_server.GrpcServer.__aenter__ = grpc_server.GrpcServer.__aexit__ = nothing
main.main()
"""
WORKER = '''
from datetime import timedelta
from temporalio import workflow
from batonpass import BACK, END, Agent, Application, History, Machine, Message, Pipeline, Review, Tool, Wait

async def find_order(order: str) -> str:
    """Finds an order."""
    return "It was lost."

async def refund(order: str) -> str:
    """Refunds an order."""
    return "Refunded."

@workflow.defn(name="research", sandboxed=False)
class Research(Pipeline):
    """Finds out what went wrong."""
    machine = Machine(input=Message, states={"analyst": Agent("Analyse.", output=str, sees=["input"], then=END)})

@workflow.defn(name="chat", sandboxed=False)
class Chat(Pipeline):
    talk = History(user=["input.text", "reply.text"], assistant=["agent"])
    tools = [Tool(find_order, effect="none"), Tool(Research, effect="none"), Tool(refund, approve=Review())]
    machine = Machine(input=Message, states={
        "agent": Agent("Help.", output=str, history=talk, tools=tools, then="reply"),
        "reply": Wait(Message, live=True, timeout=timedelta(days=3), on_timeout=END, then=BACK),
    })

Application([Chat, Research]).serve()
'''
SCRIPT = [
    Say(status=500),
    Say(calls=[("find_order", {"order": "A1"})]),
    Say(calls=[("research", {"text": "Why was A1 lost?"})]),
    Say(text="The carrier lost it."),
    Say(text="I am sorry, it was lost."),
    Say(calls=[("refund", {"order": "A1"})]),
    Say(text="I have asked for a refund."),
    Say(text="It is refunded."),
]


@contextmanager
def phoenix(place):
    folder, uv = cache_folder() / PHOENIX.replace("==", "-"), [sys.executable, "-m", "uv", "--quiet"]
    if not (folder / "bin" / "phoenix").exists():
        subprocess.run([*uv, "venv", "--clear", "--python", sys.executable, folder], check=True)
        subprocess.run([*uv, "pip", "install", "--python", folder, PHOENIX, ITS_SDK], check=True)
    settings = {"HOST": "127.0.0.1", "PORT": (port := free_port()), "WORKING_DIR": place}
    settings |= {"TELEMETRY_ENABLED": "false", "ALLOW_EXTERNAL_RESOURCES": "false"}
    environment = os.environ | {f"PHOENIX_{name}": str(value) for name, value in settings.items()}
    command = [folder / "bin" / "python", "-c", LAUNCHER, "serve"]
    process = subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL)
    try:
        wait_for(lambda: process.poll() or _is_up(f"http://127.0.0.1:{port}/healthz"), 240)
        yield f"http://127.0.0.1:{port}"
    finally:
        kill_tree(process)


def _is_up(url):
    with suppress(httpx.TransportError):
        return httpx.get(url).is_success
    return False


def spans_in(url):
    def seconds(text):
        return datetime.fromisoformat(text).timestamp()

    return [
        Span(
            *(span["context"]["trace_id"], span["context"]["span_id"], span["parent_id"] or "", span["name"]),
            *(seconds(span["start_time"]), seconds(span["end_time"]), span["attributes"]),
        )
        for span in httpx.get(f"{url}/v1/projects/default/spans?limit=1000").json()["data"]
    ]


def sums_of(metrics):
    found = Counter()
    for sample in (sample for family in text_string_to_metric_families(metrics) for sample in family.samples):
        if sample.name == "batonpass_tokens_total":
            found[f"{sample.labels['direction']}_tokens"] += sample.value
        elif sample.name == "batonpass_cost_dollars_total":
            found["cost"] += sample.value
    return found


async def converse(project, script):
    """Returns the sums of all the workers' metrics."""

    async def has_answered(count):
        return sum(message.role == "assistant" for message in await client.messages("chat-1")) == count

    async def approve():
        [review] = await client.reviews()
        await client.decide(review.id, "approve", by="sam")

    settings, sums = Settings(home=project.home), Counter()
    async with Client.connect(settings, temporal=await connect(settings)) as client:
        acts = [
            lambda: client.start("chat", {"user": "ada", "text": "Where is A1?"}, id="chat-1"),
            lambda: client.send("chat-1", {"text": "Refund it."}),
            approve,
        ]
        for count, act in enumerate(acts, 1):
            project.environment["BATONPASS_METRICS_PORT"] = str(port := free_port())
            worker = project.worker(script)
            await act()
            await until(lambda count=count: has_answered(count))
            await asyncio.sleep(1)
            sums += sums_of(httpx.get(f"http://127.0.0.1:{port}/metrics").text)
            worker.send_signal(signal.SIGTERM)
            worker.wait(60)
    return sums


def main():
    script = iter(SCRIPT)
    with (
        tempfile.TemporaryDirectory() as place,
        phoenix(place) as url,
        PROVIDERS["anthropic"](lambda _: next(script)) as provider,
    ):
        environment = provider.environment | {"BATONPASS_MODEL": provider.model, "BATONPASS_INDEX": "false"}
        with Project(place, environment | {"OTEL_EXPORTER_OTLP_ENDPOINT": url}) as project:
            (worker := project.folder / "worker.py").write_text(WORKER)
            project.up("--no-worker")
            metrics = asyncio.run(converse(project, worker))
            rows = project.json("usage", "--by", "pipeline")
        wait_for(lambda: sum(not span.parent for span in spans_in(url)) == 3)
        spans = spans_in(url)
    for line, (_, span) in zip(tree(spans), in_order(spans), strict=True):
        print(f"{line:<60}{span.end - span.start:6.2f} s")
    print(f"\n{'':<16}{'usage':>10}{'metrics':>10}{'traces':>10}")
    for name in ("input_tokens", "output_tokens", "cost"):
        traced = sum(span.attributes.get(f"gen_ai.usage.{name}", 0) for span in spans)
        print(f"{name:<16}{sum(row[name] for row in rows):>10g}{metrics[name]:>10g}{traced:>10g}")
    print("\nThe last request:", json.dumps(max(spans, key=lambda span: span.start).attributes, indent=1))


if __name__ == "__main__":
    main()
