"""What an execution's history says that its workflow cannot know, or did not live to act on."""

import json
from dataclasses import dataclass, field

from temporalio.api.common.v1 import Payloads
from temporalio.api.enums.v1 import EventType, WorkflowTaskFailedCause
from temporalio.api.history.v1 import HistoryEvent
from temporalio.client import Client
from temporalio.service import RPCError, RPCStatusCode

from batonpass.protocol.commits import Stored, read_receipt
from batonpass.protocol.jobs import COMMIT

_FINISHED = (
    EventType.EVENT_TYPE_WORKFLOW_EXECUTION_COMPLETED,
    EventType.EVENT_TYPE_WORKFLOW_EXECUTION_CANCELED,
)
_RESET = WorkflowTaskFailedCause.WORKFLOW_TASK_FAILED_CAUSE_RESET_WORKFLOW


@dataclass(frozen=True)
class Signal:
    name: str
    payloads: Payloads
    event: int  # The id of the signal's event in the history.
    at: float  # 0 if a reset has sent the signal again, since it then counts as in time.


@dataclass
class ExecutionHistory:
    """A summary of one execution's history. It is empty if Temporal has dropped the history."""

    input: Payloads = field(default_factory=Payloads)
    signals: list[Signal] = field(default_factory=list)
    cancelled_at: float | None = None
    reset_at: int = 0  # The event at which the execution was last reset.
    finished: bool = False
    following: str | None = None  # The next execution, if this one continued as new.
    last_receipt: Payloads | None = None  # The result of the last commit.
    _is_reapplying: bool = False  # The events that come next are signals that a reset sent again.

    def add(self, event: HistoryEvent) -> None:
        at = event.event_time.ToMicroseconds() / 1e6
        match event.event_type:
            case EventType.EVENT_TYPE_WORKFLOW_EXECUTION_STARTED:
                self.input = event.workflow_execution_started_event_attributes.input
            case EventType.EVENT_TYPE_WORKFLOW_EXECUTION_SIGNALED:
                sent = event.workflow_execution_signaled_event_attributes
                arrived = 0 if self._is_reapplying else at
                self.signals.append(Signal(sent.signal_name, sent.input, event.event_id, arrived))
            case EventType.EVENT_TYPE_WORKFLOW_EXECUTION_CANCEL_REQUESTED:
                self.cancelled_at = at
            case EventType.EVENT_TYPE_WORKFLOW_TASK_FAILED if (
                event.workflow_task_failed_event_attributes.cause == _RESET
            ):
                self.reset_at = event.event_id
                self._is_reapplying = True
            case EventType.EVENT_TYPE_WORKFLOW_TASK_SCHEDULED:
                self._is_reapplying = False
            case EventType.EVENT_TYPE_MARKER_RECORDED:
                details = event.marker_recorded_event_attributes.details
                if "result" in details:  # The marker of a local activity that succeeded.
                    activity = json.loads(details["data"].payloads[0].data)
                    if activity.get("activity_type") == COMMIT:
                        self.last_receipt = details["result"]
            case EventType.EVENT_TYPE_WORKFLOW_EXECUTION_CONTINUED_AS_NEW:
                continued = event.workflow_execution_continued_as_new_event_attributes
                self.following = continued.new_execution_run_id
        self.finished = event.event_type in _FINISHED

    async def events_stored(self, temporal: Client) -> int:
        """How many of the run's events the store last said that it had."""
        if self.last_receipt is None:
            return 0
        [recorded] = await temporal.data_converter.decode(self.last_receipt.payloads)
        receipt = read_receipt(recorded)
        return receipt.events if isinstance(receipt, Stored) else 0


async def read(temporal: Client, id: str, execution: str) -> ExecutionHistory:
    history = ExecutionHistory()
    handle = temporal.get_workflow_handle(id, run_id=execution)
    try:
        async for event in handle.fetch_history_events():
            history.add(event)
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise
    return history
