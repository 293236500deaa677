import pytest

from batonpass.testing import ScriptedModel
from worker import app

pytestmark = pytest.mark.anyio


async def test_nothing_is_sent_until_a_person_approves_it(harness):
    async with harness(
        app, ScriptedModel(draft={"subject": "Hello", "body": "May we help?"})
    ) as test:
        run = await test.start("outreach", {"user": "lead-1", "email": "lead@example.com"})
        review, outbox = await test.review(run), test.settings.home / "mail"
        assert list(outbox.glob("*.eml")) == []

        await test.decide(review.id, "approve", by="sam")
        assert (await test.settle(run)).states == ["reply"]
        assert len(list(outbox.glob("*.eml"))) == 1
