"""A marker in every kind of content of a closed run and of another team, and a crawl that must find none."""

import asyncio
import re
import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from itertools import product
from uuid import uuid4

from pydantic import BaseModel

from batonpass import (
    END,
    SEARCH_MEMORY,
    Agent,
    Application,
    File,
    History,
    Key,
    Memory,
    Message,
    Recall,
    Review,
    Route,
    Task,
    Tool,
    Wait,
    current_step,
)
from batonpass.console.api.app import ROUTERS as API
from batonpass.console.app import ROUTERS as PAGES
from batonpass.machine.files import files_in
from batonpass.models.base import CallError
from batonpass.operations import pruning
from batonpass.store import records, suppression
from batonpass.testing import ScriptedModel, ToolCall
from tests.support.console import console_for
from tests.support.downgrading import as_the_last_release_left_it
from tests.support.pipelines import pipeline

KINDS = {"input", "file", "task", "argument", "result", "reply", "note", "edit", "message", "staff", "feedback"}
KINDS |= {"failure", "child", "quote", "turn", "hold", "id", "reviewer"}
# Who they are, and whose markers they must never find.
ACCOUNTS = {
    "viewer": ({"role": "viewer", "groups": ["support"], "team": "acme"}, "finance globex secret"),
    "reviewer": ({"role": "reviewer", "groups": ["support"], "team": "acme"}, "finance globex secret"),
    "admin": ({"role": "admin", "team": "acme", "sensitive": True}, "globex"),
    "service": ({"role": "service", "team": "acme"}, "globex secret"),
    "staff": ({"role": "reviewer", "groups": ["support"]}, "finance secret"),
}
WITH_TOKENS = ("reviewer", "service", "root")
OPENING = re.compile("login|logout|welcome|account")
CHANGES = re.compile("retry|discard|cancel|take_over|hand_back|stop|parent")  # Even with an empty form.


class Case(BaseModel):
    text: str
    whose: str
    file: File | None = None


def marker(whose, kind):
    return f"zq{whose}x{kind}"


def markers_in(text):
    return set(re.findall(r"zq([a-z]+)x([a-z]+)", text))


@dataclass
class Work:
    memory: Memory

    async def prepare(self, case: Case) -> list[str]:
        user = current_step().user
        await self.memory.remember(user, f"About the parcel: {marker(case.whose, 'turn')}")
        await self.memory.observe(user, "tone", "brief", quote=marker(case.whose, "quote"))
        return [marker(case.whose, "task"), *(await self.memory.look_back(user)).lines]

    async def look_up(self, order: str) -> str:
        """Finds an order."""
        return order.replace("argument", "result")

    async def part(self, case: Case) -> str:
        return marker(case.whose, "child")

    async def finish(self, case: Case) -> str:
        if "fail" in case.text:
            raise CallError("task_refused", marker(case.whose, "failure"), transient=False)
        return "done"


def outcome(finish: str) -> str:
    return finish


def answer(request):
    whose = re.search(r'input.whose: "(\w+)"', "".join(turn.text for turn in request.turns))[1]
    if request.turns[-1].role == "tool":
        return marker(whose, "reply")
    return ToolCall("look_up", {"order": marker(whose, "argument")}), ToolCall("recall", {"query": "parcel"})


def desk(name, group):
    child = pipeline({"part": Task(Work.part, sees=["input"], effect="none", then=END)}, Case, name=f"{name}_part")
    agent = Agent(
        "Help.",
        output=str,
        sees=["input.whose", "prepare"],
        history=History(user=["input.text", "reply.text"], assistant=["agent"]),
        recall=Recall("input.text", episodes=3),
        tools=[Tool(Work.look_up, effect="none"), SEARCH_MEMORY],
        review=Review(to=group),
        then="reply",
    )
    states = {
        "prepare": Task(Work.prepare, sees=["input"], effect="none", then="child"),
        "child": Task(child, sees=["input"], then="agent"),
        "agent": agent,
        "reply": Wait(Message, timeout=timedelta(days=1), on_timeout=END, then="finish"),
        "finish": Task(Work.finish, sees=["input"], effect="none", then=Route(outcome, done=END, otherwise="agent")),
    }
    return pipeline(states, Case, name=name)


async def begin(test, name, user, whose, text=""):
    file = {"name": "a.txt", "text": marker(whose, "file")}
    case = {"user": user, "whose": whose, "text": f"My parcel, {marker(whose, 'input')} {text}", "file": file}
    return await test.review(await test.start(name, case, id=f"{marker(whose, 'id')}-{uuid4().hex[:6]}"))


async def plant(test, name, user, whose):
    """One run that is done, one that is parked, and one that waits for review."""
    for text in ("", "fail"):
        review, by = await begin(test, name, user, whose, text), marker(whose, "reviewer")
        await test.decide(review.id, "edit", by=by, output=marker(whose, "edit"), note=marker(whose, "note"))
        await test.settle(review.run)
        await test.say(review.run, marker(whose, "staff"), by=by, take_over=True)
        await test.hand_back(review.run, by=by)
        await test.feedback(
            review.run, (await test.messages(review.run))[1].id, good=False, note=marker(whose, "feedback")
        )
        await test.send(review.run, {"text": marker(whose, "message")})
        await test.settle(review.run)
    waiting = await begin(test, name, user, whose)
    await test.database.write(
        suppression.heard, f"{user}@example.com", None, user, marker(whose, "hold"), waiting.run_key
    )


def names_in(connection):
    """For each run, what a route could call it, its review and its file."""
    found = []
    for run in records.list_runs(connection):
        review = next(iter(records.list_reviews(connection, run=run.key)), None)
        file = next(iter(files_in(records.input_of(connection, run))), None)
        found.append((run, review.id if review else "none", file.digest if file else "none"))
    return found


async def addresses(test, methods):
    """Every route, with every name that it could take. A child has no thread, review or prompts of its own."""
    names, found = await test.database.read(names_in), []
    for is_api, routers in ((False, PAGES), (True, API)):
        for route in (route for router in routers for route in router.routes if not OPENING.search(route.path)):
            paths = {
                re.sub(r"\{.*?\}", review if "reviews" in route.path else run.key, route.path.replace("{digest}", file))
                for run, review, file in names
                if not run.parent or re.fullmatch(r"/runs/[^/]+(/events)?", route.path)
            }
            if route.path.startswith("/user"):
                paths = {f"{route.path}?id={user}" for user in ("", "ada", "bob", "acme", "globex")}
            if route.path == "/usage":
                paths = {"/usage?by=user"}
            found += [(is_api, method, path) for method in route.methods & methods for path in sorted(paths)]
    return found


async def read(client, method, path, form):
    text = ""
    async with client.stream(method, path, **form) as response:
        assert response.status_code < 500, path
        with suppress(TimeoutError):
            async with asyncio.timeout(0.3 if "event-stream" in response.headers.get("content-type", "") else None):
                async for piece in response.aiter_text():
                    text += piece
    return text


async def crawl(console, routes, name, rights):
    """Its posts are empty, so they change nothing, but each answers with a page or a refusal."""
    person, caller = await console.person(name, **rights), await console.caller(f"{name} token", **rights)
    clients = [(True, caller)] if name in WITH_TOKENS else []
    if name == "service":
        for user in ("ada", "bob"):
            granted = await caller.post("/tokens", json={"user": user, "pipeline": "support", "input": {"whose": "x"}})
            clients += [(True, console.bearing(granted.json()["token"]))] if granted.is_success else []
    else:
        csrf = re.search(r'name="csrf" value="(\w+)"', (await person.get("/account")).text)[1]
        clients.append((False, person))
    found, at_once = set(), asyncio.Semaphore(8)

    async def visit(client, method, path):
        form = {} if method == "GET" else {"data": {"csrf": csrf}} if client is person else {"json": {}}
        async with at_once:
            found.update((*one, path) for one in markers_in(await read(client, method, path, form)))

    async with asyncio.TaskGroup() as visits:
        for (is_api, client), (of_api, method, path) in product(clients, routes):
            is_end_user = is_api and client is not caller
            if is_api == of_api and not CHANGES.search(path) and not (is_end_user and path != "/threads"):
                visits.create_task(visit(client, method, path))
    return found


async def leaks(console, *methods):
    routes, found = await addresses(console.test, {"GET", *methods}), {}
    for name, (rights, forbidden) in ACCOUNTS.items():
        seen = await crawl(console, routes, name, rights)
        found |= {(name, whose, kind): path for whose, kind, path in seen if whose in forbidden.split()}
    return found


async def test_no_account_finds_a_marker_from_beyond_its_walls(serve, tmp_path):
    application = Application(
        [desk("support", "support"), desk("refunds", "finance")],
        activities=lambda memory, _: [Work(memory)],
        schema={"budget": Key(str, sensitive=True)},
    )
    options = {"home": tmp_path, "task_queue": uuid4().hex}
    options |= {"keep_prompts": True, "api_per_minute": 10**6, "index": False}
    async with serve(application, ScriptedModel(agent=answer), settings=options) as test, console_for(test) as console:
        memory = test.memory
        for user, team in (("ada", "acme"), ("bob", "globex")):
            await memory.link(user, team)
        await memory.set("acme", "budget", marker("secret", "value"))
        await memory.set("globex", "motto", marker("globex", "rule"))
        await memory.add_document(None, "terms", f"Parcels: {marker('globex', 'document')}", team="globex")
        await asyncio.gather(plant(test, "refunds", "ada", "finance"), plant(test, "support", "bob", "globex"))
        ours = await begin(test, "support", "ada", "support", marker("secret", "value"))

        routes = await addresses(test, {"GET"})
        everything = {found[:2] for found in await crawl(console, routes, "root", {"role": "admin", "sensitive": True})}
        assert everything >= {(whose, kind) for whose in ("finance", "globex") for kind in KINDS}
        assert everything >= {("globex", "rule"), ("globex", "document"), ("secret", "value")}
        sam = await console.person("sam", groups=["support"], team="acme")
        assert marker("support", "reply") in (await sam.get(f"/reviews/{ours.id}")).text
        assert (await sam.get("/user?id=ada")).status_code == 200
        assert await leaks(console, "POST", "PUT") == {}
        await test.database.write(as_the_last_release_left_it)

    async with serve(application, ScriptedModel(agent=answer), settings=options) as test, console_for(test) as console:
        assert await leaks(console) == {}, "after the migration"

        await test.memory.link("bob", "acme")
        await test.memory.link("ada", None)
        await begin(test, "support", "bob", "support")
        assert await leaks(console) == {}, "after unlinking"

        await test.memory.link("ada", "acme")
        assert (await test.database.write(pruning.prune_some, time.time()))["runs"] == 4
        assert await leaks(console) == {}, "after a prune"

        for team in ("globex", "acme"):
            await test.memory.forget(team)
        assert await leaks(console) == {}, "after an erasure"
