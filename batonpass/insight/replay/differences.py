"""How a turn that was asked again differs from its record. It does no I/O."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from batonpass.insight.rehearsal.answers import KnownCall
from batonpass.insight.rehearsal.player import Attempted
from batonpass.insight.rehearsal.record import TurnEnding
from batonpass.protocol.plan import WITHDRAW
from batonpass.protocol.values import Json, canonical

Kind: TypeAlias = Literal["effects", "routes", "guards", "outputs"]
KINDS: tuple[Kind, ...] = ("effects", "routes", "guards", "outputs")


@dataclass(frozen=True)
class Difference:
    kind: Kind
    was: Json
    now: Json
    tool: str | None = None
    note: str | None = None

    @property
    def identity(self) -> tuple[str, str | None, str]:
        """What makes it the same difference in another try. The new value may vary."""
        return self.kind, self.tool, canonical(self.was)


@dataclass
class Comparison:
    differences: list[Difference] = field(default_factory=list)
    # If the turn came to a new effect: the last of the record's rounds that was accounted for.
    settled: int | None = None


def effects(
    calls: Sequence[Attempted],
    unmatched: Sequence[KnownCall],
    has_effect: Callable[[KnownCall], bool],
    *,
    has_ended: bool,
) -> Comparison:
    """Compares the effects that a turn attempted with the recorded ones that it did not match.

    A turn that halts at a new effect says nothing of the record's later rounds, so those are not
    reported as dropped.
    """
    left = [known for known in unmatched if has_effect(known)]
    has_new = any(call.is_new_effect for call in calls)
    found = Comparison()
    if has_new:
        found, left = _new_effects(calls, left)
    for known in left:
        is_passed = found.settled is not None and known.round <= found.settled
        if known.went_ahead and (is_passed or (has_ended and not has_new)):
            found.differences.append(_dropped(known, _note(known, None)))
    for call in calls:
        if call.has_effect and call.known and call.known.went_ahead and not call.goes_ahead:
            note = f"Its precondition refuses it: {call.refused}"
            found.differences.append(_dropped(call.known, note))
    return found


def _new_effects(
    calls: Sequence[Attempted], left: list[KnownCall]
) -> tuple[Comparison, list[KnownCall]]:
    """Pairs each new effect with a recorded one that it replaces, and returns those still left."""
    new = [call for call in calls if call.is_new_effect]
    rounds = [call.known.round for call in calls if call.known and call.has_effect]
    found = []
    for call in new:
        replaced = None if call.known else _counterpart(call, left)
        if replaced:
            left = [known for known in left if known is not replaced]
            rounds.append(replaced.round)
        found.append(_in_place_of(replaced, call))
    has_changed_one = any(difference.was is not None for difference in found)
    if left and not has_changed_one and any(call.known is None for call in new):
        rounds.append(left[0].round)  # The record's next effects have given way to the new one.
    return Comparison(found, settled=max(rounds, default=None)), left


def _dropped(known: KnownCall, note: str | None) -> Difference:
    return Difference("effects", _arguments(known), None, known.tool, note)


def _in_place_of(replaced: KnownCall | None, call: Attempted) -> Difference:
    was = None
    if replaced:
        was = _arguments(replaced)
    elif call.known:
        was = call.known.edited
    return Difference(
        "effects", was, call.arguments, call.tool, _note(replaced or call.known, call)
    )


def _arguments(known: KnownCall) -> Json:
    return {} if known.arguments is None else known.arguments


def _counterpart(call: Attempted, left: Sequence[KnownCall]) -> KnownCall | None:
    """Of the next calls to the same tool, the one with most arguments in common."""
    same = [known for known in left if known.tool == call.tool]
    soonest = [known for known in same if known.round == same[0].round]

    def in_common(known: KnownCall) -> int:
        return sum(call.arguments.get(name) == value for name, value in _arguments(known).items())

    return max(soonest, key=in_common, default=None)


def _note(known: KnownCall | None, call: Attempted | None) -> str | None:
    notes = []
    if known and known.arguments is None:
        notes.append("Its arguments were not recorded.")
    if known and known.was_refused:
        notes.append("Then, its precondition refused it.")
    if known and known.was_called_off:
        notes.append("Then, it was rejected or withdrawn.")
    if known and known.edited is not None:
        notes.append("Then, a person edited it.")
    if call and call.held:
        notes.append(f"It would wait for approval: {call.held}")
    return " ".join(notes) or None


def withdrawals(then: Sequence[str], now: Sequence[str]) -> list[Difference]:
    """Compares the calls that were withdrawn: one that is not may go on to be made."""
    dropped = [
        Difference("effects", {"call": name}, None, WITHDRAW) for name in then if name not in now
    ]
    added = [
        Difference("effects", None, {"call": name}, WITHDRAW) for name in now if name not in then
    ]
    return dropped + added


def guards_on_calls(calls: Sequence[Attempted]) -> list[Difference]:
    found = []
    for call in calls:
        known = call.known
        was = None
        if known and known.was_refused:
            was = "Its precondition refused it."
        elif known and known.was_held:
            was = "It waited for approval."
        if call.refused and not (known and known.was_refused):
            now = f"Its precondition refuses it: {call.refused}"
            found.append(Difference("guards", was, now, call.tool))
        elif call.held and not (known and known.was_held):
            now = f"It waits for approval: {call.held}"
            found.append(Difference("guards", was, now, call.tool))
        elif was and not (call.refused or call.held):
            found.append(Difference("guards", was, None, call.tool))
    return found


def endings(then: TurnEnding, now: TurnEnding, *, was_reviewed: bool) -> list[Difference]:
    found = []
    if then.goes_to and (then.goes_to, then.has_output) != (now.goes_to, now.has_output):
        found.append(Difference("routes", then.goes_to, now.goes_to))
    if not now.has_output:
        return found
    if now.held and not was_reviewed:
        found.append(Difference("guards", None, f"It goes to a person: {now.held}"))
    elif then.held and not now.held:
        found.append(Difference("guards", f"It went to a person: {then.held}", None))
    elif now.corrected and not then.corrected:
        found.append(Difference("guards", None, f"It is asked again: {now.corrected}"))
    if then.output != now.output:
        found.append(Difference("outputs", then.output, now.output))
    return found
