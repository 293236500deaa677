import pytest

from batonpass.testing import ScriptedModel
from worker import app

pytestmark = pytest.mark.anyio


async def test_a_question_is_answered_and_the_run_waits_for_a_reply(harness):
    model = ScriptedModel(
        preferences={"preferences": []},
        answer={"text": "Look under Settings.", "next": "send"},
        grounded={"claims": []},  # The judge finds nothing that the run does not bear out.
    )
    async with harness(app, model) as test:
        run = await test.start("support", {"user": "ada", "message": "How do I export my data?"})

        # A new gate asks a person about everything: first the label, and then the answer.
        await test.decide(
            (await test.review(run)).id, "edit", by="sam", output={"label": "question"}
        )
        await test.decide((await test.review(run)).id, "approve", by="sam")

        assert (await test.settle(run)).states == ["reply"]
        [reply] = (test.settings.home / "replies").iterdir()
        assert "Look under Settings." in reply.read_text()
