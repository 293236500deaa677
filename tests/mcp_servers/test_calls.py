"""Calls to servers that are written with Python's SDK: their guards, their errors and the ledger."""

import subprocess
import sys
from datetime import timedelta

from batonpass import END, Mcp, Review, Task, Tool
from batonpass.stack.service import free_port, is_listening
from batonpass.testing import ScriptedModel, ToolCall
from tests.support.mcp_servers import agent, git_server, results
from tests.support.operating import reset, workflow_tasks
from tests.support.pipelines import ADA, OK, outcome, pipeline
from tests.support.processes import ROOT
from tests.support.stand_in import until

SERVER = ROOT / "tests" / "support" / "mcp_server.py"


def not_on_main(message: str) -> str | None:
    return "Say more." if len(message) < 3 else None


async def test_the_reference_git_server_is_validated_checked_and_approved(serve, tmp_path):
    subprocess.run("git init -q && echo hi > a.txt && git add a.txt", shell=True, cwd=tmp_path, check=True)
    git, where = Mcp("git", command=git_server()), {"repo_path": str(tmp_path)}
    calls = [ToolCall("git_commit", where | more) for more in ({}, {"message": "x"}, {"message": "Add a"})]
    model = ScriptedModel(agent=[ToolCall("git_status", where), *calls, OK])
    async with serve(agent(git, Tool(git["git_commit"], precondition=not_on_main, approve=Review())), model) as test:
        await test.decide((await test.review(run := await test.start("example", ADA))).id, "approve", by="sam")
        await test.result(run)
    for result, words in zip(
        results(model), ["a.txt", "'message' is a required", "Say more", "committed"], strict=True
    ):
        assert words in result
    assert subprocess.check_output(["git", "log", "--format=%s"], cwd=tmp_path, text=True) == "Add a\n"


def whom(input) -> dict[str, str]:
    return {"name": input.text}


async def test_a_task_calls_a_server_over_http_once_it_is_there(serve, project):
    crm = Mcp("crm", url=f"http://127.0.0.1:{(port := free_port())}/mcp")
    async with serve(pipeline({"find": Task(crm["find"], args=whom, attempts=1, then=END)})) as test:
        run = await test.start("example", ADA)
        assert "'crm' is away" in (await test.settle(run)).reason
        project.spawn(SERVER, project.folder, port)
        await until(lambda: is_listening(port))
        await test.retry(run)
        assert (await test.result(run)).output == {"name": "hello"}


async def test_a_server_that_hangs_dies_or_changes_gives_a_cause(serve, tmp_path):
    crm = Mcp("crm", command=[sys.executable, str(SERVER), str(tmp_path)])
    hanging = Tool(crm["hang"], effect="none", attempts=1, timeout=timedelta(seconds=1))
    model = ScriptedModel(agent=[ToolCall("hang", {}), ToolCall("die", {}), ToolCall("find", {"name": "x"})])
    async with serve(agent(crm, hanging), model) as test:
        review = await test.review(run := await test.start("example", ADA))
        assert (review.kind, "is away" in review.reason) == ("effect", True)
        assert "did not answer within 1 s" in results(model)[0]
        (tmp_path / "changed").touch()
        await test.decide(review.id, "reject", by="sam", note="Leave it.")
        assert "has changed what it takes" in (await test.settle(run)).reason


async def test_a_tools_error_is_told_to_its_agent_and_the_same_call_again_needs_a_person(serve, tmp_path):
    crm = Mcp("crm", command=[sys.executable, str(SERVER), str(tmp_path)])
    charges = [ToolCall("charge", {"order": order}) for order in ("A1", "B2", "A1")]
    async with serve(agent(crm["charge"]), model := ScriptedModel(agent=charges)) as test:
        review = await test.review(await test.start("example", ADA))
    assert (review.kind, review.output) == ("effect", {"order": "A1"})
    assert all("The tool failed" in result for result in results(model))
    assert (tmp_path / "charged").read_text().split() == ["A1", "B2"]


async def test_a_reset_to_between_a_failed_call_and_its_confirmed_repeat_makes_neither_again(serve, tmp_path):
    async def reply(request):
        if len(request.turns) > 1 and not between:
            between.append(len(await workflow_tasks(test, run)) - 1)
        return OK if "It went through" in request.text else ToolCall("charge", {"order": "A1"})

    crm, between = Mcp("crm", command=[sys.executable, str(SERVER), str(tmp_path)]), []
    async with serve(agent(crm["charge"]), ScriptedModel(agent=reply)) as test:
        review = await test.review(run := await test.start("example", ADA))
        await test.decide(review.id, "edit", by="sam", output="It went through.")
        await test.result(run)
        assert (await outcome(await reset(test, run, between[0])))["output"] == OK
    assert (tmp_path / "charged").read_text().split() == ["A1"]


async def test_a_servers_tool_can_be_bound_and_a_misspelt_name_parks_the_run(serve, tmp_path):
    crm = Mcp("crm", command=[sys.executable, str(SERVER), str(tmp_path)])
    model = ScriptedModel(agent=[ToolCall("find", {"name": "bo"}), OK])
    async with serve(agent(Tool(crm, effect="none", bind={"name": "user"})), model) as test:
        await test.result(await test.start("example", ADA))
    assert results(model) == ['{"name":"ada"}']
    assert all("name" not in tool.parameters.get("properties", {}) for tool in model.requests[0].tools)
    async with serve(agent(Tool(crm["find"], bind={"nmae": "user"})), model) as test:
        assert "Did you mean 'name'" in (await test.settle(await test.start("example", ADA))).reason
