"""200 runs that each write to a person and wait for two replies, while the worker and Dovecot are killed."""

import asyncio
import random
import sys
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import suppress

from pydantic import BaseModel
from temporalio import workflow

from batonpass import (
    END,
    Application,
    BatonpassError,
    Client,
    Letter,
    Machine,
    Mailer,
    Message,
    Pipeline,
    Settings,
    Task,
    Wait,
)
from batonpass.stack.discovery import connect
from batonpass.store import outbox
from tests.support.mail_server import DOMAIN, mail_server
from tests.support.processes import ROOT, Project, kill_tree

RUNS, PEOPLE, HANDOFFS = 200, "people@people.example", 4


class Who(BaseModel):
    email: str


def asking(input: Who) -> Letter:
    return Letter(to=input.email, subject="Two things", text="Tell us two things.")


@workflow.defn(name="survey")
class Survey(Pipeline):
    machine = Machine(
        input=Who,
        states={
            "write": Task(Mailer.send, args=asking, attempts=50, then="one"),
            "one": Wait(Message, then="two"),
            "two": Wait(Message, then=END),
        },
    )


app = Application([Survey])


async def play_the_people(server, client, answered):
    """Answers each letter twice, and settles each doubt about a letter by looking for it."""
    with suppress(Exception):  # The server may be down.
        doubts = await client.reviews()  # First, or a letter could land between the look and its doubt.
        letters = {str(letter["To"]): letter for letter in await asyncio.to_thread(server.inbox, PEOPLE)}
        for to, letter in letters.items():
            for text in [text for text in ("first", "second") if (to, text) not in answered]:
                await asyncio.to_thread(server.reply, letter, text)
                answered.add((to, text))
        for review in doubts:
            landed = (letter := review.output["letter"])["to"] in letters
            with suppress(BatonpassError):
                await client.decide(
                    review.id, "edit" if landed else "approve", by="operator", output=letter if landed else None
                )


def replies_as_listed(server):
    """Each person's replies in the mailbox's order. After a kill, Dovecot may list a later one first."""
    replies = defaultdict(list)
    for message in server.inbox(f"bot@{DOMAIN}"):
        if not message["X-Batonpass-Run"]:
            number = message["From"].addresses[0].username.partition("+")[2]
            replies[f"u{number}"].append(message.get_body().get_content().split()[0])
    return replies


async def main():
    chance, answered, kills, started = random.Random(0), set(), Counter(), time.monotonic()
    with tempfile.TemporaryDirectory() as folder, mail_server() as server:
        environment = {f"BATONPASS_{name.upper()}": str(value) for name, value in server.settings().items()}
        with Project(folder, environment | {"PYTHONPATH": str(ROOT), "BATONPASS_HEARTBEAT_SECONDS": "5"}) as project:

            def new_worker():
                return project.spawn("-c", "from benchmarks.mail import app; app.serve()", ready="worker ready")

            project.up("--no-worker")
            worker, settings = new_worker(), Settings(home=project.home)
            async with Client.connect(
                settings, temporal=await connect(settings, address=f"127.0.0.1:{project.port}")
            ) as client:
                for number in range(RUNS):
                    await client.start("survey", {"user": f"u{number}", "email": PEOPLE.replace("@", f"+{number}@")})
                    if number % 20 == 19:
                        await play_the_people(server, client, answered)
                        await asyncio.sleep(chance.uniform(0, 2))
                        kills[victim := chance.choice(["worker", "mail server"])] += 1
                        kill_tree(worker) if victim == "worker" else await asyncio.to_thread(server.kill)
                        await asyncio.sleep(chance.uniform(0, 2))
                        worker = await asyncio.to_thread(new_worker if victim == "worker" else server.start) or worker
                while time.monotonic() - started < 900 and (
                    len(await client.runs(status="done", limit=RUNS)) < RUNS
                    or (await client.database.read(outbox.lags))[0].runs
                ):
                    await play_the_people(server, client, answered)
                    await asyncio.sleep(3)
                right, listed = 0, replies_as_listed(server)
                for run in await client.runs(limit=RUNS):
                    events = [event async for event in client.events(run.key, follow=False)]
                    heard = [
                        e.details["output"]["text"] for e in events if e.kind == "committed" and e.state != "write"
                    ]
                    once = sorted(heard) == ["first", "second"] and sum(e.kind == "message" for e in events) == 2
                    if once and heard == listed[run.user]:
                        right += 1
                    else:
                        print("wrong:", run.user, heard, [event.kind for event in events])
        threads = defaultdict(dict)
        for message in (m for m in server.inbox(f"bot@{DOMAIN}") if m["X-Batonpass-Run"]):
            threads[str(message["X-Batonpass-Run"])][str(message["Message-ID"])] = message["In-Reply-To"]
        whole = 0
        for thread in threads.values():
            answer_to, chain = {parent: id for id, parent in thread.items()}, [None]
            for _ in thread:  # By headers, since a server that was killed may list messages out of order.
                chain.append(answer_to.get(chain[-1]))
            if len(thread) == HANDOFFS and set(chain[1:]) == set(thread):
                whole += 1
            else:
                print("broken:", thread)
        letters = len(server.inbox(PEOPLE))
    print(f"kills {dict(kills)}; {whole} of {RUNS} threads whole; {right} runs got each reply once; {letters} letters")
    sys.exit(not whole == right == letters == RUNS)


if __name__ == "__main__":
    asyncio.run(main())
