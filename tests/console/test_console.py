"""The console's guards, and what it does when things go wrong."""

import asyncio
import re

import httpx
import pytest
from sqlalchemy import insert, select
from temporalio.client import Client

from batonpass import END, Agent, Application, Review
from batonpass.console import forms
from batonpass.console.app import ROUTERS
from batonpass.stack.service import free_port
from batonpass.store.database import Database
from batonpass.store.tables import runs
from batonpass.testing import ScriptedModel
from tests.support.console import Person, console_for, eventually
from tests.support.pipelines import ADA, Answer, pipeline
from workflows.schema import SCHEMA

OPEN_TO_ALL = ("/login", "/welcome")


@pytest.fixture
async def console(serve, settings):
    writer = Agent("Write.", output=Answer, reads=["account.budget"], review=Review(to="input.team"), then=END)
    application, model = (
        Application([pipeline({"writer": writer})], schema=SCHEMA),
        ScriptedModel(writer={"text": "Spend 48500."}),
    )
    async with (
        serve(application, model, settings={"database_url": settings.database_url}) as test,
        console_for(test) as served,
    ):
        yield served


async def waiting(console, **more):
    return await console.test.review(await console.test.start("example", ADA | more))


async def test_every_route_needs_a_login_and_every_post_its_token(console):
    admin = await console.person("root", "admin")
    routes = [(method, route.path) for router in ROUTERS for route in router.routes for method in route.methods]
    assert len(routes) > 15
    async with httpx.AsyncClient(base_url=console.url) as stranger:
        for method, pattern in routes:
            path = re.sub(r"\{\w+\}", "x", pattern) + "?id=ada"
            answer = await stranger.request(method, path)
            assert pattern.startswith(OPEN_TO_ALL) or answer.headers["location"].startswith("/login"), pattern
            assert "default-src 'none'" in answer.headers["content-security-policy"]
            assert method == "GET" or (await admin.post(path, data={"csrf": "0" * 32})).status_code == 403
        assert (await stranger.get("/login", headers={"Host": "evil.example"})).status_code == 400
        tries = [await stranger.request(method, console.first_link) for method in ("GET", "GET", "POST", "POST", "GET")]
        assert [answer.status_code for answer in tries] == [200, 200, 303, 403, 403]


async def test_a_sensitive_value_needs_its_own_permission_to_be_seen_or_approved(console):
    await console.test.memory.observe("ada", "account.budget", 48500, quote="We have 48,500.")
    review = await waiting(console)
    paths = ("/", f"/reviews/{review.id}", "/user?id=ada")
    for sensitive in (True, False):
        person = await console.person("root", "admin", sensitive=sensitive)
        pages = [(await person.get(path)).text for path in paths]
        assert ["48500" in page for page in pages] == [sensitive] * 3
        assert ['id="approve"' in pages[1], "Export everything" in pages[2]] == [sensitive] * 2
    assert (await person.submit(paths[1], decision="approve")).status_code == 403


async def test_when_two_decide_one_wins_and_the_other_is_told_who(console):
    review, people = await waiting(console), {name: await console.person(name) for name in ("ann", "ben")}
    sent = (
        person.submit(f"/reviews/{review.id}", {"output.text": f"By {name}"}, decision="edit")
        for name, person in people.items()
    )
    answers = dict(zip(people, await asyncio.gather(*sent), strict=True))
    winner = (await console.test.result(review.run)).output["text"].removeprefix("By ")
    [loser] = people.keys() - {winner}
    assert answers[loser].status_code == 409
    assert re.search(f"{winner} has already|by {winner}", answers[loser].text)
    assert f"By {loser}" in answers[loser].text


async def test_with_temporal_down_the_page_says_so_and_keeps_the_edit(console):
    review = await waiting(console)
    async with console_for(console.test, await Client.connect(f"127.0.0.1:{free_port()}", lazy=True)) as cut_off:
        ann = await cut_off.person("ann")
        await eventually(lambda: ann.get("/health"), "Start it with")
        answer = await ann.submit(f"/reviews/{review.id}", {"output.text": "Mine"}, decision="edit")
    assert answer.status_code == 503
    assert "not answering" in answer.text
    assert "Mine</textarea>" in answer.text


async def test_a_belief_can_be_corrected_and_retracted_and_a_user_erased(console):
    memory, admin = console.test.memory, await console.person("root", "admin", sensitive=True)
    await memory.set("a/b", "style.max_words", 100)

    async def change(**fields):
        mark = re.search(r'name="belief" value="(\w+)"', (await admin.get("/user?id=a/b")).text)[1]
        return await admin.submit("/user/belief?id=a/b", belief=mark, **fields)

    assert "does not fit" in (await change(value="lots")).text
    await change(value="250")
    assert (await admin.get("/user/export?id=a/b")).json()["beliefs"][0]["value"] == 250
    await change(action="retract")
    assert await memory.beliefs("a/b") == []
    assert (await memory.why("a/b", "style.max_words")).evidence[-1].source == "root"
    await admin.submit("/user/erase?id=a/b", confirm="a/b")
    assert (await memory.why("a/b", "style.max_words")).evidence == []


async def test_a_remark_stands_apart_until_a_person_confirms_it(console):
    memory, ann = console.test.memory, await console.person("ann")
    await memory.learn("remarker", "I love jazz.", model="none")
    page = (await ann.get("/user?id=remarker")).text
    mark = re.search(r'Once said.*name="belief" value="(\w+)"', page, re.DOTALL)[1]
    for _twice in range(2):
        assert "Once said" not in (await ann.submit("/user/belief?id=remarker", belief=mark, action="confirm")).text
    evidence = (await memory.why("remarker", "other")).evidence
    assert sorted((seen.kind, seen.source) for seen in evidence) == [("remarked", "import"), ("stated", "ann")]


async def test_guessing_a_password_is_limited(console):
    await (await console.person("ann")).submit("/account", password="a long password")
    async with Person(base_url=console.url) as guesser:
        guesses = ["wrong"] * 5 + ["a long password"]
        answers = [await guesser.submit("/login", page="/login", name="ann", password=guess) for guess in guesses]
    assert [answer.status_code for answer in answers] == [401] * 5 + [429]
    await (await console.person("ann")).submit("/account", password="another password")
    async with Person(base_url=console.url, follow_redirects=True) as visitor:
        assert "session has ended" not in (await visitor.get("/runs")).text + (await visitor.get("/runs")).text
        assert (await visitor.submit("/login", page="/login", name="ann", password="another password")).url.path == "/"
        await console.link("ann")
        assert "session has ended" in (await visitor.get("/runs")).text


def test_accounts_come_and_go_by_command_and_no_link_is_logged(project):
    stack = project.up()
    link = project.json("accounts", "add", "ann", "--role", "viewer", "--group", "legal")["link"]
    with httpx.Client(follow_redirects=True) as ann:
        assert "in legal" in ann.post(link).text
        token = project.cli("accounts", "token", "ann").stdout.splitlines()[-1]
        runs, bearer = link.partition("/welcome")[0] + "/api/v1/runs", {"Authorization": f"Bearer {token}"}
        assert ann.get(runs, headers=bearer).json() == []
        project.cli("accounts", "revoke", "ann", "--token", project.json("accounts", "tokens")[0]["id"])
        assert ann.get(runs, headers=bearer).status_code == 401
        project.cli("accounts", "revoke", "ann")
        assert ann.get(link.partition("/welcome")[0]).url.path == "/login"
    assert stack.log.read_text().count("/welcome/") == 1
    assert link not in stack.log.read_text()


def test_a_form_gives_back_each_kind_of_field():
    kinds = {
        "n": {"type": "integer"},
        "ok": {"type": "boolean"},
        "tags": {"type": "array", "items": {"type": "string"}},
    }
    schema = {"type": "object", "properties": kinds | {"maybe": {"anyOf": [{"type": "string"}, {"type": "null"}]}}}
    value = {"n": 1, "ok": True, "tags": ["a"], "maybe": "x", "rows": [{"deep": 1.5}], "none": {}}
    form, errors = forms.build(schema, value), {}
    assert forms.read(form, {}, errors) == value
    assert not errors
    typed = {
        "output.n": "one",
        "output.ok": "no",
        "output.tags": "a\n\nb ",
        "output.maybe": "",
        "output.rows.0.deep": "2",
    }
    assert forms.read(form, typed, errors) == value | {
        "n": None,
        "ok": False,
        "tags": ["a", "b"],
        "maybe": None,
        "rows": [{"deep": 2}],
    }
    assert list(errors) == ["output.n"]
    assert forms.place_errors(form, {"tags.1": "Too long"}) == {"output.tags": "Too long"}


async def test_approve_does_not_drop_an_edit_and_nobody_is_erased_by_a_wrong_id(console):
    review, admin = await waiting(console), await console.person("root", "admin")
    answer = await admin.submit(f"/reviews/{review.id}", {"output.text": "Mine"}, decision="approve")
    assert "Nothing was approved" in answer.text
    assert "no such user" in (await admin.submit("/user/erase?id=ada%20", confirm="ada ")).text
    assert (await console.test.review(review.run)).id == review.id


async def test_lists_are_paged_counted_and_filtered(console):
    def copy(connection):
        row = dict(connection.execute(select(runs)).mappings().one())
        dead = [{"key": f"k{n}", "id": f"r%{n}", "user_id": f"u{n}", "started_at": n} for n in range(120)]
        causes = [{"status": "parked", "cause": "timeout" if n else "key_refused"} for n in range(120)]
        connection.execute(insert(runs), [row | one | two for one, two in zip(dead, causes, strict=True)])

    await waiting(console)
    await console.test.database.write(copy)
    admin = await console.person("root", "admin")
    rows = {
        "/runs": 50,
        "/runs?page=2": 21,
        "/runs?status=review&pipeline=example": 1,
        "/runs?id=%2511": 11,
        "/runs?user=u7": 1,
        "/runs?since=2020-01-01": 1,
        "/runs?cause=timeout&page=2": 19,
        "/users?page=2": 21,
        "/users?id=U11": 11,
    }
    assert {path: (await admin.get(path)).text.count('class="row"') for path in rows} == rows
    assert re.findall(r"<strong>(.*?)\.</strong>", (await admin.get("/health")).text) == [
        "Timeout: 119",
        "Key refused: 1",
    ]


async def test_a_missing_worker_is_announced(serve, tmp_path):
    async with (
        serve(
            pipeline({"writer": Agent("Write.", output=str, then=END)}), ScriptedModel(), settings={"home": tmp_path}
        ) as test,
        console_for(test) as console,
    ):
        assert "No worker" not in (await (await console.person("ann")).get("/health")).text
    async with console_for(test) as console, Database.open(test.settings) as test.database:
        assert "No worker is running" in (await (await console.person("ann")).get("/health")).text
