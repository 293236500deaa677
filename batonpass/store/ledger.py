"""The effect ledger: which effects were started, with what arguments, and how they ended.

An effect has one row under its own key and, if it names one, another under its business key. Rows
hold digests of keys and arguments, so that they can outlive an erased user.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from sqlalchemy import ColumnElement, Connection, delete, select, update

from batonpass.protocol.results import Kept, Valid, from_stored, to_stored
from batonpass.store.database import lock, upsert
from batonpass.store.erasures import erased_since
from batonpass.store.tables import effects

MAX_BUSY_WAIT = 3.0
# How long a call that was given up on is left to land before anybody looks for it.
SETTLE_SECONDS = 5
# Seconds. A carrier's claim never runs out, since Temporal can say whether the carrier is running.
CARRIED = 1e12
Verdict = Literal[
    "go", "done", "busy", "unknown", "differs", "replaces", "erased", "renamed", "foreign"
]


@dataclass(frozen=True)
class Claim:
    keys: tuple[str, ...]
    arguments: str
    holder: str  # This attempt.
    seconds: float  # For how long the attempt may be acting.
    user: str
    began: float
    idempotent: bool = False
    override: str | None = None
    unrecorded: bool = False  # The ledger was lost, so having no row proves nothing.
    replaces: bool = False  # The effect seems to take the place of one that may have happened.
    is_first: bool = False  # The ledger had no rows under these keys before this claim.
    # The business key under each name that the activity may have had before.
    former_keys: Mapping[str, str] = field(default_factory=dict)
    teams: str = ""  # Of its run, if it has a business key.


@dataclass(frozen=True)
class Answer:
    verdict: Verdict
    at: float
    result: Kept | None = None  # For "done".
    wait: float = 0  # For "busy": the seconds before asking again.
    carrier: str | None = None  # For "busy": the carrier that is making the call, if one is.
    holders: str = ""  # The holders of the rows that were found, with commas between.
    former_name: str = ""  # For "renamed": the name under which the ledger has the business key.


def judge(rows: Sequence[Any], claim: Claim, now: float) -> Verdict:
    """Whether an attempt may act, given the ledger's rows under its keys."""
    same = all(row.arguments == claim.arguments for row in rows)
    done = _done(rows, claim)
    if same and done and done[0].user_id is not None:
        return "done"
    is_held = any(row.status == "started" and row.held_until > now for row in rows)
    may_overlap = same and claim.idempotent
    if _carrier_of(rows) or (is_held and not may_overlap):
        return "busy"
    # A person's word counts for one attempt: if that one is lost too, they are asked again.
    if claim.override and all(row.override != claim.override for row in rows):
        return "go"
    if any(_is_foreign(row, claim) for row in rows):
        return "foreign"
    if not rows and claim.replaces:
        return "replaces"
    if not rows:
        return "unknown" if claim.unrecorded else "go"
    if not same:
        return "differs"
    if done:
        return "erased"
    return "go" if claim.idempotent else "unknown"


def _is_foreign(row: Any, claim: Claim) -> bool:
    """Whether another team has used the key.

    What a user did before they had a team is still their own.
    """
    if not row.teams and row.user_id == claim.user:
        return False
    return (row.teams or "") != claim.teams


def _done(rows: Sequence[Any], claim: Claim) -> list[Any]:
    return [row for row in rows if row.status == "done" and not _is_foreign(row, claim)]


def _carrier_of(rows: Sequence[Any]) -> str | None:
    return next((row.holder for row in rows if row.held_until >= CARRIED), None)


def ask(connection: Connection, claim: Claim, now: float, absent: str | None = None) -> Answer:
    """The ledger's answer to a claim. Asking changes nothing.

    `absent` is the `holders` of an earlier answer, if a lookup did not find their work.
    """
    query = select(effects).where(effects.c.key.in_(claim.keys)).order_by(effects.c.key)
    rows = connection.execute(query).all()
    if not rows and not claim.override:
        former_name = _former_name(connection, claim)
        if former_name:
            return Answer("renamed", now, former_name=former_name)
    verdict = judge(rows, claim, now)
    holders = ",".join(sorted({row.holder for row in rows}))
    if verdict == "unknown" and absent == holders:
        verdict = "busy" if any(row.lingers_until > now for row in rows) else "go"
    answer = Answer(verdict, now, holders=holders)
    if verdict == "done":
        return replace(answer, result=from_stored(_done(rows, claim)[0].result))
    if verdict == "busy":
        until = max(max(row.held_until, row.lingers_until) for row in rows)
        return replace(answer, wait=min(until - now, MAX_BUSY_WAIT), carrier=_carrier_of(rows))
    return answer


def claim(connection: Connection, claim: Claim, now: float, *, absent: str | None = None) -> Answer:
    """As `ask`, and takes the effect's rows if it may act."""
    for key in sorted([*claim.keys, *claim.former_keys.values()]):
        lock(connection, "effect", key)
    answer = ask(connection, claim, now, absent)
    if answer.verdict == "go":
        _write(
            connection,
            claim,
            status="started",
            held_until=now + claim.seconds,
            user_id=claim.user,
            result=None,
        )
    return answer


def _former_name(connection: Connection, claim: Claim) -> str | None:
    """The name under which the ledger knows the claim's business key, if it has one."""
    if not claim.former_keys:
        return None
    query = select(effects.c.key).where(effects.c.key.in_(claim.former_keys.values()))
    known = set(connection.scalars(query))
    return next((name for name, key in claim.former_keys.items() if key in known), None)


def finish(connection: Connection, claim: Claim, result: Kept) -> None:
    if erased_since(connection, claim.user, claim.began):
        _write(connection, claim, status="done", held_until=0, user_id=None, result=None)
    else:
        stored = to_stored(result)
        _write(connection, claim, status="done", held_until=0, user_id=claim.user, result=stored)


def confirm(connection: Connection, claim: Claim, result: Kept) -> None:
    """Takes a person's word that an attempt went through.

    A finished effect keeps its result, if it has one.
    """
    rows = connection.execute(select(effects).where(effects.c.key.in_(claim.keys)))
    settled = {row.key for row in rows if row.arguments != claim.arguments or _has_its_result(row)}
    keys = tuple(key for key in claim.keys if key not in settled)
    if keys:
        finish(connection, replace(claim, keys=keys), result)


def _has_its_result(row: Any) -> bool:
    return row.status == "done" and isinstance(from_stored(row.result), Valid)


def _write(connection: Connection, claim: Claim, **columns: Any) -> None:
    for key in claim.keys:
        row = {
            "key": key,
            "arguments": claim.arguments,
            "holder": claim.holder,
            "override": claim.override,
            "teams": claim.teams,
            "lingers_until": 0,
            "abandoned": False,
        }
        upsert(connection, effects, row | columns)


def _started_by(claim: Claim) -> tuple[ColumnElement[bool], ...]:
    return (
        effects.c.key.in_(claim.keys),
        effects.c.holder == claim.holder,
        effects.c.status == "started",
    )


def release(connection: Connection, claim: Claim) -> None:
    """Forgets an attempt that certainly did nothing.

    Any doubt about an attempt before it still stands.
    """
    mine = _started_by(claim)
    if (claim.override or claim.idempotent) and not claim.is_first:
        connection.execute(update(effects).where(*mine).values(held_until=0, override=None))
    else:
        connection.execute(delete(effects).where(*mine))


def abandon(connection: Connection, claim: Claim, until: float, lingers_until: float = 0) -> None:
    """Records that an attempt has stopped without knowing its outcome."""
    mine = _started_by(claim)
    changes = {"held_until": until, "lingers_until": lingers_until, "abandoned": True}
    connection.execute(update(effects).where(*mine).values(changes))


def abandon_all(connection: Connection, holder: str) -> None:
    """As `abandon`, for all the effects of a holder whose claim has been lost."""
    theirs = effects.c.holder == holder, effects.c.status == "started"
    connection.execute(update(effects).where(*theirs).values(held_until=0, abandoned=True))
