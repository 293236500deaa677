"""Writing a run's changes to SQL: in a local activity, or ahead of the job that encloses them."""

from contextlib import suppress

import structlog
from sqlalchemy import Connection
from temporalio import activity
from temporalio.service import RPCError

from batonpass.gate import recording
from batonpass.protocol import events
from batonpass.protocol.commits import Change, Commit, EndedBefore, Erased, Receipt, Stored
from batonpass.protocol.jobs import RunRef
from batonpass.protocol.values import Json
from batonpass.runtime.activities.services import Services
from batonpass.runtime.cancelling import call_off, withdraw_calls
from batonpass.runtime.control import describe, is_running
from batonpass.store import carriers, family, journal, observations
from batonpass.store.blobs import load
from batonpass.telemetry import metrics, spans

log = structlog.get_logger(__name__)

_LOGGED = {"review", "decision", "by", "cause", "status", "to"}


async def commit(services: Services, commit: Commit) -> Receipt:
    """Stores a run's changes, and acts on what they mean. A repeat adds nothing."""
    receipt, new = await services.database.write(_write, commit)
    if receipt == journal.LATE and await _make_current(services, commit):
        receipt, new = await services.database.write(_write, commit)
    may_have_left_work = commit.abandoned or commit.result or commit.after_reset
    if may_have_left_work and isinstance(receipt, Stored) and receipt.events:
        await _call_off(services, commit)
    if _is_cancelled(commit, receipt):
        # Only a workflow that Temporal was asked to cancel can close as cancelled.
        with suppress(RPCError):
            await activity.client().get_workflow_handle(commit.id, run_id=commit.execution).cancel()
    if commit.result or isinstance(receipt, Erased | EndedBefore):
        services.pasts.drop(commit.run.key)
    elif new:
        services.pasts.note(commit.run.key, commit.entries)
    if commit.status != "running":
        services.servers.release_run(commit.run.key)
    if not isinstance(receipt, Erased):
        _export_spans(commit)
    announce(services, commit.run, commit.id, new)
    return receipt


async def commit_enclosed(services: Services, enclosed: Json) -> int:
    """Stores the commit that came with a job, and returns how many events the store then has.

    0 means that the workflow must send the commit itself, and that the job must not begin.
    """
    try:
        if digest := enclosed.get("plan"):
            enclosed["plan"] = await services.plan(digest)
        receipt = await commit(services, Commit.model_validate(enclosed))
    except Exception:  # The workflow's own commit will wait the error out, or report it.
        return 0
    return receipt.events if isinstance(receipt, Stored) and not receipt.cancelled else 0


def announce(services: Services, run: RunRef, id: str | None, new: list[Change]) -> None:
    """Logs and counts the changes that have just been stored."""
    for change in new:
        event = change.event
        if isinstance(event, events.Committed) and _has_own_usage(services, run, change):
            metrics.STATE_SECONDS.labels(run.pipeline, change.state).observe(event.usage.seconds)
        if event.kind != "entered":
            fields = {
                name: value for name, value in vars(event).items() if name in _LOGGED and value
            }
            log.info(event.kind.replace("_", " "), run=id, state=change.state, **fields)


def _has_own_usage(services: Services, run: RunRef, change: Change) -> bool:
    plan = services.plans.get(run.pipeline)
    step = plan.steps.get(change.state or "") if plan else None
    return step is None or step.has_own_usage


def _export_spans(commit: Commit) -> None:
    cause = commit.cause or ("failed" if commit.status == "failed" else None)
    for ended in commit.spans:
        if ended.agent:
            spans.export(commit.run, ended, {}, cause if ended.agent in commit.states else None)
        else:
            attributes = {"batonpass.run.id": commit.id, "batonpass.status": commit.status}
            spans.export(commit.run, ended, attributes, cause)


async def _make_current(services: Services, commit: Commit) -> bool:
    """Makes a late commit's execution the run's current one, if Temporal says that it is running.

    After two resets in quick succession, the first one's commit may arrive last, and SQL then takes
    the wrong execution for the current one. Returns whether that was put right.
    """
    with suppress(RPCError):  # The next sweep will have the run commit again.
        if is_running(await describe(activity.client(), commit.id, commit.execution)):
            return await services.database.write(
                journal.make_current, commit.run.key, commit.execution
            )
    return False


def _is_cancelled(commit: Commit, receipt: Receipt) -> bool:
    """Whether the run is cancelled, by its receipt or by its own status.

    A child may learn of its parent's cancel from one of its own calls, before the parent has passed
    the cancel on.
    """
    if isinstance(receipt, EndedBefore):
        return receipt.result.status == "cancelled"
    return isinstance(receipt, Stored) and (receipt.cancelled or commit.status == "cancelled")


async def _call_off(services: Services, commit: Commit) -> None:
    """Cancels the children, and withdraws the calls, of the visits that the run has left."""
    temporal = activity.client()
    database = services.database
    key = commit.run.key
    if commit.abandoned:
        children = await database.read(family.unfinished, key, commit.abandoned)
        await call_off(temporal, database, children)
    # None stands for every visit, since an ending or a reset may have left any of the run's calls.
    visits = None if commit.result or commit.after_reset else commit.abandoned
    calls = await database.peek(carriers.under_way, [key], visits)
    await withdraw_calls(temporal, database, calls)


def _write(connection: Connection, commit: Commit) -> tuple[Receipt, list[Change]]:
    user = commit.run.user
    receipt, new = journal.commit(connection, commit)
    for change in new:
        if isinstance(change.event, events.Learned) and change.event.observations:
            observations.add(connection, user, load(connection, user, change.event.observations))
    recording.record(connection, new)
    return receipt, new
