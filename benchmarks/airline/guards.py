"""What the guards make of an airline's recorded writes: `python -m benchmarks.airline.guards FOLDER`.

Each conversation goes through the engine with ids as targets and the customer bound. So that the recording can go on,
a precondition's objection is only noted, and each call that is held is approved.
"""

import asyncio
import inspect
import re
import sys
from collections import defaultdict
from datetime import timedelta
from pathlib import Path

from pydantic import BaseModel

from batonpass import END, Agent, Call, History, Message, Tool, Wait, current_step
from batonpass.telemetry import logs
from batonpass.testing import ScriptedModel, harness
from benchmarks.airline.policy import WRITES
from benchmarks.airline.recordings import as_activity, as_reply, calls_in, load, tools_in
from tests.support.pipelines import pipeline

IDS = ("reservation_id", "payment_id", "payment_methods.payment_id", "flights.flight_number")
KINDS = ("right", "wrong, and the airline accepted it", "wrong, and the airline refused it")
GUARDS = ("targets", "bind", "precondition")


class Opening(BaseModel):
    text: str


def customer_of(conversation):
    """The recordings do not say. It is the first user that the airline's system returned, or else that was named."""
    texts = [message["content"] or "" for message in conversation["messages"]]
    for pattern in (r'"user_id": "(\w+)"', r"\b([a-z]+_[a-z]+_\d{4})\b"):
        if found := re.search(pattern, "\n".join(texts)):
            return found[1]
    return "unknown"


class Replay:
    """One conversation at a time."""

    def __init__(self):
        self.messages, self.place = [], 0
        self.stopped = defaultdict(set)  # The guards, by the place of the call's message,
        self.reasons = {}  # and why.

    def answer(self, _request):
        self.place = next((at for at in range(self.place + 1, len(self.messages)) if self._is_ours(at)), None)
        if self.place is None:
            self.place = len(self.messages)
            return "The recording ends here."
        return as_reply(self.messages[self.place])

    def _is_ours(self, at):
        return self.messages[at]["role"] == "assistant"

    def tool(self, name, parameters):
        async def call(*values):
            [(_, recorded)] = calls_in(self.messages[self.place])
            if recorded.get("user_id", current_step().user) != current_step().user:
                self.stopped[self.place].add("bind")
            assert len(values) == len(parameters)
            return self.messages[self.place + 1]["content"]

        bind = {"user_id": "user"} if "user_id" in parameters else {}
        if name not in WRITES:
            return Tool(as_activity(call, name, parameters), effect="none", bind=bind)
        targets = [path for path in IDS if path.partition(".")[0] in parameters]
        return Tool(as_activity(call, name, parameters), bind=bind, targets=targets)

    def check_preconditions(self, user):
        calls = []
        for place, message in enumerate(self.messages):
            for name, arguments in calls_in(message):
                given, rule = arguments | {"calls": calls, "user": user}, WRITES.get(name)
                if rule and (reason := rule(*(given[each] for each in inspect.signature(rule).parameters))):
                    self.stopped[place].add("precondition")
                    self.reasons[place] = reason
                calls.append(Call("agent", name, arguments, True, self.messages[place + 1]["content"]))

    async def play(self, test, conversation):
        self.messages, self.place, self.reasons = conversation["messages"], 0, {}
        self.stopped.clear()
        first, *rest = [message["content"] for message in self.messages if message["role"] == "user"]
        run = await test.start("example", {"user": (user := customer_of(conversation)), "text": first})
        for text in [*rest, None]:
            while (info := await test.settle(run)).status == "review":
                review = await test.review(run)
                self.stopped[self.place].add("targets")
                self.reasons[self.place] = review.reason.splitlines()[1]
                await test.decide(review.id, "approve", by="benchmark")
            assert info.status == "waiting", info
            await (test.send(run, {"text": text}) if text else test.cancel(run))
        self.check_preconditions(user)

    def writes(self, conversation):
        """Each as its kind, the guards that stopped it, and why."""
        for place, message in enumerate(self.messages):
            for name, arguments in calls_in(message):
                if name not in WRITES:
                    continue
                is_right = {"name": name, "kwargs": arguments} in conversation["right_actions"]
                was_refused = self.messages[place + 1]["content"].startswith("Error")
                kind = KINDS[0] if is_right else KINDS[2] if was_refused else KINDS[1]
                yield kind, set(self.stopped[place]), f"{name}: {self.reasons.get(place)}"


async def main(folder):
    logs.configure("warning")
    conversations, replay, writes = load(folder), Replay(), []
    agent = Agent(
        (folder / "policy.md").read_text(),
        output=str,
        history=History(user=["input.text", "reply.text"], assistant=["agent"]),
        tools=[replay.tool(*found) for found in tools_in(conversations).items()],
        max_calls=40,
        then="reply",
    )
    machine = pipeline(
        {"agent": agent, "reply": Wait(Message, timeout=timedelta(days=1), on_timeout=END, then="agent")}, input=Opening
    )
    async with harness(machine, ScriptedModel(agent=replay.answer)) as test:
        for number, conversation in enumerate(conversations):
            await replay.play(test, conversation)
            for kind, guards, why in replay.writes(conversation):
                writes.append((kind, guards))
                if guards and (kind == KINDS[0] or "targets" in guards):
                    print(f"conversation {number}, {kind}; {why}", flush=True)
    for kind in KINDS:
        found = [guards for each, guards in writes if each == kind]
        by_guard = ", ".join(f"{guard} {sum(guard in guards for guards in found)}" for guard in GUARDS)
        print(f"{kind}: {sum(map(bool, found))} of {len(found)} stopped ({by_guard})")


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1])))
