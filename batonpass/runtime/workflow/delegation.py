"""The calls that only a workflow can make: another worker's activity, and a child workflow."""

from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ApplicationError, FailureError, TimeoutError, TimeoutType

from batonpass.protocol.jobs import Reply
from batonpass.protocol.outcomes import Delegated, Failed, failed
from batonpass.protocol.plan import Step
from batonpass.protocol.values import clip, printable
from batonpass.runtime.payloads import raw

# The machine counts attempts, so that they are in the checkpoint and a wait can spend none.
ONCE = RetryPolicy(maximum_attempts=1)


async def delegate(step: Step, call: Delegated, summary: str) -> Reply:
    """The effect's key is the activity's id, or ends the workflow's, so that the other side can use it."""
    callee, arguments = step.callee, list(map(raw, call.arguments))
    assert callee is not None
    timeout = timedelta(seconds=step.timeout) if step.timeout else None
    try:
        if callee.kind == "workflow":
            result = await workflow.execute_child_workflow(
                callee.name,
                args=arguments,
                id=f"{callee.name[:100]}-{call.key}",
                execution_timeout=timeout,
                static_summary=summary,
                parent_close_policy=workflow.ParentClosePolicy.REQUEST_CANCEL,
                cancellation_type=workflow.ChildWorkflowCancellationType.TRY_CANCEL,
            )
        else:
            result = await workflow.execute_activity(
                callee.name,
                args=arguments,
                task_queue=callee.place,
                activity_id=call.key,
                schedule_to_start_timeout=timeout,
                start_to_close_timeout=timeout,
                retry_policy=ONCE,
                summary=summary,
            )
    except FailureError as error:
        return Reply(failure=_sorted(step, error.cause or error))
    return Reply(result=result)


def _sorted(step: Step, error: BaseException) -> Failed:
    said = printable(clip(str(error), 1000))
    if isinstance(error, TimeoutError) and error.type == TimeoutType.SCHEDULE_TO_START and step.callee:
        return failed(
            "no_worker", f"No worker took it from the task queue {step.callee.place!r} in {step.timeout:g} s."
        )
    if isinstance(error, ApplicationError) and error.type == "NotSentError":
        return failed("service_unavailable", said, "attempt")
    if isinstance(error, ApplicationError) and error.non_retryable:
        return failed("task_refused", said)
    failure = failed("timeout" if isinstance(error, TimeoutError) else "task_failed", said, "attempt")
    failure.in_doubt = True
    return failure
