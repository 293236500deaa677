"""The local model's weights: which ones this computer can hold, and fetching them."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from batonpass.errors import SetupError
from batonpass.protocol.values import digest
from batonpass.settings import cache_folder

GB = 10**9
# Largest first, with the bytes of each one's 16-bit weights.
DEFAULTS = {
    "HuggingFaceTB/SmolLM2-1.7B-Instruct": 3_423_000_000,
    "HuggingFaceTB/SmolLM2-360M-Instruct": 724_000_000,
    "HuggingFaceTB/SmolLM2-135M-Instruct": 270_000_000,
}
_FILES = ["*.json", "*.safetensors", "*.jinja", "merges.txt", "tokenizer.model"]
_QUANTISE_ABOVE = GB
# The files with a container's memory limit and usage, in versions 2 and 1 of cgroups.
_CGROUP_FILES = (
    ("memory.max", "memory.current"),
    ("memory/memory.limit_in_bytes", "memory/memory.usage_in_bytes"),
)


@dataclass(frozen=True)
class Weights:
    source: str  # A repository on Hugging Face, or a folder.
    size: int

    @property
    def quantised(self) -> Path | None:
        """Where the 4-bit copy goes. Small models run as they are, having no quality to spare."""
        if self.size <= _QUANTISE_ABOVE:
            return None
        name = f"{Path(self.source).name}-{digest(self.source, self.size)[:8]}-q4k"
        return cache_folder() / "models" / name

    @property
    def memory_needed(self) -> int:
        """Peak resident bytes, with room for the longest prompt.

        The factors are scaled from the 135M and 1.7B models.
        """
        if self.quantised is None:
            return int(self.size * 3.2 + 0.6 * GB)
        return int(self.size * (1.8 if self.quantised.exists() else 2.0) + 0.7 * GB)


def available_memory() -> int:
    """What the computer has free, or less if a container's limit says so."""
    free = [psutil.virtual_memory().available]
    root = Path("/sys/fs/cgroup")
    for limit_file, usage_file in _CGROUP_FILES:
        with suppress(OSError, ValueError):
            free.append(_free_in_cgroup(root / limit_file, root / usage_file))
    return min(free)


def _free_in_cgroup(limit_file: Path, usage_file: Path) -> int:
    lines = limit_file.with_name("memory.stat").read_text().splitlines()
    statistics = dict(line.split() for line in lines)
    reclaimable = int(statistics.get("inactive_file", 0))
    return int(limit_file.read_text()) - int(usage_file.read_text()) + reclaimable


def choose(source: str, available: int) -> Weights:
    """The weights named or, with no name, the largest default that fits."""
    if source:
        candidates = [Weights(source, _size(source))]
    else:
        candidates = [Weights(name, size) for name, size in DEFAULTS.items()]
    for weights in candidates:
        if weights.memory_needed <= available:
            return weights
    raise SetupError(
        f"The local model {weights.source} needs {weights.memory_needed / GB:.1f} GB of memory, "
        f"and {available / GB:.1f} GB is free. "
        "Free some, or set BATONPASS_MODEL to a smaller or a hosted model."
    )


def _size(source: str) -> int:
    if source in DEFAULTS:
        return DEFAULTS[source]
    if folder := _local_folder(source):
        size = sum(path.stat().st_size for path in folder.glob("*.safetensors"))
    else:
        size = _remote_size(source)
    if not size:
        raise SetupError(f"The local model {source!r} has no .safetensors files.")
    return size


def _turn_off_hub_telemetry() -> None:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")


def _remote_size(source: str) -> int:
    _turn_off_hub_telemetry()
    from huggingface_hub import snapshot_download

    try:
        files = snapshot_download(source, allow_patterns=["*.safetensors"], dry_run=True)
    except Exception as error:
        raise SetupError(
            f"The local model {source!r} is neither a folder nor a repository "
            f"that Hugging Face will serve ({type(error).__name__})."
        ) from None
    return sum(file.file_size or 0 for file in files)


def _path_file(source: str) -> Path:
    """The file that says where a finished download is."""
    return cache_folder() / "models" / f"{digest(source)}.path"


def _local_folder(source: str) -> Path | None:
    """The folder with a model's files, if they are on this computer already."""
    if Path(source).is_dir():
        return Path(source)
    path_file = _path_file(source)
    if not path_file.exists():
        return None
    folder = Path(path_file.read_text())
    return folder if folder.is_dir() else None


def fetch(source: str) -> Path:
    """The folder with a model's files. Once they are all here, the network is not asked again."""
    if folder := _local_folder(source):
        return folder
    _turn_off_hub_telemetry()
    from huggingface_hub import snapshot_download

    folder = Path(snapshot_download(source, allow_patterns=_FILES, ignore_patterns=["*/*"]))
    path_file = _path_file(source)
    path_file.parent.mkdir(exist_ok=True)
    path_file.write_text(str(folder))
    return folder
