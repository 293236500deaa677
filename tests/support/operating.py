"""What an operator does to runs: stopping and starting workers, and resets."""

from uuid import uuid4

from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.enums.v1 import ResetReapplyExcludeType as Excluded
from temporalio.api.workflowservice.v1 import ResetWorkflowExecutionRequest

from batonpass import Client, Settings
from batonpass.testing import harness


class Deployment:
    """One home and task queue, which outlast their workers."""

    def __init__(self, temporal, home):
        self.temporal = temporal
        self.settings = {"home": home, "task_queue": f"test-{uuid4().hex}"}

    def worker(self, *arguments):
        return harness(*arguments, temporal=self.temporal, settings=self.settings)

    def client(self):
        return Client.connect(Settings(**self.settings), temporal=self.temporal)


async def workflow_tasks(test, run, execution=None):
    history = await test.temporal.get_workflow_handle(run, run_id=execution).fetch_history()
    return [event.event_id for event in history.events if event.HasField("workflow_task_completed_event_attributes")]


async def reset(test, run, nth_task, execution=None, *, send_again=False):
    """Returns the new execution's handle. `send_again` is about the signals and updates since that task."""
    excluded = [Excluded.RESET_REAPPLY_EXCLUDE_TYPE_SIGNAL, Excluded.RESET_REAPPLY_EXCLUDE_TYPE_UPDATE]
    execution = execution or (await test.temporal.get_workflow_handle(run).describe()).run_id
    request = ResetWorkflowExecutionRequest(
        namespace="default",
        workflow_execution=WorkflowExecution(workflow_id=run, run_id=execution),
        workflow_task_finish_event_id=(await workflow_tasks(test, run, execution))[nth_task],
        request_id=uuid4().hex,
        reset_reapply_exclude_types=[] if send_again else excluded,
    )
    new = await test.temporal.workflow_service.reset_workflow_execution(request, retry=True)
    return test.temporal.get_workflow_handle(run, run_id=new.run_id)
