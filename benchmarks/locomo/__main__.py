import argparse
import asyncio
import json
import math
import tempfile
import time
from collections import Counter
from contextlib import AsyncExitStack
from datetime import datetime
from pathlib import Path

import chromadb
import numpy as np

from batonpass import Memory, Settings
from batonpass.memory.words import stems
from batonpass.stack.embedded import chroma_service
from batonpass.stack.service import free_port
from benchmarks.locomo import fitting
from benchmarks.locomo.bursts import broken
from tests.support.postgres import postgres_server

TUNING = ("26", "30", "41")


def recall(conversation, rankings):
    return [
        len(set(question["evidence"]) & set(ranking[:10])) / len(set(question["evidence"]))
        for question, ranking in zip(conversation["questions"], rankings, strict=True)
    ]


def bm25(conversation):
    turns = [Counter(stems(turn["text"])) for turn in conversation["turns"]]
    having, mean = Counter(term for turn in turns for term in turn), np.mean([turn.total() for turn in turns])

    def score(turn, terms):
        damping = 1.2 * (0.25 + 0.75 * turn.total() / mean)
        rarity = (math.log(1 + (len(turns) - having[term] + 0.5) / (having[term] + 0.5)) for term in terms)
        return sum(weight * turn[term] / (turn[term] + damping) for term, weight in zip(terms, rarity, strict=True))

    for question in conversation["questions"]:
        terms = list(set(stems(question["question"])))
        yield [conversation["turns"][at]["id"] for at in np.argsort([-score(turn, terms) for turn in turns])]


async def plain_chroma(url, memory, user, conversation):
    client = chromadb.HttpClient(url, settings=chromadb.Settings(anonymized_telemetry=False))
    collection, turns = client.create_collection(f"plain-{user}", embedding_function=None), conversation["turns"]
    collection.add([turn["id"] for turn in turns], await memory.embedder.embed([turn["text"] for turn in turns]))
    asked = await memory.embedder.embed([question["question"] for question in conversation["questions"]])
    return collection.query(asked, n_results=10)["ids"]


async def load(memory, user, conversation):
    for turn in conversation["turns"]:
        about = {name: turn[name] for name in ("id", "speaker", "thread")}
        await memory.remember(user, turn["text"], **about, at=datetime.fromisoformat(turn["at"]))
    await memory.indexer.catch_up()


async def ours(memory, user, conversation):
    found = [await memory.search(user, question["question"]) for question in conversation["questions"]]
    assert not any(hits.degraded for hits in found)
    return [[hit.id for hit in hits] for hits in found]


async def main(folder, fit, bursts, reranker):
    conversations = {path.stem: json.loads(path.read_text()) for path in sorted(folder.glob("*.json"))}
    async with AsyncExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        chroma, postgres = chroma_service(home, free_port()), await stack.enter_async_context(postgres_server())
        await chroma.start()
        stack.push_async_callback(chroma.stop)
        url, scores = f"http://127.0.0.1:{chroma.port}", {}

        async def opened(**settings):
            return await stack.enter_async_context(Memory.open(Settings(home=home, chroma_url=url, **settings)))

        memories = {"SQLite": await opened(), "PostgreSQL": await opened(database_url=postgres.new_database())}
        if fit:
            found = []
            for name in TUNING:
                for user, conversation in ((name, conversations[name]), (f"{name}-b", broken(conversations[name]))):
                    await load(memories["SQLite"], user, conversation)
                    found += await fitting.examples(memories["SQLite"], user, conversation)
            return print(fitting.fit(found))
        for user, whole in conversations.items():
            conversation = broken(whole) if bursts else whole
            rankings = {"plain Chroma": await plain_chroma(url, memories["SQLite"], user, conversation)}
            rankings["BM25"] = bm25(conversation)
            for name, memory in memories.items():
                await load(memory, user, conversation)
                rankings[f"ours, {name}"] = await ours(memory, user, conversation)
            if reranker:
                started = time.perf_counter()
                rankings["ours, reranked"] = await ours(await opened(reranker=reranker), user, conversation)
                each = (time.perf_counter() - started) / len(conversation["questions"])
                print(f"reranked: {each * 1000:.0f} ms a search")
            for name, ranking in rankings.items():
                scores.setdefault(name, ([], []))[user not in TUNING].extend(recall(conversation, ranking))
    for name, (tuned, held_out) in scores.items():
        margin = 1.96 * np.std(held_out) / math.sqrt(len(held_out))
        print(f"{name:<18} tuning {np.mean(tuned):.3f}  held out {np.mean(held_out):.3f} +-{margin:.3f}")
    return None


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path)
    parser.add_argument("--fit", action="store_true", help="print the weights that fit the tuning conversations")
    parser.add_argument("--bursts", action="store_true", help="break each turn into short messages")
    parser.add_argument("--reranker", help="also measure with this cross-encoder")
    asyncio.run(main(**vars(parser.parse_args())))
