"""Each guide's code and commands work as they are written."""

import json

from batonpass.stack.service import free_port
from tests.support.manual import DOCS, blocks, run_commands, run_example
from tests.support.model_server import Raw
from tests.support.processes import ROOT, wait_for
from tests.support.storefront import call

GUIDES = DOCS / "guides"
THINK = """
from langchain_core.messages import AIMessage


async def think(state):
    if state["messages"][-1].type == "tool":
        return {"messages": [AIMessage("The graph has charged it.")]}
    return {"messages": [AIMessage("", tool_calls=[{"name": "charge", "args": {"cents": 700}, "id": "1"}])]}
"""
RATING = """
import asyncio
from batonpass import Client


async def main():
    async with Client.connect() as client:
        await client.feedback("open", (await client.messages("open"))[-1].id, good=True)


asyncio.run(main())
"""


def save(project, name, code):
    (project.folder / "workflows" / f"{name}.py").write_text(code)


def test_the_support_chat_shows_the_starters_own_code():
    starter = (ROOT / "workflows" / "helpdesk.py").read_text()
    shown = blocks(GUIDES / "support-chat.md", "python")
    assert (len(shown), [block for block in shown if block not in starter]) == (4, [])


def test_the_nightly_batch_publishes_what_is_approved_and_drafts_the_rest_again(project, model_server):
    page = GUIDES / "nightly-batch.md"
    setting_up, scheduling, reviewing, looking = blocks(page, "sh")
    model_server.answer = lambda asked: {"text": "It dims." if "dimmable" in asked.text else "We do.", "confidence": 1}
    run_commands(project, setting_up)
    save(project, "nightly", *blocks(page, "python"))
    project.up()

    def statuses():
        return [run["status"] for run in project.json("runs", "--pipeline", "nightly")]

    run_commands(project, scheduling)
    wait_for(lambda: len(project.json("reviews")) == 2)
    assert "/welcome/" in run_commands(project, reviewing)
    drafts = {review["output"]["text"]: review["id"] for review in project.json("reviews")}
    project.cli("review", drafts["It dims."], "approve")
    wait_for((project.folder / "answers" / "17.txt").exists)
    project.cli("review", drafts["We do."], "reject", "--note", "We do not.")
    wait_for(lambda: statuses() == ["done"])
    assert "rejected" in run_commands(project, looking)

    run_commands(project, scheduling.splitlines()[-1])
    [again] = wait_for(lambda: project.json("reviews"))
    assert (again["output"], again["to"]) == ({"text": "We do."}, "editors")
    assert [path.read_text() for path in (project.folder / "answers").iterdir()] == ["It dims."]


def test_your_own_agent_gets_the_users_rule_and_charges_once(project, model_server):
    page = GUIDES / "own-agent.md"
    checkout, graph, greeter = blocks(page, "python")
    receipts = iter(["One cheap lamp is paid for.", "One lamp is paid for.", "Hello."])

    def answer(asked):
        if asked.body.get("tools") and "lamp" in asked.text and asked.body["messages"][-1]["role"] != "tool":
            return call("charge", cents=500)
        return Raw(text=next(receipts))

    model_server.answer = answer
    project.cli("init", ".", "--only", "content")
    save(project, "checkout", checkout)
    with_a_graph = checkout.replace("@workflow.defn", f"{THINK}\n{graph}\n@workflow.defn").replace("checkout", "graph")
    save(project, "graph", with_a_graph.replace("serve", "serve_with_a_graph"))
    stack = project.up()

    assert "One lamp is paid for." in run_commands(project, *blocks(page, "sh"))
    assert "graph has charged" in project.cli("run", "graph", "--input", '{"user": "bo", "request": "Pay."}').stdout
    charges = [line for line in stack.log.read_text().splitlines() if line.startswith("Charging")]
    assert charges == ["Charging ada 500 cents.", "Charging bo 700 cents."]

    assert run_example(project, f"{greeter}\nimport asyncio\nprint(asyncio.run(greet('ada')))") == "Hello.\n"
    assert "cheap" in model_server.asked[-1].text


def test_a_fooled_agent_sends_nothing_and_claims_nothing(project):
    page = GUIDES / "safety.md"
    pipeline, script = blocks(page, "python")
    project.cli("init", ".", "--only", "content")
    save(project, "assistant", pipeline)
    [reason] = blocks(page, "text")
    assert reason in run_example(project, script)
    assert "helper.read_page -> helper -> helper.send_invoice" in run_commands(project, *blocks(page, "sh"))


def test_a_prompt_is_replayed_evaluated_and_brought_to_an_open_chat(project, model_server):
    page = GUIDES / "changing-a-prompt.md"
    replaying, judging, comparing, upgrading = blocks(page, "sh")
    before, after = comparing.splitlines()

    def answer(asked):
        if "response_format" in asked.body:
            return {"preferences": []}
        tools = [tool["function"]["name"] for tool in asked.body["tools"]]
        last = str(asked.body["messages"][-1]["content"])
        if "Linen shade" in last:
            return call("refund_order", order="A2", amount=18.5)
        if "refund it" in last:
            return call("list_orders" if "list_orders" in tools else "hand_to_billing")
        return Raw(text="I am sorry.")

    model_server.answer = answer
    project.environment["BATONPASS_PRICES"] = json.dumps({"openai-chat:main": {"input": 1, "output": 1}})
    project.cli("init", ".", "--only", "helpdesk")
    (project.folder / "cases.toml").write_text(*blocks(page, "toml"))
    stack = project.up()
    project.cli("chat", "helpdesk", "--user", "ada", "--id", "open", typed="It arrived torn.\n")
    run_example(project, RATING)
    run_commands(project, before)
    stack.terminate()
    stack.wait()

    path = project.folder / "workflows" / "helpdesk.py"
    path.write_text(path.read_text().replace("briefly and kindly", "briefly"))
    run_commands(project, replaying)
    assert "helpdesk" in (project.folder / "report.html").read_text()
    assert "1 still right" in run_commands(project, judging)
    assert "1 still right" in run_commands(project, after)
    project.up()
    assert run_commands(project, upgrading) == "Upgraded: 1.\n"


def test_a_project_goes_to_production(project, temporal, postgres, chroma_url):
    page = GUIDES / "production.md"
    deploying, serving, inviting, watching, tidying = blocks(page, "sh")
    metrics_port = str(free_port())
    ours = {
        "postgresql://batonpass@db.example.com/batonpass": postgres.new_database(),
        "http://chroma.example.com:8000": chroma_url,
        "temporal.example.com:7233": temporal.service_client.config.target_host,
        "9464": metrics_port,
    }
    [settings] = blocks(page, "dotenv")
    for example, real in ours.items():
        settings = settings.replace(example, real)
    run_commands(project, "batonpass init app --only content && cd app")
    (project.folder / ".env").write_text(f"{settings}BATONPASS_TASK_QUEUE=production-{metrics_port}\n")

    run_commands(project, deploying)
    worker, console = (line.split() for line in serving.splitlines())
    project.worker(worker[1])
    project.spawn("-m", *console, "--port", project.console_port, ready="https://console.example.com")
    assert "https://console.example.com/welcome/" in run_commands(project, inviting)
    run_commands(project, watching.replace("9464", metrics_port))
    run = "run", "content", "--id", f"first-{metrics_port}", "--input", '{"user": "ada", "brief": "Indexes"}'
    assert "is done" in project.cli(*run).stdout

    run_commands(project, tidying)
    assert (project.folder.parent / "backups" / "monday" / "batonpass.db").is_file()
