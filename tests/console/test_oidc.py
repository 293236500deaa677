"""Signing in through npm's `oidc-provider`."""

import json
import time
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

import pytest
from playwright.async_api import expect

from batonpass import END, Agent, Settings
from batonpass.errors import RefusedError, SetupError
from batonpass.stack.service import free_port
from batonpass.store import accounts, tokens
from batonpass.testing import ScriptedModel
from tests.support.console import Person, console_for
from tests.support.node import node
from tests.support.pipelines import pipeline

PACKAGES = ["oidc-provider@9.16.1"]
ROLES = {
    "staff": {"role": "viewer"},
    "helpdesk": {"role": "reviewer", "groups": ["support"]},
    "it": {"role": "admin", "sensitive": True},
    "acme": {"team": "acme"},
    "globex": {"team": "globex"},
}
ANN = {"id": "1", "email": "ann@example.com", "groups": ["helpdesk"]}


@dataclass
class Company:
    console: object
    provider: object

    async def expect(self, **who):
        self.provider.stdin.write(f"{json.dumps(ANN | who)}\n".encode())
        while (line := await self.provider.stdout.readline()) != b"ready\n":
            assert line, "Node.js has stopped."

    def visitor(self):
        return Person(base_url=self.console.url, follow_redirects=True)

    async def sign_in(self, path="/login/oidc", **who):
        await self.expect(**who)
        return (person := self.visitor()), await person.get(path)

    async def rights(self):
        return {one.name: one.rights for one in await self.console.test.database.read(accounts.everyone)}


@pytest.fixture
def company(serve):
    @asynccontextmanager
    async def running(**settings):
        port, theirs = free_port(), free_port()
        provider = await node(
            "identity_provider.mjs", PACKAGES, str(theirs), f"http://127.0.0.1:{port}/login/oidc/callback"
        )
        settings |= {"oidc_issuer": f"http://127.0.0.1:{theirs}", "oidc_roles": ROLES}
        settings |= {"oidc_client_id": "console", "oidc_client_secret": "only-for-tests"}
        application = pipeline({"agent": Agent("Go.", output=str, then=END)})
        try:
            async with (
                serve(application, ScriptedModel(), settings=settings) as test,
                console_for(test, port=port) as console,
            ):
                yield Company(console, provider)
        finally:
            with suppress(ProcessLookupError):
                provider.kill()
            await provider.wait()

    return running


async def test_rights_follow_the_groups_at_each_sign_in(company, page):
    async with company(passwords=False) as it:
        await it.expect()
        await page.goto(f"{it.console.url}/runs?user=ada")
        await expect(page.get_by_label("Password")).to_have_count(0)
        await page.get_by_role("link", name="company account").click()
        await page.wait_for_url("**/runs?user=ada")
        assert await it.rights() == {"ann@example.com": "reviewer, group support"}

        ann, _ = await it.sign_in(groups=["it", "helpdesk", "acme"], email="renamed@example.com")
        assert await it.rights() == {"ann@example.com": "admin, group support, team acme, sensitive"}
        assert (await ann.submit("/account", password="a way around it")).status_code == 403
        with pytest.raises(RefusedError, match="outlive"):
            await it.console.test.database.write(tokens.issue, "ann@example.com")
        await it.sign_in(id="2", groups=["staff"])
        assert sorted((await it.rights()).values())[1:] == ["viewer"]

        for groups, why in (
            (["it", "acme", "globex"], "several teams"),
            (["acme", "other"], "no group"),
            (None, "no group"),
        ):
            _, answer = await it.sign_in(groups=groups)
            assert (answer.status_code, why in answer.text) == (403, True)
        assert (await ann.get("/runs")).url.path == "/login"

        assert (await ann.post(await it.console.link("sam"))).status_code == 403
        assert (await ann.post("/login")).status_code == 403


async def test_what_is_foreign_stale_or_replayed_is_refused_and_an_outage_ends_no_session(company):
    async with company() as it:
        ann, first = await it.sign_in()
        assert "code_challenge_method=S256" in first.history[0].headers["location"]
        callback = next(answer.url for answer in first.history if answer.url.path.endswith("callback"))
        assert [(await person.get(callback)).status_code for person in (ann, it.visitor())] == [403, 403]
        assert (await it.sign_in(changes={"name": "Signed again, and still good"}))[1].url.path == "/"
        wrong = [
            {"changes": {"iss": "https://other.example"}},
            {"changes": {"aud": "another client"}},
            {"changes": {"aud": "another client", "azp": "console"}},
            {"changes": {"exp": int(time.time()) - 60}},
            {"changes": {"sub": "somebody else"}},
            {"changes": {"name": "Forged"}, "forges": True},
            {"replays": True},
            {"declines": True},
        ]
        for fault in wrong:
            person, answer = await it.sign_in(**fault)
            assert (answer.status_code, (await person.get("/")).url.path) == (403, "/login"), fault

        await it.expect()
        thief, address = it.visitor(), "/login/oidc"
        while "callback?" not in address:
            address = str((await thief.get(address, follow_redirects=False)).next_request.url)
        assert "another browser" in (await ann.get(address)).text

        for elsewhere in ("//other.example", "https://other.example", "/%5Cother.example", "/%09/other.example"):
            assert (await it.sign_in(f"/login/oidc?next={elsewhere}"))[1].url == f"{it.console.url}/"

        it.provider.kill()
        await it.provider.wait()
        down = await it.visitor().get("/login/oidc")
        assert (down.status_code, "is not answering" in down.text) == (503, True)
        assert (await ann.get("/runs")).url.path == "/runs"


@pytest.mark.parametrize(
    ("given", "problem"),
    [
        ({"PASSWORDS": "false"}, "nobody could sign in"),
        ({"OIDC_ISSUER": "https://id.example", "OIDC_CLIENT_ID": "a"}, "needs BATONPASS_OIDC_ROLES"),
        ({"OIDC_ISSUER": "http://id.example"}, "https://HOST"),
        ({"OIDC_ROLES": "it=admin"}, "must be JSON"),
        ({"OIDC_ROLES": '{"it": {"role": "service"}}'}, "'viewer', 'reviewer' or 'admin'"),
    ],
)
def test_settings_that_cannot_work_are_refused(monkeypatch, given, problem):
    for name, value in given.items():
        monkeypatch.setenv(f"BATONPASS_{name}", value)
    with pytest.raises(SetupError, match=problem):
        Settings.load()
