"""The files of a new project: the starter application, its tests, and what it needs to stand alone."""

import json
import re
from dataclasses import dataclass
from importlib.metadata import distribution
from pathlib import Path
from string import Template
from urllib.parse import urlsplit
from urllib.request import url2pathname

from batonpass.cli.loading import starter_folder
from batonpass.errors import NotFoundError, suggest

_IMPORT = re.compile(r"^from (workflows|activities)\.(\w+) import", re.MULTILINE)
_STOREFRONT = ("storefront/backend.py", "storefront/index.html")


@dataclass(frozen=True)
class InstallSource:
    """Where batonpass came from. With no `url`, that was a package index."""

    version: str
    url: str | None = None

    @classmethod
    def of(cls, version: str, direct_url: str | None) -> "InstallSource":
        """`direct_url` is the record that installers keep, as PEP 610 has it."""
        origin = json.loads(direct_url or "{}")
        url, vcs = origin.get("url"), origin.get("vcs_info")
        url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}" if vcs else url
        return cls(
            version,
            f"{url}#subdirectory={origin['subdirectory']}" if "subdirectory" in origin else url,
        )

    @classmethod
    def installed(cls) -> "InstallSource":
        own = distribution("batonpass")
        return cls.of(own.version, own.read_text("direct_url.json"))

    def requirement(self, extras: str = "") -> str:
        return (
            f"batonpass{extras} @ {self.url}" if self.url else f"batonpass{extras}=={self.version}"
        )

    @property
    def folder(self) -> Path | None:
        """The one on this computer that a container's build must be able to see."""
        if not (self.url and self.url.startswith("file:")):
            return None
        path = Path(url2pathname(urlsplit(self.url).path))
        return path if path.is_dir() else path.parent


def pipelines() -> list[str]:
    return sorted(
        path.stem.removeprefix("test_")
        for path in (starter_folder() / "template/tests").glob("test_*.py")
    )


def _read(name: str) -> str:
    return (starter_folder() / name).read_text(encoding="utf-8")


def _modules(chosen: list[str]) -> dict[str, str]:
    """Those of some pipelines, and all that they import."""
    wanted = ["workflows/__init__.py", "workflows/schema.py", "activities/__init__.py"]
    wanted += [f"workflows/{name}.py" for name in chosen]
    for name in wanted:
        wanted += {f"{package}/{module}.py" for package, module in _IMPORT.findall(_read(name))} - {
            *wanted
        }
    return {name: _read(name) for name in sorted(wanted)}


def _worker(pipelines: str) -> str:
    """Without the activities that these pipelines do not call, and without their imports."""
    code = re.sub(
        r"(?m)^ {8}(\w+)\(.*\n",
        lambda made: made[0] * (f"{made[1]}." in pipelines),
        _read("worker.py"),
    )

    def needed(line: re.Match[str]) -> str:
        names = [name for name in line[2].split(", ") if len(re.findall(rf"\b{name}\b", code)) > 1]
        return f"{line[1]}{', '.join(names)}\n" if names else ""

    return re.sub(r"(?m)^(from \S+ import )(.*)\n", needed, code)


def project(name: str, only: str | None, source: InstallSource) -> dict[str, str]:
    """Each file's text, by its path."""
    if only is not None and only not in pipelines():
        raise NotFoundError(f"The starter has no pipeline {only!r}. {suggest(only, pipelines())}")
    chosen, folder = [only] if only else pipelines(), source.folder
    files = _modules(chosen)
    files["worker.py"] = _worker("".join(files[f"workflows/{name}.py"] for name in chosen))
    for test in ("__init__", "conftest", *(f"test_{name}" for name in chosen)):
        files[f"tests/{test}.py"] = _read(f"template/tests/{test}.py")
    if "helpdesk" in chosen:
        files |= {path: _read(f"template/{path}") for path in _STOREFRONT}
    blanks = {
        "name": re.sub(r"[^a-z0-9]+", "-", name.lower())
        .strip("-")
        .replace("batonpass", "my-pipelines")
        or "pipelines",
        "requirement": source.requirement(),
        "deployed": source.requirement("[postgres,telemetry]"),
        "pipelines": ", ".join(f"`{name}`" for name in chosen),
        "storefront": _read("template/storefront/README.md.in") if "helpdesk" in chosen else "",
        "mount": f'--mount=type=bind,from=source,"target={folder}",rw ' if folder else "",
    }
    for path in ("README.md", "pyproject.toml", "Dockerfile", ".gitignore", ".dockerignore"):
        files[path] = Template(_read(f"template/{path.lstrip('.')}.in")).substitute(blanks)
    build = (
        json.dumps({"context": ".", "additional_contexts": {"source": str(folder)}})
        if folder
        else "."
    )
    compose = _read("docker-compose.yml").replace(
        "\nname: batonpass\n", f"\nname: {blanks['name']}\n"
    )
    return files | {"docker-compose.yml": compose.replace("build: .\n", f"build: {build}\n")}
