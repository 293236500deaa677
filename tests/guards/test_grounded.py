"""A model judges whether an output is borne out."""

from datetime import timedelta

import pytest
from pydantic import BaseModel, SecretStr

from batonpass import END, Agent, Application, Review, Task
from batonpass.errors import InputError
from batonpass.memory.beliefs.masking import Mask
from batonpass.models.base import CallError
from batonpass.protocol.outcomes import ToolCallRecord
from batonpass.runtime.activities.agent import grounding
from batonpass.testing import ScriptedModel
from tests.guards.office import EVE, FIND, Office, assistant, send
from tests.support.pipelines import ADA, pipeline
from workflows.schema import SCHEMA

CLAIM = "Your money is on its way back to your card."
FINE = {"claims": [{"sentence": 1, "evidence": "It was looked up.", "supported": True}]}


def unsupported(number):
    return {"claims": [{"sentence": number, "evidence": "The risk score is 97.", "supported": False}]}


async def test_a_claim_is_named_to_the_agent_and_only_the_answer_that_passes_is_sent(serve, office):
    answers = [FIND, send(EVE), f"I found it. {CLAIM}", "I found it."]
    model = ScriptedModel(agent=answers, grounded=[unsupported(2), FINE])
    async with serve(office.serving({"agent": assistant(grounded=True, stream=True)}), model) as test:
        run = await test.start("example", ADA)
        await test.decide((await test.review(run)).id, "reject", by="sam", note="No.")
        deltas = [event.details["text"] async for event in test.events(run, deltas=True) if event.kind == "delta"]
        assert (await test.result(run)).usage["requests"] == 6
    first, second = model.prompts("grounded")
    assert (deltas, any(request.on_text for request in model.requests)) == (["I found it."], False)
    assert f'2. "{CLAIM}"' in first
    assert '"tool":"find_order","arguments":{"id":"A1"},"ok":true' in first
    assert '"ok":false,"result":"A person rejected this call' in first
    assert f'It says "{CLAIM}"' in model.prompts("agent")[-1]
    assert "risk score" not in model.prompts("agent")[-1]
    assert CLAIM not in second


@pytest.mark.parametrize(
    ("judge", "settings", "words"),
    [
        (unsupported(1), {}, f'{CLAIM}", which is not borne out'),
        (CallError("key_refused", "No.", transient=False), {}, "could not be checked"),
        ({"verdict": "fine"}, {}, "could not be checked"),
        (FINE, {"model": "local"}, "too small to judge"),
    ],
    ids=["not borne out", "failing", "no verdict", "too small"],
)
async def test_what_is_not_found_to_be_borne_out_waits_for_a_person_and_no_deadline(serve, judge, settings, words):
    rule = Review(when=never, deadline=timedelta(hours=1), on_deadline="approve")
    agent = Agent("Go.", output=str, grounded=True, review=rule, reasks=1, attempts=1, then=END)
    async with serve(pipeline({"agent": agent}), ScriptedModel(agent=CLAIM, grounded=judge), settings=settings) as test:
        assert words in (await test.review(run := await test.start("example", ADA))).reason
        assert (await test.advance(run, timedelta(hours=1))).cause == "review_deadline"
        review = await test.review(run := await test.start("example", ADA))
        await test.decide(review.id, "edit", by="sam", output="I have paid it by hand.")
        assert (await test.result(run)).output == "I have paid it by hand."


def never(text: str) -> bool:
    return False


class Cited(BaseModel):
    text: str
    sources: list[str] = []


class Page(BaseModel):
    id: str
    text: str


class Account(BaseModel):
    note: str
    key: SecretStr


def pages() -> list[Page]:
    return [Page(id="returns", text="Returns take 30 days."), Page(id="lamps", text="Lamps are brass.")]


def account() -> Account:
    return Account(note="The budget is 48,500.", key=SecretStr("hunter2"))


async def test_the_judge_settles_citations_and_sees_nothing_sensitive_or_secret(serve):
    states = {
        "account": Task(account, effect="none", then="pages"),
        "pages": Task(pages, effect="none", then="agent"),
        "agent": Agent("Go.", output=Cited, sees=["pages"], cites="sources", grounded=True, reasks=0, then=END),
    }
    model = ScriptedModel(agent={"text": "Returns take 30 days.", "sources": ["s2"]}, grounded=unsupported(2))
    async with serve(Application([pipeline(states)], schema=SCHEMA), model) as test:
        await test.memory.observe("ada", "account.budget", 48500)
        review = await test.review(await test.start("example", ADA))
    [asked] = model.prompts("grounded")
    assert 'It cites "lamps", which does not bear out' in review.reason
    assert "The risk score is 97." in review.reason
    assert all(words in asked for words in ('2. It cites the passage "s2"', "Lamps are brass.", "[withheld]"))
    assert not any(words in asked for words in ("48,500", "hunter2"))


def test_every_value_of_an_output_is_put_to_the_judge():
    output = {"text": "One. Two?", "paid": True, "items": [{"sum": 5}], "none": None, "sources": ["a"]}
    found = [(each.field, each.text) for each in grounding.statements_in(output, "sources")]
    assert found == [("text", "One."), ("text", "Two?"), ("paid", "true"), ("items[0].sum", "5"), ("sources", "a")]


@pytest.mark.parametrize(
    "answer", [{}, {"claims": None}, {"claims": [{"sentence": 1}]}, unsupported(0), unsupported(2)]
)
def test_an_answer_that_is_not_plainly_a_verdict_never_passes(answer):
    with pytest.raises(InputError):
        grounding.read_verdict(answer, grounding.statements_in("One."))


def test_the_judge_of_a_long_run_still_has_its_first_effect():
    plan = pipeline({"agent": assistant(Office.send)}).machine.plan
    calls = [
        ("agent", ToolCallRecord(id="1", tool=tool, arguments={}, result="x" * 10**4))
        for tool in ["send"] + ["fetch"] * 99
    ]
    evidence = grounding.as_evidence(calls, plan, Mask(), 32_000)
    assert ("left out" in evidence[0], evidence[1]["tool"], len(evidence) < 20) == (True, "send", True)
