"""What time does to a run: timers, deadlines, budgets, and which visits may work now."""

from typing import NamedTuple

from batonpass.machine.engine import children, reviews, slots, transitions, turns
from batonpass.machine.engine.run import Run
from batonpass.protocol import events
from batonpass.protocol.outcomes import failed
from batonpass.protocol.plan import Spending
from batonpass.protocol.visits import ASKING, CallPayload, Given, Visit

# The phases in which a visit needs an activity.
BUSY = (*ASKING, "split", "accept", "list")
WORKING = (*BUSY, "carried")
BUDGET = "budget"
_TIMEOUT = "timeout"
_UNITS = {"tokens": "tokens", "cost": "dollars", "steps": "steps", "time": "seconds"}


class _Timer(NamedTuple):
    at: float
    visit: str
    kind: str


def fire_due(run: Run, until: float) -> None:
    """Applies every timer that was due by some time, in their order."""
    while due := [timer for timer in _timers(run) if timer.at <= until]:
        first = min(due)
        _fire(run, run.checkpoint.active[first.visit], first.kind)


def ready(run: Run, in_flight: set[str]) -> list[Visit]:
    """Moves a run as far as it can go with no activity, and returns the visits that now need one.

    `in_flight` has the ids of the visits whose activities are under way.
    """
    transitions.accept_messages(run)
    turns.advance(run)
    _refill(run)
    idle = [visit for visit in run.visits(*BUSY) if _may_start(run, visit, in_flight)]
    if idle and (excess := over_budget(run)):
        for visit in idle:
            if visit.phase in ASKING and not _is_under_way(visit):
                transitions.park(run, visit, failed(BUDGET, excess))
    for visit in idle:
        turns.note_request(run, visit)
    _track_working_time(run, run.clock())
    return [visit for visit in idle if visit.phase in BUSY]


def _may_start(run: Run, visit: Visit, in_flight: set[str]) -> bool:
    if visit.attempt.due is not None or visit.id in in_flight:
        return False
    if visit.parent in in_flight:  # The agent's own activity is making this call.
        return False
    if not slots.may_work(run, visit) or follows_another(run, visit):
        return False
    return _is_under_way(visit) or not turns.is_held_back(run, visit)


def working(run: Run) -> list[Visit]:
    """The visits that will go on without a person."""
    return [visit for visit in run.visits(*WORKING, "gather") if not turns.is_held_back(run, visit)]


def _refill(run: Run) -> None:
    """Fills the slots that branches have freed by starting to wait for a person."""
    if run.format.frees_slots:
        for visit in run.visits("join"):
            if run.step(visit).kind == "parallel":
                transitions.fill(run, visit)


def _is_under_way(visit: Visit) -> bool:
    """Whether a visit has started a child run or a carrier."""
    return isinstance(visit.payload, CallPayload) and bool(visit.call.child or visit.call.carrier)


def follows_another(run: Run, visit: Visit) -> bool:
    """Whether a tool call must wait for an earlier call of the same turn.

    It must if it has a precondition, which has to see the calls that were made before it.
    """
    step = run.step(visit)
    agent = run.parent(visit)
    if not (agent and step.kind == "tool" and step.calling and step.calling.precondition):
        return False
    return any(other.slot < visit.slot for other in run.children(agent))


def next_timer(run: Run) -> float | None:
    return min((timer.at for timer in _timers(run)), default=None)


def is_past_a_deadline(run: Run, now: float) -> bool:
    """Whether a timer is due that would shut out a message or a decision."""
    return any(
        timer.at <= now and timer.kind in (_TIMEOUT, reviews.DEADLINE) for timer in _timers(run)
    )


def _timers(run: Run) -> list[_Timer]:
    found = []
    for visit in run.checkpoint.active.values():
        if visit.attempt.due is not None and not _is_kept_open(run, visit):
            kind = _TIMEOUT if visit.phase == "wait" else "pause"
            found.append(_Timer(visit.attempt.due, visit.id, kind))
        if visit.phase == "review":
            for kind, at in reviews.timers_of(run, visit).items():
                found.append(_Timer(at, visit.id, kind))
    return found


def _is_kept_open(run: Run, visit: Visit) -> bool:
    """Whether a visit is the user's Wait, which cannot time out while they are waiting for us."""
    if visit.phase != "wait" or visit.state not in run.sides.waits:
        return False
    return bool(run.hold or run.waiting_calls or (run.thread.wake and run.thread.holder))


def _fire(run: Run, visit: Visit, kind: str) -> None:
    if visit.phase == "review":
        reviews.fire_timer(run, visit, kind)
        return
    visit.attempt.due = None
    if visit.phase in children.WAITING:
        visit.phase = "work"
    if visit.phase == "gather":
        transitions.take_messages(run, visit)
    if visit.phase != "wait":
        return
    if edge := run.step(visit).on_timeout:
        run.record(events.Plain(kind="timed_out"), visit)
        target = transitions.follow(run, visit, edge)
        transitions.divert(run, visit, target, f"No message came while in {visit.state!r}.")
    else:
        visit.given = Given()
        transitions.restart(run, visit, "accept")


def _track_working_time(run: Run, now: float) -> None:
    """Counts time against the budget only while the run has work to do."""
    checkpoint = run.checkpoint
    is_working = bool(working(run))
    if is_working and checkpoint.working_since is None:
        checkpoint.working_since = now
    elif not is_working and checkpoint.working_since is not None:
        checkpoint.worked += now - checkpoint.working_since
        checkpoint.working_since = None


def over_budget(run: Run) -> str | None:
    """A message about the first part of its budget that a run has used up, if there is one."""
    spent = run.spent
    for name, unit in _UNITS.items():
        used, limit = run.used_and_limit(name, spent)
        if limit is not None and used >= limit:
            return (
                f"The run has used {used:g} of its {limit:g} {unit}. Retrying grants as many again."
            )
    return None


def budget_left(run: Run, parts: tuple[str, ...] = ("tokens", "cost")) -> Spending:
    spent = run.spent
    left = {}
    for name in parts:
        used, limit = run.used_and_limit(name, spent)
        if limit is not None:
            left[name] = limit - used
    return Spending(**left)


def age(run: Run, seconds: float) -> None:
    """Brings every timer nearer, as if that much time had passed."""
    run.skipped += seconds
    for visit in run.visits():
        if visit.attempt.due is not None:
            visit.attempt.due -= seconds
        if visit.review:
            visit.review.opened -= seconds
