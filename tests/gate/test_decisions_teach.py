"""Live gates, examples, `Classify`, `gate` and `eval`."""

import csv
import random
from datetime import timedelta

import pytest

from batonpass import END, Agent, Application, Classify, MachineError, Review, Route
from batonpass.gate import history
from batonpass.gate.replay import replay
from batonpass.gate.report import reports
from batonpass.gate.statistics import Gate
from batonpass.machine.compile.steps import described
from batonpass.runtime.activities.gating import gate_version
from batonpass.store import cases
from batonpass.testing import ScriptedModel
from tests.support.pipelines import ADA, OK, Answer, pipeline
from tests.support.trying import evaluate, stage_for

TOPICS = {
    "billing": ["invoice", "charge", "receipt", "subscription fee"],
    "delivery": ["snapshot", "courier", "shipment", "tracking number"],
    "login": ["password", "sign-in code", "account lock", "username"],
}
FORMS = ["Where is my {}?", "Problem with the {}", "Can you check the {} for me?", "My {} looks wrong", "Need a new {}"]


def messages(count):
    chance = random.Random(1)
    labels = chance.choices(list(TOPICS), k=count)
    return [
        (f"{chance.choice(FORMS).format(chance.choice(TOPICS[label]))} ({n})", label) for n, label in enumerate(labels)
    ]


async def decide(test, run, label):
    """Returns the label that was proposed, and whether a person saw it."""
    if (await test.settle(run)).status != "review":
        return (await test.result(run)).output["label"], False
    review = await test.review(run)
    await test.decide(review.id, "edit", by="sam", output={"label": label})
    return review.output["label"], True


async def test_classify_starts_from_names_and_learns_from_a_decision(serve):
    sorting = pipeline({"sort": Classify(["billing", "team_blue"], sees=["input.text"], then=END)})
    async with serve(sorting) as test:
        text = {"text": "The invoice for the kiln is late"}
        review = await test.review(await test.start("example", ADA | text))
        assert review.output == {"label": "billing"}
        assert "not enough evidence yet" in review.reason
        await test.decide(review.id, "edit", by="sam", output={"label": "team_blue"})
        assert (await test.review(await test.start("example", {"user": "bo"} | text))).output == {"label": "team_blue"}
        await test.memory.forget("ada")
        assert (await test.review(await test.start("example", {"user": "cy"} | text))).output == {"label": "billing"}


async def test_live_runs_are_gated_as_a_replay_gates_them(serve, settings):
    sorting = pipeline({"sort": Classify(list(TOPICS), sees=["input.text"], review=Review(max_error=0.1), then=END)})
    rows, warm = messages(325), 300
    async with serve(sorting, settings={"database_url": settings.database_url}) as test:
        embedder = test.memory.embedder
        vectors, names = (
            await embedder.embed([t for t, _ in rows]),
            await embedder.embed([d for _, d in described(list(TOPICS))]),
        )
        whole, start = (
            replay(rows[:n], vectors[:n], list(TOPICS), names, Gate(max_error=0.1, seed="s")) for n in (325, warm)
        )
        version = gate_version(sorting.machine.plan.steps["sort"], None, embedder.name)
        await test.database.write(history.adopt, "example.sort", version, start, rows[:warm], vectors, embedder.name)
        live = [
            await decide(test, await test.start("example", ADA | {"text": text}), label) for text, label in rows[warm:]
        ]
        standing = Gate(**await test.database.read(cases.gate_statistics, "example.sort", version))
    assert live == [(label, case.reviewed) for label, case in zip(whole.predicted, whole.cases, strict=True)][warm:]
    assert {seen for _, seen in live} == {True, False}
    assert standing.wealth == pytest.approx(whole.gate.wealth, abs=0.01)


async def test_only_a_rejection_or_an_edit_that_matters_is_an_error_and_a_deadline_is_no_label(serve, tmp_path):
    class Two(Answer):
        aside: str = ""

    def writing(instructions):
        review = Review(max_error=0.05, matters=["text"], samples=2, deadline=timedelta(days=1), on_deadline="approve")
        return pipeline({"writer": Agent(instructions, output=Two, review=review, then=END)})

    async with serve(writing("Write."), ScriptedModel(writer=OK), settings={"home": tmp_path}) as test:
        for edit in (OK | {"aside": "new"}, {"text": "other"}):
            await test.decide((await test.review(await test.start("example", ADA))).id, "edit", by="sam", output=edit)
        await test.advance(await test.start("example", ADA), timedelta(days=1))
        labelled = await test.database.read(cases.labelled, "example.writer", 10)
        assert [case.wrong for case in labelled] == [False, True]
        assert labelled[0].signals["agreement"] == 1
        assert [(found.outputs, found.decided) for found in await test.database.read(reports)] == [(3, 2)]
    async with serve(writing("Write well."), ScriptedModel(writer=OK), settings={"home": tmp_path}) as test:
        await test.review(await test.start("example", ADA))
        assert [(found.outputs, found.decided) for found in await test.database.read(reports)] == [(1, 0)]


async def test_a_correction_is_an_example_for_that_user_alone_and_never_for_itself(serve):
    model = ScriptedModel(writer=OK)
    application = Application([pipeline({"writer": Agent("Write.", output=Answer, review=Review(), then=END)})])
    async with serve(application, model) as test:
        review = await test.review(await test.start("example", ADA | {"text": "A note on owls"}))
        await test.decide(review.id, "edit", by="sam", output={"text": "Hoot."})
        for user, text in (
            ("ada", "A note on barn owls"),
            ("bo", "A note on barn owls"),
            ("ada", "Quarterly tax filing"),
        ):
            await test.review(await test.start("example", {"user": user, "text": text}))
        async with stage_for(test, application, model) as stage:
            assert [trial.change for trial in await evaluate(stage)] == ["still wrong"]
    assert ["Hoot." in prompt for prompt in model.prompts("writer")] == [False, True, False, False, False]


def test_a_replay_writes_each_rows_outcome_and_names_a_bad_row(project):
    lines = ["Text;Category", "=1+1;login", *(f"{text};{label}" for text, label in messages(500))]
    (project.folder / "past.csv").write_text("\r\n".join(lines), encoding="utf-16")
    summary = project.json("gate", "replay", "past.csv", "--max-error", "0.1", "--out", "out.csv", "--chart", "c.svg")
    with (project.folder / "out.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert sum(row["reviewed"] == "0" for row in rows) == summary["unreviewed"] > 100
    assert rows[0]["text"] == "'=1+1"
    for text, said in (
        ("text,label\na,b", "row 1 has no column 'category'"),
        ("text,category\na,b\n\nc,", "row 4: `category` is empty"),
    ):
        (project.folder / "bad.csv").write_text(text)
        assert said in project.error("gate", "replay", "bad.csv")


@pytest.mark.parametrize(
    ("state", "reason"),
    [
        (lambda: Classify(["one"], then=END), "two or more labels"),
        (lambda: Classify(["a", "b"], then=Route("label", a=END)), "no target for `label` = 'b'"),
        (
            lambda: Agent("Go.", output=Answer, review=Review(max_error=0.1, matters=["txet"]), then=END),
            "Did you mean 'text'",
        ),
    ],
)
def test_a_wrong_gate_is_refused_when_it_is_defined(state, reason):
    with pytest.raises(MachineError, match=reason):
        pipeline({"s": state()})
