"""The local model, in its real process, on tiny weights."""

from importlib import import_module
from typing import Literal

import psutil
import pytest
from pydantic import BaseModel

from batonpass import END, Agent, SetupError
from batonpass.models import weights
from batonpass.models.base import Request, Turn
from batonpass.models.local import LocalModel
from batonpass.models.weights import GB, choose
from tests.support.pipelines import ADA, pipeline
from tests.support.tiny_model import write_tiny_model


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return write_tiny_model(tmp_path_factory.mktemp("weights"))


class Mood(BaseModel):
    mood: Literal["happy", "sad"]


async def test_a_real_local_model_answers_within_the_schema(serve, tiny):
    judging = pipeline({"judge": Agent("Is the text happy or sad?", output=Mood, sees=["input.text"], then=END)})
    async with serve(judging, settings={"model": f"local:{tiny}"}) as test:
        run = await test.start("example", ADA | {"text": "What a lovely day!"})
        assert [event.kind async for event in test.events(run)][-1] == "ended"
        result = await test.result(run)
    assert result.output["mood"] in ("happy", "sad")
    assert result.usage["output_tokens"] > 0


async def test_the_local_model_does_not_grow_with_each_request(tiny):
    model, sizes = LocalModel(tiny), []
    try:
        for number in range(12):
            await model.ask(Request("judge", f"{number}: judge.", (Turn("user", "Hi"),), Mood.model_json_schema()))
            sizes.append(psutil.Process(model._process.pid).memory_info().rss)
    finally:
        await model.close()
    assert sizes[-1] - sizes[3] < 20_000_000
    assert sizes[-1] < choose(tiny, 100 * GB).memory_needed


async def test_weights_that_cannot_be_fetched_park_the_run_and_end_the_test(serve, monkeypatch):
    def refuse(_source):
        raise OSError("404 Client Error")

    monkeypatch.setattr(weights, "fetch", refuse)
    monkeypatch.setattr(import_module("batonpass.testing.harness"), "PARKED_SECONDS", 0.1)
    judging = pipeline({"judge": Agent("Happy or sad?", output=Mood, then=END)})
    async with serve(judging, settings={"model": "local:HuggingFaceTB/SmolLM2-135M-Instruct"}) as test:
        run = await test.start("example", ADA)
        with pytest.raises(AssertionError, match=r"parked.*Cannot download.*404"):
            _ = [event async for event in test.events(run)]


@pytest.mark.parametrize(("free", "size"), [(16, "1.7B"), (4, "360M"), (2, "135M")])
def test_a_small_machine_gets_a_smaller_model(free, size, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert size in choose("", free * GB).source


@pytest.mark.parametrize(("source", "free"), [("", 0.5), ("HuggingFaceTB/SmolLM2-1.7B-Instruct", 3)])
def test_too_little_memory_is_said_in_words(source, free):
    with pytest.raises(SetupError, match=rf"GB of memory, and {free:.1f} GB is free"):
        choose(source, int(free * GB))
