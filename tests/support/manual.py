"""The manual's pages, and the code in them."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

from tests.support.processes import ROOT

DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(DOCS.rglob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def spans(page):
    return re.findall(r"`([^`]+)`", re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL))


def run_example(project, program):
    (project.folder / "example.py").write_text(program)
    return project.run("example.py").stdout


def run_shell(project, script):
    """Runs a block of the manual in a shell, and returns what it prints."""
    path = f"{Path(sys.executable).parent}:{project.environment['PATH']}"
    environment = project.environment | {"PATH": path}
    done = subprocess.run(["sh", "-ec", script], cwd=project.folder, env=environment, text=True, capture_output=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def run_commands(project, block):
    """As `run_shell`, but line by line, so that `cd` lasts and most commands start quickly."""
    said = ""
    for line in block.replace("\\\n", "").replace(" && ", "\n").splitlines():
        program, *arguments = shlex.split(line)
        if program == "cd":
            project.folder /= arguments[0]
        elif program == "batonpass" and ">" not in arguments:
            said += project.cli(*arguments).stdout
        else:
            said += run_shell(project, line)
    return said
