"""Which effect a call is: the n-th with its callee and arguments in its run's own timeline.

A reset gives a run another timeline, in which a model may make its calls in another order. So each
call is noted with its visit's serial, and a job says which serials are in its timeline. An
identical call from a timeline that was abandoned is the same effect. A different call to the same
callee may be, so a person is asked.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

from sqlalchemy import Connection, bindparam, select, update

from batonpass.protocol.values import digest
from batonpass.protocol.visits import Serial
from batonpass.store.database import upsert
from batonpass.store.tables import calls, effects

_RELATED = (
    select(calls, effects.c.status, effects.c.held_until, effects.c.abandoned)
    .outerjoin(effects, effects.c.key == calls.c.effect)
    .where(calls.c.run == bindparam("of_run"), calls.c.callee == bindparam("of_callee"))
    .where(
        calls.c.branch.is_not_distinct_from(bindparam("in_branch"))
        | (calls.c.signature == bindparam("same"))
    )
    .order_by(calls.c.epoch, calls.c.number)
)


@dataclass(frozen=True)
class CallIdentity:
    run: str
    serial: Serial
    timeline: Mapping[str, int]
    branch: int | None
    callee: str  # A digest of the callee's name.
    signature: str  # A digest of the callee and the arguments.
    idempotent: bool = False
    # Only for an effect inside a Task, which may make many: the signatures that this attempt has
    # asked for so far.
    asked: frozenset[str] | None = None
    # The keys that release 0.2.0 would have given the call's position.
    position_keys: tuple[str, ...] = ()
    # The same, for the other positions of its agent.
    sibling_keys: tuple[str, ...] = ()


@dataclass(frozen=True)
class Identity:
    key: str
    replaces: str | None = None  # The key of an effect whose place it seems to take.


def identify(connection: Connection, call: CallIdentity, arguments: str, now: float) -> Identity:
    wanted = {
        "of_run": call.run,
        "of_callee": call.callee,
        "in_branch": call.branch,
        "same": call.signature,
    }
    rows = connection.execute(_RELATED, wanted).all()
    for row in rows:
        if _is_own(row, call):
            return Identity(row.key, row.replaces)
    key = _free_key(rows, call, now)
    if any(row.key == key and row.status for row in rows):
        # The same call was made in another timeline or round.
        return Identity(key)
    # A run that began on 0.2.0, and is reset to its start, has effects that are known only by their
    # position.
    positions = effects.c.key.in_([*call.position_keys, *call.sibling_keys])
    by_position = connection.execute(
        select(effects.c.key, effects.c.arguments).where(positions)
    ).all()
    for row in by_position:
        if row.key in call.position_keys and row.arguments == arguments:
            return Identity(row.key)
    replaced = _left_behind(rows, call) + [row.key for row in by_position]
    return Identity(key, replaced[0] if replaced else None)


def _is_own(row: Any, call: CallIdentity) -> bool:
    """Whether a row is from an earlier attempt at this very call.

    A Task or a tool is one effect, whatever arguments it has in a later attempt.
    """
    if Serial(row.epoch, row.number) != call.serial:
        return False
    return row.signature == call.signature or (call.asked is None and row.status is not None)


def _is_in_its_timeline(row: Any, call: CallIdentity) -> bool:
    if call.asked is not None and Serial(row.epoch, row.number) == call.serial:
        return row.signature in call.asked
    return bool(row.number <= call.timeline.get(row.epoch, 0))


def _free_key(rows: Sequence[Any], call: CallIdentity, now: float) -> str:
    """The first key for this callee and these arguments that the call's timeline has not used.

    An identical call whose outcome is unknown is not counted: this one is another try at it. That
    outcome stays unknown to the call itself, whatever a later try has found in a timeline that was
    abandoned.
    """
    taken = set()
    for row in rows:
        is_unknown = row.tried_again or _has_lapsed(row, now)
        if _is_in_its_timeline(row, call) and (call.idempotent or not is_unknown):
            taken.add(row.key)
    keys = (digest(call.run, call.signature, before) for before in count())
    return next(key for key in keys if key not in taken)


def _has_lapsed(row: Any, now: float) -> bool:
    """Whether an effect was started, and its holder has stopped or run out of time."""
    return bool(row.status == "started" and (row.abandoned or row.held_until <= now))


def _left_behind(rows: Sequence[Any], call: CallIdentity) -> list[str]:
    """The keys of effects that this branch started in another timeline, and its own lacks."""
    accounted: set[str | None] = set()
    for row in rows:
        if _is_in_its_timeline(row, call):
            accounted.update((row.key, row.replaces))
    started = [row.key for row in rows if row.status and row.branch == call.branch]
    return [key for key in started if key not in accounted]


def begun(connection: Connection, run: str, serials: Mapping[str, Serial]) -> list[str]:
    """The names of those visits whose effects the ledger has."""
    made = (
        select(calls.c.epoch, calls.c.number)
        .join(effects, effects.c.key == calls.c.effect)
        .where(calls.c.run == run)
    )
    found = {Serial(*row) for row in connection.execute(made)}
    return [name for name, serial in serials.items() if serial in found]


def note(connection: Connection, call: CallIdentity, identity: Identity, effect: str) -> None:
    """Records that a call is an effect, and that earlier calls with its key were tried again."""
    same = {"run": call.run, "callee": call.callee, "signature": call.signature}
    for earlier in connection.execute(select(calls).filter_by(**same, key=identity.key)).all():
        if _is_in_its_timeline(earlier, call):
            theirs = update(calls).filter_by(**same, epoch=earlier.epoch, number=earlier.number)
            connection.execute(theirs.values(tried_again=True))
    row = same | call.serial._asdict()
    row |= {"branch": call.branch, "key": identity.key, "effect": effect, "tried_again": False}
    if identity.replaces:
        row["replaces"] = identity.replaces
    upsert(connection, calls, row)
