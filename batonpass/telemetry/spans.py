"""Making spans, named by OpenTelemetry's GenAI conventions.

An activity's spans have parents that are not exported yet. A parent is made only when it ends,
perhaps by another worker, with the ids and the start time that the workflow gave it.
"""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from copy import copy
from dataclasses import dataclass
from typing import Any

from cachetools import FIFOCache
from opentelemetry import context, trace
from opentelemetry.context import Context

from batonpass.protocol.jobs import RunRef
from batonpass.protocol.spans import OpenSpan, SpanId

Attributes = dict[str, Any]

# Every span names its user and conversation, since back ends total only the spans that do.
_COMMON: ContextVar[Attributes | None] = ContextVar("batonpass_span_attributes", default=None)
_EXPORTED: FIFOCache[str, None] = FIFOCache(1000)
MUTED = context.create_key("batonpass-muted")


def is_on() -> bool:
    return not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)


def _tracer() -> Any:
    return trace.get_tracer("batonpass")


def _uses_workflow_ids() -> bool:
    """Whether spans can use the ids that the workflow chose.

    They cannot under a span of Temporal's own interceptor, or if the provider takes no ids.
    """
    if not hasattr(_tracer(), "id_generator"):
        return False
    return not trace.get_current_span().get_span_context().is_valid


def _run_attributes(run: RunRef, agent: str | None) -> Attributes:
    conversation = run.conversation or run.key
    attributes = {
        "gen_ai.conversation.id": conversation,
        "session.id": conversation,
        "user.id": run.user,
        "gen_ai.workflow.name": run.pipeline,
        "batonpass.run.key": run.key,
    }
    if agent:
        attributes["gen_ai.agent.name"] = agent
    return attributes


@contextmanager
def within(run: RunRef, parent: SpanId | None, agent: str | None) -> Iterator[None]:
    """Puts the spans of an activity under `parent`, and gives them the run's attributes.

    A run from before format 3 has no spans of its own, so each of its activities gets one.
    """
    if not is_on():
        yield
        return
    common = _COMMON.set(_run_attributes(run, agent))
    try:
        if parent and _uses_workflow_ids():
            with _attached(_under(parent)):
                yield
        else:
            with span("invoke_workflow", run.pipeline, {}):
                yield
    finally:
        _COMMON.reset(common)


@contextmanager
def _attached(parent: Context) -> Iterator[None]:
    token = context.attach(parent)
    try:
        yield
    finally:
        context.detach(token)


def _under(parent: SpanId) -> Context:
    """A context whose current span is `parent`, which has not been exported yet.

    Sampling follows from the trace's id, so every worker decides as the root span will.
    """
    trace_id = int(parent.trace, 16)
    sampling = _tracer().sampler.should_sample(Context(), trace_id, "invoke_workflow")
    is_sampled = sampling.decision.is_sampled()
    flags = trace.TraceFlags(trace.TraceFlags.SAMPLED if is_sampled else trace.TraceFlags.DEFAULT)
    ids = trace.SpanContext(trace_id, int(parent.span, 16), is_remote=True, trace_flags=flags)
    return trace.set_span_in_context(trace.NonRecordingSpan(ids), Context())


@contextmanager
def span(operation: str, subject: str, attributes: Attributes) -> Iterator[trace.Span]:
    """Opens a span. Of an error it records only the cause, since the message may quote content."""
    if not is_on():
        yield trace.INVALID_SPAN
        return
    with _tracer().start_as_current_span(
        f"{operation} {subject}",
        kind=trace.SpanKind.CLIENT if operation == "chat" else trace.SpanKind.INTERNAL,
        attributes={"gen_ai.operation.name": operation} | (_COMMON.get() or {}) | attributes,
        record_exception=False,
        set_status_on_exception=False,
    ) as opened:
        try:
            yield opened
        except Exception as error:
            fail(opened, getattr(error, "cause", type(error).__name__))
            raise
        except asyncio.CancelledError:
            opened.set_attribute("batonpass.stopped", True)
            raise


@contextmanager
def muted() -> Iterator[None]:
    """Drops the spans that an SDK makes of its own accord, as Anthropic's and MCP's do.

    Back ends would count their tokens twice, and they quote errors unmasked. Our sampler drops them
    by `MUTED`. For a program with its own provider, the unsampled parent stops them under
    OpenTelemetry's default sampler.
    """
    current = trace.get_current_span().get_span_context()
    unsampled = trace.NonRecordingSpan(trace.SpanContext(current.trace_id, current.span_id, False))
    with _attached(trace.set_span_in_context(unsampled, context.set_value(MUTED, True))):
        yield


def fail(opened: trace.Span, cause: str) -> None:
    opened.set_attribute("error.type", cause)
    opened.set_status(trace.StatusCode.ERROR)


@dataclass(frozen=True)
class _GivenIds:
    id: SpanId

    def generate_trace_id(self) -> int:
        return int(self.id.trace, 16)

    def generate_span_id(self) -> int:
        return int(self.id.span, 16)

    def is_trace_id_random(self) -> bool:
        return True


def export(run: RunRef, ended: OpenSpan, attributes: Attributes, cause: str | None = None) -> None:
    """Exports the span of a run or an agent that has ended.

    A commit may be made twice. This worker exports the span once, and if another repeats it, the
    span at least has the same ids.
    """
    if not (is_on() and _uses_workflow_ids()) or ended.id.span in _EXPORTED:
        return
    _EXPORTED[ended.id.span] = None
    tracer = copy(_tracer())
    tracer.id_generator = _GivenIds(ended.id)
    operation = "invoke_agent" if ended.agent else "invoke_workflow"
    common = {"gen_ai.operation.name": operation} | _run_attributes(run, ended.agent)
    made = tracer.start_span(
        f"{operation} {ended.agent or run.pipeline}",
        _under(ended.parent) if ended.parent else Context(),
        attributes=common | attributes,
        start_time=int(ended.since * 1e9),
    )
    if cause:
        fail(made, cause)
    made.end()
