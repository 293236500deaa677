"""A follower gets a streaming state's text as it is written, and all of it before it is committed."""

import asyncio

from hypothesis import given, strategies as st

from batonpass import END, Agent, Application, Client, Key, Review
from batonpass.memory.beliefs.masking import Mask
from batonpass.store import drafts
from batonpass.testing import ScriptedModel
from tests.support.pipelines import ADA, Answer, history, pipeline


def speaker(**options):
    return pipeline({"agent": Agent("Say.", then=END, **{"output": str, "stream": True} | options)})


class Paced:
    """A reply whose next piece comes only when a follower has had one."""

    def __init__(self, *pieces):
        self.pieces, self.heard = pieces, asyncio.Event()

    async def __call__(self, _request):
        for piece in self.pieces:
            if isinstance(piece, Exception):
                raise piece
            yield piece
            await self.heard.wait()
            self.heard.clear()


async def heard(client, run, *paced, **options):
    said = []
    async for event in client.events(run, deltas=True, **options):
        if event.kind in ("delta", "reset", "committed"):
            said.append(event.details.get("text", event.kind))
        for reply in paced if event.kind == "delta" else ():
            reply.heard.set()
    return said


async def test_deltas_reach_another_client_and_are_not_kept(serve, settings):
    reply = Paced("One ", "two ", "three.")
    async with (
        serve(speaker(), ScriptedModel(agent=reply), settings={"database_url": settings.database_url}) as test,
        Client.connect(test.settings, temporal=test.temporal) as other,
    ):
        run = await test.start("example", ADA)
        assert await heard(other, run, reply) == ["One ", "two ", "three.", "committed"]
        assert await heard(other, run) == ["One two three.", "committed"]
        assert await test.database.read(drafts.of, [(await test.get_run(run)).key]) == []
        assert len(await history(test, run)) < 25


async def test_one_who_reconnects_gets_the_text_so_far(serve):
    reply = Paced('{"text": "One ', 'two"}')
    async with serve(speaker(output=Answer, stream="text"), ScriptedModel(agent=reply)) as test:
        run = await test.start("example", ADA)
        first = await anext(event async for event in test.events(run, deltas=True) if event.kind == "delta")
        assert await heard(test, run, reply, after=first.number) == ["reset", "One ", "two", "committed"]


async def test_a_retry_sends_reset(serve):
    broken = Paced("Half ", ConnectionError("gone"))
    async with serve(speaker(), ScriptedModel(agent=[broken, "Whole."])) as test:
        assert await heard(test, await test.start("example", ADA), broken) == ["Half ", "reset", "Whole.", "committed"]


async def test_what_may_be_held_back_comes_whole_once_it_has_passed(serve):
    async with serve(speaker(review=Review()), ScriptedModel(agent="A draft.")) as test:
        following = asyncio.create_task(heard(test, run := await test.start("example", ADA)))
        await test.decide((await test.review(run)).id, "edit", by="sam", output="An edit.")
        assert await following == ["An edit.", "committed"]


async def test_a_value_split_over_deltas_is_masked(serve):
    async def slowly(_request):
        for piece in ("So, as I was saying, it is with O'Ha", "ra Trust and all is well there."):
            yield piece
            await asyncio.sleep(0.2)

    application = Application([speaker()], schema={"bank": Key(str, sensitive=True)})
    async with serve(application, ScriptedModel(agent=slowly)) as test:
        await test.memory.observe("ada", "bank", "O'Hara Trust")
        *deltas, _ = await heard(test, await test.start("example", ADA))
    assert len(deltas) > 1
    assert "".join(deltas) == "So, as I was saying, it is with [withheld] and all is well there."


@given(
    st.lists(st.sampled_from(["Acme", " ", "Trust", "72", ",", "500", "$", "10", "k", "x", " budget "]), max_size=60)
)
def test_no_more_text_changes_what_was_safe_to_send(pieces):
    mask, text = Mask(["Acme Trust", 72_500, 10], "budget"), "".join(pieces)
    assert all(mask.text(text).startswith(mask.so_far(text[:end])) for end in range(len(text)))
