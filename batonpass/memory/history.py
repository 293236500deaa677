"""A conversation within a token budget. Old tool results go first, and then old turns give way to a
summary.

It is read from the end, and only as far as fits, so a long conversation costs no more than one that
fills the budget. Each cut stays where it is for as many turns as it can, since a provider caches a
prompt only up to its first change.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate, islice, pairwise
from typing import Literal

from batonpass.machine.files import File
from batonpass.machine.messages import as_words
from batonpass.memory.beliefs.masking import Mask
from batonpass.memory.summary import Summary
from batonpass.memory.transcript import (
    LEFT_OUT,
    NOT_THE_USER,
    SaidValue,
    note_on,
    own_arguments,
    said_in,
)
from batonpass.memory.working import Piece, shortened, tokens
from batonpass.models.base import Attachment, ToolCall, Turn
from batonpass.protocol.outcomes import StoredReply, ToolCallRecord
from batonpass.protocol.past import Entry
from batonpass.protocol.plan import INPUT, Dialogue, Step
from batonpass.protocol.values import Json, encode, hide

_HEADING = "From earlier in this conversation, which is too long to show whole:"
_PER_TURN = 4  # Tokens that a provider adds.
_PICTURE_TOKENS = 1600
_PDF_BYTES_A_TOKEN = 40
_SUMMARY_SHARE, _RESULTS_SHARE = 4, 4  # One part in so many of the budget.
_SUMMARY_TOKENS = 2000


@dataclass(frozen=True)
class Window:
    turns: list[Turn]
    tokens: int  # Without the latest message.
    left_out: str | None  # What was left out.


def cost(turn: Turn) -> int:
    arguments = (
        encode([call.arguments for call in turn.calls])
        if turn.role == "assistant" and turn.calls
        else ""
    )
    return tokens(turn.text + arguments) + _PER_TURN + sum(map(_attached_tokens, turn.attachments))


def _attached_tokens(file: Attachment) -> int:
    """A guess, since each provider counts its own way."""
    if file.media_type == "application/pdf":
        return max(_PICTURE_TOKENS, len(file.content) // _PDF_BYTES_A_TOKEN)
    return _PICTURE_TOKENS


def turn_of(role: Literal["user", "assistant"], value: Json) -> Turn:
    return Turn(role, as_words(value))


def result_text(value: Json) -> str:
    """A tool's text goes as it is. As a JSON string, any JSON in it would be escaped twice."""
    return value if isinstance(value, str) else encode(value)


def calling(records: Sequence[ToolCallRecord], model: str, mask: Mask) -> Turn:
    """The assistant's turn that made some calls.

    It goes back as the provider wrote it only if nothing has changed.
    """
    reply = StoredReply(**records[0].reply or {"model": ""})
    calls = tuple(
        ToolCall(record.tool, mask.value(own_arguments(record)), record.id) for record in records
    )
    text = mask.text(reply.text)
    intact = reply.model == model and reply.calls in (0, len(records)) and text == reply.text
    intact &= all(
        call.arguments == own_arguments(record) for call, record in zip(calls, records, strict=True)
    )
    return Turn("assistant", text, calls, original=reply.original if intact else None)


@dataclass
class _Part:
    """A turn, or a turn of calls with their results, which are never parted."""

    at: int
    turns: list[Turn]
    results: list[Json] = field(default_factory=list)
    is_message: bool = False  # The user's latest, which has room of its own.
    said: SaidValue | None = None

    @property
    def cost(self) -> int:
        return 0 if self.is_message else sum(map(cost, self.turns))


@dataclass
class _Restored:
    turns: list[Turn]
    tokens: int = 0  # That it has gained.
    missing: int = 0  # Results and files that did not fit.


def _steady_count(parts: Sequence[_Part], costs: Sequence[int], budget: int) -> int:
    """How many of the newest parts to keep, from a user's turn on. 0 if even the latest turn is
    over the budget.

    Of the turns that would fill at least half of it, the one at the roundest place in the past is
    chosen. As the conversation grows that one stays the roundest, until it no longer fits or a
    rounder one comes within reach.
    """
    starts = [n for n, part in enumerate(parts) if part.turns[0].role == "user"]
    used = list(accumulate(costs))
    roundness = {
        n: (parts[n].at ^ parts[before].at).bit_length()
        for n, before in pairwise([*starts, len(parts) - 1])
        if used[n] <= budget
    }
    if not roundness:
        return 0
    least = used[max(roundness)] / 2
    return 1 + max((n for n in roundness if used[n] >= least), key=lambda n: (roundness[n], n))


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
    steps: Mapping[str, Step]
    # The user's files, by digest.
    opened: dict[str, Attachment | str] = field(default_factory=dict)
    day: Callable[[float], str] | None = None  # For an agent that is told the date,
    now: float = 0  # and the time of its request.

    @cached_property
    def _refusals(self) -> list[int]:
        return [at for at, entry in enumerate(self.entries) if entry.refused is not None]

    @cached_property
    def _refused(self) -> set[str]:
        return {id for at in self._refusals for id in self.entries[at].refused or ()}

    @cached_property
    def _suspect(self) -> set[int]:
        """The entries between an agent's last answer and a refusal.

        It may have been for a result among them.
        """
        found = set()
        for refusal in self._refusals:
            for at in reversed(range(refusal)):
                entry = self.entries[at]
                if at in found or (
                    entry.state
                    and any(said.role == "assistant" for said in said_in(entry, self.dialogue))
                ):
                    break
                found.add(at)
        return found

    @cached_property
    def _message_at(self) -> int | None:
        places = reversed(range(len(self.entries)))
        return next(
            (at for at in places if any(said.role == "user" for said in self._said(at))), None
        )

    @property
    def _latest(self) -> list[SaidValue]:
        if self._message_at is None:
            return []
        return [said for said in self._said(self._message_at) if said.role == "user"]

    @property
    def message(self) -> list[Turn]:
        """The user's latest message. It is what the agent is to answer, so it is never cut."""
        return [self._turn(said, is_latest=True) for said in self._latest]

    @property
    def is_opening(self) -> bool:
        """Whether the latest message is the run's input."""
        return self._message_at is not None and self.entries[self._message_at].state == INPUT

    @property
    def latest_files(self) -> list[File]:
        return [file for said in self._latest for file in said.files]

    def earlier_files(self, among: Sequence[int], limit: int) -> list[File]:
        """Newest first. `among` are the places of the entries that may have any."""
        places = (at for at in reversed(among) if at != self._message_at)
        return list(
            islice((file for at in places for said in self._said(at) for file in said.files), limit)
        )

    @property
    def first_day(self) -> str | None:
        """It never changes, so that a provider's cache of the conversation outlasts midnight."""
        if self.day is None:
            return None
        return self.day(
            next((record.at for entry in self.entries for record in entry.messages), self.now)
        )

    def _said(self, at: int) -> list[SaidValue]:
        return [
            said
            for said in said_in(self.entries[at], self.dialogue)
            if said.message not in self._refused
        ]

    def _turn(self, said: SaidValue, *, is_latest: bool) -> Turn:
        """The latest message has its pictures with it.

        The text of its other files is among the inputs.
        """
        turn = turn_of(said.role, self.mask.value(hide(said.value)))
        if not said.files:
            return turn
        names = [f"[Attached: {encode(self.mask.text(file.name))}]" for file in said.files]
        turn = replace(turn, text="\n".join(filter(None, [turn.text, *names])))
        opened = [self.opened.get(file.digest) for file in said.files] if is_latest else []
        return replace(
            turn, attachments=tuple(file for file in opened if isinstance(file, Attachment))
        )

    def _with_file(self, turn: Turn, file: File) -> Turn:
        opened = self.opened.get(file.digest)
        if isinstance(opened, str):
            about = (
                f"The file {encode(self.mask.text(file.name))}: {encode(self.mask.text(opened))}"
            )
            return replace(turn, text=f"{turn.text}\n{about}")
        return replace(turn, attachments=(*turn.attachments, opened)) if opened else turn

    def _dated(self, parts: list[_Part]) -> list[Turn]:
        """`parts` are newest first.

        A note stands before the first thing that was said on each later day.
        """
        turns, told = [], self.first_day
        for part in reversed(parts):
            if self.day and part.said and part.said.at and (day := self.day(part.said.at)) != told:
                turns.append(Turn("user", f"{NOT_THE_USER} The date is now {day}."))
                told = day
            turns += part.turns
        if self.day and (today := self.day(self.now)) != told:
            turns.append(Turn("user", f"{NOT_THE_USER} The date is now {today}."))
        return turns

    def window(self, budget: int, usual: int) -> Window:
        """The latest `message`, and as much of the rest as fits the budget.

        That is at most `usual`, in any turn.
        """
        parts, left = list[_Part](), budget
        for part in self._backwards():
            if not parts and part.cost > budget // 2 and not part.results:
                cut = shortened(Piece("inputs", "", part.turns[0].text), max(budget * 3 // 4, 20))
                part.turns = [replace(part.turns[0], text=cut.text if cut else "...")]
            parts.append(part)
            if (left := left - part.cost) < 0:
                return self._summarised(
                    parts, budget, min(usual // _SUMMARY_SHARE, budget // 2, _SUMMARY_TOKENS)
                )
        restored, hidden = self._restore(parts, left)
        left_out = (
            f"{hidden} old tool results or files are over the token budget" if hidden else None
        )
        return Window(self._dated(parts), budget - left + restored, left_out)

    def _summarised(self, parts: list[_Part], budget: int, for_summary: int) -> Window:
        for_results = budget // _RESULTS_SHARE if any(map(self._left_out, parts)) else 0
        costs = [part.cost for part in parts]
        count = _steady_count(parts, costs, budget - for_summary - for_results) or 1
        kept, used = parts[:count], sum(costs[:count])
        starts = [n for n, part in enumerate(kept) if part.turns[0].role == "user"]
        if len(starts) > 1:  # What was looked up for the last message still matters.
            used += self._restore(kept[: starts[1]], for_results)[0]
        message_before = self.message[: len(self.message) - sum(part.is_message for part in kept)]
        turns = [*message_before, *self._dated(kept)]
        if summary := self._summary(kept[-1].at, min(for_summary, budget - used)):
            turns.insert(0, summary)
            used += cost(summary)
        return Window(turns, used, "its earlier turns are summarised, to fit the token budget")

    def _summary(self, end: int, budget: int) -> Turn | None:
        room, lines = budget - tokens(_HEADING) - _PER_TURN, []
        for sentence in self.summary.before(end, self.entries, self.dialogue):
            line = f"- {sentence.role}: {encode(self.mask.text(sentence.text))}"
            if tokens(line) < room and self._said(sentence.place[0]):
                room -= tokens(line) + 1
                lines.append((sentence.place, line))
        return (
            Turn("user", "\n".join([_HEADING, *(line for _, line in sorted(lines))]))
            if lines
            else None
        )

    @staticmethod
    def _left_out(part: _Part) -> list[tuple[int, Json]]:
        """Its files and results, each with the place of its turn."""
        files = part.said.files if part.said and not part.is_message else []
        return [*((0, file) for file in files), *enumerate(part.results, 1)]

    def _restore(self, parts: list[_Part], budget: int) -> tuple[int, int]:
        """Puts the newest results and files back.

        Returns the tokens that they take, and how many are still missing.
        """
        wholes = [self._whole(part, budget) for part in parts]
        costs = [whole.tokens for whole in wholes]
        count = len(parts)
        if sum(costs) > budget:
            fitting = sum(used <= budget for used in accumulate(costs))
            count = _steady_count(parts, costs, budget)
            # Not all of the last message's fit, and some are better than none.
            if not sum(costs[:count]):
                count = fitting
        for part, whole in zip(parts[:count], wholes, strict=False):
            part.turns = whole.turns
        missing = sum(whole.missing for whole in wholes[:count]) + sum(
            len(self._left_out(p)) for p in parts[count:]
        )
        return sum(costs[:count]), missing

    def _whole(self, part: _Part, budget: int) -> _Restored:
        """With those of its results and files that a budget has room for."""
        found = _Restored(list(part.turns))
        for n, item in self._left_out(part):
            turn = found.turns[n]
            if isinstance(item, File):
                whole = self._with_file(turn, item)
            else:
                whole = Turn("tool", result_text(self.mask.value(hide(item))), turn.calls)
            if found.tokens + (more := cost(whole) - cost(turn)) <= budget:
                found.turns[n] = whole
                found.tokens += more
            else:
                found.missing += 1
        return found

    def _backwards(self) -> Iterator[_Part]:
        turn, records = ("", "", 0), list[ToolCallRecord]()
        for at in reversed(range(len(self.entries))):
            entry = self.entries[at]
            parts = self._parts_of(at)
            is_own_call = entry.call and not entry.call.concludes and entry.state == self.agent
            if not (parts or is_own_call) or (
                is_own_call and (entry.run, entry.visit) == self.visit
            ):
                continue
            if records and (
                parts or (entry.run, entry.visit, entry.call and entry.call.turn) != turn
            ):
                yield self._calls(at + 1, records)
                records = []
            if entry.call and is_own_call:
                turn, records = (entry.run, entry.visit, entry.call.turn), [*records, entry.call]
            yield from reversed(parts)
        if records:
            yield self._calls(0, records)

    def _parts_of(self, at: int) -> list[_Part]:
        """Other than the agent's own calls."""
        entry = self.entries[at]
        is_in_this_visit = (entry.run, entry.visit) == self.visit  # Its exchange has the outcome.
        if not is_in_this_visit and (
            note := note_on(entry, self.agent, self.steps, with_result=at not in self._suspect)
        ):
            words, value = note
            return [
                _Part(
                    at, [Turn("user", f"{NOT_THE_USER} {words} {encode(self.mask.value(value))}")]
                )
            ]
        parts = []
        for said in self._said(at):
            is_latest = at == self._message_at and said.role == "user"
            parts.append(
                _Part(at, [self._turn(said, is_latest=is_latest)], is_message=is_latest, said=said)
            )
        return parts

    def _calls(self, at: int, records: list[ToolCallRecord]) -> _Part:
        records = sorted(records, key=lambda record: record.number)
        said = calling(records, self.model, self.mask)
        results = [
            LEFT_OUT if record.answered or at in self._suspect else record.error or record.result
            for record in records
        ]
        return _Part(at, [said, *(Turn("tool", LEFT_OUT, (call,)) for call in said.calls)], results)
