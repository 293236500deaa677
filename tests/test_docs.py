"""The docs' examples run, and what they point to exists."""

import re
import subprocess
import sys

import pytest

from tests.support.processes import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_readmes_pipeline_is_short_and_passes_the_readmes_test(project):
    pipeline, test = re.findall(r"```python\n(.*?)```", PAGES[0].read_text(), re.DOTALL)[:2]
    assert len(pipeline.splitlines()) < 60
    project.cli("init", ".")
    (project.folder / "workflows" / "faq.py").write_text(pipeline)
    subprocess.run([sys.executable, "-c", test], cwd=project.folder, check=True)
    assert "s_checker" in project.cli("graph", "faq").stdout


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]


def test_each_guarantee_names_a_real_test():
    source = "".join(path.read_text() for path in (ROOT / "tests").glob("test_*.py"))
    named = re.findall(r"`(test_\w+)`", (ROOT / "docs" / "guarantees.md").read_text())
    assert named and [name for name in named if f"def {name}(" not in source] == []
