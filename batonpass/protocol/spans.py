"""The spans that outlast an activity.

The workflow gives them their ids, so that every worker agrees on them.
"""

from batonpass.protocol.values import Record


class SpanId(Record):
    """An OpenTelemetry span's identity."""

    trace: str  # 32 hexadecimal digits.
    span: str  # 16 hexadecimal digits.


class OpenSpan(Record):
    """A span that has begun: a run's, or an agent's."""

    id: SpanId
    since: float
    parent: SpanId | None = None
    agent: str | None = None  # None for the span of the run itself.


class OpenSpans(Record):
    """The spans of one stretch of work.

    That lasts from when a run starts or wakes, until it ends or waits for somebody.
    """

    run: OpenSpan
    agents: dict[str, OpenSpan] = {}  # By visit.
