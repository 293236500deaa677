"""A conversation within a token budget. Old tool results go first, and then old turns give way to a summary.

It is read from the end, and only as far as fits, so a long conversation costs no more than one that fills the budget.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, NamedTuple

from batonpass.memory.beliefs.masking import Mask
from batonpass.memory.words import sentences, stems
from batonpass.memory.working import Piece, shortened, tokens
from batonpass.models.base import ToolCall, Turn
from batonpass.protocol.outcomes import StoredReply, ToolCallRecord
from batonpass.protocol.past import Entry
from batonpass.protocol.plan import Dialogue
from batonpass.protocol.values import Json, encode, gist, hide, text_of

LEFT_OUT = "[This result is no longer shown.]"
_HEADING = "From earlier in this conversation, which is too long to show whole:"
_PER_TURN = 4  # Tokens that a provider adds.
_SUMMARY_SHARE, _RESULTS_SHARE = 6, 4  # One part in so many of the budget.
_KEPT_SENTENCES, _READ_CHARACTERS = 60, 5000
_STRIDE = 16  # The window's start moves by about this many entries at once, so that providers' caches keep working.


class _Sentence(NamedTuple):
    weight: float
    place: tuple[int, int]
    role: str
    text: str


@dataclass
class Summary:
    """The sentences that brought most that was new, as of each entry. Names of things, such as ids, count treble."""

    _seen: set[str] = field(default_factory=set)
    _best: list[list[_Sentence]] = field(default_factory=lambda: [[]])

    def before(self, end: int, entries: Sequence[Entry], dialogue: Dialogue) -> list[_Sentence]:
        for at in range(len(self._best) - 1, end):
            said = [] if entries[at].call else dialogue.said(entries[at].state, entries[at].output)
            texts = [
                (role, text) for role, value in said for text in sentences(text_of(hide(value))[:_READ_CHARACTERS])
            ]
            new = [
                _Sentence(self._weigh(role, text), (at, n), role, gist(text, 300))
                for n, (role, text) in enumerate(texts)
            ]
            ranked = sorted([*self._best[-1], *new], key=lambda sentence: -sentence.weight)
            self._best.append([sentence for sentence in ranked[:_KEPT_SENTENCES] if sentence.weight])
        return self._best[end]

    def _weigh(self, role: str, text: str) -> float:
        words = set(stems(text))
        new = words - self._seen
        self._seen |= new
        news = sum(1 if word.isalpha() or len(word) < 4 else 3 for word in new)
        return news / math.sqrt(len(words) + 1) * (2 if role == "user" else 1)


@dataclass(frozen=True)
class Window:
    turns: list[Turn]
    tokens: int  # Without the latest message.
    remark: str | None  # What was left out.


def cost(turn: Turn) -> int:
    arguments = encode([call.arguments for call in turn.calls]) if turn.role == "assistant" and turn.calls else ""
    return tokens(turn.text + arguments) + _PER_TURN


def turn_of(role: Literal["user", "assistant"], value: Json) -> Turn:
    return Turn(role, value if isinstance(value, str) else encode(value))


def calling(records: Sequence[ToolCallRecord], model: str, mask: Mask) -> Turn:
    """The assistant's turn that made some calls. It goes back as the provider wrote it only if nothing has changed."""
    reply = StoredReply(**records[0].reply or {"model": ""})
    calls = tuple(ToolCall(record.tool, mask.value(hide(record.arguments)), record.id) for record in records)
    text = mask.text(reply.text)
    intact = reply.model == model and reply.calls in (0, len(records)) and text == reply.text
    intact &= all(call.arguments == hide(record.arguments) for call, record in zip(calls, records, strict=True))
    return Turn("assistant", text, calls, original=reply.original if intact else None)


@dataclass
class _Part:
    """A turn, or a turn of calls with their results, which are never parted."""

    at: int
    turns: list[Turn]
    results: list[Json] = field(default_factory=list)
    is_message: bool = False  # The user's latest, which has room of its own.

    @property
    def cost(self) -> int:
        return 0 if self.is_message else sum(map(cost, self.turns))


@dataclass(frozen=True)
class Transcript:
    """One agent's view of a run's past."""

    entries: Sequence[Entry]
    dialogue: Dialogue
    agent: str
    visit: tuple[str, str]  # The run and the visit under way, whose calls are not history yet.
    model: str
    mask: Mask
    summary: Summary

    @cached_property
    def _message_at(self) -> int | None:
        places = reversed(range(len(self.entries)))
        return next((at for at in places if any(role == "user" for role, _ in self._said(at))), None)

    @cached_property
    def message(self) -> list[Turn]:
        """The user's latest message. It is what the agent is to answer, so it is never cut."""
        return [self._turn("user", value) for value in self.message_values]

    @property
    def message_values(self) -> list[Json]:
        """What the latest message was made from, with any files in it."""
        if self._message_at is None:
            return []
        return [value for role, value in self._said(self._message_at) if role == "user"]

    def _said(self, at: int) -> list[tuple[Literal["user", "assistant"], Json]]:
        entry = self.entries[at]
        return [] if entry.call else self.dialogue.said(entry.state, entry.output)

    def _turn(self, role: Literal["user", "assistant"], value: Json) -> Turn:
        return turn_of(role, self.mask.value(hide(value)))

    def window(self, budget: int) -> Window:
        """The latest `message`, and as much of the rest as fits the budget."""
        parts, left = list[_Part](), budget
        for part in self._backwards():
            if not parts and part.cost > budget // 2 and not part.results:
                cut = shortened(Piece("inputs", "", part.turns[0].text), max(budget * 3 // 4, 20))
                part.turns = [replace(part.turns[0], text=cut.text if cut else "...")]
            parts.append(part)
            if (left := left - part.cost) < 0:
                return self._summarised(parts, budget)
        left, hidden = self._restore(parts, left)
        turns = [turn for part in reversed(parts) for turn in part.turns]
        return Window(turns, budget - left, f"{hidden} old tool results are over the token budget" if hidden else None)

    def _summarised(self, parts: list[_Part], budget: int) -> Window:
        starts = [n for n, part in enumerate(parts) if part.turns[0].role == "user"]
        latest = parts[: starts[1]] if len(starts) > 1 else []  # What was looked up for the last message still matters.
        self._restore(latest, budget // _RESULTS_SHARE)
        used, fitting = budget // _SUMMARY_SHARE, []
        for n, part in enumerate(parts):
            if (used := used + part.cost) <= budget and part.turns[0].role == "user":
                fitting.append(n)
        end = fitting[-1] if fitting else 0
        if len(fitting) > _STRIDE:
            end = max(n for n in fitting if parts[n].at // _STRIDE > parts[end].at // _STRIDE)
        kept = parts[: end + 1]
        used = sum(part.cost for part in kept)
        message_before = self.message[: len(self.message) - sum(part.is_message for part in kept)]
        turns = [*message_before, *(turn for part in reversed(kept) for turn in part.turns)]
        room, lines = min(budget - used, budget // 3) - tokens(_HEADING) - _PER_TURN, []
        for sentence in self.summary.before(parts[end].at, self.entries, self.dialogue):
            line = f"- {sentence.role}: {encode(self.mask.text(sentence.text))}"
            if tokens(line) < room:
                room -= tokens(line) + 1
                lines.append((sentence.place, line))
        if lines:
            turns.insert(0, Turn("user", "\n".join([_HEADING, *(line for _, line in sorted(lines))])))
            used += cost(turns[0])
        return Window(turns, used, "its earlier turns are summarised, to fit the token budget")

    def _restore(self, parts: list[_Part], left: int) -> tuple[int, int]:
        """Puts results back, from the newest. Returns the tokens left, and how many results are still missing."""
        hidden = 0
        for part in parts:
            for n, result in enumerate(part.results, 1):
                whole = replace(part.turns[n], text=encode(self.mask.value(hide(result))))
                if (more := cost(whole) - cost(part.turns[n])) <= left:
                    part.turns[n], left = whole, left - more
                else:
                    hidden += 1
        return left, hidden

    def _backwards(self) -> Iterator[_Part]:
        turn, records = ("", "", 0), list[ToolCallRecord]()
        for at in reversed(range(len(self.entries))):
            entry = self.entries[at]
            if entry.call and (entry.state != self.agent or (entry.run, entry.visit) == self.visit):
                continue
            if records and (entry.run, entry.visit, entry.call and entry.call.turn) != turn:
                yield self._calls(at + 1, records)
                records = []
            if entry.call:
                turn, records = (entry.run, entry.visit, entry.call.turn), [*records, entry.call]
                continue
            for role, value in reversed(self._said(at)):
                yield _Part(at, [self._turn(role, value)], is_message=at == self._message_at and role == "user")
        if records:
            yield self._calls(0, records)

    def _calls(self, at: int, records: list[ToolCallRecord]) -> _Part:
        records = sorted(records, key=lambda record: record.number)
        said = calling(records, self.model, self.mask)
        results = [LEFT_OUT if record.answered else record.error or record.result for record in records]
        return _Part(at, [said, *(Turn("tool", LEFT_OUT, (call,)) for call in said.calls)], results)


def with_distinct_ids(turns: Sequence[Turn]) -> list[Turn]:
    """Some models number their calls afresh in each reply, and some providers refuse an id that comes twice."""
    seen, renamed, distinct = set[str](), dict[str, str](), list[Turn]()
    for turn in turns:
        if turn.role == "assistant":
            renamed = {
                call.id: f"call_again_{len(distinct)}_{n}" for n, call in enumerate(turn.calls) if call.id in seen
            }
            seen |= {call.id for call in turn.calls}
        calls = tuple(replace(call, id=renamed.get(call.id, call.id)) for call in turn.calls)
        distinct.append(turn if calls == turn.calls else replace(turn, calls=calls, original=None))
    return distinct
