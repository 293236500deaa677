"""What a replay has found.

It keeps every effect, and only the first few hundred of anything else.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from batonpass.insight.replay.differences import KINDS, Difference, Kind
from batonpass.protocol.outcomes import Usage
from batonpass.protocol.values import Json

KEPT = 300
_NAMED = 10  # How many runs are named for each reason.
_REASONS = 100


@dataclass(frozen=True)
class Finding:
    """A difference, masked, with where it was found and in how many tries."""

    run: str
    state: str
    tool: str | None
    was: Json
    now: Json
    note: str | None
    times: int
    about: str  # The start of the message or input that the agent was answering.

    @property
    def change(self) -> Literal["added", "dropped", "changed"]:
        if self.was is None:
            return "added"
        return "dropped" if self.now is None else "changed"


@dataclass
class Tally:
    reason: str
    count: int = 0
    runs: list[str] = field(default_factory=list)


@dataclass
class ReplayReport:
    pipeline: str
    repeat: int = 1
    model: str | None = None
    runs: int = 0
    children: int = 0
    turns: int = 0
    changes: dict[Kind, list[Finding]] = field(default_factory=lambda: {kind: [] for kind in KINDS})
    noise: dict[Kind, list[Finding]] = field(default_factory=lambda: {kind: [] for kind in KINDS})
    counts: Counter[str] = field(default_factory=Counter)  # Of changes, by kind, and of all noise.
    skipped: dict[str, Tally] = field(default_factory=dict)  # Runs that were not replayed.
    # Turns that could not be compared to their end.
    failed: dict[str, Tally] = field(default_factory=dict)
    unfit: int = 0  # How many of the skipped runs no longer fit the pipeline.
    own_agents: int = 0
    then: Usage = field(default_factory=Usage)
    spent: Usage = field(default_factory=Usage)
    stopped: str | None = None

    def add(self, kind: Kind, finding: Finding, *, is_noise: bool) -> None:
        if is_noise:
            self.counts["noise"] += 1
            kept = self.noise[kind]
        else:
            self.counts[kind] += 1
            kept = self.changes[kind]
        if kind == "effects" or len(kept) < KEPT:
            kept.append(finding)

    @property
    def now(self) -> Usage:
        """What was spent, scaled down to one try of each turn."""
        shares = {}
        for name, amount in self.spent.model_dump().items():
            share = amount / self.repeat
            shares[name] = share if name in ("cost", "seconds") else round(share)
        return Usage(**shares)

    @property
    def effects_by_tool(self) -> dict[str, Counter[str]]:
        found: dict[str, Counter[str]] = {}
        for effect in self.changes["effects"]:
            found.setdefault(effect.tool or "", Counter())[effect.change] += 1
        return found

    @property
    def is_whole(self) -> bool:
        """Whether it compared something, and all that it set out to."""
        return bool(self.turns) and not (self.failed or self.stopped or self.unfit)

    def as_json(self) -> dict[str, Json]:
        noise = [vars(finding) | {"kind": kind} for kind in KINDS for finding in self.noise[kind]]
        return {
            "pipeline": self.pipeline,
            "runs": self.runs,
            "children": self.children,
            "turns": self.turns,
            "repeat": self.repeat,
            "model": self.model,
            **{str(kind): found for kind, found in self.changes.items()},
            "noise": noise,
            "counts": {name: self.counts[name] for name in (*KINDS, "noise")},
            "skipped": list(self.skipped.values()),
            "failed": list(self.failed.values()),
            "own_agents": self.own_agents,
            "usage": {"was": self.then, "now": self.now, "spent": self.spent},
            "stopped": self.stopped,
        }


def count(tallies: dict[str, Tally], reason: str, run: str) -> None:
    if reason not in tallies and len(tallies) >= _REASONS:
        reason = "other reasons"
    tally = tallies.setdefault(reason, Tally(reason))
    tally.count += 1
    if len(tally.runs) < _NAMED and run not in tally.runs:
        tally.runs.append(run)


def recurring(tries: Sequence[Sequence[Difference]]) -> list[tuple[Difference, int]]:
    """Each difference as it first came, and in how many of the tries it did."""
    first: dict[object, Difference] = {}
    times: Counter[object] = Counter()
    for found in tries:
        seen: Counter[object] = Counter()
        for difference in found:
            seen[difference.identity] += 1
            key = difference.identity, seen[difference.identity]
            first.setdefault(key, difference)
            times[key] += 1
    return [(difference, times[key]) for key, difference in first.items()]
