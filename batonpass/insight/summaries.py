"""A summary of one run, for comparing it with another."""

from dataclasses import dataclass

from sqlalchemy import Connection

from batonpass.protocol.outcomes import NO_USAGE, Usage
from batonpass.protocol.values import Json
from batonpass.store import blobs, checkpoints, records
from batonpass.store.records import RunInfo


@dataclass(frozen=True)
class RunSummary:
    id: str
    pipeline: str
    status: str
    input: Json
    path: list[str]
    reviews: int
    usage: Usage
    states: dict[str, Usage]
    # Each state's latest, or the one that waits for review. A rerun has those it began with.
    outputs: dict[str, Json]


def summary_of(connection: Connection, run: RunInfo) -> RunSummary:
    records.require_unpruned(connection, run)
    checkpoint = checkpoints.latest(connection, run.key)
    entered = records.list_events(connection, run, kind="entered")
    reviews = records.list_reviews(connection, run=run.key)
    kept = checkpoint.outputs if checkpoint else {}
    outputs = {
        state: blobs.load(connection, run.user, output.value) for state, output in kept.items()
    }
    for review in reviews:
        if review.open and review.kind == "output":
            outputs[review.state] = review.output
    return RunSummary(
        id=run.id,
        pipeline=run.pipeline,
        status=run.status,
        input=records.input_of(connection, run),
        path=[event.state for event in entered if event.state and not event.typed.nested],
        reviews=len(reviews),
        usage=checkpoint.total_usage if checkpoint else NO_USAGE,
        states=checkpoint.usage if checkpoint else {},
        outputs=outputs,
    )
