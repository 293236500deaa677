"""Remembers that an output was rejected, so that the next one is reviewed.

The visit cannot remember that, since the next output may come by way of other states.
"""

from batonpass.machine.engine.run import Run
from batonpass.protocol.values import digest
from batonpass.protocol.visits import Visit


def remember(run: Run, visit: Visit, target: str) -> None:
    """Notes that a visit's output was rejected, and that the rejection leads to `target`.

    If that state has a review of its own, it is there to mend the output, so it is rechecked too.
    """
    if not run.step(visit).recheck:
        return
    run.checkpoint.to_recheck.setdefault(visit.state, []).append(digest(visit.item))
    next_step = run.plan.steps.get(target)
    if next_step and next_step.review and next_step.recheck:
        run.checkpoint.to_recheck[target] = [digest(None)]


def follows_rejection(run: Run, visit: Visit) -> bool:
    """Whether a new visit's output will replace one that was rejected.

    If a fan-out no longer has a rejected item, any of its items may be the replacement.
    """
    rejected = set(run.checkpoint.to_recheck.get(visit.state, ()))
    if not rejected:
        return False
    parent = run.parent(visit)
    present = set(map(digest, parent.fan_out.items)) if parent else set()
    return digest(visit.item) in rejected or not rejected <= present


def forget(run: Run, visit: Visit) -> None:
    """Forgets a state's rejections once it has an output. A branch's go with its Parallel's."""
    if visit.parent is None:
        for state in (visit.state, *run.step(visit).branches):
            run.checkpoint.to_recheck.pop(state, None)
