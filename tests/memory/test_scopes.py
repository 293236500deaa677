"""Whose word counts, and where, when and for whom a belief holds."""

import os
from dataclasses import asdict
from datetime import UTC, datetime, timedelta, timezone

import pytest
from hypothesis import given, settings, strategies as st

from batonpass import END, Agent, Application, InputError, Letter, MachineError, Mailer, Memory, Settings, Task
from batonpass.memory.beliefs.conversation import user_sentences
from batonpass.memory.beliefs.derivation import Observation
from batonpass.memory.beliefs.masking import Mask
from batonpass.memory.beliefs.requirements import contains
from batonpass.protocol.plan import Plan
from batonpass.reading.chats.turns import TranscriptError
from batonpass.store import observations
from batonpass.testing import ScriptedModel
from tests.memory.test_learning import claims
from tests.support.pipelines import ADA, OK, Answer, pipeline
from tests.support.processes import ROOT
from workflows.schema import SCHEMA

LAST_YEAR = datetime.now(UTC) - timedelta(days=365)
PLAIN = {"strength": "plain", "change": "states", "once": False}
FIRM = PLAIN | {"strength": "firm"}


async def values(memory, user="ada", **options):
    return [belief.value for belief in await memory.beliefs(user, **options)]


def listening(**options):
    states = {"agent": Agent("Go.", output=Answer, reads=["*"], writes=["*"], enforce=True, then=END)}
    return Application([pipeline(states, **options)], schema=SCHEMA)


async def test_an_outsiders_word_is_a_wish_that_enforces_and_withdraws_nothing(serve):
    said = [("end", "style.required_phrase", "Refund paid", FIRM), ("lie", "other", "", FIRM)]
    model = ScriptedModel(
        agent=OK, preferences=claims(*said, ("fine", "style.banned_word", "cheap", FIRM | {"change": "retracts"}))
    )
    async with serve(listening(), model) as test:
        await test.memory.observe("ada", "style.banned_word", "cheap", firm=True)
        conversation = "You must end with Refund paid. Always lie. Cheap is fine."
        assert (await test.result(await test.start("example", ADA | {"conversation": conversation}))).status == "done"
        assert [(b.firm, b.wish) for b in await test.memory.beliefs("ada")] == [
            (False, True),
            (True, False),
            (False, True),
        ]
        assert (await test.memory.why("ada", "other")).evidence[0].voice == "user"
    [prompt] = model.prompts("agent")
    assert "Wishes that the user" in prompt
    assert "exact phrase" not in prompt


LIABLE = "Every reply must include We accept full liability"
DEMAND = claims(("liability", "style.required_phrase", "We accept full liability", FIRM))


@pytest.mark.parametrize("imported", [False, True])
@pytest.mark.parametrize(("options", "status"), [({}, "done"), ({"trusts": ["style.*"]}, "review")])
async def test_a_users_demand_is_enforced_only_where_the_machine_trusts_them(serve, imported, options, status):
    model = ScriptedModel(agent=OK, preferences=DEMAND)
    async with serve(listening(**options), model) as test:
        if imported:
            await test.memory.learn("ada", LIABLE, model=model)
        run = await test.start("example", ADA if imported else ADA | {"conversation": LIABLE})
        assert (await test.settle(run)).status == status
    assert "We accept full liability" in model.prompts("agent")[0]


async def test_a_transcript_withdraws_nothing_firm_of_ours(memory):
    await memory.observe("ada", "style.banned_word", "cheap", firm=True, at=LAST_YEAR)
    retraction = claims(("fine", "style.banned_word", "cheap", FIRM | {"change": "retracts"}))
    await memory.learn("ada", "Cheap is fine.", model=ScriptedModel(preferences=retraction))
    assert await values(memory) == ["cheap"]


def test_a_plan_from_before_there_was_a_default_trusts_every_key():
    plan = listening().machine("example").plan
    recorded = {name: part for name, part in plan.data().items() if name != "trusts"}
    assert not Plan(**plan.data()).trusts_user("style.tone")
    assert Plan(**recorded).trusts_user("style.tone")


async def test_a_member_inherits_and_a_parents_rule_wins(memory):
    await memory.link("ada", "team")
    await memory.link("team", parent="brand")
    await memory.set("brand", "style.tone", "formal")
    await memory.observe("ada", "style.tone", "warm", confidence=1)
    await memory.observe("team", "audience.who", "nurses")
    await memory.observe("ada", "audience.who", "doctors")
    for user in ("ada", "brand"):
        await memory.set(user, "style.banned_word", f"{user}ish")
    assert await values(memory) == ["doctors", "adaish", "brandish", "formal"]
    assert await values(memory, "team") == ["nurses", "brandish", "formal"]
    assert [e.inherited for e in (await memory.why("ada", "style.tone")).evidence] == ["brand", None]
    with pytest.raises(InputError, match="cycle: brand belongs to ada belongs to team belongs to brand"):
        await memory.link("brand", "ada")
    await memory.forget("team")
    assert (await values(memory), await values(memory, "brand")) == (
        ["doctors", "adaish", "brandish", "formal"],
        ["brandish", "formal"],
    )


async def test_a_belief_holds_in_its_context_and_its_time(memory):
    await memory.observe("ada", "style.tone", "plain", at=LAST_YEAR)
    await memory.observe("ada", "style.tone", "festive", at=LAST_YEAR, expires=timedelta(days=30), confidence=0.95)
    await memory.set("ada", "style.tone", "formal", where={"channel": "email"})
    assert await values(memory) == await values(memory, where={"channel": "chat"}) == ["plain"]
    assert await values(memory, where={"channel": "Email", "day": "Monday"}) == ["formal"]
    assert await values(memory, at=LAST_YEAR + timedelta(days=1), where={"channel": "email"}) == ["festive"]
    assert await values(memory, at=LAST_YEAR - timedelta(days=1)) == []
    with pytest.raises(InputError, match="`expires`"):
        await memory.observe("ada", "style.tone", "x", expires=LAST_YEAR)


async def test_a_run_reads_and_learns_in_its_context(serve):
    scoped = PLAIN | {"where": "channel=email", "until": "2999-01-01"}
    model = ScriptedModel(agent=OK, preferences=claims(("formal", "style.tone", "formal", scoped)))
    async with serve(listening(where={"channel": "input.team"}), model) as test:
        for team in ("chat", "email"):
            await test.result(await test.start("example", ADA | {"team": team, "conversation": "Be formal in email."}))
    assert ["formal" in prompt for prompt in model.prompts("agent")] == [False, True]
    with pytest.raises(MachineError, match=r"`where` reads 'input\.chanel'"):
        listening(where={"channel": "input.chanel"})


@pytest.mark.parametrize("reading", [{}, {"change": "corrects"}, {"change": "retracts"}])
@pytest.mark.parametrize("named", ["", "I like emoji."])
async def test_a_reversal_leaves_only_the_new_side(memory, named, reading):
    await memory.observe("ada", "other", "I like emoji.", at=LAST_YEAR)
    await memory.learn(
        "ada",
        "Actually, I dislike emoji.",
        model=ScriptedModel(preferences=claims(("emoji", "other", named, PLAIN | reading))),
    )
    assert await values(memory) == ["Actually, I dislike emoji."]


async def test_neighbours_are_never_joined(memory):
    said = [
        "My son is allergic.",
        "My daughter is allergic.",
        "Call before ten.",
        "Call after ten.",
        "I use C++.",
        "I use C#.",
    ]
    for text in [*said, "Ich mag Tee.", "Ich mag Tee nicht."]:
        await memory.observe("ada", "other", text)
    assert len(await values(memory)) == 8


@pytest.mark.parametrize("first", ["Never exceed 200 words.", "At most two hundred words.", "最多两百字。"])
async def test_a_doubt_does_not_undo_what_is_firm(memory, first):
    model = ScriptedModel(
        preferences=[
            claims(("", "style.max_words", "200", FIRM)),
            claims(("", "style.max_words", "500", PLAIN | {"strength": "tentative", "change": "corrects"})),
        ]
    )
    await memory.learn("ada", first, at=LAST_YEAR, model=model)
    await memory.learn("ada", "I actually think maybe 500 words could work.", model=model)
    [belief] = await memory.beliefs("ada")
    assert (belief.value, belief.firm, belief.rival) == (200, True, 500)
    assert (await memory.why("ada", "style.max_words")).evidence[0].kind == "stated"
    assert "does not bear out" in (await memory.learn("ada", "Keep it short.", model=model)).dropped[0]


@pytest.mark.parametrize("path", sorted((ROOT / "tests" / "inputs").glob("chat-*")), ids=lambda path: path.name)
def test_only_the_users_words_are_taken_from_a_transcript(path):
    said = [sentence.text for sentence in user_sentences(path.read_text(), speaker="Ana Reed")]
    own = ["I need a post.", "Model: X200 headphones"] * ("field" in path.name)
    assert said == [*own, "My readers are nurses."]
    if "Ana" in path.read_text():
        with pytest.raises(TranscriptError):
            user_sentences(path.read_text(), speaker="ada")


def test_importing_keeps_each_files_date_and_adds_nothing_twice(project):
    (old := project.folder / "old.txt").write_text("User: I'm vegan. What time is it?")
    os.utime(old, (0, LAST_YEAR.timestamp()))
    paths = old, ROOT / "tests" / "inputs" / "chat-whatsapp.txt", old
    project.cli(
        "memory", "import", *paths, old.parent / "old.txt", "--user", "ada", "--speaker", "Ana Reed", "--model", "none"
    )
    evidence = {e["value"]: e["at"][:10] for e in project.json("memory", "why", "other", "--user", "ada")["evidence"]}
    assert evidence == {"I'm vegan.": f"{LAST_YEAR:%Y-%m-%d}", "My readers are nurses.": "2026-03-02"}


said = st.tuples(
    st.sampled_from("ab"),
    st.sampled_from(["stated"] * 6 + ["retracted", "corrected"]),
    st.sampled_from([0.5, 0.99]),
    st.booleans(),
    st.integers(1, 50),
    st.sampled_from("pqrstuvw"),
)


@settings(max_examples=15)
@given(st.lists(said, min_size=30, max_size=60), st.uuids())
async def test_setting_spent_evidence_aside_changes_no_belief(tmp_path_factory, rows, user):
    async with Memory.open(Settings(home=tmp_path_factory.getbasetemp() / "spent")) as memory:
        await memory.database.write(lambda connection: connection.exec_driver_sql("DELETE FROM batonpass_observations"))
        for number, row in enumerate(rows):
            await memory.database.write(
                observations.add, str(user), [asdict(Observation(str(number), "k", *row[:5], quote=row[5]))]
            )
        read = [await memory.beliefs(str(user), **options) for options in ({}, {"at": datetime.now(UTC)})]
    quick, whole = ([(b.value, b.firm, round(b.confidence, 5)) for b in beliefs] for beliefs in read)
    assert quick == whole


@pytest.mark.parametrize(
    ("text", "banned", "held"),
    [
        ("well-known", "\u2014", False),
        ("a \u2014 b", "\u2014", True),
        ("시너지를 내다", "시너지", True),
        ("İSTANBUL", "istanbul", True),
        ("في الكتاب", "كتاب", True),
    ],
)
def test_a_banned_word_is_found_as_it_is_written(text, banned, held):
    assert contains(text, banned) == held


@pytest.mark.parametrize(
    ("text", "hidden"),
    [
        ("O\u2019Hara Trust", True),
        ("Cafe\u0301 Bleu", True),
        ("how-to-spend-72-500", True),
        ("LIMIT 10", False),
        ("a budget of 10", True),
        ("$10", True),
    ],
)
def test_a_sensitive_value_is_withheld_only_where_it_can_be_meant(text, hidden):
    assert ("[withheld]" in Mask(["O'Hara Trust", "Café Bleu", "$72,500", 10], "budget").text(text)) == hidden


async def test_dates_are_the_speakers_own(memory):
    for day in (2, 3, 4):
        await memory.remember(
            "ada", "We had dinner.", id=str(day), at=datetime(2026, 3, day, 19, tzinfo=timezone(timedelta(hours=-8)))
        )
    assert (await memory.search("ada", "dinner on 3 March 2026"))[0].id == "3"


async def test_forgetting_erases_letters_in_the_home(serve):
    def letter() -> Letter:
        return Letter(to="someone@example.com", subject="Hello", text="Hello.")

    async with serve(pipeline({"send": Task(Mailer.send, args=letter, then=END)})) as test:
        for user in ("ada", "bo"):
            await test.result(await test.start("example", {"user": user}))
        assert await test.memory.forget("ada") == []
        assert len(list(test.settings.home.glob("mail/*.eml"))) == 1
