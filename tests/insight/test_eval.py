"""`eval`: cases from reviews, feedback and files, and who judges their prose."""

from datetime import timedelta
from decimal import Decimal

import pytest
from pydantic import BaseModel

from batonpass import END, Agent, Application, InputError, Key, Review, Task, Wait
from batonpass.insight.evaluation import cases, collecting, paired
from batonpass.insight.evaluation.comparing import mismatches
from batonpass.insight.evaluation.evaluating import Evaluator
from batonpass.insight.evaluation.judging import Agreement, ProseJudge, Scorer
from batonpass.insight.rehearsal import arguments
from batonpass.insight.rehearsal.stage import open_stage
from batonpass.models.base import CallError
from batonpass.settings import Settings
from batonpass.testing import ScriptedModel
from tests.support.chats import Clerk, Shop
from tests.support.pipelines import Answer, pipeline
from tests.support.trying import cases_of, contents, evaluate, stage_for

CALL = "Their renewal is due next month and they have asked twice, so we should call them."
DO_NOT = CALL.replace("should", "should not")
PHONE = "Phone this account: it renews soon, and has made two requests."


def same_advice(output, expected):
    return ("not" in output) == ("not" in expected)


def advising(*texts):
    return ScriptedModel(writer=lambda request: {"text": texts[int(request.text.split("case ")[1][0])]})


async def test_prose_is_judged_by_a_scorer_or_a_tried_judge_and_never_by_its_words(serve):
    writing = pipeline({"writer": Agent("Advise.", output=Answer, sees=["input.text"], review=Review(), then=END)})
    async with serve(writing, advising(CALL, CALL, CALL, DO_NOT, DO_NOT)) as test:
        decisions = [
            {},
            {},
            {},
            {"decision": "edit", "output": {"text": CALL}},
            {"decision": "reject", "note": "Call."},
        ]
        for number, decision in enumerate(decisions):
            review = await test.review(await test.start("example", {"user": f"u{number}", "text": f"case {number}"}))
            await test.decide(review.id, **{"decision": "approve", "by": "sam"} | decision)
            await test.settle(review.run)
        stored, model = await test.database.read(contents), advising(CALL, DO_NOT, PHONE, PHONE, PHONE)
        async with stage_for(test, writing, model) as stage:

            async def changes(**judges):
                return [trial.change for trial in await evaluate(stage, **judges)]

            assert await changes() == ["still right", *["unjudged"] * 4]
            assert await changes(scorer=Scorer("s", same_advice)) == [
                "still right",
                "broken",
                "still right",
                "fixed",
                "unjudged",
            ]
            for broken in (lambda *_: 1 / 0, lambda *_: "yes", lambda *_: 7, lambda *_: None):
                assert await changes(scorer=Scorer("s", broken)) == ["still right", *["unjudged"] * 4]

            judge = ProseJudge(stage, "scripted:judge")
            model.replies["judge"] = lambda request: {
                "reason": "",
                "acceptable": "not" not in request.text.split("Output:")[1],
            }
            assert await changes(judge=judge) == ["still right", "broken", "still right", "fixed", "fixed"]
            model.requests.clear()
            tried = await Evaluator(stage, "example", judge=judge).try_judge(await cases_of(stage))
            assert tried == Agreement(accepted=3, also_accepted=3, turned_down=2, also_turned_down=2)
            assert not any("Call." in prompt or "Rejected answer" in prompt for prompt in model.prompts("judge"))
            for failing in (CallError("bad_request", "No.", transient=False), {"acceptable": "yes"}, "Hm."):
                model.replies["judge"] = failing
                assert await changes(judge=judge) == ["still right", *["unjudged"] * 4]
            model.replies["writer"] = CallError("key_refused", "No.", transient=False)
            rejected = (await cases_of(stage))[-1:]
            assert not (await Evaluator(stage, "example").evaluate(rejected, None, print)).passes(None)
        assert await test.database.read(contents) == stored


async def test_feedback_is_a_case_with_its_thread_and_its_calls_in_a_masked_file_too(serve, tmp_path):
    shop, clerk = Shop(), Clerk()
    application = Application(
        shop.application().pipelines.values(), activities=[shop], schema={"card": Key(str, sensitive=True)}
    )
    async with serve(application, clerk.model) as test:
        chatted = await test.chat("example", ["card 4111-2222", "refund 50", "hello"], user="ada")
        await test.memory.set("ada", "card", "4111-2222")
        _, refunded, greeted = (message for message in chatted.thread if message.role == "assistant")
        await test.feedback(chatted.run, refunded.id, good=True)
        await test.feedback(chatted.run, greeted.id, good=False, note="Rude.")
        async with stage_for(test, application, clerk.model) as stage:
            mask = (await test.memory.profiles.of("ada")).mask()
            exported = "".join(collecting.masked(case, mask).line() for case in await cases_of(stage))
    assert "4111" not in exported
    (tmp_path / "cases.jsonl").write_text(exported)
    for model, expected in (
        (Clerk().model, [("still right", None), ("still wrong", "it gives the answer that was turned down")]),
        (ScriptedModel(billing="news: refunded 50"), [("broken", "it no longer calls refund"), ("unjudged", None)]),
    ):
        async with open_stage(application, Settings(home=tmp_path), "example", stand_in=model) as stage:
            found = cases.read(tmp_path / "cases.jsonl", stage.services.plans["example"], print)
            trials = await evaluate(stage, found)
        assert [
            (trial.change, why and trial.problem) for trial, (_, why) in zip(trials, expected, strict=True)
        ] == expected
        assert any("card" in text and "refunded 50" in text for text in model.prompts("billing"))
    assert shop.paid == [("ada", 50)]


WRITTEN = """
[[case]]
id = "pays"
messages = ["hello", "refund 50"]
results = { refund = "done" }
must_call = ["hand_to_billing", { tool = "refund", arguments = { amount = 50 } }]
must_not_call = ["hand_to_people"]
answer = "news: done"

[[case]]
id = "waits, and is withdrawn"
messages = ["refund 500", "cancel"]
must_call = ["refund", "withdraw"]

[[case]]
id = "pays too much"
messages = ["refund 90"]
must_not_call = [{ tool = "refund", arguments = { amount = 90 } }]

[[case]]
id = "does not pay"
messages = ["hello"]
must_call = ["refund"]

[[case]]
id = "needs a judge"
messages = ["hello"]
rubric = "It is polite."

[[case]]
id = "staff have it before its last message"
messages = ["people", "refund 50"]
must_not_call = ["refund"]
"""


async def test_a_written_conversation_says_which_calls_must_be_made_and_makes_none(tmp_path):
    shop, clerk = Shop(), Clerk()
    clerk.go_on.set()
    (tmp_path / "cases.toml").write_text(WRITTEN)
    async with open_stage(shop.application(), Settings(home=tmp_path), "example", stand_in=clerk.model) as stage:
        trials = await evaluate(stage, cases.read(tmp_path / "cases.toml", stage.services.plans["example"], print))
    assert [trial.change for trial in trials] == ["right", "right", "wrong", "wrong", "unjudged", "unjudged"]
    assert (trials[3].problem, shop.paid) == ("it does not call refund", [])


def charge(text: str) -> int:
    raise AssertionError("It has an effect.")


def ship(charge: int) -> None:
    raise AssertionError("It has an effect.")


async def test_a_written_run_passes_its_review_and_cannot_pass_on_what_it_never_reached(tmp_path):
    states = {
        "writer": Agent("Write.", output=Answer, review=Review(), then="pause"),
        "pause": Wait(timeout=timedelta(days=1), then="charge"),
        "charge": Task(charge, sees=["writer.text"], then="ship"),
        "ship": Task(ship, sees=["charge"], then=END),
    }
    written = [
        cases.Written(id="stops", must_not_call=["ship"]),
        cases.Written(id="ships", results={"charge": 7}, must_call=[{"tool": "ship", "arguments": {"charge": 7}}]),
        cases.Written(id="unfit", input={"txet": "a"}, must_not_call=["ship"]),
    ]
    model = ScriptedModel(writer={"text": "ok"})
    async with open_stage(Application([pipeline(states)]), Settings(home=tmp_path), "example", stand_in=model) as stage:
        trials = await evaluate(stage, written)
    assert [trial.change for trial in trials] == ["unjudged", "right", "unjudged"]
    assert "Did you mean 'text'" in trials[2].problem


@pytest.mark.parametrize(
    ("name", "text", "said"),
    [
        (
            "a.toml",
            '[[case]]\nid = "a"\nmust_not_call = ["refnud"]',
            "case 1: there is no tool or Task 'refnud'. Did you",
        ),
        ("a.toml", '[[case]]\nid = "a"\nmust_call = [{tool = "refund", arguments = {sum = 1}}]', "takes no 'sum'"),
        ("a.toml", '[[case]]\nid = "a"\nmessages = ["hi"]', "it expects nothing"),
        ("a.toml", '[[case]]\nid = "a"\nmust_cal = ["refund"]', "must_cal"),
        ("a.toml", 'id = "a"', r"must begin with the line \[\[case"),
        ("a.toml", "[[case]]\nid = a", "line 2"),
        ("a.jsonl", '{"id": "a", "rubric": "b"}\n\n{"id"', "line 3: it is not JSON"),
        ("a.json", "[" * 100_000, "nested too deeply"),
        ("a.json", "[]", "has no cases"),
        (
            "a.json",
            '[{"id": "a", "must_call": [{"tool": "refund", "arguments": {"amount": "9"}}]}]',
            "amount: must have",
        ),
        ("a.yaml", "- id: a", "not in YAML"),
    ],
    ids=range(11),
)
def test_a_wrong_file_is_refused_with_its_place(tmp_path, name, text, said):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=said):
        cases.read(tmp_path / name, Shop().application().machine("example").plan, print)


@pytest.mark.parametrize(
    ("found", "expected", "differing"),
    [
        ({"a": "Call  them.", "confidence": 1}, {"a": "Call them."}, []),
        ({"a": "Phone them", "n": 2}, {"a": "Call them", "n": 1}, [("a", True), ("n", False)]),
        ({"a": "A1"}, {"a": "A2"}, [("a", False)]),
        ({"a": "very good"}, {"a": "very bad"}, [("a", False)]),
        ({"a": "请致电"}, {"a": "请打电话"}, [("a", True)]),
        ({"a": [{"n": 1, "t": "x y"}]}, {"a": [{"n": 2, "t": "y x"}]}, [("a.0.n", False), ("a.0.t", True)]),
        ({"a": None}, {"a": "Call them"}, [("a", False)]),
        ("Hi", "Hello", [("text", True)]),
    ],
)
def test_only_prose_is_left_to_a_judge(found, expected, differing):
    schema = {"properties": {"a": {"enum": ["very good", "very bad"]}}}
    assert [(each.field, each.is_prose) for each in mismatches(found, expected, [], schema)] == differing


@pytest.mark.parametrize(
    ("same", "fixed", "broken", "verdict"),
    [
        (0, 0, 0, "too few cases to tell"),
        (10, 0, 0, "too few cases to tell"),
        (0, 5, 0, "too few cases to tell"),
        (80, 12, 8, "too few cases to tell"),
        (85, 14, 1, "better"),
        (0, 0, 8, "worse"),
        (196, 2, 2, "about the same"),
    ],
)
def test_two_versions_are_compared_in_pairs(same, fixed, broken, verdict):
    found = paired.compare([(True, True)] * same + [(False, True)] * fixed + [(True, False)] * broken)
    assert (found.verdict, found.low <= found.change or not same) == (verdict, True)


def test_an_amount_is_the_same_however_it_is_spelt_and_an_id_is_not():
    class Line(BaseModel):
        amount: Decimal

    class Parameters(BaseModel):
        order: str
        lines: list[Line]
        note: str = ""

    made, schema = {"order": "1.10", "lines": [{"amount": "18.50"}], "note": ""}, Parameters.model_json_schema()
    assert arguments.are_same(made, {"order": "1.10", "lines": [{"amount": "18.5"}]}, schema)
    assert arguments.includes(made, {"lines": [{"amount": 18.5}]}, schema)
    for other in ({"order": "1.1"}, {"lines": [{"amount": 18}]}, {"lines": []}, {"note": "a"}):
        assert not arguments.includes(made, other, schema)
