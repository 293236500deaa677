"""The local model's weights: which ones this computer can hold, and fetching them."""

import os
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


@dataclass(frozen=True)
class Weights:
    source: str  # A repository on Hugging Face, or a folder.
    size: int

    @property
    def quantised(self) -> Path | None:
        """Where the 4-bit copy goes. Small models run as they are, having no quality to spare."""
        if self.size <= _QUANTISE_ABOVE:
            return None
        return (
            cache_folder()
            / "models"
            / f"{Path(self.source).name}-{digest(self.source, self.size)[:8]}-q4k"
        )

    @property
    def memory_needed(self) -> int:
        """Peak resident bytes, scaled from the 135M and 1.7B models, with room for the longest
        prompt.
        """
        if self.quantised is None:
            return int(self.size * 3.2 + 0.6 * GB)
        return int(self.size * (1.8 if self.quantised.exists() else 2.0) + 0.7 * GB)


def available_memory() -> int:
    """What the computer has free, or less if a container's limit says so."""
    free = [psutil.virtual_memory().available]
    for limit, used in (
        ("memory.max", "memory.current"),
        ("memory/memory.limit_in_bytes", "memory/memory.usage_in_bytes"),
    ):
        try:
            root = Path("/sys/fs/cgroup")
            statistics = dict(
                line.split()
                for line in (root / limit).with_name("memory.stat").read_text().splitlines()
            )
            reclaimable = int(statistics.get("inactive_file", 0))
            free.append(
                int((root / limit).read_text()) - int((root / used).read_text()) + reclaimable
            )
        except (OSError, ValueError):
            continue
    return min(free)


def choose(source: str, available: int) -> Weights:
    """The weights named or, with no name, the largest default that fits."""
    candidates = (
        [Weights(source, _size(source))]
        if source
        else [Weights(*item) for item in DEFAULTS.items()]
    )
    for weights in candidates:
        if weights.memory_needed <= available:
            return weights
    raise SetupError(
        f"The local model {weights.source} needs {weights.memory_needed / GB:.1f} GB of memory, and "
        f"{available / GB:.1f} GB is free. Free some, or set BATONPASS_MODEL to a smaller or a hosted model."
    )


def _size(source: str) -> int:
    if source in DEFAULTS:
        return DEFAULTS[source]
    folder = Path(source) if Path(source).is_dir() else _cached(source)
    if (
        size := sum(path.stat().st_size for path in folder.glob("*.safetensors"))
        if folder
        else _remote_size(source)
    ):
        return size
    raise SetupError(f"The local model {source!r} has no .safetensors files.")


def _hub() -> None:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")


def _remote_size(source: str) -> int:
    _hub()
    from huggingface_hub import snapshot_download

    try:
        files = snapshot_download(source, allow_patterns=["*.safetensors"], dry_run=True)
    except Exception as error:
        raise SetupError(
            f"The local model {source!r} is neither a folder nor a repository that Hugging Face will serve "
            f"({type(error).__name__})."
        ) from None
    return sum(file.file_size or 0 for file in files)


def _cached(source: str) -> Path | None:
    marker = cache_folder() / "models" / f"{digest(source)}.path"
    folder = Path(marker.read_text()) if marker.exists() else None
    return folder if folder and folder.is_dir() else None


def fetch(source: str) -> Path:
    """The folder with a model's files. Once they are all here, the network is not asked again."""
    if folder := Path(source) if Path(source).is_dir() else _cached(source):
        return folder
    _hub()
    from huggingface_hub import snapshot_download

    folder = Path(snapshot_download(source, allow_patterns=_FILES, ignore_patterns=["*/*"]))
    marker = cache_folder() / "models" / f"{digest(source)}.path"
    marker.parent.mkdir(exist_ok=True)
    marker.write_text(str(folder))
    return folder
