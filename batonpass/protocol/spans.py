"""The spans that outlast an activity.

The workflow gives them their ids, so that every worker agrees on them.
"""

from batonpass.protocol.values import Record


class SpanId(Record):
    trace: str  # 32 hexadecimal digits,
    span: str  # and 16.


class OpenSpan(Record):
    id: SpanId
    since: float
    parent: SpanId | None = None
    agent: str | None = None  # None for the span of the run itself.


class OpenSpans(Record):
    """Those of one stretch of work: from when a run starts or wakes, until it ends or waits for
    somebody.
    """

    run: OpenSpan
    agents: dict[str, OpenSpan] = {}  # By visit.
