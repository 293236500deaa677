"""The workflow that makes one call to a `Remote` or an ordinary workflow, under a ledger claim.

It is apart from its run, so that no reset, cancel, termination or continue-as-new of the run
repeats the call or cuts it short, and so that the call's arguments and result stay out of the run's
history.
"""

from contextlib import suppress
from typing import Any

from temporalio import workflow
from temporalio.common import RawValue
from temporalio.exceptions import FailureError

from batonpass.protocol import jobs
from batonpass.protocol.carrying import CARRIER, NOT_MADE, REPORT, SET_OUT, CallReport, Errand
from batonpass.runtime.payloads import raw
from batonpass.runtime.workflow.delegation import failure_of, start_call
from batonpass.runtime.workflow.local import UNTIL_STORED


@workflow.defn(name=CARRIER)
class Carrier:
    @workflow.run
    async def run(self, sent: dict[str, Any]) -> dict[str, Any]:
        errand = Errand.model_validate(sent)
        report = CallReport(failure=NOT_MADE)
        is_wanted = await workflow.execute_local_activity(
            SET_OUT, errand.run, summary="is it still wanted?", **UNTIL_STORED
        )
        if is_wanted:
            report, result = await _call(errand)
            ending = [raw(report), result or raw(None)]
            await workflow.execute_local_activity(
                REPORT, args=ending, summary="record its end", **UNTIL_STORED
            )
        with suppress(FailureError):  # The run has ended, or will look when it is revived.
            run = workflow.get_external_workflow_handle(errand.run)
            await run.signal(jobs.CHILD_CHANGED, args=[errand.visit, workflow.info().workflow_id])
        return report.data()


async def _call(errand: Errand) -> tuple[CallReport, RawValue | None]:
    """Makes the call. Its result is not decoded here, since it may be anything."""
    try:
        return CallReport(), await start_call(errand, errand.visit, RawValue)
    except FailureError as error:
        return CallReport(failure=failure_of(errand, error)), None
