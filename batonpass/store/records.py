"""Reading the journal: runs, events and reviews as users see them."""

from datetime import datetime
from typing import Any, NamedTuple

from pydantic import BaseModel, ConfigDict
from sqlalchemy import Connection, Row, Select, select, update

from batonpass.errors import NotFoundError
from batonpass.protocol.checkpoint import OPEN, Checkpoint, Status
from batonpass.protocol.commits import RunResult
from batonpass.protocol.events import RUN_EVENT, Committed, RunEvent
from batonpass.protocol.outcomes import Usage
from batonpass.protocol.plan import NO_PLAN, Plan
from batonpass.protocol.values import Json
from batonpass.store import blobs, checkpoints, threads
from batonpass.store.tables import events, plans, reviews, runs
from batonpass.store.threads import ThreadMessage


class View(BaseModel):
    model_config = ConfigDict(frozen=True, from_attributes=True)


class Result(View, RunResult):
    """How a run ended."""


class RunInfo(View):
    id: str
    key: str
    pipeline: str
    user: str
    status: Status
    states: list[str]
    cause: str | None
    reason: str
    rehearsal: bool
    started_at: datetime
    updated_at: datetime
    parent: str | None = None
    """The id of the run that started this one."""
    parent_key: str | None = None

    @property
    def open(self) -> bool:
        return self.status in OPEN


class Event(View):
    number: int
    kind: str
    state: str | None
    at: datetime
    details: dict[str, Json]

    @property
    def typed(self) -> RunEvent:
        return RUN_EVENT.validate_python(self.details | {"kind": self.kind})


class ReviewInfo(View):
    id: str
    run: str
    run_key: str
    pipeline: str
    user: str
    state: str
    kind: str
    output: Json
    confidence: float | None
    reason: str
    to: str | None
    open: bool
    opened_at: datetime
    due_at: datetime | None
    decision: str | None
    by: str | None
    note: str | None
    edit: Json
    held: bool = False
    """A check found something wrong with it, which an approval overrides."""
    parent: str | None = None
    """The id of the run that started its run."""
    unread: list[ThreadMessage] = []
    """While it is open, what the user has written that its step had not read when it asked."""


class StoredRun(View):
    """A run's bookkeeping, plan and checkpoint.

    A run has no checkpoint if no worker ever saw it, or once it has been pruned.
    """

    task_queue: str
    executions: list[str]
    position: int
    events: int
    unread_input: Json
    plan: Plan
    checkpoint: Checkpoint | None


class StartRecord(NamedTuple):
    pipeline: str
    user: str
    input_digest: str | None
    refused: str | None = None  # The run's key, if its input was refused.


_RUNS = select(
    *(runs.c[name] for name in RunInfo.model_fields if name != "user"), runs.c.user_id.label("user")
)


def find_run(connection: Connection, name: str) -> RunInfo | None:
    """The run with that key, or else the latest with that workflow id."""
    row = connection.execute(_RUNS.where(runs.c.key == name)).first()
    if row is None:
        by_id = _RUNS.where(runs.c.id == name).order_by(runs.c.started_at.desc())
        row = connection.execute(by_id).first()
    return RunInfo.model_validate(row) if row else None


def get_run(connection: Connection, name: str) -> RunInfo:
    if run := find_run(connection, name):
        return run
    raise NotFoundError(f"There is no run {name!r}. `batonpass runs` lists them.")


def count_events(connection: Connection, key: str) -> int:
    return connection.scalar(select(runs.c.events).where(runs.c.key == key)) or 0


def is_pruned(connection: Connection, run: RunInfo) -> bool:
    return not (run.open or count_events(connection, run.key))


def require_unpruned(connection: Connection, run: RunInfo) -> None:
    if is_pruned(connection, run):
        raise NotFoundError(
            f"The run {run.id!r} has been pruned: its steps, outputs and prompts are gone."
        )


def started_with(connection: Connection, id: str) -> StartRecord | None:
    """What the latest run with a workflow id was started with."""
    query = _RUNS.add_columns(runs.c.input_digest, runs.c.plan).where(runs.c.id == id)
    row = connection.execute(query.order_by(runs.c.started_at.desc())).first()
    if row is None:
        return None
    refused = row.status == "failed" and row.plan == NO_PLAN.digest
    return StartRecord(row.pipeline, row.user, row.input_digest, row.key if refused else None)


def give_up_id(connection: Connection, key: str) -> None:
    """Frees a run's workflow id for another run. The run is then known only by its key."""
    connection.execute(update(runs).where(runs.c.key == key).values(id=key))


def list_runs(
    connection: Connection, /, *, limit: int | None = None, dead: bool = False, **equal: Any
) -> list[RunInfo]:
    """Runs, newest first. Each keyword is a column and the value, or values, that it must have."""
    query = _filtered(_RUNS, runs, equal).order_by(runs.c.started_at.desc()).limit(limit)
    if dead:
        query = query.where(runs.c.cause.is_not(None))
    return [RunInfo.model_validate(row) for row in connection.execute(query)]


def _filtered(query: Select[Any], table: Any, equal: dict[str, Any]) -> Select[Any]:
    for name, value in equal.items():
        if isinstance(value, tuple):
            query = query.where(table.c[name].in_(value))
        elif value is not None:
            query = query.where(table.c[name] == value)
    return query


def stored_run(connection: Connection, key: str) -> StoredRun:
    plan = plan_of(connection, key)
    checkpoint = checkpoints.latest(connection, key)
    columns = runs.c["task_queue", "executions", "position", "events", "unread_input"]
    row = connection.execute(select(*columns).where(runs.c.key == key)).one()
    return StoredRun(**row._asdict(), plan=plan, checkpoint=checkpoint)


def plan_of(connection: Connection, key: str) -> Plan:
    stored = connection.scalar(
        select(plans.c.plan).join(runs, plans.c.digest == runs.c.plan).where(runs.c.key == key)
    )
    return Plan.model_validate(stored) if stored else NO_PLAN


def plan_after(connection: Connection, key: str, event: int) -> Plan:
    """The plan that a run had after so many events, which an upgrade may since have replaced."""
    upgrades = select(events.c.details).where(
        events.c.run == key, events.c.kind == "upgraded", events.c.number > event
    )
    upgrade = connection.scalar(upgrades.order_by(events.c.number).limit(1))
    return get_plan(connection, upgrade["was"]) if upgrade else plan_of(connection, key)


def get_plan(connection: Connection, digest: str) -> Plan:
    stored = connection.scalar(select(plans.c.plan).where(plans.c.digest == digest))
    if stored is None:
        raise NotFoundError("The run's plan is not in this database. All workers must share one.")
    return Plan.model_validate(stored)


def input_of(connection: Connection, run: RunInfo) -> Json:
    early = connection.scalar(select(runs.c.checkpoint).where(runs.c.key == run.key))
    return blobs.load(connection, run.user, Checkpoint(**early).input) if early else None


def get_result(connection: Connection, run: RunInfo) -> Result:
    stored = connection.scalar(select(runs.c.result).where(runs.c.key == run.key)) or {}
    output = blobs.load(connection, run.user, stored.get("output"))
    return Result(**stored | {"status": run.status, "reason": run.reason, "output": output})


def list_events(
    connection: Connection, /, run: RunInfo, after: int = 0, until: int | None = None, **equal: Any
) -> list[Event]:
    query = (
        select(events)
        .where(events.c.run == run.key, events.c.number > after)
        .order_by(events.c.number)
    )
    if until is not None:
        query = query.where(events.c.number <= until)
    rows = connection.execute(_filtered(query, events, equal))
    found = [Event.model_validate(row) for row in rows]
    for event in found:
        for name in event.details.keys() & {"output", "edit"}:
            event.details[name] = blobs.load(connection, run.user, event.details[name])
    return found


def list_reviews(
    connection: Connection, /, *, limit: int | None = None, whole: bool = True, **equal: Any
) -> list[ReviewInfo]:
    """Reviews, oldest first.

    Keywords filter as in `list_runs`. Unless `whole`, large outputs stay references.
    """
    query = select(reviews, runs.c.id.label("workflow"), runs.c.pipeline, runs.c.parent)
    query = query.join(runs, runs.c.key == reviews.c.run)
    query = _filtered(query, reviews, equal).order_by(reviews.c.opened_at).limit(limit)
    return [_review_info(connection, row, whole=whole) for row in connection.execute(query).all()]


def _review_info(connection: Connection, row: Row[Any], *, whole: bool) -> ReviewInfo:
    return ReviewInfo.model_validate(
        {
            **row._asdict(),
            "run": row.workflow,
            "run_key": row.run,
            "user": row.user_id,
            "to": row.addressed_to,
            "by": row.decided_by,
            "held": bool(row.is_held),
            "output": blobs.load(connection, row.user_id, row.output) if whole else row.output,
            "edit": blobs.load(connection, row.user_id, row.edit),
        }
    )


def with_unread(connection: Connection, found: list[ReviewInfo]) -> list[ReviewInfo]:
    """The reviews, with `unread` filled in for those that are open."""
    keys = {review.run_key for review in found}
    thread_of = {key: threads.around(connection, key) for key in keys}

    def completed(review: ReviewInfo) -> ReviewInfo:
        thread = thread_of[review.run_key]
        if thread and review.open:
            return review.model_copy(update={"unread": thread.unread_by(review.id)})
        return review

    return [completed(review) for review in found]


def wasted(checkpoint: Checkpoint | None, events: list[Event]) -> dict[str, Usage]:
    """What each state has spent on visits that committed no output."""
    left = dict(checkpoint.usage) if checkpoint else {}
    for event in events:
        typed = event.typed
        if isinstance(typed, Committed) and event.state in left:
            left[event.state] -= typed.usage
    return {state: usage for state, usage in left.items() if usage.requests > 0}
