"""Text as unit vectors, and pairs of texts as scores, from small ONNX models on this computer."""

import asyncio
import os
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from batonpass.errors import SetupError
from batonpass.settings import cache_folder

Vectors: TypeAlias = NDArray[np.float32]

_BATCH = 16  # Larger batches are no faster on a CPU, and take hundreds of megabytes.
_READ_CHARACTERS = 4000  # More than any of these models reads.
_loading = threading.Lock()


def _open(kind: Any, name: str, register: Callable[[], None]) -> Any:
    """A model that fastembed lists, or any folder, or repository on Hugging Face, that has `onnx/model.onnx`."""
    if name.lower() not in (listed["model"].lower() for listed in kind.list_supported_models()):
        register()
    folder = str(cache_folder() / "embeddings")
    try:
        return kind(name, cache_dir=folder, specific_model_path=name if Path(name).is_dir() else None)
    except Exception as error:
        raise SetupError(f"Cannot load the model {name}: {error}") from None


@cache
def _embedder(name: str) -> Any:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    return _open(
        TextEmbedding,
        name,
        lambda: TextEmbedding.add_custom_model(name, PoolingType.MEAN, True, ModelSource(hf=name), dim=0),
    )


@cache
def _reranker(name: str) -> Any:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from fastembed.common.model_description import ModelSource
    from fastembed.rerank.cross_encoder import TextCrossEncoder

    return _open(TextCrossEncoder, name, lambda: TextCrossEncoder.add_custom_model(name, ModelSource(hf=name)))


@dataclass(frozen=True)
class Embedder:
    name: str

    async def embed(self, texts: Sequence[str]) -> Vectors:
        return await asyncio.to_thread(self.vectors, texts)

    def vectors(self, texts: Sequence[str]) -> Vectors:
        with _loading:
            model = _embedder(self.name)
        order = np.argsort([len(text) for text in texts])  # Texts of like length waste no padding.
        made = np.array(list(model.embed([texts[at][:_READ_CHARACTERS] for at in order], batch_size=_BATCH)))
        found = np.empty(made.shape, np.float32)
        found[order] = made / np.linalg.norm(made, axis=1, keepdims=True)
        return found


@dataclass(frozen=True)
class Reranker:
    name: str

    async def score(self, query: str, texts: Sequence[str]) -> Vectors:
        return await asyncio.to_thread(self._score, query, texts)

    def _score(self, query: str, texts: Sequence[str]) -> Vectors:
        with _loading:
            model = _reranker(self.name)
        return np.array(list(model.rerank(query, [t[:_READ_CHARACTERS] for t in texts], batch_size=_BATCH)), np.float32)
