"""The local activity that tells a workflow when its signals and its cancel arrived."""

from temporalio import activity
from temporalio.service import RPCError

from batonpass.protocol.jobs import ArrivalTimes, Execution
from batonpass.runtime import histories
from batonpass.runtime.activities.services import Services


async def time_arrivals(_services: Services, execution: Execution) -> ArrivalTimes:
    try:
        history = await histories.read(activity.client(), execution.id, execution.execution)
    except RPCError:
        return ArrivalTimes()
    return ArrivalTimes(
        signals=[signal.at for signal in history.signals], cancel=history.cancelled_at
    )
