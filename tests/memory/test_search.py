"""One search, with SQL as the truth and Chroma as its index."""

import asyncio
import shutil
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
from sqlalchemy import func, select

from batonpass import Memory, NotFoundError
from batonpass.memory import embedding
from batonpass.memory.search import knowledge, terms
from batonpass.memory.search.queries import read_query
from batonpass.memory.search.terms import terms_of
from batonpass.stack.embedded import chroma_service
from batonpass.stack.service import free_port
from batonpass.store.tables import postings
from tests.support.files import pdf
from tests.support.services import Pinecone

NOTES = {"pet": "My cat is called Miso.", "job": "I repair violins.", "code": "The ticket is ZX-4471."}


async def fill(memory):
    for id, text in NOTES.items():
        await memory.remember("ada", text, id=id)


async def first(memory, query, user="ada"):
    return (await memory.search(user, query))[0].id


async def test_meaning_and_exact_words_both_find(memory):
    await fill(memory)
    assert [await first(memory, query) for query in ("Which animal?", "4471", "string instruments")] == [
        "pet",
        "code",
        "job",
    ]


async def test_the_speaker_the_date_and_the_turn_before_all_count(memory):
    chat = [
        ("Ana", "Where did you go on holiday?"),
        ("Bo", "Lisbon, with my brother and his kids."),
        ("Ana", "I bought a red bike."),
    ]
    for month in (3, 7):
        for n, (speaker, text) in enumerate([*chat, ("Bo", "I bought a red bike.")]):
            at = datetime(2025, month, 2, tzinfo=UTC)
            await memory.remember("ada", text, id=f"{month}:{n}", speaker=speaker, thread=f"t{month}", at=at)
    assert await first(memory, "What did Bo buy on 2 July 2025?") == "7:3"
    assert await first(memory, "What did Ana buy in March?") == "3:2"
    assert await first(memory, "Where did Bo go on holiday in March 2025?") == "3:1"


async def test_any_query_is_safe(memory):
    await fill(memory)
    syntax = ['"', "cat AND NOT (", "'; DROP TABLE x--", "a:* | !b", "%_\\"]
    for query in [*syntax, "\0\ud800", "猫", "x " * 10**5, "31 February 0000"]:
        assert len(await memory.search("ada", query)) == 3, ascii(query[:20])
    assert await memory.search("ada", " ") == []


async def test_a_turn_is_replaced_by_its_id_and_can_expire(memory):
    await memory.remember("ada", "I live in Oslo.", id="home")
    await memory.remember("ada", "I live in Lima.", id="home")
    await memory.remember("ada", "My door code is nine.", expires=timedelta(0))
    assert [hit.text for hit in await memory.search("ada", "Oslo door code")] == ["I live in Lima."]
    await memory.indexer.catch_up()
    assert await memory.database.read(lambda c: c.scalar(select(func.count()).select_from(postings))) == 2


async def test_a_folder_follows_its_files_and_a_bad_one_stops_nothing(memory, tmp_path):
    (folder := tmp_path / "help").mkdir()
    files = {
        "refunds.md": b"# Refunds\nIn 30 days.",
        "post.pdf": pdf("We ship on Mondays."),
        "scan.pdf": pdf(""),
        "a.png": b"x",
    }
    for name, content in files.items():
        (folder / name).write_bytes(content)

    async def add(path=folder):
        return {filed.name.removeprefix("help/"): filed.status for filed in await memory.add_files(None, [path])}

    assert await add() == {"refunds.md": "added", "post.pdf": "added", "scan.pdf": "failed", "a.png": "skipped"}
    assert await add(folder / "refunds.md") == {"refunds.md": "unchanged"}
    assert await first(memory, "getting my money back", "anyone") == "help/refunds.md#1"
    (folder / "refunds.md").write_text("# Refunds\nIn 14 days.")
    (folder / "post.pdf").unlink()
    assert (await add()).items() >= {"refunds.md": "updated", "post.pdf": "removed"}.items()
    assert [hit.text for hit in await memory.search(None, "30 days on Mondays")] == ["Refunds\n\nIn 14 days."]
    await memory.remove_document(None, str(folder))
    assert await memory.search("ada", "refunds") == []
    with pytest.raises(NotFoundError):
        await memory.remove_document(None, "help/refunds.md")


async def test_many_writers_at_once_lose_nothing(memory, settings):
    async def write(writer):
        async with Memory.open(settings) as own:
            await asyncio.gather(*(own.remember("ada", f"Note {writer} {n}", thread="t") for n in range(10)))

    await asyncio.gather(*map(write, range(4)))
    assert len(await memory.search("ada", "note", limit=100)) == 40


@pytest.fixture(params=["chroma", "pinecone"])
async def index(request, tmp_path):
    """Its settings, how to stop it, and how to start it again with nothing in it."""
    if request.param == "chroma":
        chroma = chroma_service(tmp_path, free_port())
        await chroma.start()
        yield {"chroma_url": f"http://127.0.0.1:{chroma.port}"}, chroma.stop, chroma.start
        await chroma.stop()
        return

    async def switch(down):
        pinecone.down, pinecone.namespaces = down, {}

    with Pinecone() as pinecone:
        yield (
            {"pinecone_key": pinecone.key, "pinecone_url": pinecone.url},
            partial(switch, True),
            partial(switch, False),
        )


async def held(memory):
    [name], index = await memory.indexer.index.names(), memory.indexer.index
    return name, sorted(
        await index.query(name, await index.open(name), (await memory.embedder.embed(["x"]))[0], 9, None)
    )


async def test_search_answers_while_the_index_is_down_or_lost_and_says_so(settings, database, index):
    chosen, stop, start_empty = index
    memory = Memory(settings.model_copy(update=chosen), database)

    async def state():
        memory.searcher.nearest._resting_until = 0
        hits = await memory.search("ada", "Which animal?")
        return hits[0].id, hits.degraded

    await fill(memory)
    assert await state() == ("pet", None)  # Not indexed yet, and found all the same.
    await memory.indexer.catch_up()
    assert await state() == ("pet", None)
    await stop()
    assert "did not answer" in (await state())[1]
    assert (await state())[0] == "pet"
    await start_empty()
    found, degraded = await state()
    assert found == "pet"
    assert degraded
    await memory.indexer.catch_up()
    name, ids = await held(memory)
    await memory.indexer.index.delete(name, ids[:2])  # Damage that raises no error.
    await memory.indexer.inspect()
    await memory.indexer.catch_up()
    assert await held(memory) == (name, ids)
    assert await state() == ("pet", None)
    await memory.remember("ada", "My cat is called Udon.", id="pet")
    await memory.indexer.catch_up()
    assert (await held(memory))[1] == ["1-2", "1-3", "1-4"]


async def test_another_embedding_model_never_meets_the_old_vectors(memory, settings, tmp_path):
    await memory.add_document(
        "ada", "long", "\n\n".join(f"# Topic {n}\nAbout {n}." for n in range(101)) + "\n# Pets\nMy cat."
    )
    shutil.copytree(Path(embedding._embedder(settings.embedding_model).model._model_dir), copy := tmp_path / "model")
    changed = Memory(settings.model_copy(update={"embedding_model": str(copy)}), memory.database)
    hits = await changed.search("ada", "cat")
    assert hits[0].id == "long#102"
    assert "only keywords" in hits.degraded
    await changed.indexer.catch_up()
    hits = await changed.search("ada", "Which animal?")
    assert (hits[0].id, hits.degraded) == ("long#102", None)


async def test_a_reranker_reorders_the_best_hits(memory, settings, monkeypatch):
    def rerank(_query, texts, **_):
        return [50 * ("violins" in text) for text in texts]

    monkeypatch.setattr(embedding, "_reranker", lambda _name: SimpleNamespace(rerank=rerank))
    await fill(memory)
    reranked = Memory(settings.model_copy(update={"reranker": "scripted"}), memory.database)
    assert [hit.id for hit in await reranked.search("ada", "Which animal?", limit=2)] == ["job", "pet"]


@pytest.mark.parametrize(
    ("text", "query"),
    [
        ("수입품에는 관세가 붙습니다.", "관세"),
        ("관세 안내", "관세는"),
        ("집에서 일합니다.", "집"),
        ("猫が好きです。", "猫"),
        ("تدفع الجمارك عند الوصول", "جمارك"),
        ("משלמים את המכס בכניסה", "מכס"),
        ("Оплата пошлины при ввозе", "пошлина"),
    ],
)
def test_a_word_is_found_with_whatever_is_joined_to_it(text, query):
    assert set(terms_of(text)) & set(terms_of(query))
    assert not set(terms_of(text)) & set(terms_of("배송 犬 شحن משלוח доставка"))


async def test_texts_of_an_earlier_release_get_todays_terms(memory, monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.setattr(terms, "_parts", lambda _word: [])
        await memory.remember("ada", "수입품에는 관세가 붙습니다.")
    before = await memory.searcher.candidates(["ada"], "관세")
    await memory.indexer.catch_up()
    after = await memory.searcher.candidates(["ada"], "관세")
    assert (before.features["words"].tolist(), after.features["words"].tolist()) == ([0], [1])


async def test_a_short_message_is_found_by_the_burst_around_it(memory):
    chat = [
        ("Bo Lund", "I read two novels on the train"),
        *(("Ana Reed", text) for text in ("nice", "so what did you name the puppy?", "sorry", "been so busy")),
        *(("Bo Lund", text) for text in ("haha", "we went with Biscuit in the end")),
    ]
    for n, (speaker, text) in enumerate(chat):
        await memory.remember("ada", text, id=str(n), speaker=speaker, thread="t", at=datetime(2025, 1, 2, tzinfo=UTC))
    await memory.remember("ada", "we went with the blue sofa", speaker="Bo Lund", thread="u")
    assert await first(memory, "What did Bo name his puppy on 02.01.2025?") == "6"


async def test_a_document_that_was_split_in_another_way_is_filed_again(memory, monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.setattr(knowledge, "chunks", str.split)
        await memory.add_document("ada", "prices", "Trade Retail")
    assert [(await memory.add_document("ada", "prices", "Trade Retail")).status for _ in "12"] == [
        "updated",
        "unchanged",
    ]


def test_a_leap_day_is_looked_for_in_the_years_that_have_one():
    query = read_query("What happened on 29 February?", [], datetime(2027, 1, 1, tzinfo=UTC).timestamp())
    assert [datetime.fromtimestamp(start, UTC).year for start, _ in query.periods] == [2024]
