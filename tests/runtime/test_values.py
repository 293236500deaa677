"""What a state produced is what the next one gets, validated once."""

import json
import time
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Annotated

import pytest
from hypothesis import HealthCheck, given, settings, strategies as st
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, SecretStr, computed_field, create_model

from batonpass import END, Agent, InputError, Review, Task, Tool, Wait
from batonpass.machine import codec
from batonpass.store.blobs import BlobStore
from batonpass.testing import ScriptedModel, ToolCall
from tests.support.pipelines import ADA, OK, Answer, history, pipeline, signal


def cents(amount: int) -> int:
    return amount * 100


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid")
    count: int

    @computed_field
    @property
    def double(self) -> int:
        return 2 * self.count


TEXT = st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=8)
INSTANTS = st.datetimes(timezones=st.just(UTC)).map(datetime.isoformat)
KINDS = [  # Each with what a sender would write.
    (int, st.integers()),
    (Annotated[int, AfterValidator(cents)], st.integers(1, 99)),
    (Annotated[list[Annotated[int, AfterValidator(cents)]], Field(max_length=3)], st.lists(st.integers(), max_size=3)),
    (Decimal, st.decimals(allow_nan=False, allow_infinity=False, places=25).map(str)),
    (SecretStr, TEXT),
    (bytes, TEXT),
    (int | str | None, st.one_of(st.integers(), TEXT, st.none())),
    (date, st.dates().map(str)),
    (datetime, INSTANTS),
    (Strict, st.fixed_dictionaries({"count": st.integers()})),
    (dict[str, Strict], st.dictionaries(st.sampled_from("ab"), st.fixed_dictionaries({"count": st.integers()}))),
]


@st.composite
def models(draw, at_least=1):
    fields, sent = {}, {}
    for number in range(draw(st.integers(at_least, 12))):
        kind, values = draw(st.sampled_from(KINDS))
        alias = draw(st.sampled_from([None, "alias", "validation_alias", "serialization_alias"]))
        fields[f"f{number}"] = kind, Field(None, **{alias: f"F{number}"} if alias else {})
        sent[f"F{number}" if alias in ("alias", "validation_alias") else f"f{number}"] = draw(values)
    return create_model("Generated", **fields), sent


@settings(max_examples=60)
@given(models())
def test_any_value_comes_back_as_it_was(generated):
    kind, sent = generated
    first = value = codec.load(kind, sent)
    for _ in range(3):
        value = codec.load(kind, json.loads(json.dumps(codec.dump(value))), codec.ALL)
    assert value == first


@settings(max_examples=3, suppress_health_check=list(HealthCheck))
@given(models(at_least=10))
async def test_any_value_crosses_every_boundary_unchanged(serve, generated):
    (kind, sent), got = generated, []

    def take(value: kind) -> kind:
        got.append(value)
        return value

    def use(value: kind) -> str:
        got.append(value)
        return "used"

    states = {
        "given": Task(take, sees=["input"], effect="none", then="returned"),
        "returned": Task(take, sees=["given"], review=Review(), then="edited"),
        "edited": Task(take, sees=["returned"], then="agent"),
        "agent": Agent("Go.", output=kind, tools=[Tool(use, approve=Review())], then="answered"),
        "answered": Task(take, sees=["agent"], then="wait"),
        "wait": Wait(kind, then="messaged"),
        "messaged": Task(take, sees=["wait"], then=END),
    }
    model = ScriptedModel(agent=[ToolCall("use", {"value": sent}), json.dumps(sent)])
    async with serve(pipeline(states, input=kind), model) as test:
        run = await test.start("example", ADA | sent, message=codec.load(kind, sent))
        review = await test.review(run)
        await test.decide(review.id, "edit", by="sam", output=review.output)
        await test.decide((await test.review(run)).id, "approve", by="sam")
        assert (await test.result(run)).status == "done"
    assert got == [codec.load(kind, sent)] * 6


class Login(BaseModel):
    password: SecretStr


async def test_a_secret_reaches_code_and_no_prompt_or_later_history(serve):
    def sign_in(login: Login) -> bool:
        return login.password.get_secret_value() == "hunter2-xyz"

    states = {"agent": Agent("Go.", output=Answer, then="task"), "task": Task(sign_in, sees=["input"], then=END)}
    async with serve(pipeline(states, input=Login), model := ScriptedModel(agent=OK)) as test:
        run = await test.start("example", ADA | {"password": SecretStr("hunter2-xyz")})
        assert (await test.result(run)).output is True
        assert not any(b"hunter2" in event.SerializeToString() for event in (await history(test, run))[1:])
    assert "hunter2" not in model.prompts("agent")[0]


class Score(BaseModel):
    score: float


async def test_a_number_that_is_not_one_is_asked_for_again_or_refused(serve):
    model = ScriptedModel(agent=[{"score": "NaN"}, {"score": 2}])
    async with serve(pipeline({"agent": Agent("Go.", output=Score, then=END)}, input=Score), model) as test:
        assert (await test.result(await test.start("example", ADA | {"score": 1}))).output == {"score": 2}
        assert "not a finite number" in (await test.result(await test.start("example", ADA | {"score": "inf"}))).reason
        with pytest.raises(InputError, match="not a finite number"):
            await test.start("example", ADA | {"score": float("nan")})


class Lossy(BaseModel):
    kept: int = Field(0, exclude=True)


async def test_a_run_parks_before_it_passes_on_a_changed_value(serve):
    def take(value: Lossy) -> int:
        return value.kept

    states = {"agent": Agent("Go.", output=Lossy, then="task"), "task": Task(take, sees=["agent"], then=END)}
    async with serve(pipeline(states), ScriptedModel(agent={"kept": 42})) as test:
        parked = await test.settle(await test.start("example", ADA))
    assert (parked.cause, parked.states) == ("value_changed", ["agent"])
    assert list(codec.lossy_fields(Lossy)) == ["kept"]


@pytest.mark.parametrize("result", [b"\xff\x00", "a\0b", float("nan"), object()])
async def test_an_agent_gets_an_odd_result_or_the_reason(serve, result):
    def fetch():
        return result

    model = ScriptedModel(agent=[ToolCall("fetch", {}), OK])
    async with serve(pipeline({"agent": Agent("Go.", output=Answer, tools=[fetch], then=END)}), model) as test:
        assert (await test.result(await test.start("example", ADA))).status == "done"
    assert ("$bytes" if isinstance(result, bytes) else "The tool ran, but") in model.requests[-1].turns[-1].text


async def test_a_person_can_supply_a_result_that_could_not_be_kept(serve):
    sent = []

    def send() -> str:
        sent.append(1)
        return "a\0b"

    async with serve(pipeline({"send": Task(send, then=END)})) as test:
        review = await test.review(run := await test.start("example", ADA))
        assert "It has happened" in review.reason
        await test.decide(review.id, "edit", by="sam", output="ab")
        assert (await test.result(run)).output == "ab"
    assert sent == [1]


class Price(BaseModel):
    amount: Annotated[int, Field(le=10), AfterValidator(cents)]
    extra: dict = {}


def take_price(price: Price) -> Price:
    return price


PRICES = pipeline(
    {
        "first": Task(take_price, sees=["input"], effect="none", review=Review(), then="more"),
        "more": Wait(Price, then=END),
    },
    input=Price,
)
CLAIMS = [["*"], [], sorted(codec.validators(Price)), [*codec.validators(Price), "0" * 64], "*"]


async def test_nothing_from_outside_can_claim_to_be_validated(serve):
    async with serve(PRICES) as test:
        review = await test.review(run := await test.start("example", ADA | {"amount": 1}))
        await test.send(run, Price(amount=2))
        [signed] = [
            json.loads(signalled.input.payloads[0].data)
            for event in await history(test, run)
            if (signalled := event.workflow_execution_signaled_event_attributes).signal_name
        ]
        for number, claim in enumerate([*CLAIMS, signed["$validated"]]):
            forged = {"amount": 400, "$validated": claim}
            await signal(test, run, "message", forged)
            await signal(test, run, "review", {"id": review.id, "decision": "edit", "by": "sam", "output": forged})
            queue = test.settings.task_queue
            await test.temporal.start_workflow("example", ADA | forged, id=f"{run}-{number}", task_queue=queue)
            assert "$validated is a reserved name" in (await test.result(f"{run}-{number}")).reason
        await test.settle(run)
        refusals = [refusal["reason"] for refusal in (await test.status(run))["refused"]]
        assert ["$validated is a reserved name" in reason for reason in refusals] == [True] * 12
        await test.decide(review.id, "edit", by="sam", output=Price(amount=3))
        assert (await test.result(run)).output["amount"] == 200
        outputs = [event.details["output"] async for event in test.events(run) if event.kind == "committed"]
    assert outputs[0]["amount"] == 300


async def test_nothing_from_outside_is_taken_for_a_reference_or_a_secret(serve):
    def echo(given: dict) -> dict:
        return given

    states = {
        "echo": Task(echo, sees=["input.extra"], effect="none", then="agent"),
        "agent": Agent("Go.", output=Answer, sees=[], tools=[echo], then=END),
    }
    model = ScriptedModel(agent=[ToolCall("echo", {"given": {"$secret": "unseen"}}), OK])
    async with serve(pipeline(states, input=Price, result="echo"), model) as test:
        reference = await BlobStore(test.database, "ada", time.time()).stash({"text": "private"}, 0)
        result = await test.result(await test.start("example", ADA | {"amount": 1, "extra": reference}))
        assert result.output == reference
        hidden = ADA | {"amount": 1, "extra": {"$secret": {}}}
        await test.temporal.start_workflow("example", hidden, id="hidden", task_queue=test.settings.task_queue)
        assert "$secret is a reserved name" in (await test.result("hidden")).reason
    assert "$secret is a reserved name" in model.requests[1].turns[-1].text


@pytest.mark.parametrize("fetched", [{"$unchecked": {"n": 400}, "done": ["*"]}, {"$unchecked": 1}, {"$unusable": "x"}])
async def test_a_result_is_never_taken_for_a_mark_of_the_ledger(serve, fetched):
    def fetch() -> dict:
        return fetched

    async with serve(pipeline({"fetch": Task(fetch, sees=[], then=END)})) as test:
        assert (await test.result(await test.start("example", ADA))).output == fetched
