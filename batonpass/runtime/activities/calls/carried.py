"""The invoker for a `Remote` or an ordinary workflow, and its carrier's two local activities."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any
from uuid import uuid4

from sqlalchemy import Connection
from temporalio import activity
from temporalio.client import WorkflowFailureError, WorkflowHandle
from temporalio.common import RawValue
from temporalio.service import RPCError

from batonpass.errors import InputError
from batonpass.protocol.carrying import CARRIER, CallReport, Errand
from batonpass.protocol.jobs import MAX_PAYLOAD_BYTES
from batonpass.protocol.outcomes import Failed, UnderWay, failed, waiting
from batonpass.protocol.results import Kept, Unchecked, Unusable
from batonpass.protocol.values import digest, size
from batonpass.runtime import cancelling, control
from batonpass.runtime.activities import values
from batonpass.runtime.activities.calls.arguments import positional
from batonpass.runtime.activities.calls.invokers import Invoker
from batonpass.runtime.activities.calls.keys import idempotency_key
from batonpass.runtime.activities.calls.results import (
    HandedOver,
    Raised,
    Result,
    Returned,
    Unfinished,
)
from batonpass.runtime.activities.code import CodeError, describe
from batonpass.runtime.activities.services import Services
from batonpass.runtime.payloads import parsed, raw
from batonpass.store import carriers, family, ledger
from batonpass.store.claims import Effect, LedgerEntry

# How long the activity waits for its carrier, before it leaves the waiting to the run.
_WAIT_SECONDS = 1.0
# The least and the most time between looks at a carrier, in case its signal is lost or the workflow
# that it called is stuck.
_LOOK_SECONDS = 10, 900


@dataclass
class CarriedInvoker(Invoker):
    id: str = field(default_factory=lambda: f"carrier-{uuid4().hex}")
    handle: WorkflowHandle[Any, Any] | None = None

    @property
    def _call_digest(self) -> str:
        visit = self.context.job.visit
        return digest(
            visit.id,
            self.calling.activity,
            self.arguments.written,
            visit.call.round,
            visit.call.override,
        )

    async def follow(self) -> Result | None:
        database = self.context.services.database
        if self.handle:
            with suppress(TimeoutError):
                await asyncio.wait_for(_closed(self.handle), _WAIT_SECONDS)
        id = await database.read(carriers.unread, self.context.job.run.key, self._call_digest)
        if id is None:
            return None
        row = await database.read(carriers.get, id)
        if (
            row
            and row.status in carriers.UNDER_WAY
            and await cancelling.is_carrying(activity.client(), database, id)
        ):
            if stuck := await self._stuck_callee(id):
                return Unfinished(stuck)
            least, most = _LOOK_SECONDS
            look_in = min(max(time.time() - row.at, least), most)
            return Unfinished(UnderWay(kind="under_way", carrier=id, look_in=look_in))
        ending = await database.write(carriers.read, id)
        if isinstance(ending, Failed):
            return Raised(ending)
        return Returned(ending) if ending else None

    async def _stuck_callee(self, carrier: str) -> Failed | None:
        """A failure, if the carrier has called a workflow whose task keeps failing.

        Temporal retries such a task for ever, and tells nobody.
        """
        if not (self.calling.callee and self.calling.callee.kind == "workflow"):
            return None
        found = await control.describe(activity.client(), carrier)
        if not found:
            return None
        for child in found.raw_description.pending_children:
            called = await control.describe(activity.client(), child.workflow_id)
            if called and control.is_stuck(called):
                return failed(
                    "callee_stuck",
                    f"A workflow task of {child.workflow_id} keeps failing. "
                    "Mend it or terminate it, and then retry.",
                )
        return None

    def adjust(self, effect: Effect) -> Effect:
        return replace(effect, terms=replace(effect.terms, holder=self.id, seconds=ledger.CARRIED))

    @asynccontextmanager
    async def ready(self) -> AsyncIterator[None]:
        total = size(self.arguments.written)
        if total > MAX_PAYLOAD_BYTES:
            message = (
                f"Its arguments take {total:,} bytes, and Temporal carries {MAX_PAYLOAD_BYTES:,}."
            )
            raise CodeError("too_large", message)
        yield

    def on_claim(self, connection: Connection, claim: ledger.Claim | None) -> None:
        """Writes the carrier's row, in the same transaction as the claim.

        A claim whose carrier has no row would be taken for an erased user's, and written off.
        """
        job = self.context.job
        carriers.add(connection, self.id, job.run, job.visit.id, self._call_digest, claim)

    async def call(self, ledger_entry: LedgerEntry | None) -> Result:
        job = self.context.job
        database = self.context.services.database
        info = activity.info()
        assert self.calling.callee is not None
        errand = Errand(
            callee=self.calling.callee,
            arguments=positional(job.step, self.arguments.written),
            key=idempotency_key(job, ledger_entry),
            timeout=job.step.timeout,
            run=info.workflow_id or "",
            visit=job.visit.id,
        )
        if ledger_entry is None:
            await database.write(self.on_claim, None)
        try:
            self.handle = await activity.client().start_workflow(
                CARRIER,
                raw(errand),
                id=self.id,
                task_queue=info.task_queue,
                priority=info.priority,
                static_summary=job.step.name,
            )
        except RPCError:
            # The carrier may have started all the same. Once it is withdrawn, its call either has
            # begun or never will.
            await database.write(carriers.withdraw, self.id)
            return HandedOver()
        return HandedOver(partial(_ending, self.handle))


async def _closed(handle: WorkflowHandle[Any, Any]) -> None:
    with suppress(WorkflowFailureError, RPCError):
        await handle.result()


async def _ending(handle: WorkflowHandle[Any, Any]) -> Failed | None:
    try:
        return CallReport(**await handle.result()).failure
    except (WorkflowFailureError, RPCError):
        return waiting("worker_lost", "The carrier was stopped.", 0)


async def set_out(services: Services, run: str) -> bool:
    """Whether the carrier may still make its call, since it may have waited long for a worker."""
    info = activity.info()
    database = services.database
    id = info.workflow_id or ""
    execution = info.workflow_run_id or ""
    row = await database.read(carriers.get, id)
    ancestors = []
    if row:
        lineage = await database.read(family.lineage, row.run)
        ancestors = [ancestor.id for ancestor in lineage[1:]]
    is_cancelled = await cancelling.any_is_cancelled(activity.client(), [run, *ancestors])
    return await database.write(carriers.begin, id, execution, is_cancelled=is_cancelled)


async def report(services: Services, sent: RawValue, result: RawValue) -> None:
    """Stores how the carrier's call ended, for its run to read."""
    failure = CallReport(**parsed(sent)).failure
    await services.database.write(
        carriers.end, activity.info().workflow_id or "", failure or _as_kept(result)
    )


def _as_kept(result: RawValue) -> Kept:
    """A callee's result as the ledger keeps it: unchecked, since the run validates it later."""
    try:
        value = activity.payload_converter().from_payload(result.payload)
        return Unchecked(values.write(Any, value, set()))
    except InputError as error:
        return Unusable(str(error))
    except Exception as error:
        return Unusable(f"it cannot be decoded ({describe(error)})")
