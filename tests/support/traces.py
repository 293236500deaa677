"""Spans as they arrive over OTLP, and as a tree."""

from dataclasses import dataclass

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.support.stand_in import StandIn, route


@dataclass
class Span:
    trace: str
    id: str
    parent: str
    name: str
    start: float
    end: float
    attributes: dict


def _value(value):
    if value.HasField("array_value"):
        return [_value(item) for item in value.array_value.values]
    return getattr(value, value.WhichOneof("value"))


class Collector(StandIn):
    @route("POST", "/v1/traces")
    def traces(self, _):
        return b""

    @property
    def spans(self):
        requests = [ExportTraceServiceRequest.FromString(call.content) for call in self.calls]
        scopes = [scope for request in requests for each in request.resource_spans for scope in each.scope_spans]
        return [
            Span(
                *(id.hex() for id in (span.trace_id, span.span_id, span.parent_span_id)),
                *(span.name, span.start_time_unix_nano / 1e9, span.end_time_unix_nano / 1e9),
                {attribute.key: _value(attribute.value) for attribute in span.attributes},
            )
            for scope in scopes
            for span in scope.spans
        ]


def in_order(spans, trace=None, parent="", depth=0):
    """Each span that has a root, with its depth."""
    for span in sorted(spans, key=lambda span: span.start):
        if span.parent == parent and trace in (None, span.trace):
            yield depth, span
            yield from in_order(spans, span.trace, span.id, depth + 1)


def tree(spans):
    """It fails if any span's parent is missing, or if one came twice."""
    lines = []
    for depth, span in in_order(spans):
        remark = span.attributes.get("error.type") or span.attributes.get("batonpass.status")
        lines.append("  " * depth + (f"{span.name} ({remark})" if remark else span.name))
    assert len(lines) == len(spans) == len({span.id for span in spans})
    return lines
