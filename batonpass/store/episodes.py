"""Episodes: a few facts about each run that has ended, and running totals of them."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Row, bindparam, select, update

from batonpass.errors import NotFoundError
from batonpass.machine.files import FILE
from batonpass.protocol.checkpoint import OPEN, Checkpoint
from batonpass.protocol.commits import RunResult
from batonpass.protocol.plan import CONVERSATION, Plan
from batonpass.protocol.values import Json, gist
from batonpass.store import blobs, texts, threads
from batonpass.store.database import among, increase, upsert
from batonpass.store.erasures import require_present
from batonpass.store.tables import episodes, reviews, rollups, runs

STILL_OPEN = "still open"  # The outcome of a thread that has none yet.
# How many of a run's last decisions, and of its first and last messages, an episode keeps.
_DECISIONS = 10
_FIRST_SAID = 6
_LAST_SAID = 14
_OPEN_RUNS = 20  # How many of a user's latest runs are searched for open threads.
_EARLIER = select(episodes.c.facts).where(episodes.c.run == bindparam("run"))


def record(connection: Connection, checkpoint: Checkpoint, result: RunResult, at: float) -> None:
    """Stores a run's episode. A run that is revived and ends again replaces its first one."""
    run, user = checkpoint.key, checkpoint.user
    facts = _facts(connection, checkpoint, result)
    if earlier := connection.scalar(_EARLIER, {"run": run}):
        _add_to_totals(connection, user, earlier, sign=-1)
    _add_to_totals(connection, user, facts, sign=1)
    row = {"run": run, "user_id": user, "at": at, "facts": facts, "filed": False}
    upsert(connection, episodes, row)


def _add_to_totals(connection: Connection, user: str, facts: dict[str, Json], *, sign: int) -> None:
    key = {"user_id": user, "pipeline": facts["pipeline"], "outcome": facts["outcome"]}
    amounts = {
        "runs": sign,
        "corrections": sign * facts["corrections"],
        "cost": sign * facts["cost"],
    }
    increase(connection, rollups, key, amounts)


class OpenThread(NamedTuple):
    """The row of `episodes` that an open conversation would have, if its run ended now."""

    run: str
    user_id: str
    at: float
    facts: dict[str, Json]
    summary: str | None = None


def open_threads(
    connection: Connection, user: str, besides: Collection[str], as_of: float | None = None
) -> list[OpenThread]:
    is_open: ColumnElement[bool] = runs.c.status.in_(OPEN)
    if as_of is not None:
        is_open = (is_open | (runs.c.updated_at > as_of)) & (runs.c.started_at <= as_of)
    query = select(runs.c.key, runs.c.updated_at, runs.c.plan).where(
        runs.c.user_id == user,
        is_open,
        ~runs.c.rehearsal,
        runs.c.parent_key.is_(None),
        ~among(connection, runs.c.key, besides),
    )
    found = []
    for row in connection.execute(query.order_by(runs.c.updated_at.desc()).limit(_OPEN_RUNS)).all():
        if not _is_conversation(threads.plan_with_thread(connection, row.plan)):
            continue
        thread = threads.read(connection, row.key)
        at = row.updated_at
        if as_of is not None and at > as_of:
            thread = thread.until(as_of)
            at = max((message.at.timestamp() for message in thread.messages), default=as_of)
        if thread.checkpoint and thread.messages:
            result = RunResult(status="waiting")
            facts = _facts(connection, thread.checkpoint, result, thread, as_of)
            found.append(OpenThread(row.key, user, at, facts | {"outcome": STILL_OPEN}))
    return found


def _is_conversation(plan: Plan | None) -> bool:
    return bool(plan and (plan.dialogues or plan.live))


def _said(thread: threads.Thread) -> list[tuple[str, str]]:
    """The role and the gist of a conversation's first and last messages."""
    if not (thread.sides.waits and _is_conversation(thread.plan)):
        return []
    messages = [message for message in thread.messages if message.id not in thread.refused]
    kept = messages[:_FIRST_SAID] + messages[_FIRST_SAID:][-_LAST_SAID:]
    return [
        (message.role, gist([message.text, *(file.name for file in message.files)], 200))
        for message in kept
    ]


def _facts(
    connection: Connection,
    checkpoint: Checkpoint,
    result: RunResult,
    thread: threads.Thread | None = None,
    as_of: float | None = None,
) -> dict[str, Json]:
    run, user = checkpoint.key, checkpoint.user
    request = _request(_load(connection, user, checkpoint.input) or {})
    decisions = _decisions(connection, run, as_of) if checkpoint.reviews_opened else []
    facts: dict[str, Json] = {
        "pipeline": checkpoint.pipeline,
        "outcome": result.status,
        "reason": gist(result.reason, 200),
        "request": gist(request, 200),
        "result": gist(_load(connection, user, result.output), 200),
        "decisions": decisions[-_DECISIONS:],
        "corrections": sum(decision["decision"] != "approve" for decision in decisions),
        "cost": checkpoint.total_usage.cost,
        "sources": checkpoint.sources,
        "remembered": sorted(texts.present(connection, user, checkpoint.sources)),
    }
    if checkpoint.past:
        with suppress(NotFoundError):
            facts["said"] = _said(thread or threads.read(connection, run))
    return facts


def _request(input: dict[str, Json]) -> dict[str, Json]:
    """A run's input without its user and conversation, and with names in place of files."""
    request = {}
    for name, value in input.items():
        if name not in ("user", CONVERSATION):
            is_file = isinstance(value, dict) and FILE in value
            request[name] = value.get("name") if is_file else value
    return request


def _load(connection: Connection, user: str, value: Json) -> Json:
    """A stored value, or None if it is gone, since that must not keep a run from ending."""
    with suppress(NotFoundError):
        return blobs.load(connection, user, value)
    return None


def _decisions(connection: Connection, run: str, as_of: float | None) -> list[dict[str, Json]]:
    decided = select(reviews).where(reviews.c.run == run, reviews.c.decision.is_not(None))
    if as_of is not None:
        decided = decided.where(reviews.c.decided_at <= as_of)
    return [
        {
            "state": row.state,
            "decision": row.decision,
            "by": row.decided_by,
            "note": (row.note or "")[:1000],
        }
        for row in connection.execute(decided.order_by(reviews.c.decided_at))
    ]


def summarise(connection: Connection, run: str, user: str, began: float, summary: str) -> None:
    require_present(connection, user, began)
    row = {"run": run, "user_id": user, "at": began, "summary": summary, "filed": False}
    upsert(connection, episodes, row)


def latest(
    connection: Connection,
    user: str,
    limit: int,
    besides: Collection[str] = (),
    as_of: float | None = None,
) -> list[Row[Any]]:
    ended = select(episodes).where(episodes.c.user_id == user, episodes.c.facts.is_not(None))
    ended = ended.where(~among(connection, episodes.c.run, besides))
    if as_of is not None:
        ended = ended.where(episodes.c.at <= as_of)
    return list(connection.execute(ended.order_by(episodes.c.at.desc()).limit(limit)))


@dataclass
class Total:
    pipeline: str
    outcome: str
    runs: int
    corrections: int
    cost: float


def totals(connection: Connection, user: str, as_of: float | None = None) -> list[Total]:
    columns = rollups.c["pipeline", "outcome", "runs", "corrections", "cost"]
    rows = connection.execute(
        select(*columns).where(rollups.c.user_id == user).order_by(*rollups.primary_key)
    )
    found = {(row.pipeline, row.outcome): Total(*row) for row in rows}
    if as_of is not None:
        later = episodes.c.user_id == user, episodes.c.at > as_of, episodes.c.facts.is_not(None)
        for facts in connection.scalars(select(episodes.c.facts).where(*later)):
            total = found[facts["pipeline"], facts["outcome"]]
            total.runs -= 1
            total.corrections -= facts["corrections"]
            total.cost -= facts["cost"]
    return list(found.values())


def begun_by(connection: Connection, keys: Collection[str], at: float) -> set[str]:
    """The keys of those of some runs that had started by a time."""
    query = select(runs.c.key).where(among(connection, runs.c.key, keys), runs.c.started_at <= at)
    return set(connection.scalars(query))


def by_run(connection: Connection, user: str, runs: list[str]) -> list[Row[Any]]:
    query = select(episodes).where(episodes.c.user_id == user, episodes.c.run.in_(runs))
    return list(connection.execute(query))


_UNFILED = select(episodes).where(
    episodes.c.user_id == bindparam("user"), ~episodes.c.filed, episodes.c.facts.is_not(None)
)


def unfiled(connection: Connection, user: str, limit: int) -> list[Row[Any]]:
    return list(connection.execute(_UNFILED.limit(limit), {"user": user}))


def mark_filed(connection: Connection, runs: list[str]) -> list[str]:
    """Records that search has some runs' episodes, and returns the runs that still have one."""
    statement = update(episodes).where(episodes.c.run.in_(runs)).values(filed=True)
    return list(connection.scalars(statement.returning(episodes.c.run)))
