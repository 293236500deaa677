"""Forgetting a user everywhere that we keep them: SQL, the index and Temporal."""

import asyncio
import re
import time
from contextlib import suppress
from email.parser import BytesHeaderParser
from email.utils import parseaddr
from pathlib import Path
from typing import TYPE_CHECKING

from batonpass.errors import SetupError
from batonpass.protocol.carrying import CARRIER
from batonpass.protocol.values import digest
from batonpass.settings import Settings
from batonpass.stack.discovery import connect
from batonpass.stack.embedded import wipe_index
from batonpass.store import erasures, spending
from batonpass.store.database import Database
from batonpass.telemetry.exporting import has_endpoint

if TYPE_CHECKING:
    from temporalio.client import Client

# Seconds after which an execution that Temporal does not list is taken to be gone.
_LISTING_LAG = 60
_TEMPORAL_SECONDS = 30
_BATCH = 50


async def forget(
    settings: Settings, database: Database, user: str, temporal: "Client | None"
) -> list[str]:
    """Erases a user, and returns a sentence about each thing that is not gone yet."""
    from temporalio.service import RPCError

    traces = await database.read(erasures.traces, user)
    await asyncio.to_thread(_erase_mail, settings.home / "mail", user, traces)
    spent = await database.read(spending.count, traces.runs)
    await database.write(spending.keep, spent)
    await database.write(erasures.erase, user)
    left = [
        f"What was sent to {place} is still there. Delete it there."
        for place in _elsewhere(settings, traces)
    ]
    if await database.read(erasures.to_purge):
        try:
            async with asyncio.timeout(_TEMPORAL_SECONDS):
                client = temporal or await connect(settings)
                if await purge_histories(client, database):
                    left.append(
                        "A call that had begun is left to finish. "
                        "A worker will then delete its history."
                    )
        except (SetupError, RPCError, TimeoutError):
            left.append(
                "Temporal did not answer. A worker will stop their runs and delete the histories."
            )
    if not await database.scrub():
        left.append(
            "Another program is reading the database, so its log may still hold them. "
            "Forget them again."
        )
    if not await wipe_index(settings.home):
        left.append("The stack has not emptied the index yet. It will when it next starts.")
    return left


def _elsewhere(settings: Settings, traces: erasures.Traces) -> list[str]:
    """The outside services that were sent something about the user."""
    mailed = traces.letters or "mail" in traces.mirrors
    mirrors = [name for name in traces.mirrors if not name.startswith("mail")]
    if traces.runs and has_endpoint():
        mirrors.append("the back end for traces")
    if mailed and (settings.smtp_url or settings.agentmail_key):
        return ["the mail server", *mirrors]
    return mirrors


def _erase_mail(folder: Path, user: str, traces: erasures.Traces) -> None:
    """Deletes a user's mail from the local folder.

    That is their runs' threads, our letters about them, the replies to those, and what they sent.
    """
    run_digests = {digest(key)[:20].encode() for key in traces.runs}
    tokens = set(traces.letters)
    for path in folder.glob("*.eml"):
        raw = path.read_bytes()
        quoted = [token.decode() for token in re.findall(rb"bp([0-9a-f]{32})", raw)]
        sender = parseaddr(str(BytesHeaderParser().parsebytes(raw)["From"]))[1].lower()
        is_from_user = sender == user.lower()
        quotes_a_letter = not tokens.isdisjoint([*quoted, *map(digest, quoted)])
        is_in_their_thread = not run_digests.isdisjoint(re.findall(rb"([0-9a-f]{20})\.", raw))
        if is_from_user or quotes_a_letter or is_in_their_thread:
            path.unlink(missing_ok=True)
            path.with_suffix(".handled").unlink(missing_ok=True)


async def purge_histories(temporal: "Client", database: Database) -> int:
    """Deletes the histories of erased users' executions, and of the workflows that those started.

    Returns how many must wait for a call that is under way.
    """
    seen: set[str] = set()
    waiting = 0
    while True:
        queued_at = await database.read(erasures.to_purge)
        batch = [execution for execution in queued_at if execution not in seen][:_BATCH]
        if not batch:
            return waiting
        seen.update(batch)
        among = ", ".join(f"'{execution}'" for execution in batch)
        children = [
            found.run_id async for found in temporal.list_workflows(f"ParentRunId IN ({among})")
        ]
        await database.write(erasures.purge_later, set(children) - seen)
        workflow_ids = {
            found.run_id: found.id async for found in temporal.list_workflows(f"RunId IN ({among})")
        }
        for execution in batch:
            if execution not in workflow_ids:
                if time.time() - queued_at[execution] > _LISTING_LAG:
                    await database.write(erasures.purged, execution)
            elif await _delete(temporal, database, workflow_ids[execution], execution):
                await database.write(erasures.purged, execution)
            else:
                waiting += 1


async def _delete(temporal: "Client", database: Database, id: str, execution: str) -> bool:
    """Ends an execution and deletes its history. Returns whether that was done.

    A carrier whose `Remote` has begun is left alone, since ending it would cut the call short.
    """
    from temporalio.api.common.v1 import WorkflowExecution
    from temporalio.api.workflowservice.v1 import DeleteWorkflowExecutionRequest
    from temporalio.client import WorkflowExecutionStatus
    from temporalio.service import RPCError, RPCStatusCode

    handle = temporal.get_workflow_handle(id, run_id=execution)
    try:
        found = await handle.describe()
        if found.status == WorkflowExecutionStatus.RUNNING:
            pending = found.raw_description
            has_begun = any(
                activity.HasField("last_started_time") for activity in pending.pending_activities
            )
            if found.workflow_type == CARRIER and has_begun:
                return False
            # Temporal's listing lags, so it may not have shown these children yet.
            unlisted = [child.run_id for child in pending.pending_children if child.run_id]
            await database.write(erasures.purge_later, unlisted)
            with suppress(RPCError):  # The execution may have just ended.
                await handle.terminate(reason="Its user was erased.")
        named = WorkflowExecution(workflow_id=id, run_id=execution)
        request = DeleteWorkflowExecutionRequest(
            namespace=temporal.namespace, workflow_execution=named
        )
        await temporal.workflow_service.delete_workflow_execution(request, retry=True)
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise
    return True
