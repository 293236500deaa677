"""What runs have used, by pipeline, state, user, model or day."""

import math
from collections import defaultdict
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from sqlalchemy import Connection, func, select

from batonpass.protocol.checkpoint import OPEN
from batonpass.protocol.outcomes import NO_USAGE, Usage
from batonpass.protocol.values import Json
from batonpass.store import charges
from batonpass.store.charges import Charge
from batonpass.store.tables import runs


@dataclass
class UsageRow:
    name: str
    usage: Usage = NO_USAGE
    seconds: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))  # By run.
    reviewed: set[str] = field(default_factory=set)

    def add(self, run: str, charge: Charge) -> None:
        self.usage += charge.usage
        self.seconds[run] += charge.usage.seconds
        if charge.reviewed:
            self.reviewed.add(run)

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
        p50, p95 = self.latency
        return {
            "runs": self.runs,
            **vars(self.usage),
            "review_rate": round(self.review_rate, 4),
            "p50_seconds": p50,
            "p95_seconds": p95,
        }


def _group(by: str, run: Any, charge: Charge) -> str | None:
    if by == "model":
        return charge.model_name
    if by == "day":
        return datetime.fromtimestamp(charge.at).astimezone().date().isoformat()
    names = {
        "pipeline": run.pipeline,
        "state": f"{run.pipeline}.{charge.state}",
        "user": run.user_id,
    }
    return str(names[by])


@dataclass
class UsageReport:
    rows: list[UsageRow]  # The costliest first, or in order of days.
    total: UsageRow
    pruned: int  # Runs of the period that are no longer counted.


def report(
    connection: Connection, by: str, since: float = 0, until: float = math.inf
) -> UsageReport:
    """Sums what was used from `since` to just before `until`."""
    within = runs.c.updated_at >= since, runs.c.started_at < until
    rows: dict[str, UsageRow] = {}
    total = UsageRow("total")
    for run, charge in charges.of_runs(connection, *within):
        if not since <= charge.at < until:
            continue
        if name := _group(by, run, charge):
            rows.setdefault(name, UsageRow(name)).add(run.key, charge)
            total.add(run.key, charge)
    pruned = select(func.count()).where(*within, runs.c.events == 0, runs.c.status.not_in(OPEN))
    order = sorted(rows.values(), key=lambda row: row.name)
    if by != "day":
        order.sort(
            key=lambda row: (row.usage.cost, row.usage.input_tokens + row.usage.output_tokens),
            reverse=True,
        )
    return UsageReport(order, total, connection.scalar(pruned) or 0)
