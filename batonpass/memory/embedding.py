"""Text as unit vectors, from a small ONNX model on this computer."""

import asyncio
import os
import threading
from functools import cache
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from batonpass.errors import SetupError
from batonpass.settings import cache_folder

Vectors: TypeAlias = NDArray[np.float32]

MODEL = "Xenova/all-MiniLM-L6-v2"
_loading = threading.Lock()


@cache
def _load() -> Any:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    TextEmbedding.add_custom_model(MODEL, PoolingType.MEAN, True, ModelSource(hf=MODEL), dim=384)
    try:
        return TextEmbedding(MODEL, cache_dir=str(cache_folder() / "embeddings"))
    except Exception as error:
        raise SetupError(f"Cannot load the embedding model {MODEL}: {error}") from None


def _embed(texts: list[str]) -> Vectors:
    with _loading:
        model = _load()
    return np.array(list(model.embed(texts)), dtype=np.float32)


async def embed(texts: list[str]) -> Vectors:
    return await asyncio.to_thread(_embed, texts)
