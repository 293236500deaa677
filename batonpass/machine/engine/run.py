"""`Run`: a plan, its checkpoint, and the events and entries since the last commit.

The other modules of this package move a `Run` on. They are deterministic: the time and the ids'
seed are handed in.
"""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from batonpass.protocol.checkpoint import Checkpoint, Status
from batonpass.protocol.commits import Change
from batonpass.protocol.events import RunEvent
from batonpass.protocol.formats import Format, format_of
from batonpass.protocol.jobs import RunRef
from batonpass.protocol.past import Entry
from batonpass.protocol.plan import Plan, Spending, Step
from batonpass.protocol.threads import Sides, ThreadState, sides_of
from batonpass.protocol.values import digest
from batonpass.protocol.visits import HoldPayload, Serial, Visit

INLINE_BYTES = 16_000
_CHECKPOINT_SHARE = 300_000  # The bytes of a checkpoint that are shared out among its values.
_ALL_VISITS = 10**9  # Above any visit's serial.


@dataclass
class Run:
    plan: Plan
    checkpoint: Checkpoint
    clock: Callable[[], float]
    seed: Callable[[], int]
    changes: list[Change] = field(default_factory=list)
    entries: list[Entry] = field(default_factory=list)
    # Visits whose child runs and carriers are no longer wanted.
    abandoned: list[str] = field(default_factory=list)
    # The ids of inline calls' progress that has been applied, so that SQL can drop it.
    spent_progress: list[str] = field(default_factory=list)
    # Visits whose replies were stopped. Their activities see that in SQL, and end by themselves.
    stopped: set[str] = field(default_factory=set)
    skipped: float = 0  # The seconds by which a test has moved its clock.
    stored_events: int = 0  # How many of the run's events SQL is known to have.
    _issued: Counter[str] = field(default_factory=Counter)

    def new_id(self, purpose: str) -> str:
        """A new id, which is the same on every replay.

        Ids are counted by purpose, so that a workflow task makes the same ones if Temporal redoes
        it beside a new signal.
        """
        self._issued[purpose] += 1
        return digest(self.seed(), purpose, self._issued[purpose])

    def new_serial(self) -> Serial:
        timeline = self.checkpoint.timeline
        timeline[self._epoch] = timeline.get(self._epoch, 0) + 1
        return Serial(self._epoch, timeline[self._epoch])

    @property
    def _epoch(self) -> str:
        """The current epoch. Temporal gives each execution a seed, and a new one at a reset."""
        return digest(self.seed())[:10]

    @property
    def timeline(self) -> dict[str, int]:
        """The timeline to send with a job.

        It includes all of this epoch, since later visits may begin while the job is under way.
        """
        return self.checkpoint.timeline | {self._epoch: _ALL_VISITS}

    @property
    def format(self) -> Format:
        return format_of(self.checkpoint.format)

    @property
    def ref(self) -> RunRef:
        checkpoint = self.checkpoint
        ref = RunRef(
            key=checkpoint.key,
            pipeline=checkpoint.pipeline,
            user=checkpoint.user,
            began=checkpoint.began,
        )
        ref.rehearsal = checkpoint.rehearsal
        ref.recovered = checkpoint.recovered
        if parent := checkpoint.parent:
            if parent.rounds:
                ref.rounds = parent.rounds.model_copy(update={"notes": []})
            ref.conversation = parent.conversation
        ref.is_live = is_live(self.plan, checkpoint)
        if self.format.nests_visits:
            ref.format = checkpoint.format
        if self.format.counts_stored_events:
            ref.stored_events = self.stored_events
        return ref

    @property
    def now(self) -> float:
        """The time as users and agents are told it."""
        return self.clock() + self.skipped

    @property
    def sides(self) -> Sides:
        return sides_of(self.plan)

    @property
    def thread(self) -> ThreadState:
        return self.checkpoint.thread

    @property
    def main(self) -> Visit | None:
        """The visit to the state that the run is in."""
        for visit in self.checkpoint.active.values():
            if not (visit.parent or visit.aside):
                return visit
        return None

    @property
    def hold(self) -> Visit | None:
        """The visit by which staff hold the thread, if they do."""
        if not self.sides.waits:
            return None
        for visit in self.checkpoint.active.values():
            if isinstance(visit.payload, HoldPayload):
                return visit
        return None

    @property
    def waiting_calls(self) -> list[Visit]:
        return [visit for visit in self.visits() if visit.waiting]

    def awaits(self, visit: str) -> bool:
        """Whether a visit's activity is left to end by itself. Any other is cancelled."""
        if visit in self.checkpoint.active:
            return True
        return visit in self.stopped and not self.checkpoint.ending

    def group(self, to: str | None) -> str | None:
        return self.checkpoint.group(to)

    def root_of(self, visit: Visit) -> Visit:
        while parent := self.parent(visit):
            visit = parent
        return visit

    def step(self, visit: Visit) -> Step:
        return self.plan.steps[visit.state]

    def visits(self, *phases: str) -> list[Visit]:
        """The active visits that are in one of these phases, or all of them if none is given.

        They are sorted by id, because JSON objects lose their order on the way through Temporal.
        """
        active = self.checkpoint.active
        return [active[id] for id in sorted(active) if not phases or active[id].phase in phases]

    def children(self, visit: Visit) -> list[Visit]:
        return [child for child in self.visits() if child.parent == visit.id]

    def parent(self, visit: Visit) -> Visit | None:
        return self.checkpoint.active[visit.parent] if visit.parent else None

    def branch_of(self, visit: Visit) -> Visit | None:
        """The branch of a Parallel that a visit is, or is a tool call of."""
        while parent := self.parent(visit):
            if self.step(parent).kind == "parallel":
                return visit
            visit = parent
        return None

    def record(self, event: RunEvent, visit: Visit | None = None) -> None:
        """Adds an event to the next commit, under an id that makes a repeat harmless."""
        if visit:
            event.visit = visit.id
        nonce = visit.attempt.nonce if visit else self.new_id(event.kind)
        id = digest(nonce, event.kind, event.details())
        state = visit.state if visit else None
        self.changes.append(Change(id=id, at=self.clock(), state=state, event=event))

    @property
    def status(self) -> Status:
        if self.checkpoint.ending:
            return self.checkpoint.ending.status
        phases = set(map(phase_of, self.checkpoint.active.values()))
        if "parked" in phases:
            return "parked"
        if "review" in phases:
            return "review"
        only_children_wait = phases - {"join"} == {"waiting"}
        if "wait" in phases or only_children_wait:
            return "waiting"
        return "running"

    @property
    def states(self) -> list[str]:
        return list(dict.fromkeys(visit.state for visit in self.visits() if visit.phase != "join"))

    @property
    def spent(self) -> Spending:
        checkpoint = self.checkpoint
        used = checkpoint.usage.values()
        steps = sum(checkpoint.visits.values())
        if checkpoint.active:  # The step that the run is in does not count yet.
            steps -= 1
        seconds = checkpoint.worked
        if checkpoint.working_since is not None:
            seconds += self.clock() - checkpoint.working_since
        return Spending(
            tokens=sum(usage.input_tokens + usage.output_tokens for usage in used),
            cost=math.fsum(usage.cost for usage in used),
            steps=steps,
            time=seconds,
        )

    def used_and_limit(self, name: str, spent: Spending) -> tuple[float, float | None]:
        """What has been used of one part of the budget, and its limit.

        A child has no more than its parent had left.
        """
        used = getattr(spent, name) - (getattr(self.checkpoint.spent_at_renewal, name) or 0)
        budgets = [self.plan.budget]
        if self.checkpoint.parent:
            budgets.append(self.checkpoint.parent.budget)
        limits = [getattr(budget, name) for budget in budgets]
        return used, min((limit for limit in limits if limit is not None), default=None)

    def allowance(self, visit: Visit) -> int:
        """The most bytes that a value of this visit may take in history.

        A larger value goes by reference. The shares are sized so that most checkpoints fit in one
        of Temporal's payloads.
        """
        parent = self.parent(visit)
        if parent is None:
            return min(INLINE_BYTES, _CHECKPOINT_SHARE // len(self.plan.steps))
        if self.step(visit).kind == "tool":
            return tool_allowance(self.allowance(parent))
        return min(self.allowance(parent), item_allowance(len(parent.fan_out.items)))


def is_live(plan: Plan, checkpoint: Checkpoint) -> bool:
    """Whether a run is a live chat, or descends from one."""
    return bool(plan.live or (checkpoint.parent and checkpoint.parent.is_live))


def phase_of(visit: Visit) -> str:
    """A visit's phase or, while it waits for a child run, that run's status."""
    if visit.child and visit.phase in ("child", "work"):
        return visit.child.status
    return visit.phase


def tool_allowance(agent_allowance: int) -> int:
    return agent_allowance // 8


def item_allowance(items: int) -> int:
    return min(INLINE_BYTES, _CHECKPOINT_SHARE // 2 // max(items, 1))
