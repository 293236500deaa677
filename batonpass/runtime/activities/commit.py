"""Writing a run's changes to SQL: in a local activity, or ahead of the job that they are enclosed
in.
"""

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
    """A repeat adds nothing."""
    receipt, new = await services.database.write(_write, commit)
    if receipt == journal.LATE and await _was_overtaken(services, commit):
        receipt, new = await services.database.write(_write, commit)
    if (
        (commit.abandoned or commit.result or commit.after_reset)
        and isinstance(receipt, Stored)
        and receipt.events
    ):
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
        services.servers.note_rest(commit.run.key)
    if not isinstance(receipt, Erased):
        _export_spans(commit)
    announce(services, commit.run, commit.id, new)
    return receipt


async def commit_enclosed(services: Services, enclosed: Json) -> int:
    """Returns how many events the store then has.

    With 0 it is the workflow's to commit, and the job must not begin.
    """
    try:
        if digest := enclosed.get("plan"):
            enclosed["plan"] = await services.plan(digest)
        receipt = await commit(services, Commit.model_validate(enclosed))
    except Exception:  # The workflow's own try waits for it to pass, or reports it.
        return 0
    return receipt.events if isinstance(receipt, Stored) and not receipt.cancelled else 0


def announce(services: Services, run: RunRef, id: str | None, new: list[Change]) -> None:
    """Logs and counts the changes that have just been stored."""
    for change in new:
        if isinstance(event := change.event, events.Committed) and _worked_itself(
            services, run, change
        ):
            metrics.STATE_SECONDS.labels(run.pipeline, change.state).observe(event.usage.seconds)
        if event.kind != "entered":
            said = {name: value for name, value in vars(event).items() if name in _LOGGED and value}
            log.info(event.kind.replace("_", " "), run=id, state=change.state, **said)


def _worked_itself(services: Services, run: RunRef, change: Change) -> bool:
    plan = services.plans.get(run.pipeline)
    step = plan.steps.get(change.state or "") if plan else None
    return step is None or step.has_own_usage


def _export_spans(commit: Commit) -> None:
    cause = commit.cause or ("failed" if commit.status == "failed" else None)
    for ended in commit.spans:
        if ended.agent:
            spans.export(commit.run, ended, {}, cause if ended.agent in commit.states else None)
        else:
            spans.export(
                commit.run,
                ended,
                {"batonpass.run.id": commit.id, "batonpass.status": commit.status},
                cause,
            )


async def _was_overtaken(services: Services, commit: Commit) -> bool:
    """After two resets in quick succession, the first one's commit may arrive last.

    Temporal knows which is running.
    """
    with suppress(RPCError):  # The next sweep will have it commit again.
        if is_running(await describe(activity.client(), commit.id, commit.execution)):
            return await services.database.write(
                journal.make_current, commit.run.key, commit.execution
            )
    return False


def _is_cancelled(commit: Commit, receipt: Receipt) -> bool:
    """A child may learn of its parent's cancel from one of its own calls, before the parent has
    passed it on.
    """
    if isinstance(receipt, EndedBefore):
        return receipt.result.status == "cancelled"
    return isinstance(receipt, Stored) and (receipt.cancelled or commit.status == "cancelled")


async def _call_off(services: Services, commit: Commit) -> None:
    """The children and the calls of the visits that the run has left.

    A reset may have left any of its calls.
    """
    temporal, database, key = activity.client(), services.database, commit.run.key
    if commit.abandoned:
        await call_off(
            temporal, database, await database.read(family.unfinished, key, commit.abandoned)
        )
    visits = None if commit.result or commit.after_reset else commit.abandoned
    await withdraw_calls(temporal, database, await database.peek(carriers.under_way, [key], visits))


def _write(connection: Connection, commit: Commit) -> tuple[Receipt, list[Change]]:
    user = commit.run.user
    receipt, new = journal.commit(connection, commit)
    for change in new:
        if isinstance(change.event, events.Learned) and change.event.observations:
            observations.add(connection, user, load(connection, user, change.event.observations))
    recording.record(connection, new)
    return receipt, new
