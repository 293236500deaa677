"""A conversation's prompt begins as the last one did, so that a provider's cache serves it."""

from datetime import timedelta
from itertools import pairwise
from random import Random

import pytest

from batonpass import END, Agent, History, Message, Wait
from batonpass.memory import history
from batonpass.memory.beliefs.masking import Mask
from batonpass.memory.summary import Summary
from batonpass.protocol.outcomes import ToolCallRecord
from batonpass.protocol.past import Entry
from batonpass.protocol.plan import Dialogue, Source
from batonpass.testing import ScriptedModel
from tests.support.pipelines import ADA, pipeline

DIALOGUE = Dialogue(user=[Source(root="reply")], assistant=[Source(root="agent")])
BUDGET = 6000


def windows(result_words):
    """One for each of 300 messages, under a budget that varies a little, as it does beside passages."""
    chance, entries, summary = Random(1), [], Summary()

    def words(count):
        return " ".join(f"w{chance.randrange(10_000)}" for _ in range(chance.randint(count // 2, count)))

    for number in range(300):
        entries.append(Entry(run="r", state="reply", visit=f"reply#{number}", output=words(16)))
        transcript = history.Transcript(list(entries), DIALOGUE, "agent", ("r", ""), "m", Mask(), summary, {})
        budget = BUDGET - chance.randrange(100)
        window = transcript.window(budget, BUDGET)
        assert window.tokens <= budget
        yield window
        visit = f"agent#{number}"
        if result_words:
            call = ToolCallRecord(id=str(number), tool="find", arguments={}, number=1, result=words(result_words))
            entries.append(Entry(run="r", state="agent", visit=visit, call=call))
        entries.append(Entry(run="r", state="agent", visit=visit, output=words(16)))


@pytest.mark.parametrize("result_words", [0, 60])
def test_trimming_seldom_changes_more_than_the_end_of_a_prompt(result_words):
    trimmed = [window for window in windows(result_words) if window.left_out]
    moved = [before.turns[:-5] != after.turns[: len(before.turns) - 5] for before, after in pairwise(trimmed)]
    assert len(moved) > 200
    assert sum(moved) < len(moved) / 5
    assert min(window.tokens for window in trimmed) > BUDGET / 3


async def test_the_input_stays_in_front_and_beliefs_come_before_the_latest_message(serve):
    talk = History(user=["input.text", "reply.text"], assistant=["agent"])
    agent = Agent("Help.", output=str, sees=["input.team"], reads=["style.*"], history=talk, then="reply")
    subject = pipeline(
        {"agent": agent, "reply": Wait(Message, timeout=timedelta(days=1), on_timeout=END, then="agent")}
    )
    async with serve(subject, model := ScriptedModel(agent="Yes.")) as test:
        await test.memory.observe("ada", "style.tone", "plain")
        await test.settle(await test.start("example", ADA | {"team": "acme"}, message={"text": "More."}))
    turns = model.requests[-1].turns
    assert [turn.text[:10] for turn in turns] == ["input.team", "hello", "Yes.", "The user's", "More."]
    assert [turn.passing for turn in turns] == [False, False, False, True, False]
