"""A handler that only a test's worker has, for moving a run's clock."""

from typing import Any

from temporalio import workflow
from temporalio.worker import (
    ExecuteWorkflowInput,
    Interceptor,
    WorkflowInboundInterceptor,
    WorkflowInterceptorClassInput,
)

from batonpass.machine.engine import timers
from batonpass.runtime.workflow.pipeline import Pipeline

ADVANCE = "batonpass.testing.advance"


def _advance(seconds: float) -> float:
    """Moves as far as the next timer, so that timers fire in order. Returns the seconds left."""
    pipeline: Pipeline = workflow.instance()
    due = timers.next_timer(pipeline._run)
    passed = seconds if due is None else min(seconds, max(due - workflow.time(), 0) + 0.001)
    timers.age(pipeline._run, passed)
    pipeline._wake()
    return seconds - passed


class _ClockInterceptor(WorkflowInboundInterceptor):
    async def execute_workflow(self, input: ExecuteWorkflowInput) -> Any:
        workflow.set_update_handler(ADVANCE, _advance)
        return await super().execute_workflow(input)


class MovableClock(Interceptor):
    def workflow_interceptor_class(
        self, input: WorkflowInterceptorClassInput
    ) -> type[WorkflowInboundInterceptor]:
        return _ClockInterceptor
