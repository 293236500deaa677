import pytest

from batonpass.testing import ScriptedModel
from worker import app

pytestmark = pytest.mark.anyio


async def test_a_lead_is_qualified(harness):
    model = ScriptedModel(
        research={"findings": ["They have twelve writers."]},
        qualify={"reason": "They publish every week.", "score": 80, "verdict": "qualified"},
    )
    async with harness(app, model) as test:
        run = await test.start(
            "leads", {"user": "lead-1", "email": "lead@example.com", "company": "Example Ltd"}
        )
        assert (await test.result(run)).output["verdict"] == "qualified"
    assert "They have twelve writers." in model.prompts("qualify")[0]
