"""Changing a prompt, seeing what the model had, and comparing runs."""

import json

import psutil

from tests.support.model_server import Raw
from tests.support.processes import wait_for

NOTE = """
from pathlib import Path

from temporalio import workflow

from batonpass import END, Agent, Machine, Message, Pipeline


@workflow.defn(name="note")
class Note(Pipeline):
    machine = Machine(input=Message, states={"writer": Agent(Path("prompt.txt").read_text(), output=str, then=END)})
"""


def test_saving_reloads_and_a_mistake_leaves_the_last_worker_serving(project, model_server):
    model_server.answer = lambda asked: Raw(text="Brief." if "Be brief" in asked.text else "At [length].")
    project.cli("init", ".", "--only", "leads")
    code, prompt = project.folder / "workflows" / "note.py", project.folder / "prompt.txt"
    prompt.write_text("Be thorough.")
    stack = project.up("--reload")

    def save(path, text, then):
        before = stack.log.read_text().count(then)
        path.write_text(text)
        wait_for(lambda: stack.log.read_text().count(then) > before, what=then)

    def run(id):
        given = json.dumps({"user": "ada", "text": "Owls."})
        return project.json("run", "note", "--id", id, "--input", given)["output"]

    save(code, NOTE, "Reloaded")
    assert run("first") == "At [length]."
    save(prompt, "Be brief.", "Reloaded")
    save(code, NOTE + "def (", "The last good worker keeps serving")
    assert run("second") == "Brief."
    assert "workflows/note.py, line 12: SyntaxError" in stack.log.read_text()
    assert "Traceback" not in stack.log.read_text()

    [exchange] = project.json("show", "second", "--prompts")["prompts"]
    assert exchange["request"][0]["text"].startswith("Be brief.")
    assert "--- reply\n    Brief." in project.cli("show", "second", "--prompts").stdout
    compared = project.cli("compare", "first", "second").stdout.splitlines()
    assert any("At [length]." in line and "Brief." in line for line in compared)
    assert [(row["state"], row["runs"]) for row in project.json("usage", "--by", "state", "--since", "1d")] == [
        ("note.writer", 2)
    ]
    assert "There is no run 'third'" in project.error("compare", "first", "third")
    assert "--since takes" in project.error("usage", "--since", "last week")

    project.cli("prune", "--older-than", 0)
    assert "has been pruned" in project.error("show", "first", "--prompts")
    assert "has been pruned" in project.error("compare", "first", "second")
    children = psutil.Process(stack.pid).children(recursive=True)
    stack.terminate()
    assert stack.wait(30) == 0
    assert psutil.wait_procs(children, 10)[1] == []
