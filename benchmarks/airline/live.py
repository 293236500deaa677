"""The airline's customers in a live chat. Each turn is a burst of up to three messages."""

import asyncio
import re

from batonpass import Client

TOO_EARLY = "Hm, " * 120  # What the model says to part of a turn, at a word a second.
AT_ONCE = 12  # Customers.


def burst(text, random):
    """It is cut only at a single space, so that the parts joined by one are the turn again."""
    spaces = [found.start() for found in re.finditer(r"(?<=\S) (?=\S)", text)]
    cuts = sorted(random.sample(spaces, min(len(spaces), 2)))
    return [text[start + 1 : end] for start, end in zip([-1, *cuts], [*cuts, len(text)], strict=True)]


async def talk(client: Client, number, conversation, random):
    """Returns what was sent, as bursts, and the thread. It gives up if the run parks."""
    run, bursts = f"airline-{number}", []
    for turn in (message["content"] for message in conversation["messages"] if message["role"] == "user"):
        bursts.append(burst(turn, random))
        for part in bursts[-1]:
            if len(bursts) == 1 and part is bursts[0][0]:
                await client.start("airline", {"user": str(number), "number": number, "text": part}, id=run)
            else:
                await client.send(run, {"text": part})
            await asyncio.sleep(random.choice([0, 0.2, 1]))
        if not await _is_answered(client, run, sum(map(len, bursts))):
            break
    return bursts, await client.messages(run)


async def _is_answered(client, run, sent):
    async for now in client.follow_thread(run, 0):
        if now.run.cause:
            return False
        if len(now.thread.taken) == sent and now.is_users_turn:
            return True
    return False


def report(talks, conversations):
    lost = early = faithful = stopped = 0
    for (bursts, thread), conversation in zip(talks, conversations, strict=True):
        written = [part for parts in bursts for part in parts]
        heard = [message.text for message in thread if message.role == "user"]
        answers = [message.text for message in thread if message.role == "assistant" and not message.stopped]
        turns = sum(message["role"] == "user" for message in conversation["messages"])
        lost += heard != written
        early += sum(text.startswith("Hm, Hm,") for text in answers)
        faithful += len(answers) == len(bursts) == turns and not any(m.author == "system" for m in thread)
        stopped += sum(message.stopped for message in thread)
    messages = sum(len(parts) for bursts, _ in talks for parts in bursts)
    print(f"{faithful} of {len(talks)} faithful, with one answer to each turn, from {messages} messages")
    print(f"{lost} threads lack a message; {early} answers to an overtaken turn; {stopped} replies stopped part way")
