"""HubSpot, Notion and Redis, fed from the outbox."""

import json
import subprocess

import pytest
import redis

from batonpass import Memory, Settings, SetupError
from batonpass.integrations.connectors.notion_sync import NotionSync
from batonpass.integrations.connectors.redis import Redis
from batonpass.integrations.mirroring.relay import deliveries
from batonpass.memory.search import pinecone
from batonpass.models.base import CallError
from batonpass.stack.programs import install
from batonpass.stack.service import free_port, port_is_free
from batonpass.store import outbox
from batonpass.testing import ScriptedModel
from tests.support import services
from tests.support.hubspot import HubSpot
from tests.support.sales import LEAD, REPLIES
from tests.support.services import Notion, minute
from tests.support.stand_in import mirrored, until

UNSURE = ScriptedModel(REPLIES, qualify=REPLIES["qualify"] | {"confidence": 0.3})
QUICK = {"mirror_settle_seconds": 0.5, "breaker_threshold": 99}


async def test_hubspot_gets_one_contact_one_deal_and_a_note_a_step_whatever_fails(content):
    with HubSpot() as hubspot:
        for method, path in (("POST", "contacts$"), ("POST", "upsert"), ("POST", "notes$"), ("PATCH", "0-3")):
            hubspot.fail(method, path, 502, landed=True)
        hubspot.fail("POST", "upsert", 207, body={"errors": [{"message": "Partly."}]})
        hubspot.fail("POST", "notes$", 500)
        hubspot.fail("PUT", "associations", 429, headers={"Retry-After": "0.2"})
        async with content(UNSURE, hubspot.settings(**QUICK)) as test:
            review = await test.review(run := await test.start("leads", LEAD))
            await mirrored(test)
            assert [deal["dealstage"] for deal in hubspot.deals.values()] == ["s-looked"]
            await test.decide(review.id, "approve", by="sam")
            await test.result(run)
            await mirrored(test)
    [(deal_id, deal)], [contact] = hubspot.deals.items(), hubspot.contacts
    bodies = [note["hs_note_body"] for note in hubspot.notes.values()]
    assert deal["dealstage"] == "s-ready"
    assert (deal_id, contact) in hubspot.links
    assert len(bodies) == len(set(bodies)) == 4
    assert "&lt;b&gt;twelve" in bodies[0]


async def test_what_a_person_changed_in_hubspot_stays_and_an_expired_key_is_shown(content):
    with HubSpot() as hubspot:
        hubspot.contacts["900"] = {"email": LEAD["email"], "firstname": "Zoë"}
        async with content(UNSURE, hubspot.settings(**QUICK)) as test:
            review = await test.review(run := await test.start("leads", LEAD))
            await mirrored(test)
            [deal] = hubspot.deals.values()
            deal["dealstage"], hubspot.key = "s-won", "another"
            await test.decide(review.id, "approve", by="sam")
            assert (await test.result(run)).status == "done"
            assert "401" in await until(lambda: test.database.read(lambda connection: outbox.lags(connection)[0].error))
            del hubspot.key
            await mirrored(test)
    assert deal["dealstage"] == "s-won"
    assert hubspot.contacts == {"900": {"email": LEAD["email"], "firstname": "Zoë", "company": "A <b>Ltd"}}


async def test_notion_logs_each_output_and_decision_once(content):
    model = ScriptedModel(UNSURE.replies, research={"findings": ["🦉" * 5000]})
    with Notion() as notion:
        notion.fail("POST", "/pages", 503, landed=True)
        notion.fail("POST", "/pages", 529, headers={"Retry-After": "0.2"})
        async with content(
            model, notion.settings(notion_log=f"https://notion.example/Log-{notion.database}?v=1", **QUICK)
        ) as test:
            await test.decide((await test.review(run := await test.start("leads", LEAD))).id, "approve", by="sam")
            await test.result(run)
            await mirrored(test)
    titles = [row["properties"]["Name"]["title"][0]["text"]["content"] for row in notion.pages.values()]
    assert titles == ["research", "qualify: approve by sam", "qualify", "record"]


async def test_knowledge_follows_notions_edits_and_deletions(database):
    with Notion() as notion:
        top = notion.add("Handbook", "Welcome.")
        inner = notion.add("Refunds", "Within 30 days.", top, ago=0)
        rows = [notion.add(f"Row {n}", f"Answer {n}.", notion.source, ago=10 + n) for n in range(7)]
        memory = Memory(Settings(**notion.settings(notion_sources=[top, notion.database], index=False)), database)
        sync = NotionSync(memory).sync
        assert [filed.status for filed in await sync()] == ["added"] * 9
        notion.pages[inner]["text"] = "Within 14 days."  # In the same minute, so its time does not change.
        notion.pages[rows[0]] |= {"text": "Changed.", "last_edited_time": minute(5)}
        del notion.pages[rows[1]]
        notion.fail("POST", "query", 502)
        with pytest.raises(CallError):
            await sync()
        assert len(await memory.search(None, "x", limit=99)) == 9
        assert [filed.status for filed in await sync()] == ["unchanged", "updated", "removed"]
        assert (await memory.search(None, "refunds"))[0].text == "Refunds\n\nTag: faq\n\nWithin 14 days."


async def test_redis_has_the_latest_checkpoint_and_an_old_one_never_replaces_it(content, tmp_path):
    port, programs = free_port(), await install("redis-server", "8.8.0")
    async with content(ScriptedModel(REPLIES), {"redis_url": f"redis://127.0.0.1:{port}"} | QUICK) as test:
        await test.result(run := await test.start("leads", LEAD))  # While Redis is down.
        with subprocess.Popen(
            [programs / "redis-server", "--bind", "127.0.0.1", "--port", str(port)], cwd=tmp_path
        ) as server:
            try:
                await until(lambda: not port_is_free(port))
                await mirrored(test)
                await Redis(test.settings, test.database).deliver(
                    (await deliveries(test.memory, await test.get_run(run)))[1]
                )
                reader = redis.Redis("127.0.0.1", port, decode_responses=True)
                latest = reader.hgetall("batonpass:run:" + reader.hget(f"batonpass:id:{run}", "key"))
                assert [fields["state"] for _, fields in reader.xrange("batonpass:transitions")] == [
                    "research",
                    "qualify",
                    "record",
                    "",
                ]
            finally:
                server.terminate()
    assert latest["status"] == "done"
    assert json.loads(latest["checkpoint"])["outputs"]["qualify"]["value"]["score"] == 80


def test_check_tries_each_services_credentials(project):
    with HubSpot() as hubspot, Notion() as notion:
        chosen = hubspot.settings() | {"notion_key": "expired-key", "notion_url": notion.url}
        done = project.cli(
            "check", check=False, **{f"BATONPASS_{name.upper()}": value for name, value in chosen.items()}
        )
    assert done.returncode
    assert "ok    hubspot" in done.stdout
    assert "FAIL  notion: notion answered 401" in done.stdout


async def test_a_pinecone_index_for_documents_is_named_as_unusable(settings, database):
    with services.Pinecone() as api:
        chosen = {"pinecone_key": api.key, "pinecone_url": api.url, "pinecone_index": "documents"}
        with pytest.raises(SetupError, match="refuses the Vectors API"):
            await pinecone.Pinecone(settings.model_copy(update=chosen), database).check()
