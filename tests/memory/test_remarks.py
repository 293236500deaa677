"""Guesses, facts and "forget that": what is kept of a user's words, and what they can take back."""

from datetime import UTC, datetime, timedelta

import pytest

from batonpass import END, Agent, Application, History, Key, Message, NotFoundError, RefusedError, Wait
from batonpass.testing import ScriptedModel
from tests.memory.test_learning import claims
from tests.support.content import BRIEF, DRAFT, UNSURE, script
from tests.support.pipelines import ADA, OK, Answer, pipeline
from workflows.schema import SCHEMA

THEN, LATER = datetime(2024, 3, 1, tzinfo=UTC), datetime(2025, 6, 1, tzinfo=UTC)
BRISTOL, LEEDS = "I live in Bristol.", "I moved to Leeds."
TASTES = [
    "I love jazz.",
    "I hate horror films.",
    "I prefer trains to planes.",
    "I never eat pork.",
    "I like hotels with a pool.",
    "I prefer cats to dogs.",
    "I can't stand cold weather.",
]


def hosted(*rules):
    return ScriptedModel(preferences=claims(*rules))


async def values(memory, **options):
    return [belief.value for belief in await memory.beliefs("ada", **options)]


def reader():
    states = {"writer": Agent("Go.", output=Answer, sees=["input.text"], reads=["*"], enforce=True, then=END)}
    return Application([pipeline(states, trusts=["*"])], schema=SCHEMA)


async def test_a_guess_is_never_firm_however_it_is_said_or_repeated(memory):
    for text in (
        "You must never, ever use emoji.",
        "You must never, ever use emoji!",
        "You really must never, ever use emoji.",
    ):
        await memory.learn("ada", text, model="none")
    [remark] = await memory.beliefs("ada")
    assert (remark.remark, remark.firm, remark.confidence, remark.standing) == (
        True,
        False,
        0.4,
        "once said, tentative",
    )
    await memory.link("bo", "ada")
    assert await memory.beliefs("bo") == []


async def test_a_guess_displaces_no_belief(memory):
    await memory.observe("ada", "other", "I love jazz.", at=THEN)
    await memory.learn("ada", "I hate jazz. I really love jazz.", model="none")
    assert [(belief.value, belief.remark) for belief in await memory.beliefs("ada")] == [("I love jazz.", False)]


async def test_a_prompt_quotes_a_few_remarks_apart_and_a_confirmed_one_is_a_belief(serve):
    model = ScriptedModel(writer=OK)
    async with serve(reader(), model) as test:
        await test.memory.learn("ada", " ".join(TASTES), model="none")
        await test.memory.confirm("ada", "i love jazz.")
        await test.memory.learn("ada", BRISTOL, model=hosted(("Bristol", "other", "", {"fact": "home"})), at=THEN)
        assert (
            await test.result(await test.start("example", ADA | {"text": "Plan a dinner with bacon."}))
        ).status == "done"
    assert [request.name for request in model.requests] == ["writer"]  # No judge, since nothing is enforced.
    *_, remarks, facts, beliefs = model.prompts("writer")[0].split("\n\n")
    heading, first, *rest = remarks.split("\n")
    assert ("once said" in heading, first, len(rest)) == (True, '- "I never eat pork." (tentative)', 4)
    assert facts.split("\n")[1:] == ['- "I live in Bristol." (said on 2024-03-01)']
    assert "said of themselves" in facts
    assert beliefs == 'The user\'s preferences:\n- "I love jazz."'


async def test_only_a_person_confirms_and_only_a_remark_that_stands(memory):
    await memory.learn("ada", "I love jazz.", model="none")
    with pytest.raises(RefusedError):
        await (await memory.as_agent("writer", writes=["*"])).confirm("ada", "I love jazz.")
    await memory.confirm("ada", "I love jazz.")
    await memory.learn("ada", "Forget what I said about jazz.", model="none")
    assert await values(memory) == []
    with pytest.raises(NotFoundError):
        await memory.confirm("ada", "I love jazz.")


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("model", ["none", "hosted"])
async def test_a_move_replaces_the_last_home_in_any_order_and_both_dates_stay(memory, model, order):
    if model == "hosted":
        model = hosted(("Bristol", "other", "", {"fact": "home"}), ("Leeds", "other", ""), ("cat", "other", ""))
    for text, at in [(f"{BRISTOL} I have two cats.", THEN), (LEEDS, LATER)][::order]:
        await memory.learn("ada", text, model=model, at=at)
    assert await values(memory) == ["I have two cats.", LEEDS]
    assert await values(memory, at=THEN.replace(month=4)) == ["I have two cats.", BRISTOL]
    dates = {e.value: (e.at.date(), e.ended and e.ended.date()) for e in (await memory.why("ada", "other")).evidence}
    assert (dates[BRISTOL], dates[LEEDS]) == ((THEN.date(), LATER.date()), (LATER.date(), None))


async def test_a_sentence_with_two_facts_outlasts_one_of_them(memory):
    model = hosted(("nurse", "other", "", {"fact": "occupation"}), ("e", "other", "", {"fact": "home"}))
    await memory.learn("ada", "I'm a nurse in Bristol.", model=model, at=THEN)
    await memory.learn("ada", LEEDS, model=model)
    assert await values(memory) == [LEEDS, "I'm a nurse in Bristol."]


async def test_forgetting_with_no_model_takes_what_is_named_once(memory):
    await memory.learn("ada", f"{LEEDS} I love jazz. I never eat pork.", model="none", at=THEN)
    await memory.learn("ada", "Forget where I live. I hate horror films. Forget that.", model="none")
    assert await values(memory) == ["I love jazz.", "I never eat pork."]
    unknown = await memory.learn("ada", "Forget what I said about my mortgage. I forgot my password.", model="none")
    assert unknown.dropped == ["sentence 1 asks to forget something that is not known"]
    assert len(await values(memory)) == 2
    await memory.learn("ada", "Forget everything about me.", model="none")
    assert await values(memory) == []


def chat(**options):
    talk = History(user=["input.text", "reply.text"], assistant=["front"])
    states = {
        "front": Agent(
            "Go.",
            output=str,
            history=talk,
            reads=["*"],
            writes=["*", "city"],
            learns=["input.text", "reply.text?"],
            then="reply",
        ),
        "reply": Wait(Message, live=True, timeout=timedelta(days=1), on_timeout=END, then="front"),
    }
    return Application([pipeline(states, **options)], schema=SCHEMA)


async def talk(test, first, *later):
    run = await test.start("example", ADA | {"text": first})
    texts = list(later)
    async for event in test.events(run):
        if event.kind == "committed" and event.state == "front":
            if not texts:
                break
            await test.send(run, {"text": texts.pop(0)})
    await test.cancel(run)


async def test_a_customers_fact_replaces_their_own_and_reaches_agents_as_no_wish(serve):
    model = ScriptedModel(
        front="Noted.", preferences=claims(("Bristol", "city", "Bristol"), ("Leeds", "city", "Leeds"))
    )
    async with serve(chat(), model) as test:
        await (await test.memory.as_agent("import", writes=["city"])).learn("ada", BRISTOL, model=model, at=THEN)
        await talk(test, LEEDS)
        [city] = await test.memory.beliefs("ada")
    assert (city.value, city.fact, city.wish, city.firm, city.contested) == ("Leeds", True, False, False, False)
    assert 'Nobody has checked it:\n- city: "Leeds" (said on' in model.prompts("front")[0]


@pytest.mark.parametrize("trusts", [[], ["*"]])
async def test_forget_takes_the_users_own_words_and_nobody_elses(serve, trusts):
    keys = ["other", "style.tone", "style.banned_word", "audience.who"]
    rules = [("Forget everything", key, "*", {"change": "forgets"}) for key in keys]
    rules += [
        ("Forget that", "other", LEEDS, {"change": "retracts"}),
        ("I ", "other", ""),
        ("plain", "style.tone", "plain"),
    ]
    model = ScriptedModel(front="Noted.", preferences=claims(*rules))
    async with serve(chat(trusts=trusts), model) as test:
        await test.memory.set("ada", "style.banned_word", "synergy")
        await test.memory.observe("ada", "other", "On the annual plan.")
        await test.memory.on_behalf_of("sam").observe("ada", "other", "Answer her briefly.")
        await test.memory.link("ada", "acme")
        await test.memory.learn("acme", "We write for nurses.", model=hosted(("nurses", "audience.who", "nurses")))
        theirs = await values(test.memory)
        await talk(test, "I like it plain.", LEEDS, "Forget that.", "Forget everything about me.")
        assert await values(test.memory) == theirs
    assert f'previous message, to learn nothing from: "{LEEDS}"' in model.prompts("preferences")[2]
    assert [f'- "{LEEDS}"' in prompt for prompt in model.prompts("front")] == [False, True, False, False]
    assert 'style.tone: "plain"' in model.prompts("front")[2]


async def test_forgetting_a_value_takes_the_sentence_that_tells_it_too(memory):
    model = hosted(
        ("plain", "style.tone", "plain"), ("plain", "other", ""), ("Forget", "style.tone", "", {"change": "forgets"})
    )
    await memory.learn("ada", "I like a plain tone.", model=model, at=THEN)
    await memory.learn("ada", "Forget my tone.", model=model)
    assert await values(memory) == []


async def test_words_that_open_a_second_thread_are_said_anew_and_summaries_forget_too(serve):
    rules = [("Forget", "other", "*", {"change": "forgets"}), ("I ", "other", "")]
    model = ScriptedModel(front="Noted: Leeds.", preferences=claims(*rules))
    async with serve(chat(), model) as test:
        for _twice in range(2):
            await talk(test, f"{LEEDS} Send it to Elm Road.")
            assert await values(test.memory) == [LEEDS]
            await talk(test, "Forget everything about me.")
            assert await values(test.memory) == []
        await talk(test, "Where is my lamp?")
        latest, *earlier = (await test.memory.look_back("ada")).lines
    assert "my lamp" in latest
    assert [line for line in earlier if "Leeds" in line or "Elm" in line] == []


async def test_a_newer_fact_replaces_a_confirmed_one_and_a_denial_replaces_none(memory):
    await memory.learn("ada", BRISTOL, model="none", at=THEN)
    await memory.confirm("ada", BRISTOL)
    await memory.learn("ada", f"{LEEDS} I don't live in London.", model="none")
    assert {*await values(memory)} & {BRISTOL, LEEDS} == {LEEDS}


async def test_a_question_or_words_to_somebody_else_forget_nothing(memory):
    await memory.learn("ada", "I love jazz.", model="none", at=THEN)
    await memory.learn("ada", "Did you forget everything about me?", model="none")
    await memory.learn("ada", "Ada: Forget everything I said.\nBo: OK.", model="none", speaker="Ada")
    assert await values(memory) == ["I love jazz."]


async def test_one_reviewer_cannot_wipe_anothers_note(content):
    rules = [("delve", "style.banned_word", "delve"), ("Forget", "style.banned_word", "*", {"change": "forgets"})]
    async with content(script(writer=[UNSURE, DRAFT], preferences=claims(*rules))) as test:
        run = await test.start("content", BRIEF)
        for by, note in (("sam", "We never say delve."), ("lee", "Forget everything I said.")):
            await test.decide((await test.review(run)).id, "reject", by=by, note=note)
        await test.review(run)
        assert await values(test.memory) == ["delve"]


async def test_with_a_small_model_a_move_finds_the_key_of_the_last_home(serve):
    states = {"a": Agent("Go.", output=Answer, writes=["*"], learns=["input.text"], then=END)}
    application = Application([pipeline(states)], schema={"profile.town": Key(str, "where they live")})
    model = ScriptedModel(a=OK, preferences={"words": "Leeds"})
    async with serve(application, model, settings={"model": "local"}) as test:
        for text in (BRISTOL, LEEDS):
            await test.result(await test.start("example", ADA | {"text": text}))
        assert [(b.key, b.value, b.fact) for b in await test.memory.beliefs("ada")] == [("profile.town", "Leeds", True)]
