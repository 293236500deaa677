"""Firm requirements are met, or a person knowingly overrides them."""

from datetime import timedelta

import pytest

from batonpass import END, Agent, Application, Default, Key, Review
from batonpass.memory.beliefs.requirements import contains, count_words
from batonpass.testing import ScriptedModel
from tests.support.pipelines import ADA, OK, Answer, pipeline
from workflows.schema import SCHEMA

BAD = {"text": "Pure SYNERGY."}
MET, BROKEN = ({"requirement_1": {"verdict": verdict, "reason": "So it is."}} for verdict in ("met", "broken"))


def no_prices_above(limit, text):
    return any(int(word) > limit for word in text.split()) and f"A price is above {limit}."


@pytest.fixture
def writing(serve):
    def start(model, **options):
        writer = Agent("Write.", output=Answer, reads=["*"], enforce=True, then=END, **options)
        schema = SCHEMA | {"sales.cap": Key(int, enforce=no_prices_above)}
        return serve(Application([pipeline({"writer": writer})], schema=schema), model)

    return start


@pytest.mark.parametrize(
    "text", ["SYNERGY!", "_Synergy_", "syn**erg**y", "syn\u200bergy", "\uff53ynergy", "a-synergy's"]
)
def test_a_banned_word_is_found_in_any_spelling(text):
    assert contains(text, "synergy")
    assert not contains("dyssynergy", "synergy")


def test_phrases_and_words_are_counted_as_a_reader_would():
    assert contains("Don\u2019t\n panic", "don't panic")
    assert contains("これは禁止です", "禁止")
    assert contains("C++.", "c++")
    assert (count_words("# Title\n- it's two-fold"), count_words("日本語 ok")) == (3, 4)


async def test_a_violation_is_sent_back_with_its_reasons(writing):
    model = ScriptedModel(writer=[{"text": "Synergy in four words"}, {"text": "Plain. Ship it."}])
    async with writing(model) as test:
        for key, value in (("banned_word", "synergy"), ("required_phrase", "ship it"), ("max_words", 3)):
            await test.memory.set("ada", f"style.{key}", value)
        assert (await test.result(await test.start("example", ADA))).output == {"text": "Plain. Ship it."}
    for reason in ('banned word "synergy"', 'required phrase "ship it"', "4 words, and the limit is 3"):
        assert reason in model.prompts("writer")[1]


async def test_what_is_not_firm_is_not_enforced(writing):
    async with writing(ScriptedModel(writer=BAD)) as test:
        await test.memory.observe("ada", "style.banned_word", "synergy", confidence=0.5)
        assert (await test.result(await test.start("example", ADA))).output == BAD


async def test_only_a_person_who_was_told_can_override(writing):
    model = ScriptedModel(writer=BAD)
    async with writing(model, review=Review(below=0.1, deadline=timedelta(hours=1), on_deadline="approve")) as test:
        await test.memory.set("ada", "style.banned_word", "synergy", "delve")
        run = await test.start("example", ADA)
        assert (await test.advance(run, timedelta(hours=1))).status == "parked"
        assert len(model.requests) == 3
        await test.retry(run)
        await test.decide((await test.review(run)).id, "edit", by="sam", output={"text": "Delve."})
        again = await test.review(run)
        assert again.reason == 'It uses the banned word "delve".'
        await test.decide(again.id, "approve", by="sam")
        assert (await test.result(run)).output == {"text": "Delve."}
        assert [e.details["overrides"] async for e in test.events(run) if e.kind == "decided"] == [[], [again.reason]]


async def test_a_default_is_checked_too(writing):
    async with writing(ScriptedModel(), on_failure=Default(BAD)) as test:
        await test.memory.set("ada", "style.banned_word", "synergy")
        assert "banned word" in (await test.review(await test.start("example", ADA))).reason


async def test_a_model_judges_what_code_cannot(writing):
    model = ScriptedModel(writer=[BAD, OK], requirements=[BROKEN, MET])
    async with writing(model) as test:
        await test.memory.set("ada", "style.tone", "calm")
        assert (await test.result(await test.start("example", ADA))).output == OK
    assert 'breaks the requirement "calm": "So it is."' in model.prompts("writer")[1]


@pytest.mark.parametrize(
    ("key", "value", "text", "reason"),
    [
        ("style.tone", "calm", "ok", "could not be checked"),
        ("sales.cap", 10, "not numbers", "failed to run (ValueError)"),
        ("sales.cap", 10, "5 50", "A price is above 10."),
        ("process.reviewer", "legal", "ok", 'requires a review (process.reviewer: "legal")'),
    ],
)
async def test_a_check_that_fails_or_cannot_run_leads_to_review(writing, key, value, text, reason):
    async with writing(ScriptedModel(writer={"text": text}, requirements={"verdict": "fine"}), attempts=1) as test:
        await test.memory.set("ada", key, value)
        assert reason in (await test.review(await test.start("example", ADA))).reason
