"""Two client companies in one deployment."""

import pytest
from temporalio import activity

from batonpass import END, Agent, Application, Key, Recall, Task
from batonpass.errors import InputError, RefusedError
from batonpass.store import erasures, teams
from batonpass.testing import ScriptedModel
from tests.support.chats import chat
from tests.support.console import console_for
from tests.support.pipelines import Ask, pipeline


@activity.defn
async def pay(ask: Ask) -> str:
    return f"Paid {ask.team}"


def order(ask: Ask) -> str:
    return ask.text


def starting(user, **more):
    return {"json": {"pipeline": "example", "input": {"user": user} | more}}


async def test_a_token_starts_runs_for_its_own_and_for_new_users_and_learns_only_that_an_id_is_taken(serve, settings):
    options = {"database_url": settings.database_url}
    async with serve(chat(), ScriptedModel(agent="Hi."), settings=options) as test, console_for(test) as console:
        acme, globex = [await console.caller(name, team=name) for name in ("acme", "globex")]
        own = test.settings.task_queue  # Other tests share Temporal, and so its ids.
        await console.link("idle", team="initech")
        await test.memory.observe("loner", "tone", "brief")
        assert (await globex.put(f"/runs/theirs{own}", **starting("bob"))).status_code == 201
        await test.memory.link("office", "acme")
        await test.memory.link("cy", "office")
        for user in ("ada", "acme", "cy"):
            assert (await acme.put(f"/runs/{user}{own}", **starting(user))).status_code == 201
        assert await test.database.read(teams.lineage, "ada") == ["ada", "acme"]
        assert {run["id"] for run in (await acme.get("/runs")).json()} == {user + own for user in ("ada", "acme", "cy")}

        for user in ("bob", "globex", "initech", "loner"):
            thread = f"/threads/t/messages?user={user}&pipeline=example"
            refusals = [
                await acme.put("/runs/new", **starting(user)),
                await acme.post("/tokens", json={"user": user, "pipeline": "example"}),
                await acme.post(thread, json={"text": "Hello"}),
            ]
            assert {(one.status_code, one.json()["error"]) for one in refusals} == {(403, "That user id is taken.")}
        taken = [await acme.put(f"/runs/theirs{own}", **starting(user)) for user in ("bob", "ada", "dee")]
        assert {(one.status_code, one.json()["error"]) for one in taken} == {(409, "That id is taken. Choose another.")}
        assert not await test.database.read(erasures.knows, "dee")
        guesses = [await acme.get(f"/threads/theirs{own}/messages?user={user}") for user in ("bob", "nobody")]
        assert guesses[0].json() == guesses[1].json()

        ada = await console.end_user(acme, "ada")
        assert len((await ada.get("/threads")).json()) == 1
        await test.memory.link("ada", "globex")
        moved = await console.end_user(globex, "ada")
        assert [(await one.get(f"/threads/ada{own}/messages")).status_code for one in (ada, moved)] == [403, 403]
        assert (await moved.get("/threads")).json() == []
        assert [(await one.get(f"/runs/ada{own}")).status_code for one in (acme, globex)] == [200, 403]
        with pytest.raises(RefusedError, match="has left this run's team"):
            await test.rerun(f"ada{own}", "agent")

        admin = await console.person("root", "admin", team="globex", sensitive=True)
        assert ">ada<" in (users := (await admin.get("/users")).text)
        assert ">cy<" not in users
        refused = [await admin.get("/user/export?id=ada"), await admin.submit("/user/erase?id=ada", confirm="ada")]
        refused += [
            await admin.submit("/user/parent?id=bob", parent="acme"),
            await admin.submit("/user/parent?id=globex"),
        ]
        refused.append(await admin.submit("/user/parent?id=bob"))
        assert [answer.status_code for answer in refused] == [403] * 5
        await test.database.write(erasures.erase, "office")
        assert await test.database.read(teams.lineage, "cy") == ["cy", "acme"]


async def test_an_open_run_gets_nothing_of_the_team_that_its_user_has_moved_to(serve):
    model = ScriptedModel(agent="Hi.")
    application = Application([chat(reads=["tone"], recall=Recall("input.text"))], schema={"tone": Key(str)})
    async with serve(application, model) as test:
        await test.memory.link("ada", "acme")
        await test.memory.set("globex", "tone", "Their tone")
        await test.memory.add_document(None, "hello", "Hello is their word.", team="globex")
        old = (await test.chat("example", ["Hello"], user="ada")).run
        await test.memory.link("ada", "globex")
        await test.chat("example", ["Hello again"], id=old)
        await test.chat("example", ["Hello"], user="ada")
    found = [("Their tone" in prompt, "their word" in prompt) for prompt in model.prompts("agent")]
    assert found == [(False, False), (False, False), (True, True)]


async def test_a_once_key_of_another_team_goes_to_an_admin_and_never_gives_its_result(serve, settings):
    paying = pipeline({"pay": Task(pay, sees=["input"], once=order, then=END)}, audience=["clerks"])
    options = {"database_url": settings.database_url}
    async with serve(paying, ScriptedModel(), settings=options) as test, console_for(test) as console:
        for user, team in (("ada", "acme"), ("al", "acme"), ("bob", "globex")):
            await test.memory.link(user, team)
        for user in ("ada", "al"):
            assert (
                await test.result(await test.start("example", {"user": user, "team": "acme"}))
            ).output == "Paid acme"
        for user, team in (("bob", "acme"), ("loner", "acme"), ("bob", "globex")):
            review = await test.review(await test.start("example", {"user": user, "team": team}))
            assert (review.to, "outside this run's team" in review.reason) == ("(admins)", True)
        clerk = await console.caller("clerk", "reviewer", groups=["clerks"], team="globex")
        admin = await console.caller("root", "admin")
        answers = [await one.post(f"/reviews/{review.id}", json={"decision": "approve"}) for one in (clerk, admin)]
        assert [answer.status_code for answer in answers] == [403, 200]
        assert (await test.result(review.run)).output == "Paid globex"


async def test_a_teams_documents_are_searched_for_its_members_and_go_with_it(memory):
    await memory.link("ada", "office")
    await memory.link("office", "acme")
    await memory.add_document(None, "all", "Parcels go by van.")
    await memory.add_document(None, "ours", "Parcels are free.", team="acme")
    await memory.add_document("acme", "private", "Parcels cost us 3.")

    async def found(user):
        return {hit.id.partition("#")[0] for hit in await memory.search(user, "parcels")}

    assert [await found(user) for user in ("ada", "bob", None)] == [{"all", "ours"}, {"all"}, {"all"}]
    assert await found("acme") == {"all", "ours", "private"}
    with pytest.raises(InputError, match="only one"):
        await memory.add_document("ada", "both", "Text.", team="acme")
    await memory.database.write(erasures.erase, "acme")
    await memory.link("office", "acme")
    assert await found("ada") == {"all"}


@pytest.mark.parametrize("leaves", ["unlinked", "erased"])
async def test_a_former_teams_sensitive_value_stays_masked_and_is_no_belief(serve, leaves):
    agent = Agent("Go.", output=str, reads=["budget"], recall=Recall("input.text", episodes=3), then=END)
    application = Application([pipeline({"agent": agent})], schema={"budget": Key(int, sensitive=True)})
    model = ScriptedModel(agent=["We can spend 48,500.", "Hello."])
    async with serve(application, model, settings={"keep_prompts": True}) as test, console_for(test) as console:
        await test.memory.link("ada", "office")
        await test.memory.link("office", "acme")
        await test.memory.set("acme", "budget", 48500)
        await test.result(run := await test.start("example", {"user": "ada"}))
        await (test.memory.link("office", None) if leaves == "unlinked" else test.memory.forget("acme"))
        sam = await console.person("sam")
        for path in (f"/runs/{run}", f"/runs/{run}/prompts"):
            text = (await sam.get(path)).text
            assert ("[withheld]" in text, "48,500" in text, "48500" in text) == (True, False, False)
        assert (await test.memory.beliefs("ada"), (await test.memory.why("ada", "budget")).evidence) == ([], [])
        assert "observations" not in await test.memory.export("ada")
        await test.result(await test.start("example", {"user": "ada"}))
        assert "48,500" not in model.prompts("agent")[1]
