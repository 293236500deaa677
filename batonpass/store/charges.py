"""What each visit of a run used, worked out from its events."""

from collections.abc import Iterator, Sequence
from functools import cache, partial
from itertools import groupby
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, select

from batonpass.protocol.outcomes import NO_USAGE, Usage
from batonpass.protocol.plan import Plan
from batonpass.store import checkpoints, records
from batonpass.store.tables import events, runs

UNKNOWN = "(not recorded)"


class Charge(NamedTuple):
    """What one visit used."""

    state: str
    at: float
    usage: Usage
    model: str | None
    reviewed: bool

    @property
    def model_name(self) -> str | None:
        """None if it asked no model."""
        return self.model or (UNKNOWN if self.usage.requests or self.usage.input_tokens else None)


def of_runs(connection: Connection, *within: ColumnElement[bool]) -> Iterator[tuple[Any, Charge]]:
    details = [events.c.details[name].label(name) for name in ("visit", "usage", "model")]
    about = [
        *runs.c["key", "pipeline", "user_id", "plan", "updated_at"],
        runs.c.result["usage", "states"].label("totals"),
    ]
    query = select(*about, *events.c["kind", "state", "at"], *details).join(
        events, events.c.run == runs.c.key
    )
    query = query.where(*within, events.c.kind.in_(("started", "committed", "review_opened")))
    plan_of = cache(partial(records.get_plan, connection))
    for _, group in groupby(
        connection.execute(query.order_by(runs.c.key, events.c.number)), lambda row: row.key
    ):
        run = (logged := list(group))[0]
        for charge in _of_run(plan_of(run.plan), logged, *_totals(connection, run)):
            yield run, charge


def _of_run(
    plan: Plan, logged: Sequence[Any], totals: dict[str, Usage], drafts: dict[str, str | None]
) -> Iterator[Charge]:
    """From a run's `committed` and `review_opened` events, and then what its totals have beyond
    those.
    """
    left, asked = (
        dict(totals),
        {event.visit: event for event in logged if event.kind == "review_opened"},
    )
    own = {name for name, step in plan.steps.items() if step.has_own_usage}
    for event in logged:
        if event.kind == "committed" and event.state in own:
            usage = Usage(**event.usage)
            left[event.state] = left.get(event.state, usage) - usage
            yield Charge(
                event.state, event.at, usage, event.model, bool(asked.pop(event.visit, None))
            )
    waiting = {event.state: event.at for event in asked.values()}
    for state in left.keys() | waiting.keys():
        usage = left.get(state, NO_USAGE) if state in own else NO_USAGE
        is_spent = usage.requests > 0 or usage.cost > 1e-9 or usage.input_tokens > 0
        if is_spent or state in waiting:
            at = waiting.get(state, logged[-1].updated_at)
            yield Charge(
                state, at, usage if is_spent else NO_USAGE, drafts.get(state), state in waiting
            )


def _totals(connection: Connection, run: Any) -> tuple[dict[str, Usage], dict[str, str | None]]:
    """By state, with the model behind each draft that waits."""
    if run.totals:
        return {state: Usage(**used) for state, used in run.totals.items()}, {}
    if (checkpoint := checkpoints.latest(connection, run.key)) is None:
        return {}, {}
    proposals = {visit.state: visit.attempt.proposal for visit in checkpoint.active.values()}
    return checkpoint.usage, {
        state: proposal.model for state, proposal in proposals.items() if proposal
    }
