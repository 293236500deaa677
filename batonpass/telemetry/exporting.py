"""Exporting traces to where OpenTelemetry's own settings say.

A program that has set up a tracer provider keeps it.
"""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib import import_module

from opentelemetry import trace

from batonpass.errors import SetupError
from batonpass.telemetry import spans

_FLUSH_SECONDS = 3


def _setting(name: str) -> str | None:
    for_traces = os.environ.get(f"OTEL_EXPORTER_OTLP_TRACES_{name}")
    return for_traces or os.environ.get(f"OTEL_EXPORTER_OTLP_{name}")


def has_endpoint() -> bool:
    return bool(_setting("ENDPOINT")) and os.environ.get("OTEL_TRACES_EXPORTER") != "none"


@asynccontextmanager
async def exporting_traces() -> AsyncIterator[None]:
    if has_endpoint() and not spans.is_on():
        _set_provider()
    try:
        yield
    finally:
        # Flush here, since not every exit runs `atexit`.
        if flush := getattr(trace.get_tracer_provider(), "force_flush", None):
            flushing = asyncio.ensure_future(asyncio.to_thread(flush, _FLUSH_SECONDS * 1000))
            await asyncio.wait([flushing], timeout=_FLUSH_SECONDS)


def _set_provider() -> None:
    protocol = "grpc" if _setting("PROTOCOL") == "grpc" else "http"
    try:
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor

        from batonpass.telemetry.sampling import UnlessMuted

        module = import_module(f"opentelemetry.exporter.otlp.proto.{protocol}.trace_exporter")
        exporter = module.OTLPSpanExporter()
    except ModuleNotFoundError:
        raise SetupError("Exporting traces needs batonpass's `telemetry` extra.") from None
    if "service.name" not in os.environ.get("OTEL_RESOURCE_ATTRIBUTES", ""):
        os.environ.setdefault("OTEL_SERVICE_NAME", "batonpass")
    provider = TracerProvider()
    provider.sampler = UnlessMuted(provider.sampler)
    provider.add_span_processor(BatchSpanProcessor(exporter))
    trace.set_tracer_provider(provider)
