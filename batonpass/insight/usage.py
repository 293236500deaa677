"""What runs have used, by pipeline, state, user, model or day."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime, tzinfo
from functools import cache, partial
from itertools import groupby
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, func, select

from batonpass.protocol.checkpoint import OPEN
from batonpass.protocol.outcomes import NO_USAGE, Usage
from batonpass.protocol.plan import Plan
from batonpass.protocol.values import Json
from batonpass.store import access, checkpoints, records
from batonpass.store.accounts import Account
from batonpass.store.tables import events, runs

UNKNOWN = "(not recorded)"


class Charge(NamedTuple):
    """What one visit used."""

    state: str
    at: float
    usage: Usage
    model: str | None
    reviewed: bool


@dataclass
class Row:
    name: str
    usage: Usage = NO_USAGE
    seconds: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))  # By run.
    reviewed: set[str] = field(default_factory=set)

    def add(self, run: str, charge: Charge) -> None:
        self.usage += charge.usage
        self.seconds[run] += charge.usage.seconds
        self.reviewed.update([run] * charge.reviewed)

    @property
    def runs(self) -> int:
        return len(self.seconds)

    @property
    def review_rate(self) -> float:
        return len(self.reviewed) / (self.runs or 1)

    @property
    def latency(self) -> list[float]:
        """A run's working time, at the median and the 95th percentile."""
        ordered = sorted(self.seconds.values()) or [0]
        return [round(ordered[math.ceil(share * len(ordered)) - 1], 3) for share in (0.5, 0.95)]

    def figures(self) -> dict[str, Json]:
        times = dict(zip(("p50_seconds", "p95_seconds"), self.latency, strict=True))
        return {"runs": self.runs, **vars(self.usage), "review_rate": round(self.review_rate, 4), **times}


def charges(
    plan: Plan, logged: Sequence[Any], totals: dict[str, Usage], drafts: dict[str, str | None]
) -> Iterator[Charge]:
    """From a run's `committed` and `review_opened` events, and then what its totals have beyond those.

    A Parallel's usage is its branches', and a child's is counted in its own run.
    """
    left, asked = dict(totals), {event.visit: event for event in logged if event.kind == "review_opened"}
    own = {name for name, step in plan.steps.items() if step.kind != "parallel" and not step.child}
    for event in logged:
        if event.kind == "committed" and event.state in own:
            usage = Usage(**event.usage)
            left[event.state] = left.get(event.state, usage) - usage
            yield Charge(event.state, event.at, usage, event.model, bool(asked.pop(event.visit, None)))
    waiting = {event.state: event.at for event in asked.values()}
    for state in left.keys() | waiting.keys():
        usage = left.get(state, NO_USAGE) if state in own else NO_USAGE
        is_spent = usage.requests > 0 or usage.cost > 1e-9 or usage.input_tokens > 0
        if is_spent or state in waiting:
            at = waiting.get(state, logged[-1].updated_at)
            yield Charge(state, at, usage if is_spent else NO_USAGE, drafts.get(state), state in waiting)


def _totals(connection: Connection, run: Any) -> tuple[dict[str, Usage], dict[str, str | None]]:
    """By state, with the model behind each draft that waits."""
    if run.totals:
        return {state: Usage(**used) for state, used in run.totals.items()}, {}
    if (checkpoint := checkpoints.latest(connection, run.key)) is None:
        return {}, {}
    proposals = {visit.state: visit.attempt.proposal for visit in checkpoint.active.values()}
    return checkpoint.usage, {state: proposal.model for state, proposal in proposals.items() if proposal}


def _group(by: str, run: Any, charge: Charge, zone: tzinfo | None) -> str | None:
    if by == "model":
        return charge.model or (UNKNOWN if charge.usage.requests or charge.usage.input_tokens else None)
    if by == "day":
        return datetime.fromtimestamp(charge.at, zone).date().isoformat()
    return str({"pipeline": run.pipeline, "state": f"{run.pipeline}.{charge.state}", "user": run.user_id}[by])


@dataclass
class Report:
    rows: list[Row]  # The dearest first, or in order of days.
    total: Row
    pruned: int  # Runs of the period that are no longer counted.
    daily: dict[tuple[str, str], Usage]  # By day and row.


def report(
    connection: Connection,
    by: str,
    since: float = 0,
    until: float = math.inf,
    *,
    zone: tzinfo | None = None,
    account: Account | None = None,
) -> Report:
    """Of what was used from `since` to just before `until`, by the runs that an account may open."""
    within = [runs.c.updated_at >= since, runs.c.started_at < until]
    if account:
        within.append(access.to_run(account))
    rows, total, daily = dict[str, Row](), Row("total"), defaultdict[tuple[str, str], Usage](Usage)
    for run, charge in _charges_of(connection, within):
        if since <= charge.at < until and (name := _group(by, run, charge, zone)):
            rows.setdefault(name, Row(name)).add(run.key, charge)
            total.add(run.key, charge)
            daily[_group("day", run, charge, zone) or "", name] += charge.usage
    pruned = select(func.count()).where(*within, runs.c.events == 0, runs.c.status.not_in(OPEN))
    order = sorted(rows.values(), key=lambda row: row.name)
    if by != "day":
        order.sort(key=lambda row: (row.usage.cost, row.usage.input_tokens + row.usage.output_tokens), reverse=True)
    return Report(order, total, connection.scalar(pruned) or 0, daily)


def _charges_of(connection: Connection, within: list[ColumnElement[bool]]) -> Iterator[tuple[Any, Charge]]:
    details = [events.c.details[name].label(name) for name in ("visit", "usage", "model")]
    about = [
        *runs.c["key", "pipeline", "user_id", "plan", "updated_at"],
        runs.c.result["usage", "states"].label("totals"),
    ]
    query = select(*about, *events.c["kind", "state", "at"], *details).join(events, events.c.run == runs.c.key)
    query = query.where(*within, events.c.kind.in_(("started", "committed", "review_opened")))
    plan_of = cache(partial(records.get_plan, connection))
    for _, group in groupby(connection.execute(query.order_by(runs.c.key, events.c.number)), lambda row: row.key):
        run = (logged := list(group))[0]
        for charge in charges(plan_of(run.plan), logged, *_totals(connection, run)):
            yield run, charge
