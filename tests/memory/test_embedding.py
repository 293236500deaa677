"""Embedding many texts."""

import asyncio

import numpy as np

from batonpass.memory.embedding import Embedder


async def test_each_text_gets_its_own_vector_whatever_its_batch(memory):
    texts = [f"{'very ' * (number % 7)}old lamp {number}" for number in range(40)]
    together = await memory.embedder.embed(texts)
    alone = np.concatenate([await memory.embedder.embed([text]) for text in texts])
    assert np.allclose(together, alone, atol=1e-4)


async def test_steps_that_need_the_same_preferences_embed_them_once(memory, monkeypatch):
    embedded, embed = [], Embedder.embed

    async def counting(self, texts):
        embedded.extend(texts)
        return await embed(self, texts)

    for text in ("I like trains.", "I avoid ferries."):
        await memory.observe("ada", "other", text)
    monkeypatch.setattr(Embedder, "embed", counting)
    profile = await memory.profiles.of("ada")
    await asyncio.gather(*(memory.profiles.similarities(profile, "Travel") for _ in range(3)))
    assert embedded.count("I like trains.") == 1
