"""Fitting a conversation into a token budget.

Old tool results are dropped first, and then old turns give way to a summary. The conversation is
read from the end, and only as far as fits, so a long one costs no more than one that fills the
budget. Each cut stays where it is for as many turns as it can, since a provider caches a prompt
only up to its first change.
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
# When turns are summarised, the summary and the restored results each get one part in so many of
# the budget.
_SUMMARY_SHARE = 4
_RESULTS_SHARE = 4
_MAX_SUMMARY_TOKENS = 2000


@dataclass(frozen=True)
class Window:
    turns: list[Turn]
    tokens: int  # Without the latest message.
    left_out: str | None  # What was left out and why, for the briefing.


def cost(turn: Turn) -> int:
    """A turn's estimated tokens."""
    text = turn.text
    if turn.role == "assistant" and turn.calls:
        text += encode([call.arguments for call in turn.calls])
    return tokens(text) + _PER_TURN + sum(map(_attached_tokens, turn.attachments))


def _attached_tokens(file: Attachment) -> int:
    """A guess at an attachment's tokens, since each provider counts in its own way."""
    if file.media_type == "application/pdf":
        return max(_PICTURE_TOKENS, len(file.content) // _PDF_BYTES_A_TOKEN)
    return _PICTURE_TOKENS


def turn_of(role: Literal["user", "assistant"], value: Json) -> Turn:
    return Turn(role, as_words(value))


def _date_note(day: str) -> Turn:
    return Turn("user", f"{NOT_THE_USER} The date is now {day}.")


def result_text(value: Json) -> str:
    """A tool's result as text. A string is not encoded, or JSON in it would be escaped twice."""
    return value if isinstance(value, str) else encode(value)


def calling(records: Sequence[ToolCallRecord], model: str, mask: Mask) -> Turn:
    """The assistant's turn that made some calls.

    The provider's original form of the turn is sent back only to the same model, and only if
    masking has changed nothing and no call is missing.
    """
    reply = StoredReply(**records[0].reply or {"model": ""})
    calls = tuple(
        ToolCall(record.tool, mask.value(own_arguments(record)), record.id) for record in records
    )
    text = mask.text(reply.text)
    has_every_call = reply.calls in (0, len(records))
    is_unmasked = text == reply.text and all(
        call.arguments == own_arguments(record) for call, record in zip(calls, records, strict=True)
    )
    intact = reply.model == model and has_every_call and is_unmasked
    return Turn("assistant", text, calls, original=reply.original if intact else None)


@dataclass
class _Part:
    """What is kept or dropped as one: a turn, or a turn of calls with their results."""

    at: int  # The index of its entry.
    turns: list[Turn]  # Results and older files are left out of these until `_restore`.
    results: list[Json] = field(default_factory=list)
    is_message: bool = False  # The user's latest message, which has a budget of its own.
    said: SaidValue | None = None

    @property
    def cost(self) -> int:
        return 0 if self.is_message else sum(map(cost, self.turns))


@dataclass
class _Restored:
    turns: list[Turn]
    tokens: int = 0  # Added by what was put back.
    missing: int = 0  # Results and files that did not fit.


def _stable_count(parts: Sequence[_Part], costs: Sequence[int], budget: int) -> int:
    """How many of the newest parts to keep, so that the oldest kept is a user's turn.

    Returns 0 if even the latest turn is over the budget. `parts` are newest first.

    The cut should seldom move. So, among the cuts that keep at least half of the tokens that could
    be kept, the one at the roundest entry is chosen: where the highest bit of the entry's index has
    changed since the user's turn before. As the conversation grows, that cut stays the roundest
    until it does not fit or a rounder one comes within reach.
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
    cuts = [n for n in roundness if used[n] >= least]
    return 1 + max(cuts, key=lambda n: (roundness[n], n))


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
    day: Callable[[float], str] | None = None  # Formats a date, if the agent is told the date.
    now: float = 0  # The time of the agent's request.

    @cached_property
    def _refusals(self) -> list[int]:
        return [at for at, entry in enumerate(self.entries) if entry.refused is not None]

    @cached_property
    def _refused(self) -> set[str]:
        return {id for at in self._refusals for id in self.entries[at].refused or ()}

    @cached_property
    def _suspect(self) -> set[int]:
        """The entries between an agent's last answer and a refusal.

        Their results are not shown, since one of them may have caused the refusal.
        """
        found = set()
        for refusal in self._refusals:
            for at in reversed(range(refusal)):
                if at in found or self._is_answer(self.entries[at]):
                    break
                found.add(at)
        return found

    def _is_answer(self, entry: Entry) -> bool:
        if not entry.state:
            return False
        return any(said.role == "assistant" for said in said_in(entry, self.dialogue))

    @cached_property
    def _message_at(self) -> int | None:
        """The index of the entry with the user's latest message."""
        for at in reversed(range(len(self.entries))):
            if any(said.role == "user" for said in self._said(at)):
                return at
        return None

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
        """The files of earlier messages, newest first.

        `among` are the indexes of the entries that may have any.
        """
        earlier = (at for at in reversed(among) if at != self._message_at)
        files = (file for at in earlier for said in self._said(at) for file in said.files)
        return list(islice(files, limit))

    @property
    def first_day(self) -> str | None:
        """The day on which the conversation began, if the agent is told the date.

        Unlike today's date it never changes, so a provider's cache of the prompt outlasts midnight.
        """
        if self.day is None:
            return None
        times = (record.at for entry in self.entries for record in entry.messages)
        return self.day(next(times, self.now))

    def _said(self, at: int) -> list[SaidValue]:
        return [
            said
            for said in said_in(self.entries[at], self.dialogue)
            if said.message not in self._refused
        ]

    def _turn(self, said: SaidValue, *, is_latest: bool) -> Turn:
        """What was said as a masked turn, with the names of its files.

        Only the latest message has its pictures and PDFs attached. The text of its other files is
        among the inputs.
        """
        turn = turn_of(said.role, self.mask.value(hide(said.value)))
        if not said.files:
            return turn
        names = [f"[Attached: {encode(self.mask.text(file.name))}]" for file in said.files]
        text = "\n".join(filter(None, [turn.text, *names]))
        opened = [self.opened.get(file.digest) for file in said.files] if is_latest else []
        attachments = tuple(file for file in opened if isinstance(file, Attachment))
        return replace(turn, text=text, attachments=attachments)

    def _with_file(self, turn: Turn, file: File) -> Turn:
        opened = self.opened.get(file.digest)
        if isinstance(opened, str):
            about = (
                f"The file {encode(self.mask.text(file.name))}: {encode(self.mask.text(opened))}"
            )
            return replace(turn, text=f"{turn.text}\n{about}")
        return replace(turn, attachments=(*turn.attachments, opened)) if opened else turn

    def _dated(self, parts: list[_Part]) -> list[Turn]:
        """The turns of `parts`, which are newest first, in the order in which they were said.

        A note of the date goes before the first thing that was said on each later day.
        """
        turns = []
        last_day = self.first_day
        for part in reversed(parts):
            if self.day and part.said and part.said.at:
                day = self.day(part.said.at)
                if day != last_day:
                    turns.append(_date_note(day))
                    last_day = day
            turns += part.turns
        if self.day:
            today = self.day(self.now)
            if today != last_day:
                turns.append(_date_note(today))
        return turns

    def window(self, budget: int, usual: int) -> Window:
        """The latest `message`, and as much of the rest as fits in `budget` tokens.

        `usual` is the most that `budget` is in any turn. It sets the size of the summary, which
        then stays the same from turn to turn.
        """
        parts: list[_Part] = []
        left = budget
        for part in self._backwards():
            is_newest = not parts
            if is_newest and part.cost > budget // 2 and not part.results:
                cut = shortened(Piece("inputs", "", part.turns[0].text), max(budget * 3 // 4, 20))
                part.turns = [replace(part.turns[0], text=cut.text if cut else "...")]
            parts.append(part)
            left -= part.cost
            if left < 0:
                for_summary = min(usual // _SUMMARY_SHARE, budget // 2, _MAX_SUMMARY_TOKENS)
                return self._summarised(parts, budget, for_summary)
        restored, missing = self._restore(parts, left)
        left_out = None
        if missing:
            left_out = f"{missing} old tool results or files are over the token budget"
        return Window(self._dated(parts), budget - left + restored, left_out)

    def _summarised(self, parts: list[_Part], budget: int, for_summary: int) -> Window:
        for_results = budget // _RESULTS_SHARE if any(map(self._left_out, parts)) else 0
        costs = [part.cost for part in parts]
        count = _stable_count(parts, costs, budget - for_summary - for_results) or 1
        kept = parts[:count]
        used = sum(costs[:count])
        starts = [n for n, part in enumerate(kept) if part.turns[0].role == "user"]
        if len(starts) > 1:  # What was looked up for the last message still matters.
            restored, _ = self._restore(kept[: starts[1]], for_results)
            used += restored
        # The latest message is always shown, even if it is older than the cut.
        message_before = self.message[: len(self.message) - sum(part.is_message for part in kept)]
        turns = [*message_before, *self._dated(kept)]
        if summary := self._summary(kept[-1].at, min(for_summary, budget - used)):
            turns.insert(0, summary)
            used += cost(summary)
        return Window(turns, used, "its earlier turns are summarised, to fit the token budget")

    def _summary(self, end: int, budget: int) -> Turn | None:
        """A turn that quotes the best sentences of the entries before `end`, if any fit."""
        room = budget - tokens(_HEADING) - _PER_TURN
        lines = {}
        for sentence in self.summary.before(end, self.entries, self.dialogue):
            line = f"- {sentence.role}: {encode(self.mask.text(sentence.text))}"
            at, _ = sentence.place
            if tokens(line) < room and self._said(at):  # `_said` leaves out refused messages.
                room -= tokens(line) + 1
                lines[sentence.place] = line
        if not lines:
            return None
        return Turn("user", "\n".join([_HEADING, *(lines[place] for place in sorted(lines))]))

    @staticmethod
    def _left_out(part: _Part) -> list[tuple[int, Json]]:
        """The files and results that a part's turns lack, each with the index of its turn."""
        files = part.said.files if part.said and not part.is_message else []
        return [(0, file) for file in files] + list(enumerate(part.results, 1))

    def _restore(self, parts: list[_Part], budget: int) -> tuple[int, int]:
        """Puts the newest results and files back.

        Returns the tokens that they take, and how many are still missing.
        """
        restored = [self._restored(part, budget) for part in parts]
        costs = [each.tokens for each in restored]
        count = len(parts)
        if sum(costs) > budget:
            count = _stable_count(parts, costs, budget)
            if not sum(costs[:count]):
                # Not even the last message's results all fit, and some are better than none.
                count = sum(used <= budget for used in accumulate(costs))
        for part, each in zip(parts[:count], restored, strict=False):
            part.turns = each.turns
        missing = sum(each.missing for each in restored[:count])
        missing += sum(len(self._left_out(part)) for part in parts[count:])
        return sum(costs[:count]), missing

    def _restored(self, part: _Part, budget: int) -> _Restored:
        """A part's turns, with as many of its results and files as fit in a budget."""
        found = _Restored(list(part.turns))
        for n, item in self._left_out(part):
            turn = found.turns[n]
            if isinstance(item, File):
                whole = self._with_file(turn, item)
            else:
                whole = Turn("tool", result_text(self.mask.value(hide(item))), turn.calls)
            more = cost(whole) - cost(turn)
            if found.tokens + more <= budget:
                found.turns[n] = whole
                found.tokens += more
            else:
                found.missing += 1
        return found

    def _backwards(self) -> Iterator[_Part]:
        """The conversation's parts, newest first. The calls of one turn are gathered into one."""
        calls: list[ToolCallRecord] = []
        turn_of_calls = None
        for at in reversed(range(len(self.entries))):
            entry = self.entries[at]
            parts = self._parts_of(at)
            own_call = self._own_call(entry)
            if not own_call and not parts:
                continue
            if own_call and (entry.run, entry.visit) == self.visit:
                continue
            turn = (entry.run, entry.visit, own_call.turn) if own_call else None
            if calls and (parts or turn != turn_of_calls):
                yield self._calls(at + 1, calls)
                calls = []
            if own_call:
                turn_of_calls = turn
                calls.append(own_call)
            yield from reversed(parts)
        if calls:
            yield self._calls(0, calls)

    def _own_call(self, entry: Entry) -> ToolCallRecord | None:
        """An entry's call, if this agent made it in one of its turns."""
        if entry.call and not entry.call.concludes and entry.state == self.agent:
            return entry.call
        return None

    def _parts_of(self, at: int) -> list[_Part]:
        """An entry's note, or what was said in it. The agent's own calls are not included."""
        entry = self.entries[at]
        # The visit under way needs no note, since its own record of the call has the outcome.
        if (entry.run, entry.visit) != self.visit:
            note = note_on(entry, self.agent, self.steps, with_result=at not in self._suspect)
            if note:
                words, value = note
                text = f"{NOT_THE_USER} {words} {encode(self.mask.value(value))}"
                return [_Part(at, [Turn("user", text)])]
        parts = []
        for said in self._said(at):
            is_latest = at == self._message_at and said.role == "user"
            turn = self._turn(said, is_latest=is_latest)
            parts.append(_Part(at, [turn], is_message=is_latest, said=said))
        return parts

    def _calls(self, at: int, records: list[ToolCallRecord]) -> _Part:
        records = sorted(records, key=lambda record: record.number)
        turn = calling(records, self.model, self.mask)
        results: list[Json] = []
        for record in records:
            if record.continues_result or at in self._suspect:
                results.append(LEFT_OUT)
            else:
                results.append(record.error or record.result)
        placeholders = [Turn("tool", LEFT_OUT, (call,)) for call in turn.calls]
        return _Part(at, [turn, *placeholders], results)
