"""The local model, with real weights of the smallest size."""

from typing import Literal

import pytest
from pydantic import BaseModel

from batonpass import END, Agent, SetupError
from batonpass.models.weights import GB, choose
from tests.support.pipelines import ADA, pipeline


class Mood(BaseModel):
    mood: Literal["happy", "sad"]


async def test_a_real_local_model_answers_within_the_schema(serve):
    judging = pipeline({"judge": Agent("Is the text happy or sad?", output=Mood, sees=["input.text"], then=END)})
    async with serve(judging, settings={"model": "local:HuggingFaceTB/SmolLM2-135M-Instruct"}) as test:
        run = await test.start("example", ADA | {"text": "What a lovely day!"})
        assert [event.kind async for event in test.events(run)][-1] == "ended"
        result = await test.result(run)
    assert result.output["mood"] in ("happy", "sad") and result.usage["output_tokens"] > 0


@pytest.mark.parametrize(("free", "size"), [(16, "1.7B"), (4, "360M"), (2, "135M")])
def test_a_small_machine_gets_a_smaller_model(free, size, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert size in choose("", free * GB).source


@pytest.mark.parametrize(("source", "free"), [("", 0.5), ("HuggingFaceTB/SmolLM2-1.7B-Instruct", 3)])
def test_too_little_memory_is_said_in_words(source, free):
    with pytest.raises(SetupError, match=rf"GB of memory, and {free:.1f} GB is free"):
        choose(source, int(free * GB))
