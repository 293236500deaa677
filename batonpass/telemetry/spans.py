"""Making spans, as OpenTelemetry's GenAI conventions name them.

An activity's spans go under ones that have not been exported yet. Those are made when they end,
perhaps by another worker, with the ids and the start that the workflow gave them.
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

# Back ends add up by user and conversation only the spans that name them, so all do.
_COMMON: ContextVar[Attributes | None] = ContextVar("batonpass_span_attributes", default=None)
_EXPORTED: FIFOCache[str, None] = FIFOCache(1000)
MUTED = context.create_key("batonpass-muted")


def is_on() -> bool:
    return not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)


def _tracer() -> Any:
    return trace.get_tracer("batonpass")


def _follows_the_workflow() -> bool:
    """Not under a span of Temporal's own interceptor, nor with a provider that cannot be given ids."""
    return (
        hasattr(_tracer(), "id_generator")
        and not trace.get_current_span().get_span_context().is_valid
    )


def _about(run: RunRef, agent: str | None) -> Attributes:
    conversation = run.conversation or run.key
    about = {
        "gen_ai.conversation.id": conversation,
        "session.id": conversation,
        "user.id": run.user,
    }
    about |= {"gen_ai.workflow.name": run.pipeline, "batonpass.run.key": run.key}
    return about | {"gen_ai.agent.name": agent} if agent else about


@contextmanager
def within(run: RunRef, parent: SpanId | None, agent: str | None) -> Iterator[None]:
    """For the length of an activity.

    A run from before format 3 has no spans of its own, so its activities get some.
    """
    if not is_on():
        yield
        return
    common = _COMMON.set(_about(run, agent))
    try:
        if parent and _follows_the_workflow():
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
    """Whether the trace is sampled follows from its id, so that all workers decide as its root
    will.
    """
    trace_id = int(parent.trace, 16)
    is_sampled = (
        _tracer()
        .sampler.should_sample(Context(), trace_id, "invoke_workflow")
        .decision.is_sampled()
    )
    flags = trace.TraceFlags(trace.TraceFlags.SAMPLED if is_sampled else trace.TraceFlags.DEFAULT)
    unexported = trace.NonRecordingSpan(
        trace.SpanContext(trace_id, int(parent.span, 16), True, flags)
    )
    return trace.set_span_in_context(unexported, Context())


@contextmanager
def span(operation: str, subject: str, attributes: Attributes) -> Iterator[trace.Span]:
    """An error's words may quote content, so only its cause is recorded."""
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
    """Around a call to an SDK that makes spans of its own, as Anthropic's and MCP's do.

    Back ends would count their tokens twice, and they quote errors unmasked. A parent that is not
    sampled stops them under OpenTelemetry's default sampler too, for a program that has its own
    provider.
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
    """A commit may be made twice.

    If another worker repeats it, the span at least has the same ids.
    """
    if not (is_on() and _follows_the_workflow()) or ended.id.span in _EXPORTED:
        return
    _EXPORTED[ended.id.span] = None
    tracer = copy(_tracer())
    tracer.id_generator = _GivenIds(ended.id)
    operation = "invoke_agent" if ended.agent else "invoke_workflow"
    made = tracer.start_span(
        f"{operation} {ended.agent or run.pipeline}",
        _under(ended.parent) if ended.parent else Context(),
        attributes={"gen_ai.operation.name": operation} | _about(run, ended.agent) | attributes,
        start_time=int(ended.since * 1e9),
    )
    if cause:
        fail(made, cause)
    made.end()
