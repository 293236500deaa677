"""The outbox, by way of its simplest mirror."""

import base64
import hmac
from contextlib import closing

import pytest
from standardwebhooks import Webhook

from batonpass import END, Agent, Review, Settings, SetupError
from batonpass.integrations.connectors import webhook
from batonpass.models.base import CallError
from batonpass.store.database import Database
from batonpass.testing import ScriptedModel
from tests.support.pipelines import ADA, OK, Answer, pipeline
from tests.support.stand_in import StandIn, mirrored, route, until

WRITING = pipeline({"writer": Agent("Write.", output=Answer, review=Review(to="input.team"), then=END)})


class Receiver(StandIn):
    @route("POST", "/hook")
    def hook(self, call):
        return {}


async def test_a_webhook_that_is_down_delays_no_run_and_misses_nothing(serve, settings):
    model = ScriptedModel(writer=[CallError("key_refused", "No.", transient=False), OK])
    with Receiver() as receiver:
        receiver.fail("POST", "hook", 503, landed=True)
        chosen = {
            "webhook_url": f"{receiver.url}/hook",
            "webhook_secret": base64.b64encode(b"ours").decode(),
            "database_url": settings.database_url,
        }
        async with serve(WRITING, model, settings=chosen) as test:
            await test.settle(run := await test.start("example", ADA))
            await test.retry(run)
            review = await test.review(run)
            await until(lambda: len(receiver.calls) == 3)
            await mirrored(test)
    lost, again, last = receiver.calls
    assert lost.content == again.content
    assert again.body["type"] == "dead_letter"
    assert last.body["link"].endswith(f"/reviews/{review.id}")
    signed = f"{last.headers['webhook-id']}.{last.headers['webhook-timestamp']}.".encode() + last.content
    assert (
        last.headers["webhook-signature"] == "v1," + base64.b64encode(hmac.digest(b"ours", signed, "sha256")).decode()
    )


async def test_text_cannot_become_a_slack_mention(serve):
    with Receiver() as receiver:
        chosen = {"webhook_url": f"{receiver.url}/hook", "webhook_format": "slack"}
        async with serve(WRITING, ScriptedModel(writer=OK), settings=chosen) as test:
            await test.start("example", ADA | {"team": "<!channel>"})
            [call] = await until(lambda: receiver.calls)
    assert "waits for review (for &lt;!channel&gt;). <http" in call.body["text"]


@pytest.mark.parametrize(("prefix", "format"), [("whsec_", None), ("", None), ("", "standard")])
async def test_the_standards_own_library_verifies_a_delivery(serve, prefix, format):
    secret = prefix + base64.b64encode(bytes(range(32))).decode()
    with Receiver() as receiver:
        chosen = {"webhook_url": f"{receiver.url}/hook", "webhook_secret": secret, "webhook_format": format}
        async with serve(WRITING, ScriptedModel(writer=OK), settings=chosen) as test:
            await test.start("example", ADA)
            [call] = await until(lambda: receiver.calls)
    assert Webhook(secret).verify(call.content, call.headers)["type"] == "review_opened"


def test_a_secret_that_the_standard_cannot_use_is_refused_at_the_start(tmp_path):
    settings = Settings(home=tmp_path, webhook_url="http://127.0.0.1/hook", webhook_secret="three")
    with closing(Database(settings)) as database, pytest.raises(SetupError, match="WEBHOOK_SECRET must be Base64"):
        webhook.Webhook(settings, database)
