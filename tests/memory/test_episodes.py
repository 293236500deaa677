"""What each run leaves behind."""

from batonpass import END, REJECTED, Agent, Recall, Review
from batonpass.protocol.checkpoint import Checkpoint
from batonpass.protocol.commits import RunResult
from batonpass.store import episodes
from batonpass.testing import ScriptedModel
from tests.support.pipelines import ADA, OK, Answer, pipeline


def writing(**options):
    return pipeline({"writer": Agent("Write.", output=Answer, attempts=1, then=END, **options)})


async def test_rejected_and_failed_runs_leave_an_episode_too(serve):
    model = ScriptedModel(writer=[OK, ConnectionError("down"), OK])
    async with serve(writing(review=Review(rejected=REJECTED), recall=Recall(episodes=5)), model) as test:
        review = await test.review(await test.start("example", ADA | {"text": "Owls", "conversation": "private"}))
        await test.decide(review.id, "reject", by="sam", note="Too dull.")
        await test.settle(run := await test.start("example", ADA))
        await test.discard(run)
        await test.result(run)
        await test.review(await test.start("example", ADA))
        failed, rejected = (await test.memory.look_back("ada")).episodes
        assert (await test.memory.search("ada", "birds"))[0].text == rejected.summary
    assert (failed.outcome, rejected.outcome, rejected.decisions[0]["by"]) == ("failed", "rejected", "sam")
    assert rejected.summary.endswith("example, rejected. Asked for: Owls. A person rejected writer: Too dull.")
    assert rejected.summary in model.prompts("writer")[2]


async def test_old_episodes_roll_up_and_a_run_that_ends_twice_counts_once(memory):
    def record(connection):
        for number, status in [(0, "failed"), *((n, "done" if n % 10 else "rejected") for n in range(1000))]:
            checkpoint = {"key": str(number), "user": "ada", "pipeline": "p", "usage": {"a": {"cost": 0.01}}}
            episodes.record(connection, Checkpoint(format=1, began=0, **checkpoint), RunResult(status=status), number)

    await memory.database.write(record)
    history = await memory.look_back("ada", limit=2)
    assert [episode.run for episode in history.episodes] == ["999", "998"]
    assert history.earlier == "Before that: 898 p done, 100 p rejected. People made 0 corrections. They cost $9.98."


async def test_what_is_retracted_or_removed_leaves_the_summaries(serve):
    model = ScriptedModel(writer={"text": "Refunds take 30 days."})
    async with serve(writing(recall=Recall("input.text")), model) as test:
        memory = test.memory
        await memory.add_document(None, "policy", "Refunds take 30 days.")
        await memory.observe("ada", "city", "Oslo")
        await test.result(await test.start("example", ADA | {"text": "I am in Oslo. What of refunds?"}))

        async def told():
            return " ".join(
                [*(await memory.look_back("ada")).lines, *(h.text for h in await memory.search("ada", "refund"))]
            )

        assert "Oslo" in await told()
        assert "30 days" in await told()
        await memory.retract("ada", "city")
        await memory.remove_document(None, "policy")
        assert "Oslo" not in await told()
        assert "30 days" not in await told()
        assert "What of refunds?" in await told()
