"""Remembering a rejected output beyond its visit, since the next answer may come by way of other
states.
"""

from batonpass.machine.engine.run import Run
from batonpass.protocol.values import digest
from batonpass.protocol.visits import Visit


def remember(run: Run, visit: Visit, target: str) -> None:
    """`target` is where the rejection leads.

    If that state has a review of its own, it is there to mend the output.
    """
    if not run.step(visit).recheck:
        return
    run.checkpoint.to_recheck.setdefault(visit.state, []).append(digest(visit.item))
    mender = run.plan.steps.get(target)
    if mender and mender.review and mender.recheck:
        run.checkpoint.to_recheck[target] = [digest(None)]


def follows_rejection(run: Run, visit: Visit) -> bool:
    """In a fan-out that no longer has a rejected item, any item may be its successor."""
    rejected = set(run.checkpoint.to_recheck.get(visit.state, ()))
    if not rejected:
        return False
    parent = run.parent(visit)
    present = set(map(digest, parent.fan_out.items)) if parent else set()
    return digest(visit.item) in rejected or not rejected <= present


def forget(run: Run, visit: Visit) -> None:
    """Once the state has an output. For a branch, that is when its fan-out has one."""
    if visit.parent is None:
        for state in (visit.state, *run.step(visit).branches):
            run.checkpoint.to_recheck.pop(state, None)
