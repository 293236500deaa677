"""The local model, with real weights of the smallest size."""

from typing import Literal

import psutil
import pytest
from pydantic import BaseModel

from batonpass import END, Agent, SetupError
from batonpass.models.base import Request, Turn
from batonpass.models.local import LocalModel
from batonpass.models.weights import GB, choose
from tests.support.pipelines import ADA, pipeline

SMALLEST = "HuggingFaceTB/SmolLM2-135M-Instruct"


class Mood(BaseModel):
    mood: Literal["happy", "sad"]


async def test_a_real_local_model_answers_within_the_schema(serve):
    judging = pipeline({"judge": Agent("Is the text happy or sad?", output=Mood, sees=["input.text"], then=END)})
    async with serve(judging, settings={"model": f"local:{SMALLEST}"}) as test:
        run = await test.start("example", ADA | {"text": "What a lovely day!"})
        assert [event.kind async for event in test.events(run)][-1] == "ended"
        result = await test.result(run)
    assert result.output["mood"] in ("happy", "sad")
    assert result.usage["output_tokens"] > 0


@pytest.mark.long
async def test_the_local_model_does_not_grow_with_each_request():
    model, sizes = LocalModel(SMALLEST), []
    try:
        for number in range(12):
            await model.ask(Request("judge", f"{number}: judge.", (Turn("user", "Hi"),), Mood.model_json_schema()))
            sizes.append(psutil.Process(model._process.pid).memory_info().rss)
    finally:
        await model.close()
    assert sizes[-1] - sizes[3] < 50_000_000
    assert sizes[-1] < choose(SMALLEST, 100 * GB).memory_needed


@pytest.mark.parametrize(("free", "size"), [(16, "1.7B"), (4, "360M"), (2, "135M")])
def test_a_small_machine_gets_a_smaller_model(free, size, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert size in choose("", free * GB).source


@pytest.mark.parametrize(("source", "free"), [("", 0.5), ("HuggingFaceTB/SmolLM2-1.7B-Instruct", 3)])
def test_too_little_memory_is_said_in_words(source, free):
    with pytest.raises(SetupError, match=rf"GB of memory, and {free:.1f} GB is free"):
        choose(source, int(free * GB))
