import pytest

from batonpass.testing import ScriptedModel
from worker import app

pytestmark = pytest.mark.anyio


async def test_a_draft_is_published_once_a_person_approves_it(harness):
    model = ScriptedModel(
        researcher={"findings": ["pg_stat_statements ranks queries by total time."]},
        strategist={"angle": "Measure before tuning.", "outline": ["Rank", "Explain"]},
        writer={"title": "Slow queries", "body": "Start with pg_stat_statements."},
        reviewer={"notes": "Clear.", "verdict": "accept"},
    )
    async with harness(app, model) as test:
        run = await test.start(
            "content", {"user": "ada", "brief": "Finding slow queries", "review": True}
        )
        review = await test.review(run)
        assert review.output["title"] == "Slow queries"

        await test.decide(review.id, "approve", by="sam")
        assert (await test.result(run)).status == "done"
        [post] = (test.settings.home / "published").rglob("*.md")
        assert "Start with pg_stat_statements." in post.read_text()
