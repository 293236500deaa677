"""Whether Temporal still wants the activity that is about to cause an effect.

An activity hears of a cancel only at a later heartbeat, and may have waited in a queue for a long
time.
"""

from contextlib import suppress

from temporalio import activity
from temporalio.api.enums.v1 import PendingActivityState
from temporalio.client import WorkflowExecutionDescription
from temporalio.service import RPCError

from batonpass.protocol.outcomes import Failed, waiting
from batonpass.runtime.cancelling import any_is_cancelled, has_cancel
from batonpass.runtime.control import describe, is_running
from batonpass.store import family
from batonpass.store.database import Database

CANCELLED = waiting("cancelled", "The run has been cancelled, or its user erased.", 1)
_SUPERSEDED = waiting("superseded", "The run no longer waits for this attempt.", 1)
_CANCEL_REQUESTED = PendingActivityState.PENDING_ACTIVITY_STATE_CANCEL_REQUESTED


async def refusal(database: Database, run: str, *, is_inner: bool = False) -> Failed | None:
    """Why the effect must not begin, or None if the run still wants it.

    A Task that is under way is left to finish, so an effect inside one stops only with the run.
    """
    temporal = activity.client()
    info = activity.info()
    lineage = await database.peek(family.lineage, run)
    ancestors = [ancestor.id for ancestor in lineage[1:]]
    try:
        found = await describe(temporal, info.workflow_id or "", info.workflow_run_id)
        if has_cancel(found) or await any_is_cancelled(temporal, ancestors):
            return CANCELLED
    except RPCError:
        return waiting(
            "temporal_away", "Temporal could not say whether the run still wants this.", 2
        )
    if found is None or not is_running(found):
        return _SUPERSEDED
    if is_inner or info.is_local:
        return None
    if _state_of(found, info.activity_id) in (None, _CANCEL_REQUESTED):
        return _SUPERSEDED
    return None


async def was_withdrawn(database: Database, run: str) -> bool:
    """Whether the run itself has given this activity up.

    A reset or a termination does not count, since the run may then want the work again.
    """
    info = activity.info()
    with suppress(RPCError):
        found = await describe(activity.client(), info.workflow_id or "", info.workflow_run_id)
        if found and is_running(found) and _state_of(found, info.activity_id) == _CANCEL_REQUESTED:
            return True
    return await database.read(family.is_called_off, run)


def _state_of(found: WorkflowExecutionDescription, id: str) -> int | None:
    """An activity's state, or None if the workflow is not waiting for it."""
    for pending in found.raw_description.pending_activities:
        if pending.activity_id == id:
            return pending.state
    return None
