"""The calls that only a workflow can make: another worker's activity, and a child workflow."""

from base64 import b64decode
from datetime import timedelta
from typing import Any

from temporalio import workflow
from temporalio.common import RawValue, RetryPolicy
from temporalio.exceptions import ApplicationError, FailureError, TimeoutError, TimeoutType

from batonpass.machine import codec
from batonpass.protocol.carrying import Errand
from batonpass.protocol.jobs import CallEnding
from batonpass.protocol.outcomes import Delegated, Failed, failed, waiting
from batonpass.protocol.plan import Step
from batonpass.protocol.values import Json, clip, printable
from batonpass.runtime.payloads import raw

# The machine counts attempts, so that they are in the checkpoint and a wait can spend none.
ONCE = RetryPolicy(maximum_attempts=1)
_USUAL_PAUSE = timedelta(seconds=10)


async def start_call(errand: Errand, summary: str, result_type: type | None = None) -> Any:
    """Makes the call, and returns its result.

    The effect's key is the activity's id, or ends the workflow's, so that the callee can use it.
    """
    callee = errand.callee
    arguments = list(map(_argument, errand.arguments))
    timeout = timedelta(seconds=errand.timeout) if errand.timeout else None
    if callee.kind == "workflow":
        return await workflow.execute_child_workflow(
            callee.name,
            args=arguments,
            id=f"{callee.name[:100]}-{errand.key}",
            result_type=result_type,
            execution_timeout=timeout,
            static_summary=summary,
            parent_close_policy=workflow.ParentClosePolicy.REQUEST_CANCEL,
            cancellation_type=workflow.ChildWorkflowCancellationType.TRY_CANCEL,
        )
    return await workflow.execute_activity(
        callee.name,
        args=arguments,
        task_queue=callee.place,
        activity_id=errand.key,
        result_type=result_type,
        schedule_to_start_timeout=timeout,
        start_to_close_timeout=timeout,
        retry_policy=ONCE,
        summary=summary,
    )


def _argument(value: Json) -> RawValue | bytes:
    return b64decode(*value.values()) if codec.is_binary(value) else raw(value)


async def delegate(step: Step, call: Delegated, summary: str) -> CallEnding:
    """Makes a call from the run itself, for a worker of release 0.2.0, which has no carriers."""
    assert step.callee is not None
    errand = Errand(
        callee=step.callee,
        arguments=call.arguments,
        key=call.key,
        timeout=step.timeout,
        run="",
        visit="",
    )
    try:
        return CallEnding(result=await start_call(errand, summary))
    except FailureError as error:
        return CallEnding(failure=failure_of(errand, error))


def failure_of(errand: Errand, wrapper: FailureError) -> Failed:
    error = wrapper.cause or wrapper
    message = printable(clip(str(error), 1000))
    if isinstance(error, TimeoutError) and error.type == TimeoutType.SCHEDULE_TO_START:
        queue = errand.callee.place
        return failed(
            "no_worker", f"No worker took it from the task queue {queue!r} in {errand.timeout:g} s."
        )
    if isinstance(error, ApplicationError) and error.type == "RateLimitedError":
        pause = error.next_retry_delay or _USUAL_PAUSE
        return waiting("rate_limited", message, pause.total_seconds())
    if isinstance(error, ApplicationError) and error.type == "NotSentError":
        return failed("service_unavailable", message, "attempt")
    if isinstance(error, ApplicationError) and error.non_retryable:
        return failed("task_refused", message)
    cause = "timeout" if isinstance(error, TimeoutError) else "task_failed"
    failure = failed(cause, message, "attempt")
    failure.in_doubt = True
    return failure
