"""`init` makes a project that stands alone."""

import json
import subprocess
import sys
import tomllib

import pytest

from batonpass.cli import scaffold
from batonpass.cli.scaffold import InstallSource
from worker import app


def test_a_new_project_passes_its_own_tests(project):
    project.cli("init", "My App")
    folder = project.folder / "My App"
    settings = tomllib.loads((folder / "pyproject.toml").read_text())["project"]
    assert settings["name"] == "my-app"
    assert settings["dependencies"][0].startswith("batonpass @ file://")
    done = subprocess.run(
        [sys.executable, "-P", "-m", "pytest", "-p", "no:asyncio"], cwd=folder, capture_output=True, text=True
    )
    written = sum(path.read_text().count("def test_") for path in folder.glob("tests/test_*.py"))
    assert f"{written} passed" in done.stdout, done.stdout
    assert done.returncode == 0


@pytest.mark.parametrize("name", sorted(app.pipelines))
def test_only_gives_one_pipeline_with_all_that_it_needs(project, name):
    project.cli("init", ".", "--only", name)
    assert [path.name for path in project.folder.glob("tests/test_*.py")] == [f"test_{name}.py"]
    checks = project.json("check")
    assert [other for other in app.pipelines if f"pipeline {other}" in [item["name"] for item in checks]] == [name]
    imported = scaffold._IMPORT.findall((project.folder / "worker.py").read_text())
    assert all((project.folder / package / f"{module}.py").exists() for package, module in imported)


def test_what_is_there_is_left_alone_and_named(project):
    (project.folder / "tests").mkdir()
    for name in ("README.md", "pyproject.toml", "Dockerfile"):
        (project.folder / name).write_text("mine")
    said = project.cli("init", ".").stdout
    assert "already: tests, README.md, pyproject.toml, Dockerfile." in said
    assert {(project.folder / name).read_text() for name in ("README.md", "pyproject.toml", "Dockerfile")} == {"mine"}
    assert list((project.folder / "tests").iterdir()) == []
    assert (project.folder / "docker-compose.yml").exists()


def test_an_unknown_pipeline_is_named_and_nothing_is_written(project):
    assert "support" in project.error("init", "new", "--only", "suport")
    assert not (project.folder / "new").exists()


@pytest.mark.parametrize(
    ("record", "requirement"),
    [
        (
            {"url": "https://git.example/b.git", "vcs_info": {"vcs": "git", "commit_id": "abc"}},
            " @ git+https://git.example/b.git@abc",
        ),
        ({"url": "file:///wheels/b.whl", "archive_info": {}}, " @ file:///wheels/b.whl"),
        ({}, "==0.2.0"),
    ],
)
def test_the_project_depends_on_what_was_installed(record, requirement):
    files = scaffold.project("app", "leads", InstallSource.of("0.2.0", json.dumps(record)))
    assert tomllib.loads(files["pyproject.toml"])["project"]["dependencies"] == [f"batonpass{requirement}"]
    is_local = "file:" in requirement
    assert ("target=/wheels" in files["Dockerfile"]) == is_local
    assert ('"source": "/wheels"' in files["docker-compose.yml"]) == is_local
