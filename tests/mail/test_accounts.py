"""Reaching a mailbox: TLS, tokens, Microsoft 365 and AgentMail."""

import pytest

from batonpass import END, Agent, Settings
from batonpass.integrations.mail.post import PostOffice
from batonpass.integrations.mail.recovery import find_thread
from batonpass.models.base import CallError
from batonpass.testing import ScriptedModel
from tests.memory.test_learning import claims
from tests.support.mail_server import DOMAIN, PASSWORD
from tests.support.pipelines import ADA, OK, Answer, pipeline
from tests.support.stand_in import StandIn, mirrored, route


async def test_microsoft_365_is_read_and_sent_through(content, server, account, person):
    model = ScriptedModel(welcome={"text": "Hi!"}, guide={"text": "Noted.", "complete": True}, preferences=claims())
    with server.like_microsoft(account) as chosen:
        async with content(model, chosen) as test:
            await test.settle(run := await test.start("onboarding", {"user": "ada", "email": person}))
            [welcome] = server.inbox(person)
            assert (welcome["From"], welcome["Reply-To"]) == (account, account.replace("@", "+onboarding@"))
            server.reply(welcome, "We write for nurses.")
            assert (await test.result(run)).status == "done"


async def test_tls_is_verified_and_a_token_can_stand_for_the_password(server, account, database):
    async def read(**more):
        url = f"imaps://{account.replace('@', '%40')}@127.0.0.1:{server.ports['imaps']}"
        post = PostOffice(Settings(imap_url=url, mail_domain=DOMAIN, **more), database)
        return (await post.mailbox("example")).unhandled((0, 0))[1]

    assert await read(mail_token=PASSWORD, mail_ca_file=server.folder / "cert.pem") == []
    with pytest.raises(CallError, match="CERTIFICATE_VERIFY_FAILED"):
        await read(mail_token=PASSWORD)


class AgentMail(StandIn):
    key = PASSWORD
    inboxes = None

    @route("POST", "/v0/inboxes")
    def create(self, call):
        self.inboxes = self.inboxes or {}
        return {"inbox_id": self.inboxes.setdefault(call.body["client_id"], "{username}@{domain}".format(**call.body))}


async def test_with_an_agentmail_key_each_inbox_is_made_once(serve, server):
    with AgentMail() as api:
        api.fail("POST", "inboxes", 503, landed=True)
        servers = {
            "smtp_url": server.settings()["smtp_url"],
            "imap_url": f"imap://{{address}}@127.0.0.1:{server.ports['imap']}",
        }
        chosen = servers | {"agentmail_key": PASSWORD, "agentmail_url": f"{api.url}/v0"}
        async with serve(
            pipeline({"writer": Agent("Write.", output=Answer, then=END)}), ScriptedModel(writer=OK), settings=chosen
        ) as test:
            await test.result(run := await test.start("example", ADA))
            await mirrored(test)
            assert len(await find_thread(PostOffice(test.settings, test.database), ["example"], run)) == 2
    assert sorted(address.partition("-")[0] for address in api.inboxes.values()) == ["example", "writer.example"]
