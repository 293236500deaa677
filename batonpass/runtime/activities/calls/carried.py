"""The invoker for a `Remote` or an ordinary workflow, and the two local activities of the carrier
that it starts.
"""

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

# Seconds for which the activity waits for its carrier, before it leaves the waiting to the run.
_BRIEFLY = 1.0
# The least and the most between looks, for a lost signal or a workflow that is stuck.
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
                await asyncio.wait_for(_closed(self.handle), _BRIEFLY)
        id = await database.read(carriers.unread, self.context.job.run.key, self._call_digest)
        if id is None:
            return None
        row = await database.read(carriers.get, id)
        if (
            row
            and row.status in carriers.UNDER_WAY
            and await cancelling.is_carrying(activity.client(), database, id)
        ):
            if (
                self.calling.callee
                and self.calling.callee.kind == "workflow"
                and (stuck := await _stuck_workflow(id))
            ):
                return Unfinished(stuck)
            least, most = _LOOK_SECONDS
            look_in = min(max(time.time() - row.at, least), most)
            return Unfinished(UnderWay(kind="under_way", carrier=id, look_in=look_in))
        ending = await database.write(carriers.read, id)
        if isinstance(ending, Failed):
            return Raised(ending)
        return Returned(ending) if ending else None

    def adjust(self, effect: Effect) -> Effect:
        return replace(effect, terms=replace(effect.terms, holder=self.id, seconds=ledger.CARRIED))

    @asynccontextmanager
    async def ready(self) -> AsyncIterator[None]:
        if (total := size(self.arguments.written)) > MAX_PAYLOAD_BYTES:
            message = (
                f"Its arguments take {total:,} bytes, and Temporal carries {MAX_PAYLOAD_BYTES:,}."
            )
            raise CodeError("too_large", message)
        yield

    def on_claim(self, connection: Connection, claim: ledger.Claim | None) -> None:
        """A claim whose carrier has no row would be taken for that of an erased user, and written
        off.
        """
        job = self.context.job
        carriers.add(connection, self.id, job.run, job.visit.id, self._call_digest, claim)

    async def call(self, finding: LedgerEntry | None) -> Result:
        job, database, info = self.context.job, self.context.services.database, activity.info()
        assert self.calling.callee is not None
        errand = Errand(
            callee=self.calling.callee,
            arguments=positional(job.step, self.arguments.written),
            key=idempotency_key(job, finding),
            timeout=job.step.timeout,
            run=info.workflow_id or "",
            visit=job.visit.id,
        )
        if finding is None:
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
        except RPCError:  # It may have started all the same, and then either has begun or will not.
            await database.write(carriers.withdraw, self.id)
            return HandedOver()
        return HandedOver(partial(_ending, self.handle))


async def _stuck_workflow(carrier: str) -> Failed | None:
    """Temporal retries a workflow task that raises for ever, and tells nobody."""
    found = await control.describe(activity.client(), carrier)
    for child in found.raw_description.pending_children if found else []:
        called = await control.describe(activity.client(), child.workflow_id)
        if called and control.is_stuck(called):
            message = f"A workflow task of {child.workflow_id} keeps failing. Mend it or terminate it, and then retry."
            return failed("callee_stuck", message)
    return None


async def _closed(handle: WorkflowHandle[Any, Any]) -> None:
    with suppress(WorkflowFailureError, RPCError):
        await handle.result()


async def _ending(handle: WorkflowHandle[Any, Any]) -> Failed | None:
    try:
        return CallReport(**await handle.result()).failure
    except (WorkflowFailureError, RPCError):
        return waiting("worker_lost", "The carrier was stopped.", 0)


async def set_out(services: Services, run: str) -> bool:
    """Whether the carrier may make its call. It may have waited long for a worker."""
    info, database = activity.info(), services.database
    id, execution = info.workflow_id or "", info.workflow_run_id or ""
    row = await database.read(carriers.get, id)
    ancestors = (
        [above.id for above in (await database.read(family.lineage, row.run))[1:]] if row else []
    )
    is_cancelled = await cancelling.any_is_cancelled(activity.client(), [run, *ancestors])
    return await database.write(carriers.begin, id, execution, is_cancelled=is_cancelled)


async def report(services: Services, sent: RawValue, result: RawValue) -> None:
    failure = CallReport(**parsed(sent)).failure
    await services.database.write(
        carriers.end, activity.info().workflow_id or "", failure or _keep(result)
    )


def _keep(result: RawValue) -> Kept:
    """The run validates it when it reads it."""
    try:
        return Unchecked(
            values.write(Any, activity.payload_converter().from_payload(result.payload), set())
        )
    except InputError as error:
        return Unusable(str(error))
    except Exception as error:
        return Unusable(f"it cannot be decoded ({describe(error)})")
