"""Every route against every kind of account."""

import re

import httpx
from pydantic import BaseModel

from batonpass import END, Agent, File, Review
from batonpass.console.api.app import ROUTERS as API
from batonpass.console.app import ROUTERS as PAGES
from batonpass.testing import ScriptedModel
from tests.support.console import console_for
from tests.support.pipelines import OK, Answer, pipeline

ACCOUNTS = {
    "viewer": ("viewer", ["finance"]),
    "member": ("reviewer", ["finance"]),
    "outsider": ("reviewer", ["legal"]),
    "admin": ("admin", []),
    "service": ("service", []),
}
STAFF = "viewer member outsider admin"
READERS = "viewer member admin"
# Who gets past the rule, for a run whose audience is `finance`. What would change something comes last.
PAGE_RULES = {
    "GET /": STAFF,
    "GET /runs": STAFF,
    "GET /users": STAFF,
    "GET /health": STAFF,
    "GET /holds": STAFF,
    "GET /account": STAFF,
    "GET /usage": STAFF,
    "GET /audit": "admin",
    "GET /audit/export": "admin",
    "GET /reviews/{id}": READERS,
    "GET /reviews/{id}/files/{digest}": READERS,
    "GET /runs/{name}": READERS,
    "GET /runs/{name}/prompts": READERS,
    "GET /runs/{name}/files/{digest}": READERS,
    "GET /threads/{name}": READERS,
    "GET /threads/{name}/changes": READERS,
    "GET /try": "admin",
    "GET /try/token": "admin",
    "GET /user": READERS,
    "GET /user/export": "admin",
    "POST /account": STAFF,
    "POST /holds": "member outsider admin",
    "POST /threads/{name}": "member admin",
    "POST /reviews/{id}": "member admin",
    "POST /user/belief": "member admin",
    "POST /user/rule": "member admin",
    "POST /user/parent": "admin",
    "POST /user/erase": "admin",
    "POST /health/retry": "admin",
    "POST /runs/{name}/retry": "admin",
    "POST /runs/{name}/discard": "admin",
    "POST /runs/{name}/cancel": "admin",
}
API_RULES = {
    "GET /runs": f"{STAFF} service",
    "GET /reviews": f"{STAFF} service",
    "GET /openapi.json": f"{STAFF} service",
    "GET /runs/{id:path}": f"{READERS} service",
    "GET /runs/{id:path}/events": f"{READERS} service",
    "GET /threads": f"{STAFF} service user",
    "GET /threads/{id:path}/messages": f"{READERS} service user",
    "GET /threads/{id:path}/events": f"{READERS} service user",
    "GET /threads/{id:path}/files/{digest}": f"{READERS} service user",
    "GET /chat": "user",
    "POST /threads/{id:path}/messages": "admin service user",
    "POST /threads/{id:path}/stop": "admin service user",
    "POST /threads/{id:path}/feedback": "admin service user",
    "POST /runs/{id:path}/take_over": "member admin",
    "POST /runs/{id:path}/say": "member admin",
    "POST /runs/{id:path}/hand_back": "member admin",
    "POST /runs/{id:path}/withdraw": "member admin",
    "POST /reviews/{id}": "member admin",
    "PUT /runs/{id:path}": "admin service",
    "POST /runs/{id:path}/messages": "admin service",
    "POST /tokens": "service",
    "POST /pipelines/{name}/ag-ui": "user",
    "POST /runs/{id:path}/cancel": "admin service",
}
SIGNING_IN = {"GET /login", "POST /login", "POST /logout", "GET /welcome/{token}", "POST /welcome/{token}"}
SIGNING_IN |= {"GET /login/oidc", "GET /login/oidc/callback"}


class Upload(BaseModel):
    file: File | None = None
    text: str = ""


def routes(routers):
    return {f"{method} {route.path}" for router in routers for route in router.routes for method in route.methods}


def test_the_table_has_every_route():
    assert routes(PAGES) == PAGE_RULES.keys() | SIGNING_IN
    assert routes(API) == API_RULES.keys() - {"GET /openapi.json"}


async def test_every_route_keeps_to_the_one_rule(serve, settings):
    states = {
        "pay": Agent("Pay.", output=Answer, review=Review(to="finance"), then="tell"),
        "tell": Agent("Tell.", output=Answer, review=Review(), then=END),
    }
    options = {"database_url": settings.database_url}
    async with (
        serve(pipeline(states, Upload), ScriptedModel(pay=OK, tell=OK), settings=options) as test,
        console_for(test) as console,
    ):
        run = await test.start("example", {"user": "ada", "file": {"name": "a.txt", "text": "A receipt."}})
        await test.decide((await test.review(run)).id, "approve", by="sam")
        review = await test.review(run)  # Addressed to nobody, and still not for outsiders.
        callers = {name: await console.caller(name, role, groups=of) for name, (role, of) in ACCOUNTS.items()}
        people = {
            name: await console.person(f"{name}2", role, groups=of, sensitive=True)
            for name, (role, of) in ACCOUNTS.items()
        }
        callers["user"] = await console.end_user(callers["service"], "ada")
        callers["cookie"] = httpx.AsyncClient(base_url=f"{console.url}/api/v1", cookies=people["admin"].cookies)
        people["token"] = httpx.AsyncClient(base_url=console.url, headers=callers["admin"].headers)
        digest = re.search(r"/files/(\w+)", (await people["admin"].get(f"/runs/{run}")).text)[1]

        async def gets_in(client, route):
            method, path = route.split()
            name = "example" if "ag-ui" in path else review.id if "reviews" in path else run
            path = re.sub(r"\{.*?\}", name, path.replace("{digest}", digest)) + "?id=ada"
            form = client in people.values() and re.search(r'"csrf" value="(\w+)"', (await client.get("/account")).text)
            async with client.stream(method, path, data={"csrf": form[1]} if form else {}) as answer:
                assert answer.status_code < 500
                return answer.status_code not in (401, 403) and "/login" not in answer.headers.get(
                    "location", answer.url.path
                )

        for name in STAFF.split():
            lists = [people[name].get(path) for path in ("/", "/runs", "/users")]
            lists += [callers[name].get(path) for path in ("/runs", "/reviews")]
            assert [bool(re.search(r"\bada\b", (await found).text)) for found in lists] == [name != "outsider"] * 5
        for clients, rules in ((people, PAGE_RULES), (callers, API_RULES)):
            let_in = {route: [name for name in clients if await gets_in(clients[name], route)] for route in rules}
            assert {route: " ".join(names) for route, names in let_in.items()} == rules
