"""Which branches of a `Parallel` may work.

One that waits for a person does not count against the limit.
"""

from collections import defaultdict

from batonpass.machine.engine.run import Run, phase_of
from batonpass.protocol.visits import Visit

# With this many parked, no new branch starts: the cause is likely to stop the others too.
MAX_PARKED = 50


def share_out(run: Run, parallel: Visit) -> int:
    """Gives free slots to the branches that are ready to resume.

    Returns how many are left for new ones.
    """
    limit = run.step(parallel).limit
    fan_out = parallel.fan_out
    if not run.format.frees_slots:
        fan_out.working = [branch.slot for branch in run.children(parallel)]
        return limit - len(fan_out.working)
    ready = []
    parked = 0
    for branch, phases in _branches(run, parallel):
        if not phases <= {"review", "parked", "waiting"}:
            ready.append(branch)
        elif "parked" in phases:
            parked += 1
    # A child run resumes by itself, so it takes a slot even if none is free.
    working = [branch.slot for branch in ready if branch.slot in fan_out.working or branch.child]
    resuming = [branch.slot for branch in ready if branch.slot not in working]
    fan_out.working = working + resuming[: max(limit - len(working), 0)]
    if parked >= MAX_PARKED:
        return 0
    return limit - len(fan_out.working)


def _branches(run: Run, parallel: Visit) -> list[tuple[Visit, set[str]]]:
    """A Parallel's branches in order, each with the phases of its tool calls, or else its own."""
    children = defaultdict(list)
    for visit in run.checkpoint.active.values():
        children[visit.parent].append(visit)
    branches = sorted(children[parallel.id], key=lambda branch: branch.slot)
    return [(branch, set(map(phase_of, children[branch.id] or [branch]))) for branch in branches]


def may_work(run: Run, visit: Visit) -> bool:
    """Whether a visit has a slot, or needs none. Checking on a child run needs none."""
    branch = run.branch_of(visit)
    if branch is None or visit.child or not run.format.frees_slots:
        return True
    parallel = run.parent(branch)
    assert parallel is not None
    return branch.slot in parallel.fan_out.working
