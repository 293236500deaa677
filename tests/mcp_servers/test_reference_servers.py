"""The reference servers from npm, over both transports."""

import os
import subprocess
from contextlib import asynccontextmanager

import pytest

from batonpass import END, Mcp, Task, Tool
from batonpass.stack.service import free_port, is_listening
from tests.support.mcp_servers import EVERYTHING, agent, calling, reference_server, results
from tests.support.pipelines import ADA, pipeline
from tests.support.processes import ROOT
from tests.support.stand_in import until

PICTURE = (ROOT / "docs" / "images" / "replay.png").read_bytes()
SHOWN = {
    "echo": "Echo: hello",
    "get-annotated-message": "Error: Operation failed",
    "get-env": "PATH",
    "get-resource-links": '[Link: {"uri":"demo://resource/dynamic/text/2","name":"Text Resource 2"',
    "get-resource-reference": "Resource 1: This is a base64 blob",
    "get-structured-content": '"humidity":',
    "get-sum": "The sum of 2 and 3 is 5.",
    "get-tiny-image": "image-1.png",
    "gzip-file-as-resource": "[A file cannot be shown to you. README.md.gz",
    "toggle-simulated-logging": "Started",
    "toggle-subscriber-updates": "Started",
    "trigger-long-running-operation": "completed",
    "simulate-research-query": "Research Report: tides",
}


@asynccontextmanager
async def everything(transport):
    if transport == "stdio":
        yield Mcp("everything", command=await reference_server("everything"))
        return
    node, *command = await reference_server("everything", "streamableHttp")
    environment = {"PORT": str(port := free_port()), "PATH": os.environ["PATH"]}
    on_loopback = "--require", ROOT / "tests" / "support" / "on_loopback.cjs"
    with subprocess.Popen([node, *on_loopback, *command], env=environment, stdout=subprocess.DEVNULL) as process:
        try:
            await until(lambda: is_listening(port))
            yield Mcp("everything", url=f"http://127.0.0.1:{port}/mcp")
        finally:
            process.kill()


@pytest.mark.parametrize("transport", ["stdio", "http"])
async def test_every_tool_of_everything_reaches_the_model(serve, transport):
    model = calling(*EVERYTHING.items())
    async with everything(transport) as server, serve(agent(Tool(server, targets=[]), max_calls=20), model) as test:
        await test.result(await test.start("example", ADA))
    assert {tool.name for tool in model.requests[0].tools} == EVERYTHING.keys()
    for name, result in zip(EVERYTHING, results(model), strict=True):
        assert SHOWN[name] in result
    pictures = [(turn.calls[0].tool, file) for turn in model.requests[-1].turns for file in turn.attachments]
    assert [(tool, file.content[:4]) for tool, file in pictures] == [
        ("get-annotated-message", b"\x89PNG"),
        ("get-tiny-image", b"\x89PNG"),
    ]


async def test_filesystem_gives_text_an_empty_file_a_picture_and_its_own_refusal(serve, tmp_path):
    (tmp_path / "a.png").write_bytes(PICTURE)
    (tmp_path / "empty.txt").touch()
    files = Mcp("files", command=await reference_server("filesystem", tmp_path))
    model = calling(
        ("write_file", {"path": f"{tmp_path}/a.txt", "content": "Grüße"}),
        ("read_text_file", {"path": f"{tmp_path}/a.txt"}),
        ("read_text_file", {"path": f"{tmp_path}/empty.txt"}),
        ("read_media_file", {"path": f"{tmp_path}/a.png"}),
        ("read_text_file", {"path": f"{tmp_path.parent}/elsewhere.txt"}),
    )
    async with serve(agent(files), model) as test:
        await test.result(await test.start("example", ADA))
    _, text, empty, picture, refusal = results(model)
    assert (text, empty, "Access denied" in refusal) == ('{"content":"Grüße"}', '{"content":""}', True)
    assert len(picture) < 500
    assert [file.content for turn in model.requests[-1].turns for file in turn.attachments] == [PICTURE]


def entity(input) -> dict:
    return {"entities": [{"name": input.text, "entityType": "person", "observations": ["likes tea"]}]}


async def test_memory_gives_a_task_its_structured_result(serve, tmp_path):
    command, where = await reference_server("memory"), {"MEMORY_FILE_PATH": str(tmp_path / "graph.jsonl")}
    graph = Mcp("graph", command=command, env=where, shared=True)
    states = {
        "add": Task(graph["create_entities"], args=entity, then="read"),
        "read": Task(graph["read_graph"], then=END),
    }
    async with serve(pipeline(states)) as test:
        result = await test.result(await test.start("example", ADA | {"text": "Ada"}))
    assert result.output["entities"] == [{"name": "Ada", "entityType": "person", "observations": ["likes tea"]}]
