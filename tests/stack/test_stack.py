"""The embedded stack and the commands, as real processes."""

import json
import signal
import socket
import sqlite3
import threading
from contextlib import closing
from pathlib import Path

import psutil
import pytest

from batonpass.protocol.values import digest
from batonpass.stack.embedded import temporal_answers
from batonpass.stack.service import free_port, port_is_free
from tests.support.content import BRIEF, UNSURE
from tests.support.model_server import usual
from tests.support.processes import kill_tree, wait_for

AGENTS = ["researcher", "strategist", "writer", "reviewer"]


def unsure_writer(asked):
    return UNSURE if asked.state == "writer" else usual(asked)


def workflow(project, verb, *arguments):
    return project.cli("temporal", "workflow", verb, "--workflow-id", "post-1", *arguments).stdout


def start(project):
    workflow(project, "start", "--type", "content", "--task-queue", "batonpass", "--input", json.dumps(BRIEF))


def test_the_temporal_cli_does_the_whole_job_across_a_killed_stack(project, model_server):
    model_server.answer = unsure_writer
    stack = project.up()
    start(project)
    wait_for(lambda: project.json("reviews"))
    assert "already running" in project.error(*project.up_arguments)
    kill_tree(stack)

    stack = project.up()
    (status,) = json.loads(workflow(project, "query", "--name", "status", "-o", "json"))["queryResult"]
    assert (status["status"], status["states"], status["reviews"][0]["confidence"]) == ("review", ["writer"], 0.2)
    decision = {"id": status["reviews"][0]["id"], "decision": "approve", "by": "sam"}
    workflow(project, "signal", "--name", "review", "--input", json.dumps(decision))
    result = json.loads(workflow(project, "result", "-o", "json"))["result"]
    assert result["status"] == "done"
    assert Path(result["output"]["path"]).is_file()
    assert model_server.states() == AGENTS
    assert "approve by sam" in project.cli("show", "post-1").stdout

    children = psutil.Process(stack.pid).children(recursive=True)
    listening = [c.laddr.ip for child in children for c in child.net_connections() if c.status == "LISTEN"]
    assert set(listening) == {"127.0.0.1"}
    stack.send_signal(signal.SIGINT)
    assert stack.wait(30) == 0
    assert not any(child.is_running() for child in children)
    assert [run["status"] for run in project.json("runs")] == ["done"]
    assert "Cannot reach Temporal" in project.error("run", "content", "--input", json.dumps(BRIEF))
    logged = [json.loads(line) for line in stack.log.read_text().splitlines() if line.startswith("{")]
    assert any(line.items() >= {"run": "post-1", "state": "reviewer", "event": "committed"}.items() for line in logged)
    assert not any(secret in stack.log.read_text() for secret in (BRIEF["brief"], "sk-only-for-tests"))


def test_a_worker_killed_mid_step_repeats_only_that_step(project, model_server):
    killed = threading.Event()
    model_server.answer = lambda asked: (asked.state != "writer" or killed.wait(60)) and usual(asked)
    stack, worker = project.up("--no-worker"), project.worker()
    start(project)
    wait_for(lambda: "writer" in model_server.states())
    kill_tree(worker)
    killed.set()
    project.worker()
    assert json.loads(workflow(project, "result", "-o", "json"))["result"]["status"] == "done"
    assert model_server.states() == ["researcher", "strategist", "writer", "writer", "reviewer"]
    stack.kill()
    wait_for(lambda: port_is_free(project.port), what="Temporal to notice that its parent is gone")


def test_commands_start_review_and_show_a_run(project, model_server):
    model_server.answer = unsure_writer
    stack = project.up()
    (project.folder / "brief.json").write_text(json.dumps(BRIEF), encoding="utf-16")
    following = project.spawn("-m", "batonpass", "run", "content", "--from", "brief.json", ready="Decide in another")
    (review,) = project.json("reviews")
    assert "needs a `note`" in project.error("review", review["id"], "reject")
    project.cli("review", review["id"], "edit", "--output", json.dumps({"title": "Mine\x1b[2J", "body": "[bold]Text"}))
    assert following.wait(60) == 0
    printed = following.log.read_text()
    assert "100 tokens in, 20 out" in printed
    assert "[bold]Text" in printed
    assert "\x1b[2J" not in printed
    assert project.json("show", review["run"])["output"]["body"] == "[bold]Text"
    stack.terminate()
    assert stack.wait(30) == 0
    assert port_is_free(project.port)


def test_a_taken_port_is_named(project):
    with socket.create_server(("127.0.0.1", project.ui_port)):
        assert f"Port {project.ui_port} is already in use" in project.error(*project.up_arguments)


@pytest.mark.parametrize(
    ("environment", "reason"),
    [
        ({"BATONPASS_MODEL": "anthropic:claude-sonnet-4-5", "ANTHROPIC_API_KEY": ""}, "ANTHROPIC_API_KEY"),
        ({"BATONPASS_MODEL_CHEAP": "nonsense"}, "Cannot use the model 'nonsense'"),
        ({"BATONPASS_CONCURRENCY": "many"}, "BATONPASS_CONCURRENCY: Input should be"),
    ],
)
def test_a_wrong_setting_stops_the_start(project, environment, reason):
    assert reason in project.error(*project.up_arguments, **environment)
    assert port_is_free(project.port)


def test_init_gives_an_application_whose_mistakes_check_locates(project):
    project.cli("init", ".")
    assert all(check["ok"] for check in project.json("check"))
    assert "Nothing was written" in project.error("init", ".")
    content = project.folder / "workflows" / "content.py"
    content.write_text(content.read_text().replace('then="strategist"', 'then="stratgist"'))
    assert "workflows/content.py, line" in (printed := project.cli("check", check=False).stdout)
    assert "Did you mean 'strategist'" in printed


async def test_an_open_port_is_not_taken_for_a_ready_temporal(model_server, temporal):
    assert not await temporal_answers(free_port())
    assert not await temporal_answers(model_server.server_port)
    assert await temporal_answers(int(temporal.service_client.config.target_host.rpartition(":")[2]))


def test_a_waiting_run_says_what_to_send_and_an_opt_out_can_be_undone(project, model_server):
    project.up()
    project.cli("run", "content", "--id", "asks", "--detach", "--input", json.dumps(BRIEF | {"interview": True}))
    wait_for(lambda: project.json("runs", "--status", "waiting"))
    shown = project.cli("show", "asks").stdout
    assert """--workflow-id asks --name message --input '{"text":"..."}'""" in shown
    assert "It waits until" in shown
    with closing(sqlite3.connect(project.home / "batonpass.db", timeout=30)) as database, database:
        database.execute("INSERT INTO batonpass_suppressed (digest) VALUES (?)", [digest("bo@b.example")])
    assert "again" in project.cli("mail", "allow", "Bo@b.example").stdout
    assert "neither" in project.error("mail", "allow", "bo@b.example")
