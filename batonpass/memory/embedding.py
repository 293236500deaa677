"""Text as unit vectors, and pairs of texts as scores, from small ONNX models on this computer."""

import asyncio
import os
import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from batonpass.errors import SetupError
from batonpass.settings import cache_folder

Vectors: TypeAlias = NDArray[np.float32]

_BATCH = 16  # Larger batches are no faster on a CPU, and take hundreds of megabytes.
_READ_CHARACTERS = 4000  # More than any of these models reads.
_THREADS = min(os.cpu_count() or 1, 4)
_loading = threading.Lock()


def _open(kind: Any, name: str, register: Callable[[], None]) -> Any:
    """Loads a model that fastembed lists, or else one that `register` adds to its list.

    Any folder, or repository on Hugging Face, that has `onnx/model.onnx` can be added.
    """
    if name.lower() not in (listed["model"].lower() for listed in kind.list_supported_models()):
        register()
    folder = str(cache_folder() / "embeddings")
    try:
        return kind(
            name,
            cache_dir=folder,
            threads=1,
            specific_model_path=name if Path(name).is_dir() else None,
        )
    except Exception as error:
        raise SetupError(f"Cannot load the model {name}: {error}") from None


@cache
def _embedder(name: str) -> Any:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    def register() -> None:
        TextEmbedding.add_custom_model(name, PoolingType.MEAN, True, ModelSource(hf=name), dim=0)

    return _open(TextEmbedding, name, register)


@cache
def _reranker(name: str) -> Any:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from fastembed.common.model_description import ModelSource
    from fastembed.rerank.cross_encoder import TextCrossEncoder

    def register() -> None:
        TextCrossEncoder.add_custom_model(name, ModelSource(hf=name))

    return _open(TextCrossEncoder, name, register)


def _in_batches(model: Callable[[list[str]], Iterable[Any]], texts: Sequence[str]) -> Vectors:
    """Runs a model over texts, with one thread for each batch. Results are in the texts' order.

    ONNX's own threads are not used. They spin as they wait for each other, so one busy core would
    treble the time.
    """
    order = np.argsort([len(text) for text in texts])  # Texts of like length waste no padding.
    ordered = [texts[at][:_READ_CHARACTERS] for at in order]
    batches = [ordered[at : at + _BATCH] for at in range(0, len(ordered), _BATCH)]

    def run(batch: list[str]) -> list[Any]:
        return list(model(batch))

    with ThreadPoolExecutor(_THREADS, "batonpass-embed") as pool:
        results = map(run, batches) if len(batches) == 1 else pool.map(run, batches)
        made = np.array([row for result in results for row in result], np.float32)
    return made[np.argsort(order)]


@dataclass(frozen=True)
class Embedder:
    name: str

    async def embed(self, texts: Sequence[str]) -> Vectors:
        return await asyncio.to_thread(self.vectors, texts)

    def vectors(self, texts: Sequence[str]) -> Vectors:
        with _loading:
            model = _embedder(self.name)
        made = _in_batches(model.embed, texts)
        made /= np.linalg.norm(made, axis=1, keepdims=True)
        return made


@dataclass(frozen=True)
class Reranker:
    name: str

    async def score(self, query: str, texts: Sequence[str]) -> Vectors:
        return await asyncio.to_thread(self._score, query, texts)

    def _score(self, query: str, texts: Sequence[str]) -> Vectors:
        with _loading:
            model = _reranker(self.name)
        return _in_batches(partial(model.rerank, query), texts)
