"""The docs' examples run, and what they point to exists."""

import re
import shlex
import textwrap

import pytest

from tests.support.manual import DOCS, PAGES, blocks, run_commands, run_example, run_shell
from tests.support.model_server import Raw
from tests.support.processes import ROOT, wait_for
from tests.support.storefront import Assistant


def test_the_readmes_pipeline_is_short_and_passes_the_readmes_test(project):
    pipeline, test = blocks(PAGES[0], "python")[:2]
    assert len(pipeline.splitlines()) < 60
    project.cli("init", ".")
    (project.folder / "workflows" / "faq.py").write_text(pipeline)
    run_example(project, test)
    assert "s_checker" in project.cli("graph", "faq").stdout


def test_the_tutorial_works_as_written(project, model_server):
    learned = {"preferences": [{"sentence": 1, "key": "audience.who", "value": "accountants"}]}
    replies = {"preferences": learned, "analyst": {"points": ["Fresher data."]}, "writer": {"text": "Hourly now."}}
    model_server.answer = lambda asked: replies[asked.state]
    for language, block in re.findall(r"```(\w+)\n(.*?)```", (DOCS / "tutorial.md").read_text(), re.DOTALL):
        if language == "python":
            (project.folder / "workflows" / "announce.py").write_text(block)
            continue
        if "batonpass run" in block:
            project.up()
        elif "batonpass show" in block:
            project.cli("review", wait_for(lambda: project.json("reviews"))[0]["id"], "approve")
        said = run_commands(project, block)
    assert "exports.md#1" in said
    assert "Our readers are accountants." in said


def example_with(word):
    return next(block for block in blocks(DOCS / "reference" / "python.md", "python") if word in block)


def test_the_example_of_memory_runs(project):
    example = example_with("Memory")
    program = f"import asyncio, batonpass\nasync def main():\n{textwrap.indent(example, ' ')}\nasyncio.run(main())"
    assert "PostgreSQL" in run_example(project, program)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w-]", "", heading.lower().replace(" ", "-")) for heading in headings]


def test_each_guarantee_names_a_real_test():
    source = "".join(path.read_text() for path in (ROOT / "tests").rglob("test_*.py"))
    named = re.findall(r"`(test_\w+)`", (DOCS / "guarantees.md").read_text())
    assert named
    assert [name for name in named if f"def {name}(" not in source] == []


def test_the_support_chat_works_as_written_from_a_terminal_the_temporal_cli_and_a_web_app(project, model_server):
    model_server.answer = Assistant()
    project.cli("init", ".", "--only", "helpdesk")
    project.up()

    talked = project.cli("chat", "helpdesk", "--user", "ada", typed="Please refund it.\nNo, cancel that.\n").stdout
    assert re.search(
        "hands the thread to billing.*calling refund_order.*asked our team.*have withdrawn", talked, re.DOTALL
    )

    [commands] = blocks(DOCS / "reference" / "conversations.md", "sh")
    for command in commands.replace("\\\n", "").replace("chat-1", "by-hand").splitlines():
        answer = project.cli(*shlex.split(command)).stdout
    assert '"author":"sam","role":"staff","text":"Can I help?"' in answer
    assert '"refused":null' in answer

    model_server.answer = lambda asked: (
        Raw(text="It has not shipped.") if "tools" in asked.body else {"preferences": []}
    )
    script = "".join(blocks(DOCS / "reference" / "http.md", "sh")).replace("8234", str(project.console_port))
    said = run_shell(project, f"set +e\n{script}")  # The stream is ended by curl's own time limit.
    assert re.search(r"It is A1.*event: committed\ndata: [^\n]*It has not shipped", said, re.DOTALL)
    assert '"expires_in":3600' in said
