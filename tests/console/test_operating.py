"""Health, usage, a run's page, rules, and the record of who did what."""

import asyncio
import csv
import io
import re
from datetime import UTC, datetime, timedelta

from playwright.async_api import expect
from temporalio.client import Schedule, ScheduleActionStartWorkflow, ScheduleIntervalSpec, ScheduleSpec

from batonpass import END, REJECTED, Agent, Application, Key, Loop, Message, Review, Task, Wait
from batonpass.insight import actions
from batonpass.models.base import CallError
from batonpass.operations import pruning
from batonpass.store import suppression
from batonpass.testing import ScriptedModel
from tests.support.console import console_for, eventually, sign_in
from tests.support.model_server import Raw
from tests.support.pipelines import ADA, OK, Answer, pipeline, signal


def writing(name="example", **more):
    return pipeline({"writer": Agent("Write.", output=Answer, then=END, **more)}, name=name)


def words(page):
    return " ".join(re.sub(r"<[^>]+>", "", page.text).split())


async def test_health_says_what_is_wrong_with_a_model_until_it_is_mended(serve, model_server):
    parent = pipeline({"part": Task(writing("part", attempts=1), sees=["input"], then=END)})
    options = {"model": "openai-chat:main", "breaker_threshold": 1, "breaker_seconds": 0.1, "outage_seconds": 0}
    async with serve(parent, None, settings=options) as test, console_for(test) as console:
        admin = await console.person("root", "admin")
        model_server.answer = lambda _: Raw(401, "Incorrect API key provided.")
        await test.settle(run := await test.start("example", ADA))
        health = words(await admin.get("/health"))
        assert "openai-chat:main its key is refused" in health
        assert "Runs that need attention 1 " in health
        assert ("401. Incorrect API key" in health, "{" in health) == (True, False)

        model_server.answer = lambda _: Raw(500, "Oops.")
        assert "Retrying 1 of 1" in words(await admin.submit("/health/retry", cause="key_refused"))
        assert "main not answering since" in words(
            await eventually(lambda: admin.get("/health"), "Model unavailable: 1")
        )
        model_server.answer = lambda _: OK | {"confidence": 1}
        await admin.submit("/health/retry", cause="model_unavailable")
        await eventually(lambda: admin.get(f"/runs/{run}"), "The run ended: done")
        assert "None is failing" in (await admin.get("/health")).text


async def test_health_keeps_the_focus_and_says_when_it_has_lost_the_console(serve, page):
    model = ScriptedModel(writer=CallError("bad_request", "No.", transient=False))
    async with serve(writing(), model) as test:
        await test.settle(await test.start("example", ADA))
        async with console_for(test) as console:
            await sign_in(page, await console.link("root", "admin"))
            await page.goto(f"{console.url}/health")
            await page.get_by_role("button", name="Retry it").focus()
            await test.settle(await test.start("example", ADA))
            await page.evaluate("refresh(regions)")
            await expect(page.get_by_role("button", name="Retry all 2")).to_be_focused()
        await page.evaluate("refresh(regions)")
        await expect(page.get_by_role("alert")).to_contain_text(re.compile(r"Cannot reach the console.*\d:\d\d:\d\d"))


async def test_health_shows_a_schedule_that_waits_for_its_last_run(serve):
    async with serve(writing(review=Review(to="desk")), ScriptedModel(writer=OK)) as test, console_for(test) as console:
        id = test.settings.task_queue
        start = ScheduleActionStartWorkflow("example", ADA, id=id, task_queue=id)
        every = ScheduleSpec(intervals=[ScheduleIntervalSpec(timedelta(seconds=1))])
        schedule = await test.temporal.create_schedule(id, Schedule(start, every))
        try:
            admin, outsider = await console.person("root", "admin"), await console.person("sam")
            assert f"{id} being skipped It has missed" in words(
                await eventually(lambda: admin.get("/health"), "has missed")
            )
            assert id not in (await outsider.get("/health")).text
        finally:
            await schedule.delete()


async def test_a_runs_page_says_why_and_when_and_can_cancel_it(serve):
    review = Review(
        to="desk", escalate=timedelta(hours=1), escalate_to="boss", deadline=timedelta(hours=2), on_deadline="approve"
    )
    states = {
        "writer": Agent("Write.", output=Answer, review=review, then="wait"),
        "wait": Wait(
            Message, timeout=timedelta(days=1), on_timeout=Loop("writer", times=1, otherwise=REJECTED), then=END
        ),
    }
    model = ScriptedModel(writer=[CallError("bad_request", "No.", transient=False), OK])
    async with serve(pipeline(states), model) as test, console_for(test) as console:
        admin = await console.person("root", "admin")
        info = await test.settle(run := await test.start("example", {"user": "Carol"}, id="Order-7"))
        await admin.submit(f"/runs/{run}/retry")
        await test.advance(run, timedelta(days=3))
        page = words(await admin.get(f"/runs/{run}"))
        for line in (
            "root retried it",
            "writer was retried",
            "escalated to boss",
            "its deadline chose to approve",
            "wait timed out",
        ):
            assert re.search(rf"{line}[^.]*\. \d{{4}}-\d\d-\d\d \d\d:\d\d:\d\d UTC", page), line
        assert page.count("It ran out of loops: wait may go on to writer only once.") == 2

        for query in ("user=carol%20", "id=order-7%20", f"id={info.key}"):
            assert "Order-7" in (await admin.get(f"/runs?{query}")).text
        await test.database.write(pruning.prune_some, datetime.now(UTC).timestamp() + 10**6)
        assert "This run has been pruned" in (await admin.get(f"/runs/{run}")).text

        await test.settle(second := await test.start("example", ADA))
        assert "root cancelled it" in words(await admin.submit(f"/runs/{second}/cancel"))
        assert (await test.result(second)).status == "cancelled"


async def test_usage_is_totalled_for_the_days_and_the_runs_that_are_asked_for(serve, settings, model_server):
    model_server.answer = lambda _: OK | {"confidence": 1}
    options = {"model": "openai-chat:main", "prices": {"openai-chat:main": {"input": 1000, "output": 0}}}
    options["database_url"] = settings.database_url
    async with serve(writing(), None, settings=options) as test, console_for(test) as console:
        await test.memory.link("<b>", "acme")
        for user in ("ada", "ada", "<b>"):
            await test.result(await test.start("example", {"user": user}))
        admin, client = await console.person("root", "admin"), await console.person("sam", "viewer", team="acme")
        for by, row in (
            ("pipeline", "example"),
            ("model", "openai-chat:main"),
            ("day", f"{datetime.now(UTC):%Y-%m-%d}"),
        ):
            page = await admin.get(f"/usage?by={by}")
            assert ("$0.3000 in 7 days" in page.text, f">{row}</th>" in page.text) == (True, True)
        theirs = (await client.get("/usage?by=user")).text
        assert ("$0.1000 in 7 days" in theirs, "<title>&lt;b&gt;: $0.1</title>" in theirs) == (True, True)
        await test.result(await test.start("example", ADA))
        await test.database.write(pruning.prune_some, datetime.now(UTC).timestamp() + 60)
        assert "$0.4000 in 7 days" in (await admin.get("/usage")).text
        await test.memory.forget("ada")
        assert "(erased) $0.3000" in words(await admin.get("/usage?by=user"))
        assert "Nothing was spent" in (await admin.get("/usage?until=2020-01-01")).text
        assert (await admin.get("/usage?since=2020-01-02&until=2020-01-01")).status_code == 400


async def test_a_teams_rule_stays_a_rule_and_one_can_be_added_with_a_context(serve):
    application = Application([writing()], schema={"tone": Key(str), "banned": Key(str, many=True)})
    async with serve(application, ScriptedModel()) as test, console_for(test) as console:
        memory, admin = test.memory, await console.person("root", "admin")
        await memory.link("ada", "acme")
        await memory.observe("ada", "tone", "casual", confidence=1)
        await memory.set("acme", "banned", "cheap", expires=timedelta(days=2))
        added = (("banned", "free", ""), ("banned", "easy", ""), ("tone", "formal", "channel = email"))
        await asyncio.gather(*(admin.submit("/user/rule?id=acme", key=k, value=v, where=w) for k, v, w in added))
        assert "FIELD=VALUE" in (await admin.submit("/user/rule?id=acme", key="tone", value="x", where="email")).text
        page = (await admin.get("/user?id=acme")).text
        assert "lose its rules" in page
        for old, new in (("cheap", "cheapest"), ("formal", "warm")):
            mark = re.search(rf'{old}</strong>.*?name="belief" value="(\w+)"', page, re.S)[1]
            await admin.submit("/user/belief?id=acme", belief=mark, value=new)
        held = await memory.beliefs("ada", where={"channel": "email"})
        rules = {belief.value: bool(belief.expires) for belief in held if belief.rule}
        assert rules == {"cheapest": True, "free": False, "easy": False, "warm": False}
        assert "casual" in [belief.value for belief in await memory.beliefs("ada")]


async def test_who_did_what_is_recorded_however_they_did_it_and_outlives_an_erasure(serve, settings):
    options = {"database_url": settings.database_url}
    async with (
        serve(writing(review=Review()), ScriptedModel(writer=OK), settings=options) as test,
        console_for(test) as console,
    ):
        admin, app = await console.person("root", "admin"), await console.caller("app", team="acme")
        first, second = (f"ada-{n}-{test.settings.task_queue}" for n in (1, 2))
        for id in (first, second):
            await app.put(f"/runs/{id}", json={"pipeline": "example", "input": ADA})
        await test.review(first)
        await signal(test, first, "review", {"decision": "approve", "by": "=sam()", "note": "Private words."})
        await test.result(first)
        await app.post(f"/runs/{second}/cancel")
        await admin.submit("/user/rule?id=ada", key="tone", value="Private words.")
        await test.database.write(suppression.heard, "ada@a.example", None, "ada", "Private words.")
        await admin.submit("/holds", hold=suppression.key_of("ada@a.example"), decision="suppress")
        await test.result(second)
        await test.database.write(pruning.prune_some, datetime.now(UTC).timestamp() + 60)

        async def exported(person, query=""):
            text = (await person.get(f"/audit/export{query}")).text
            assert "Private" not in text
            return [(row["actor"], row["action"], row["subject"]) for row in csv.DictReader(io.StringIO(text))][::-1]

        hers = [
            ("app", "linked", "ada"),
            ("app", "started", first),
            ("app", "started", second),
            ("'=sam()", "approved", first),
            ("app", "cancelled", second),
            ("root", "set a rule for", "ada"),
            ("root", "stopped mail to", "ada@a.example"),
        ]
        assert await exported(admin, "?subject=ada") == hers
        assert ("root", "signed in as", "root") in await exported(admin, "?kind=account")
        stranger = await console.person("gil", "admin", team="globex")
        assert {subject for *_, subject in await exported(stranger)} == {"gil"}
        await admin.submit("/user/erase?id=ada", confirm="ada")
        assert await exported(admin, "?subject=erased") == [
            (*one[:2], "(erased)") for one in (*hers, ("root", "erased"))
        ]
        assert "ada" not in actions.as_csv(
            await test.database.read(actions.latest, actions.ActionFilter(kind="hold"), None)
        )
