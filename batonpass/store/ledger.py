"""The effect ledger: which effects were started, with what arguments, and how they ended.

An effect has one row for its visit and, if it names one, another for its business key. Rows hold digests of
keys and arguments, so that they can outlive an erased user.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from sqlalchemy import Connection, delete, select, update

from batonpass.protocol.values import Json
from batonpass.store.database import lock, upsert
from batonpass.store.erasures import erased_since
from batonpass.store.tables import effects

MAX_BUSY_WAIT = 3.0
# In place of a result: why it could not be kept; or the result, which its type has not accepted.
UNUSABLE, UNCHECKED = "$unusable", "$unchecked"
Verdict = Literal["go", "done", "busy", "unknown", "differs", "erased", "renamed"]


@dataclass(frozen=True)
class Claim:
    keys: tuple[str, ...]
    arguments: str
    holder: str  # This attempt.
    seconds: float  # For which it may still be acting.
    user: str
    began: float
    idempotent: bool = False
    override: str | None = None
    unrecorded: bool = False  # The ledger was lost, so having no row proves nothing.
    former_keys: Mapping[str, str] = field(
        default_factory=dict
    )  # Its business key under each name that it may have had.


@dataclass(frozen=True)
class Answer:
    verdict: Verdict
    at: float
    result: Json = None  # If it is done.
    wait: float = 0  # If it is busy.
    holders: str = ""  # If its outcome is unknown.
    former_name: str = ""  # If it may have been renamed.


def is_marked(result: Json, *marks: str) -> bool:
    return isinstance(result, dict) and any(mark in result for mark in marks)


def as_valid(result: Json) -> Json:
    """A result that its validators have passed, wrapped so that they do not run again."""
    return {UNCHECKED: result, "done": ["*"]}


def unmistakable(result: Json) -> Json:
    """A valid result, wrapped if its own fields would be taken for a mark."""
    return as_valid(result) if is_marked(result, UNUSABLE, UNCHECKED) else result


def judge(rows: Sequence[Any], claim: Claim, now: float) -> Verdict:
    """Whether an attempt may act, given the ledger's rows under its keys."""
    same = all(row.arguments == claim.arguments for row in rows)
    done = [row for row in rows if row.status == "done"]
    if same and done and done[0].user_id is not None:
        return "done"
    if not (same and claim.idempotent) and any(row.status == "started" and row.held_until > now for row in rows):
        return "busy"
    if not rows and claim.unrecorded and not claim.override:
        return "unknown"
    # A person's word counts for one attempt: if that one is lost too, they are asked again.
    if not rows or (claim.override and all(row.override != claim.override for row in rows)):
        return "go"
    if not same:
        return "differs"
    if done:
        return "erased"
    return "go" if claim.idempotent else "unknown"


def claim(connection: Connection, claim: Claim, now: float, *, absent: str | None = None) -> Answer:
    """Takes the effect's rows if it may act. `absent` is the `holders` whose work a lookup did not find."""
    for key in sorted([*claim.keys, *claim.former_keys.values()]):
        lock(connection, "effect", key)
    rows = connection.execute(select(effects).where(effects.c.key.in_(claim.keys)).order_by(effects.c.key)).all()
    if not rows and not claim.override and (name := _former_name(connection, claim)):
        return Answer("renamed", now, former_name=name)
    verdict, holders = judge(rows, claim, now), ",".join(sorted({row.holder for row in rows}))
    if verdict == "unknown" and absent == holders:
        verdict = "busy" if any(row.lingers_until > now for row in rows) else "go"
    match verdict:
        case "done":
            return Answer(verdict, now, result=next(row.result for row in rows if row.status == "done"))
        case "busy":
            until = max(max(row.held_until, row.lingers_until) for row in rows)
            return Answer(verdict, now, wait=min(until - now, MAX_BUSY_WAIT))
        case "go":
            _write(connection, claim, status="started", held_until=now + claim.seconds, user_id=claim.user, result=None)
    return Answer(verdict, now, holders=holders)


def _former_name(connection: Connection, claim: Claim) -> str | None:
    """The name under which the ledger knows the claim's business key, if it has one."""
    if not claim.former_keys:
        return None
    known = set(connection.scalars(select(effects.c.key).where(effects.c.key.in_(claim.former_keys.values()))))
    return next((name for name, key in claim.former_keys.items() if key in known), None)


def finish(connection: Connection, claim: Claim, result: Json) -> None:
    erased = erased_since(connection, claim.user, claim.began)
    content = {"user_id": None, "result": None} if erased else {"user_id": claim.user, "result": result}
    _write(connection, claim, status="done", held_until=0, **content)


def confirm(connection: Connection, claim: Claim, result: Json) -> None:
    """Takes a person's word that an attempt went through. A finished effect keeps its result, if it has one."""
    rows = connection.execute(select(effects).where(effects.c.key.in_(claim.keys)))
    settled = {row.key for row in rows if row.arguments != claim.arguments or _has_its_result(row)}
    if keys := tuple(key for key in claim.keys if key not in settled):
        finish(connection, replace(claim, keys=keys), result)


def _has_its_result(row: Any) -> bool:
    return row.status == "done" and not is_marked(row.result, UNUSABLE, UNCHECKED)


def _write(connection: Connection, claim: Claim, **columns: Any) -> None:
    for key in claim.keys:
        row = {"key": key, "arguments": claim.arguments, "holder": claim.holder, "override": claim.override}
        upsert(connection, effects, row | {"lingers_until": 0} | columns)


def release(connection: Connection, claim: Claim) -> None:
    """Forgets an attempt that certainly did nothing. After an override, the earlier doubt still stands."""
    mine = effects.c.key.in_(claim.keys), effects.c.holder == claim.holder, effects.c.status == "started"
    if claim.override or claim.idempotent:
        connection.execute(update(effects).where(*mine).values(held_until=0, override=None))
    else:
        connection.execute(delete(effects).where(*mine))


def abandon(connection: Connection, claim: Claim, until: float, lingers_until: float = 0) -> None:
    """Records that an attempt has stopped without knowing its outcome."""
    mine = effects.c.key.in_(claim.keys), effects.c.holder == claim.holder
    connection.execute(update(effects).where(*mine).values(held_until=until, lingers_until=lingers_until))
