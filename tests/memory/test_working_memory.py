"""What goes into a prompt, and what an output may cite."""

import pytest
from hypothesis import assume, given, strategies as st
from pydantic import BaseModel

from batonpass import END, SEARCH_MEMORY, Agent, File, InputError, Recall
from batonpass.memory.working import NEVER_CUT, Piece, fit, render, tokens
from batonpass.testing import ScriptedModel, ToolCall
from tests.support.files import pdf
from tests.support.pipelines import ADA, OK, Answer, history, pipeline

KINDS = ["requirements", "notes", "beliefs", "inputs", "examples", "episodes", "knowledge"]
pieces = st.builds(
    Piece,
    st.sampled_from(KINDS),
    st.uuids().map(str),
    st.builds(str.__mul__, st.text("a1語 ", min_size=1, max_size=3), st.integers(1, 300)),
)


class Cited(BaseModel):
    text: str
    sources: list[str] = []


class Upload(BaseModel):
    file: File


@given(st.lists(pieces, max_size=10), st.integers(50, 2000))
def test_a_prompt_keeps_to_its_budget_and_accounts_for_every_piece(pieces, budget):
    try:
        kept, briefing = fit(pieces, budget)
    except InputError:
        assume(False)
    assert tokens(render(kept)) <= budget
    for piece, given_ in zip(pieces, kept, strict=True):
        assert (given_ == piece) != (piece.name in briefing.left_out)
        assert given_ == piece or piece.kind not in NEVER_CUT


def test_what_may_not_be_cut_is_an_error_when_it_does_not_fit():
    with pytest.raises(InputError, match="prompt_tokens"):
        fit([Piece("requirements", "a", "x" * 1000)], 100)


async def test_a_long_input_is_cut_and_a_firm_requirement_is_not(serve):
    model = ScriptedModel(writer=OK)
    writer = Agent("Write.", output=Answer, reads=["*"], recall=Recall("input.text"), prompt_tokens=400, then=END)
    async with serve(pipeline({"writer": writer}), model) as test:
        await test.memory.set("ada", "style.tone", "calm")
        await test.memory.add_document(None, "guide", "words " * 100)
        await test.result(run := await test.start("example", ADA | {"text": f"Start {'words ' * 9000} end"}))
        [briefing] = [event.details["briefing"] async for event in test.events(run) if event.kind == "committed"]
    [prompt] = model.prompts("writer")
    assert tokens(prompt) <= 400
    assert "Start" in prompt
    assert ' end"' in prompt
    assert prompt.endswith('"calm"')
    assert briefing["left_out"]["guide#1"] == "over the token budget"
    assert "cut from" in briefing["left_out"]["input"]


async def test_an_agent_may_cite_only_what_it_was_given_or_fetched(serve):
    replies = [
        ToolCall("recall", {"query": "snapshots"}),
        OK | {"sources": ["made-up#1"]},
        OK | {"sources": ["post#1"]},
    ]
    model = ScriptedModel(writer=replies)
    writer = Agent(
        "Answer.",
        output=Cited,
        recall=Recall("input.text", passages=1),
        tools=[SEARCH_MEMORY],
        cites="sources",
        then=END,
    )
    async with serve(pipeline({"writer": writer}), model) as test:
        await test.memory.add_document(None, "refunds", "Refunds take 30 days.")
        await test.memory.add_document(None, "post", "Parcels leave on Mondays.")
        await test.memory.add_document("bo", "private", "Parcels of Bo's go to Oslo.")
        result = await test.result(await test.start("example", ADA | {"text": "My refund?"}))
    first, second, third = model.prompts("writer")
    assert "30 days" in first
    assert "Mondays" not in first
    assert "Mondays" in second
    assert "Oslo" not in second
    assert 'cites ["made-up#1"], which it was not given' in third
    assert result.output["sources"] == ["post#1"]


@pytest.mark.parametrize("attach", [True, False])
async def test_a_file_goes_by_reference_and_reaches_the_model_whole_or_as_text(serve, model_server, attach):
    model_server.answer = lambda _: OK
    content = pdf("Total: 40 euros", "x" * 1_600_000) if attach else pdf("Total: 40 euros")
    reading = pipeline({"reader": Agent("Read.", output=Answer, then=END)}, input=Upload)
    async with serve(reading, settings={"model": "openai-chat:main", "attach_files": attach}) as test:
        await test.result(run := await test.start("example", ADA | {"file": File.of("bill.pdf", content)}))
        assert sum(event.ByteSize() for event in await history(test, run)) < 20_000
    [asked] = model_server.asked
    assert ("data:application/pdf;base64," in asked.text, "Total: 40 euros" in asked.text) == (attach, not attach)
