"""Which branches of a `Parallel` may work.

One that waits for a person does not count against the limit.
"""

from collections import defaultdict

from batonpass.machine.engine.run import Run, state_of
from batonpass.protocol.visits import Visit

MAX_PARKED = 50  # By then the cause is likely to stop every other branch too.


def share_out(run: Run, parallel: Visit) -> int:
    """Gives free slots to the branches that are ready to resume.

    Returns how many are left for new ones.
    """
    limit, fan_out = run.step(parallel).limit, parallel.fan_out
    if not run.format.frees_slots:
        fan_out.working = [branch.slot for branch in run.children(parallel)]
        return limit - len(fan_out.working)
    ready, parked = [], 0
    for branch, states in _branches(run, parallel):
        if not states <= {"review", "parked", "waiting"}:
            ready.append(branch)
        elif "parked" in states:
            parked += 1
    # A child run resumes by itself, so it takes a slot even if none is free.
    working = [branch.slot for branch in ready if branch.slot in fan_out.working or branch.child]
    resuming = [branch.slot for branch in ready if branch.slot not in working]
    fan_out.working = working + resuming[: max(limit - len(working), 0)]
    if parked >= MAX_PARKED:
        return 0
    return limit - len(fan_out.working)


def _branches(run: Run, parallel: Visit) -> list[tuple[Visit, set[str]]]:
    """In their order, each with the state that it is in, or else those of its tool calls."""
    below = defaultdict(list)
    for visit in run.checkpoint.active.values():
        below[visit.parent].append(visit)
    branches = sorted(below[parallel.id], key=lambda branch: branch.slot)
    return [(branch, set(map(state_of, below[branch.id] or [branch]))) for branch in branches]


def may_work(run: Run, visit: Visit) -> bool:
    """Looking at a child run is no work."""
    branch = run.branch_of(visit)
    if branch is None or visit.child or not run.format.frees_slots:
        return True
    parallel = run.parent(branch)
    assert parallel is not None
    return branch.slot in parallel.fan_out.working
