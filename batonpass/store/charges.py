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
        """The name of the model, or None if the visit asked none."""
        if self.model:
            return self.model
        if self.usage.requests or self.usage.input_tokens:
            return UNKNOWN
        return None


def of_runs(connection: Connection, *within: ColumnElement[bool]) -> Iterator[tuple[Any, Charge]]:
    """The charges of the runs that meet some conditions, each with a row about its run."""
    details = [events.c.details[name].label(name) for name in ("visit", "usage", "model")]
    about = [
        *runs.c["key", "pipeline", "user_id", "plan", "updated_at"],
        runs.c.result["usage", "states"].label("totals"),
    ]
    query = (
        select(*about, *events.c["kind", "state", "at"], *details)
        .join(events, events.c.run == runs.c.key)
        .where(*within, events.c.kind.in_(("started", "committed", "review_opened")))
        .order_by(runs.c.key, events.c.number)
    )
    plan_of = cache(partial(records.get_plan, connection))
    for _, group in groupby(connection.execute(query), lambda row: row.key):
        logged = list(group)
        run = logged[0]
        plan = plan_of(run.plan)
        totals, models = _totals(connection, run)
        for charge in _of_run(plan, logged, totals, models):
            yield run, charge


def _of_run(
    plan: Plan, logged: Sequence[Any], totals: dict[str, Usage], models: dict[str, str | None]
) -> Iterator[Charge]:
    """A charge for each committed visit, and then one for what is left of each state's total."""
    left = dict(totals)
    in_review = {event.visit: event for event in logged if event.kind == "review_opened"}
    own = {name for name, step in plan.steps.items() if step.has_own_usage}
    for event in logged:
        if event.kind == "committed" and event.state in own:
            usage = Usage(**event.usage)
            left[event.state] = left.get(event.state, usage) - usage
            was_reviewed = bool(in_review.pop(event.visit, None))
            yield Charge(event.state, event.at, usage, event.model, was_reviewed)
    waiting = {event.state: event.at for event in in_review.values()}
    for state in left.keys() | waiting.keys():
        usage = left.get(state, NO_USAGE) if state in own else NO_USAGE
        is_spent = usage.requests > 0 or usage.cost > 1e-9 or usage.input_tokens > 0
        if not is_spent:
            usage = NO_USAGE
        if is_spent or state in waiting:
            at = waiting.get(state, logged[-1].updated_at)
            yield Charge(state, at, usage, models.get(state), state in waiting)


def _totals(connection: Connection, run: Any) -> tuple[dict[str, Usage], dict[str, str | None]]:
    """By state, what a run has used, and the model behind each proposal that waits."""
    if run.totals:
        return {state: Usage(**used) for state, used in run.totals.items()}, {}
    checkpoint = checkpoints.latest(connection, run.key)
    if checkpoint is None:
        return {}, {}
    proposals = {visit.state: visit.attempt.proposal for visit in checkpoint.active.values()}
    models = {state: proposal.model for state, proposal in proposals.items() if proposal}
    return checkpoint.usage, models
