from datetime import timedelta

import pytest

from batonpass.testing import ScriptedModel
from worker import app

pytestmark = pytest.mark.anyio


async def test_a_silent_customer_is_reminded_twice_and_then_handed_to_a_person(harness):
    async with harness(app, ScriptedModel(welcome={"text": "Welcome!"})) as test:
        run = await test.start("onboarding", {"user": "ada", "email": "ada@example.com"})
        await test.advance(run, timedelta(days=9))
        assert len(list((test.settings.home / "mail").glob("*.eml"))) == 3
        assert (await test.review(run)).to == "onboarding"
