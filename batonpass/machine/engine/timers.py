"""What time does to a run: timers, deadlines, budgets, and which visits may work now."""

from batonpass.machine.engine import reviews, transitions
from batonpass.machine.engine.run import Run
from batonpass.protocol import events
from batonpass.protocol.checkpoint import ASKING, Given, Visit
from batonpass.protocol.outcomes import failed
from batonpass.protocol.plan import Spending

BUSY = (*ASKING, "split", "accept", "list")
BUDGET = "budget"
_UNITS = {"tokens": "tokens", "cost": "dollars", "steps": "steps", "time": "seconds"}


def tick(run: Run, in_flight: set[str]) -> list[Visit]:
    """Applies every timer that is due, and returns the visits whose next activity should start."""
    now = run.clock()
    while due := [timer for timer in _timers(run) if timer[0] <= now]:
        _, id, alarm = min(due)
        _fire(run, run.checkpoint.active[id], alarm)
    transitions.accept_messages(run)
    idle = [visit for visit in run.visits(*BUSY) if visit.due is None and visit.id not in in_flight]
    idle = [visit for visit in idle if not _follows_another(run, visit)]
    if idle and (excess := over_budget(run)):
        for visit in idle:
            if visit.phase in ASKING and not visit.child:
                transitions.park(run, visit, failed(BUDGET, excess))
    _clock_in(run, now)
    return [visit for visit in idle if visit.phase in BUSY]


def _follows_another(run: Run, visit: Visit) -> bool:
    """A tool's precondition must see the calls that were made before it in the same turn."""
    step, agent = run.step(visit), run.parent(visit)
    if not (agent and step.kind == "tool" and step.calling and step.calling.precondition):
        return False
    return any(other.slot < visit.slot for other in run.children(agent))


def next_timer(run: Run) -> float | None:
    return min((at for at, _, _ in _timers(run)), default=None)


def _timers(run: Run) -> list[tuple[float, str, str]]:
    found = [(visit.due, visit.id, "due") for visit in run.visits() if visit.due is not None]
    for visit in run.visits("review"):
        found += [(at, visit.id, alarm) for alarm, at in reviews.alarms(run, visit).items()]
    return found


def _fire(run: Run, visit: Visit, alarm: str) -> None:
    if visit.phase == "review":
        reviews.ring(run, visit, alarm)
        return
    visit.due = None
    if visit.phase == "child":
        visit.phase = "work"
    if visit.phase != "wait":
        return
    if edge := run.step(visit).on_timeout:
        run.record(events.Plain(kind="timed_out"), visit)
        transitions.divert(
            run, visit, transitions.follow(run, visit, edge), f"No message came while in {visit.state!r}."
        )
    else:
        visit.given = Given()
        transitions.restart(run, visit, "accept")


def _clock_in(run: Run, now: float) -> None:
    """Counts time against the budget only while the run has work to do."""
    checkpoint, working = run.checkpoint, bool(run.visits(*BUSY))
    if working and checkpoint.working_since is None:
        checkpoint.working_since = now
    elif not working and checkpoint.working_since is not None:
        checkpoint.worked += now - checkpoint.working_since
        checkpoint.working_since = None


def over_budget(run: Run) -> str | None:
    spent = run.spent
    for name, unit in _UNITS.items():
        used, limit = run.used_of(name, spent)
        if limit is not None and used >= limit:
            return f"The run has used {used:g} of its {limit:g} {unit}. Retrying grants as many again."
    return None


def budget_left(run: Run) -> Spending:
    used = {name: run.used_of(name, run.spent) for name in ("tokens", "cost")}
    return Spending(**{name: limit - spent for name, (spent, limit) in used.items() if limit is not None})


def age(run: Run, seconds: float) -> None:
    """Brings every timer nearer, as if that much time had passed."""
    for visit in run.visits():
        if visit.due is not None:
            visit.due -= seconds
        if visit.review:
            visit.review.opened -= seconds
