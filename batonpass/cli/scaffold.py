"""The files of a new project: the starter application, its tests, and its packaging."""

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
        url = origin.get("url")
        if vcs := origin.get("vcs_info"):
            url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
        if "subdirectory" in origin:
            url = f"{url}#subdirectory={origin['subdirectory']}"
        return cls(version, url)

    @classmethod
    def installed(cls) -> "InstallSource":
        own = distribution("batonpass")
        return cls.of(own.version, own.read_text("direct_url.json"))

    def requirement(self, extras: str = "") -> str:
        if self.url:
            return f"batonpass{extras} @ {self.url}"
        return f"batonpass{extras}=={self.version}"

    @property
    def folder(self) -> Path | None:
        """The local folder that batonpass came from, which a container's build must see."""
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
    """The source of the chosen pipelines' modules and of all that they import, by path."""
    wanted = ["workflows/__init__.py", "workflows/schema.py", "activities/__init__.py"]
    wanted += [f"workflows/{name}.py" for name in chosen]
    for name in wanted:  # The list grows as imports are found.
        for package, module in _IMPORT.findall(_read(name)):
            path = f"{package}/{module}.py"
            if path not in wanted:
                wanted.append(path)
    return {name: _read(name) for name in sorted(wanted)}


def _worker(pipeline_code: str) -> str:
    """The starter's `worker.py`, less the activities that the pipelines do not call."""

    def keep_if_called(line: re.Match[str]) -> str:
        return line[0] if f"{line[1]}." in pipeline_code else ""

    code = re.sub(r"(?m)^ {8}(\w+)\(.*\n", keep_if_called, _read("worker.py"))

    def keep_used_names(line: re.Match[str]) -> str:
        names = [name for name in line[2].split(", ") if len(re.findall(rf"\b{name}\b", code)) > 1]
        return f"{line[1]}{', '.join(names)}\n" if names else ""

    return re.sub(r"(?m)^(from \S+ import )(.*)\n", keep_used_names, code)


def _package_name(name: str) -> str:
    slug = re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-")
    return slug.replace("batonpass", "my-pipelines") or "pipelines"


def _compose_file(name: str, source: Path | None) -> str:
    build = "."
    if source:
        build = json.dumps({"context": ".", "additional_contexts": {"source": str(source)}})
    text = _read("docker-compose.yml").replace("\nname: batonpass\n", f"\nname: {name}\n")
    return text.replace("build: .\n", f"build: {build}\n")


def project(name: str, only: str | None, source: InstallSource) -> dict[str, str]:
    """Each file's text, by its path."""
    if only is not None and only not in pipelines():
        raise NotFoundError(f"The starter has no pipeline {only!r}. {suggest(only, pipelines())}")
    chosen = [only] if only else pipelines()
    folder = source.folder
    files = _modules(chosen)
    files["worker.py"] = _worker("".join(files[f"workflows/{name}.py"] for name in chosen))
    for test in ("__init__", "conftest", *(f"test_{name}" for name in chosen)):
        files[f"tests/{test}.py"] = _read(f"template/tests/{test}.py")
    if "helpdesk" in chosen:
        files |= {path: _read(f"template/{path}") for path in _STOREFRONT}
    blanks = {
        "name": _package_name(name),
        "requirement": source.requirement(),
        "deployed": source.requirement("[postgres,telemetry]"),
        "pipelines": ", ".join(f"`{name}`" for name in chosen),
        "storefront": _read("template/storefront/README.md.in") if "helpdesk" in chosen else "",
        "mount": f'--mount=type=bind,from=source,"target={folder}",rw ' if folder else "",
    }
    for path in ("README.md", "pyproject.toml", "Dockerfile", ".gitignore", ".dockerignore"):
        files[path] = Template(_read(f"template/{path.lstrip('.')}.in")).substitute(blanks)
    files["docker-compose.yml"] = _compose_file(blanks["name"], folder)
    return files
