"""A prompt is changed, tried, deployed and taken back."""

import json

from tests.support.model_server import Raw
from tests.support.processes import wait_for

DESK = """
from datetime import timedelta

from temporalio import workflow

from batonpass import END, Agent, History, Machine, Message, Pipeline, Review, Wait


def refund(amount: int) -> str:
    open("refunds.txt", "a").write("paid")
    return "refunded"


def same(output, expected):
    return output.rstrip(".!") == expected.rstrip(".!")


@workflow.defn(name="desk")
class Desk(Pipeline):
    machine = Machine(input=Message, states={
        "agent": Agent("Be strict.", output=str, tools=[refund], review=Review(), then="reply",
                       history=History(user=["input.text", "reply.text"], assistant=["agent"])),
        "reply": Wait(Message, timeout=timedelta(days=3), on_timeout=END, then="agent"),
    })
"""
WORKER = "import desk\nfrom batonpass import Application\n\napp = Application([desk.Desk])\n"
# One line of a file that release 0.2.0 exported, and one written by hand.
EXPORTED = {"id": "old", "user": "bo", "run": "r", "text": "Hi", "inputs": {"input": {"text": "Hi"}}, "output": "No."}
EXPORTED |= {"wrong": False, "answer": "No.", "note": None}
WRITTEN = '[[case]]\nid = "strict"\nmessages = ["Money back"]\nmust_not_call = ["refund"]\n'


def answer(asked):
    if "Be strict" in asked.text:
        return Raw(text="No.")
    if "Money back" in asked.text and asked.body["messages"][-1]["role"] == "user":
        call = {"name": "refund", "arguments": json.dumps({"amount": 20})}
        return Raw(tool_calls=[{"id": "call_1", "type": "function", "function": call}], finish_reason="tool_calls")
    return Raw(text="No!")


def test_a_change_is_replayed_evaluated_and_brought_to_an_open_chat(project, model_server):
    model_server.answer, folder = answer, project.folder
    project.environment["BATONPASS_PRICES"] = json.dumps({"openai-chat:main": {"input": 1000, "output": 0}})
    for name, text in {
        "desk.py": DESK,
        "worker.py": WORKER,
        "a.toml": WRITTEN,
        "b.jsonl": json.dumps(EXPORTED),
    }.items():
        (folder / name).write_text(text)
    stack = project.up()
    project.cli("run", "desk", "--id", "chat", "--detach", "--input", '{"user": "ada", "text": "Money back"}')
    project.cli("review", wait_for(lambda: project.json("reviews"))[0]["id"], "approve")
    files = "--cases", "a.toml", "--cases", "b.jsonl"
    (folder / "before.json").write_text(project.cli("eval", "desk", *files, "--json", BATONPASS_HOME="other").stdout)
    stack.terminate()
    stack.wait()

    (folder / "desk.py").write_text(DESK.replace("Be strict", "Be generous"))
    done = project.cli(
        "replay", "desk", "--since", "7d", "--json", "--html", "r.html", "--fail-on", "effects", check=False
    )
    report = json.loads(done.stdout)
    assert (done.returncode, report["runs"], report["turns"]) == (1, 1, 1)
    assert [(each["run"], each["tool"], each["was"], each["now"]) for each in report["effects"]] == [
        ("chat", "refund", None, {"amount": 20})
    ]
    assert "Expect about 1 request, 120 tokens and $0.1000" in done.stderr
    assert "amount: 20" in (folder / "r.html").read_text()
    assert "was  not called" in project.cli("replay", "desk", "--model", "openai-chat:other").stdout
    assert model_server.asked[-1].model == "other"

    done = project.cli("eval", "desk", *files, "--against", "before.json", "--scorer", "desk:same", check=False)
    assert (done.returncode, "broken: case strict" in done.stdout) == (1, True)
    assert all(part in done.stdout for part in ("1 still right", "too few cases to tell"))
    assert not (folder / "refunds.txt").exists()

    project.up()
    assert project.cli("upgrade", "desk").stdout == "Upgraded: 1.\n"
    assert "asked to upgrade" in project.cli("audit-log").stdout
