"""The metrics of this worker's own work."""

from prometheus_client import CollectorRegistry, Counter, Histogram

from batonpass.protocol.outcomes import Usage

WORK = CollectorRegistry()
_LABELS = ["pipeline", "state"]
STATE_SECONDS = Histogram(
    "batonpass_state_seconds",
    "Time that a state spent on models and activities.",
    _LABELS,
    registry=WORK,
    buckets=(0.1, 0.5, 1, 2, 5, 10, 30, 60, 180, 600),
)
TOKENS = Counter("batonpass_tokens", "Tokens used.", [*_LABELS, "direction"], registry=WORK)
COST = Counter("batonpass_cost_dollars", "What models cost.", _LABELS, registry=WORK)


def count(pipeline: str, state: str, usage: Usage) -> None:
    if usage.requests:
        TOKENS.labels(pipeline, state, "input").inc(usage.input_tokens)
        TOKENS.labels(pipeline, state, "output").inc(usage.output_tokens)
        COST.labels(pipeline, state).inc(usage.cost)
