"""How observations become beliefs."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given, strategies as st

from batonpass import END, Agent, Application, InputError, Key, Memory, RefusedError
from batonpass.memory.beliefs.derivation import Observation, derive
from batonpass.memory.words import words
from batonpass.protocol.keys import KeySpec, Schema
from tests.support.pipelines import Answer, pipeline

LONG_AGO = datetime.now(UTC) - timedelta(days=180)

specs = st.builds(KeySpec, many=st.booleans(), merge=st.sampled_from(["weighted", "latest"]))
observed = st.lists(
    st.tuples(
        st.sampled_from(["plain", "Plain", "formal", "warm"]),
        st.sampled_from(["stated", "stated", "stated", "corrected", "retracted", "set", "unset"]),
        st.sampled_from([0, 0.3, 0.6, 0.95, 1]),
        st.booleans(),
        st.integers(0, 4),
        st.sampled_from(["", "a", "b"]),
    ),
    max_size=12,
).map(lambda rows: [Observation(str(n), "k", *row[:5], quote=row[5]) for n, row in enumerate(rows)])


@given(specs, observed, st.randoms())
def test_merging_ignores_order_and_repeats(spec, observations, random):
    shuffled = observations + random.sample(observations, len(observations) // 2)
    random.shuffle(shuffled)
    beliefs = derive(spec, observations)
    assert derive(spec, shuffled) == beliefs
    assert all(0 <= belief.confidence <= 1 for belief in beliefs)
    assert spec.many or len(beliefs) <= 1


@given(specs, observed)
def test_nothing_that_a_user_says_overrides_a_rule(spec, observations):
    said = [o for o in observations if o.kind not in ("set", "unset")]
    beliefs = derive(spec, [Observation("rule", "k", "plain", "set", 1, True, 2), *said])
    assert ("plain", True) in [(belief.value, belief.rule) for belief in beliefs]


async def held(memory, user="ada"):
    return [(belief.key, belief.value, belief.confidence, belief.firm) for belief in await memory.beliefs(user)]


async def test_new_evidence_adds_confidence_and_a_repeat_does_not(memory):
    for quote in ("I like it plain.", "i like it PLAIN", "Plain words, please."):
        await memory.observe("ada", "style.tone", "plain", confidence=0.6, quote=quote)
    assert await held(memory) == [("style.tone", "plain", 0.84, False)]
    why = await memory.why("ada", "style.tone")
    assert why.beliefs[0].arithmetic == "support 1 - (1 - 0.6)(1 - 0.6) = 0.84"
    assert [evidence.standing for evidence in why.evidence] == ["counted", "a repeat", "counted"]


async def test_a_near_tie_is_contested_whichever_arrives_first(memory):
    said = [("plain", 0.7), ("formal", 0.65)]
    for user, order in (("ada", said), ("bo", said[::-1])):
        await asyncio.gather(*(memory.observe(user, "style.tone", value, confidence=c) for value, c in order))
    [belief] = await memory.beliefs("ada")
    assert (belief.value, belief.contested, belief.rival) == ("plain", True, "formal")
    assert await held(memory) == await held(memory, "bo")


async def test_under_latest_the_last_word_wins_and_fades_unless_it_is_firm(memory):
    await memory.observe("ada", "style.max_words", 500, confidence=0.8, at=LONG_AGO)
    await memory.observe("ada", "style.max_words", 900, confidence=0.89, at=LONG_AGO - timedelta(days=1))
    await memory.observe("bo", "style.max_words", 300, confidence=0.9, at=LONG_AGO)
    await memory.observe("bo", "style.max_words", 900, confidence=0.4)
    assert await held(memory) == [("style.max_words", 500, pytest.approx(0.2, abs=0.001), False)]
    assert await held(memory, "bo") == [("style.max_words", 300, 0.9, True)]


async def test_a_correction_or_a_retraction_wins_at_once(memory):
    await memory.observe("ada", "style.tone", "formal", confidence=1)
    await memory.set("ada", "style.banned_word", "synergy", "leverage")
    await memory.correct("ada", "style.tone", "plain")
    await memory.retract("ada", "style.banned_word", "Synergy")
    assert await held(memory) == [("style.banned_word", "leverage", 1, True), ("style.tone", "plain", 0.95, False)]


async def test_a_free_preference_is_kept_once_and_found_by_meaning(memory):
    same = ["I don't like horror games.", "I really dislike horror games", "I hate horror games!"]
    for said in [*same, "I dislike sports games.", "I prefer tea over coffee.", "I prefer coffee over tea."]:
        await memory.observe("ada", "other", said, quote=said)
    assert len(await memory.beliefs("ada")) == 4
    assert "horror" in (await memory.search("ada", "something scary to play"))[0].text


@pytest.mark.parametrize(
    ("key", "value", "confidence", "reason"),
    [
        ("style.max_words", "many", 0.5, "does not fit style.max_words"),
        ("style.max_words", 0, 0.5, "minimum 1"),
        ("style.max_words", True, 0.5, "integer"),
        ("style.tone", " ", 0.5, "empty"),
        ("style.tone", "x" * 3000, 0.5, "limit"),
        ("style.tone", "a\0", 0.5, "NUL"),
        ("style tone", "plain", 0.5, "not a key"),
        ("style.tone", "plain", 1.2, "from 0 to 1"),
        ("style.tone", "plain", float("nan"), "from 0 to 1"),
    ],
    ids=lambda given: str(given)[:16],
)
async def test_a_wrong_observation_is_refused_and_changes_nothing(memory, key, value, confidence, reason):
    with pytest.raises(InputError, match=reason):
        await memory.observe("ada", key, value, confidence=confidence)
    assert await memory.beliefs("ada") == []


async def test_an_agent_has_only_its_grants_and_a_wildcard_gives_nothing_sensitive(memory):
    await memory.observe("ada", "account.budget", 5000)
    await memory.observe("ada", "style.tone", "plain")
    await memory.remember("ada", "We can spend $5,000.")
    nobody, wild = await memory.as_agent("x", reads=[]), await memory.as_agent("y", reads=["*"], writes=["*"])
    assert (await held(nobody), [key for key, *_ in await held(wild)]) == ([], ["style.tone"])
    assert [hit.text for hit in await wild.search("ada", "spend")] == ["We can spend $[withheld]."]
    for agent, key in ((nobody, "style.tone"), (wild, "account.budget")):
        with pytest.raises(RefusedError, match=f"no grant to write {key}"):
            await agent.observe("ada", key, "1")
    assert ("account.budget", 5000, 0.8, False) in await held(await memory.as_agent("content.strategist"))
    assert [read["reader"] for read in (await memory.why("ada", "account.budget")).reads] == ["content.strategist"]


async def test_users_with_ids_alike_share_nothing(memory):
    users = ["ada", "Ada", "ada ", "ad%", "ad_", "ada/x", "\u0430da", "ad\u00e1", "ada\u0301"]
    for number, user in enumerate(users):
        await memory.observe(user, "pet", number)
        await memory.remember(user, f"My pet is number {number}.", id="pet")
    await memory.forget(users.pop())
    for number, user in enumerate(users):
        assert [belief.value for belief in await memory.beliefs(user)] == [number]
        assert [hit.text for hit in await memory.search(user, "pet")] == [f"My pet is number {number}."]


async def test_another_process_is_heard_at_once(memory, settings):
    await memory.observe("ada", "style.tone", "plain", confidence=0.5)
    await memory.beliefs("ada")
    async with Memory.open(settings) as other:
        await other.set("ada", "style.tone", "warm")
    assert await held(memory) == [("style.tone", "warm", 1, True)]


@given(st.text(st.characters(max_codepoint=127)))
def test_ascii_text_has_the_same_words_beside_any_other(text):
    assert words(f"{text} é") == [*words(text), "é"]


async def test_another_applications_sensitive_key_stays_sensitive(memory, settings, database):
    await memory.observe("ada", "account.budget", 900)
    other = await Memory(settings, database, Schema()).as_agent("stranger", reads=["*"])
    assert await other.beliefs("ada") == []


async def test_a_guest_application_changes_no_saved_key(memory, database):
    states = {"a": Agent("Go.", output=Answer, then=END)}
    await Application([pipeline(states)], schema={"account.budget": Key(int)}).announce(database, overwrite=False)
    assert (await memory.profiles.schema()).sensitive == ["account.budget"]
