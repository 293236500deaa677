"""A live chat in a scenario: its model, what its user and staff do, and what must hold of its thread."""

import asyncio
import re
import time
from contextlib import suppress
from dataclasses import dataclass, field

from batonpass import BatonpassError
from batonpass.client.news import Dropped, Reader, Wrote
from batonpass.memory.transcript import BY_STAFF
from batonpass.testing import ToolCall
from benchmarks.simulation import world

JOINED, LEAVING = "Sam has joined.", "Sam is leaving."
_MESSAGE = re.compile(r"(\d+/\d/stage\d/message(\d+)) (\w+)$")


@dataclass
class Chat:
    """What one user wrote and saw."""

    sent: list[str] = field(default_factory=list)
    stopped_after: int = 0  # How many messages they had sent when they last pressed stop.
    has_joined: bool = False  # Staff have said so, and have yet to say that they are leaving.
    withdrew: bool = False  # They, or staff, asked to.
    screen: dict[str, str] = field(default_factory=dict)  # Our messages, as their pieces came.


def reply(request):
    """It does what the user's latest message asks, and its answer names that message."""
    asked = [found for turn in request.turns if turn.role == "user" and (found := _MESSAGE.match(turn.text))]
    if not asked:
        return "Hello."
    ref, number, wish = asked[-1].groups()
    log, last = world.log_of(ref), request.turns[-1]
    log.prompts.append((ref, request.turns))
    is_new = not any(turn.role == "assistant" and turn.text.startswith(f"re {number} ") for turn in request.turns)
    if last.role == "tool" and (withdrawn := re.match(r"(\S+) is withdrawn", last.text)):
        log.withdrawn.setdefault(_waiting(request)[withdrawn[1]], time.time())
    if last.role != "tool" and is_new and (call := _call_for(request, ref, wish)):
        return call
    return _words(f"re {number} is all in hand now.", pause=0.4 if wish == "slowly" else 0.01)


def _call_for(request, ref, wish):
    if wish == "cancel":
        return ToolCall("withdraw", {"call": list(_waiting(request))[-1]} if _waiting(request) else {})
    target = {"pay": "billing", "front": "front", "people": "people"}.get(wish, request.name)
    if target != request.name and _MESSAGE.match(request.turns[-1].text):
        return ToolCall(f"hand_to_{target}", {})
    if wish == "slowly":
        return ToolCall("look", {"order": {"ref": ref, "amount": 0}})
    if wish == "pay" and request.name == "billing" and request.text.count(ref) == 1:
        tool, order = request.tools[0], {"ref": ref, "amount": 20}
        return ToolCall(tool.name, {"order": order} if "order" in tool.parameters["properties"] else order)
    return None


def _waiting(request):
    """The order of each call that the model was told waits, by the call's name."""
    found = {}
    for turn in request.turns:
        about = str(turn.calls[0].arguments) if turn.role == "tool" else turn.text
        name = re.search(r"call,? ([\w-]+-\d+),", turn.text)
        if name and (ref := re.search(r"\d+/\d/stage\d/message\d+", about)):
            found[name[1]] = ref[0]
    return found


async def _words(text, pause):
    for word in text.split():
        yield f"{word} "
        await asyncio.sleep(pause)


class LiveActions:
    """Part of `Play`."""

    async def _write(self, subject, wish):
        chat, stage = subject.chat, len(self.scenario.stages) - 1
        text = f"{self.scenario.seed}/{subject.id[-1]}/stage{stage}/message{len(chat.sent)} {wish}"
        await self.client.send(subject.id, {"text": text, "id": text})
        chat.sent.append(text)
        return True

    async def write(self, subject, choice):
        return await self._write(subject, ("pay", "slowly", "pay", "hello")[choice % 4])

    async def burst(self, subject, choice):
        for wish in ("slowly", ("pay", "slowly")[choice % 2], "hello"):
            await self._write(subject, wish)
            await asyncio.sleep(choice % 5 / 10)
        return True

    async def stop(self, subject, choice):
        if choice % 2:
            await self._write(subject, "slowly")
            await asyncio.sleep(choice % 7 / 5)
        await self.client.stop(subject.id)
        subject.chat.stopped_after = len(subject.chat.sent)
        return True

    async def withdraw(self, subject, choice):
        """The user changes their mind, and an approval comes just before or just after."""
        if not await self._undecided(subject):
            await self.hand_back(subject, 0)
            await self._write(subject, "pay")
        review = next((r for r in await self._soon_undecided(subject, patience=8) if r.kind == "action"), None)
        if review is None:
            return False
        subject.chat.withdrew = True
        steps = [
            lambda: (
                self._write(subject, "cancel") if choice % 5 else self.client.withdraw(subject.id, review.id, by="sam")
            ),
            lambda: self._decide(subject, review, "approve", by_signal=True),
        ]
        for step in steps[:: 1 if choice % 4 else -1]:
            await step()
            await asyncio.sleep(choice % 3 / 10)
        return True

    async def handoff(self, subject, choice):
        return await self._write(subject, ("front", "people")[choice % 2])

    async def take_over(self, subject, choice):
        """Staff may say nothing at all, and the agent must then answer what it was kept from."""
        in_one_signal = choice % 3 == 2
        if not in_one_signal:
            await self.client.take_over(subject.id, by="sam")
        if choice % 3:
            await self.client.say(subject.id, JOINED, by="sam", take_over=in_one_signal)
            subject.chat.has_joined = True
        return True

    async def hand_back(self, subject, _):
        if not any(review.kind == "thread" for review in await self.client.reviews(user=subject.user)):
            return False
        if subject.chat.has_joined:
            await self.client.say(subject.id, LEAVING, by="sam")
            subject.chat.has_joined = False
        await self.client.hand_back(subject.id, by="sam")
        return True

    async def _read_along(self, subject):
        """As a chat window would."""
        reader, screen = Reader(), subject.chat.screen
        with suppress(BatonpassError):  # The user was erased.
            while True:
                async for now in self.client.follow_thread(subject.id, 0):
                    for news in reader.news(now):
                        if isinstance(news, Wrote):
                            screen[news.id] = screen.get(news.id, "") + news.text
                        elif isinstance(news, Dropped):
                            del screen[news.id]
                await asyncio.sleep(0.3)  # It may yet be retried.


async def violations(play):
    found = [("withdrawn_never_runs", how) for how in withdrawn_never_runs(play)]
    for subject in play.subjects:
        try:
            thread = await play.client.messages(subject.id)
            events = [event async for event in play.client.events(subject.id, follow=False)]
        except BatonpassError:  # It was erased or pruned.
            continue
        refused = {event.details.get("id") for event in events if event.kind == "refused"}
        found += [("every_message_is_answered", how) for how in every_message_is_answered(subject, thread, refused)]
        found += [("no_agent_speaks_over_staff", how) for how in no_agent_speaks_over_staff(thread)]
        found += [("history_is_what_was_seen", how) for how in history_is_what_was_seen(play, subject)]
    return found


def every_message_is_answered(subject, thread, refused):
    """A user who presses stop wants no answer to what they have written so far."""
    if subject.stopped_at or subject.discarded:
        return
    places = {message.id: place for place, message in enumerate(thread)}
    for number, text in list(enumerate(subject.chat.sent))[subject.chat.stopped_after :]:
        later = thread[places.get(text, len(thread)) :]
        answers = [re.match(r"re (\d+) ", m.text) for m in later if m.role == "assistant" and not m.stopped]
        by_an_agent = any(answer and int(answer[1]) >= number for answer in answers)
        if not (by_an_agent or text in refused or any(message.role == "staff" for message in later)):
            yield f"{text!r} has no answer in {[(m.author, m.text) for m in thread]}"


def no_agent_speaks_over_staff(thread):
    is_held = False
    for message in thread:
        if message.role == "staff":
            is_held = message.text == JOINED
        elif is_held and message.author in ("front", "billing"):
            yield f"{message.author} said {message.text!r} while staff held the thread"


def withdrawn_never_runs(play):
    """After a reset the model may make the call anew, and a person approve that."""
    decisions = [decision for subject in play.subjects for decision in subject.decisions]
    for ref, told in play.log.withdrawn.items():
        asked_anew = any(decision.ref == ref and decision.opened > told for decision in decisions)
        if any(landing.ref == ref for landing in play.log.landings) and not asked_anew:
            yield f"{ref} was paid, and its user was told that it is withdrawn"


def history_is_what_was_seen(play, subject):
    """A reset takes back what was said after its point."""
    seen, sent = list(subject.chat.screen.values()), subject.chat.sent
    for ref, turns in [] if subject.resets else play.log.prompts:
        if ref.split("/")[1] != subject.id[-1]:
            continue
        ours = [turn.text.removeprefix(BY_STAFF) for turn in turns if turn.role == "assistant" and not turn.calls]
        theirs = [turn.text for turn in turns if _MESSAGE.match(turn.text)]
        if ours != seen[: len(ours)] or theirs != sent[: len(theirs)]:
            yield f"the model was told {ours} and {theirs}, and the user saw {seen} and wrote {sent}"
            return
