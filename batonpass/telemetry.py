"""What a worker counts and traces as it works. Neither holds prompts or outputs."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from opentelemetry import trace
from prometheus_client import CollectorRegistry, Counter, Histogram

from batonpass.errors import SetupError
from batonpass.protocol.values import digest

WORK = CollectorRegistry()
_WHERE = ["pipeline", "state"]
STATE_SECONDS = Histogram(
    "batonpass_state_seconds",
    "Time that a state spent on models and activities.",
    _WHERE,
    registry=WORK,
    buckets=(0.1, 0.5, 1, 2, 5, 10, 30, 60, 180, 600),
)
TOKENS = Counter("batonpass_tokens", "Tokens used.", [*_WHERE, "direction"], registry=WORK)
COST = Counter("batonpass_cost_dollars", "What models cost.", _WHERE, registry=WORK)

_tracer = trace.get_tracer("batonpass")


def export_traces() -> None:
    """If OpenTelemetry's own settings name an endpoint, and the program has not set a provider up itself."""
    wanted = os.environ.get("OTEL_EXPORTER_OTLP_ENDPOINT") or os.environ.get("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
    if not wanted or not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
        return
    try:
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor
    except ModuleNotFoundError:
        raise SetupError("Exporting traces needs batonpass's `telemetry` extra.") from None
    os.environ.setdefault("OTEL_SERVICE_NAME", "batonpass")
    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    trace.set_tracer_provider(provider)


@contextmanager
def span(operation: str, subject: str, attributes: dict[str, Any], *, run: str | None = None) -> Iterator[trace.Span]:
    """Named as the GenAI conventions say. A run's trace id comes from its key, so every worker agrees on it."""
    if isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):  # Nothing would be recorded.
        yield trace.INVALID_SPAN
        return
    context = None
    if run and not trace.get_current_span().is_recording():
        ids = int(digest(run), 16), int(digest(run)[:16], 16)
        context = trace.set_span_in_context(trace.NonRecordingSpan(trace.SpanContext(*ids, True, trace.TraceFlags(1))))
    kind = trace.SpanKind.CLIENT if operation == "chat" else trace.SpanKind.INTERNAL
    attributes = {"gen_ai.operation.name": operation} | attributes
    with _tracer.start_as_current_span(
        f"{operation} {subject}", context, kind, attributes, record_exception=False, set_status_on_exception=False
    ) as opened:
        try:
            yield opened
        except Exception as error:
            fail(opened, getattr(error, "cause", type(error).__name__))
            raise


def fail(opened: trace.Span, cause: str) -> None:
    opened.set_attribute("error.type", cause)
    opened.set_status(trace.StatusCode.ERROR)
