"""Addresses that may have opted out, as a person sees and decides them.

A decision can be undone for a day.
"""

import time
from dataclasses import dataclass, field
from typing import Any, Literal

from sqlalchemy import Connection, Select, delete, select, true, update

from batonpass.errors import NotFoundError, RefusedError
from batonpass.store import access, audit
from batonpass.store.accounts import Account
from batonpass.store.acting import ACTOR
from batonpass.store.database import among, lock, upsert
from batonpass.store.suppression import CAUSE, entry_of_hold
from batonpass.store.tables import held_letters, holds, letters, runs, suppressed

Decision = Literal["allow", "suppress"]
UNDO_SECONDS = 24 * 3600
GRACE_SECONDS = 15 * 60
OUTCOMES = {"allow": "may get mail", "suppress": "has opted out"}
_ACTIONS = {"allow": "allowed mail to", "suppress": "stopped mail to"}


@dataclass(frozen=True)
class HeldMail:
    user: str
    words: str
    at: float | None
    run: str | None


@dataclass
class MailHold:
    entry: str
    address: str = ""  # Empty, as `mails` is, once the address's user has been erased.
    at: float = 0  # Of its latest mail.
    mails: list[HeldMail] = field(default_factory=list)
    decision: Decision | None = None
    by: str | None = None

    @property
    def name(self) -> str:
        return self.address or "That address"


def _closed(account: Account) -> Select[Any]:
    """The entries that have a mail which the account may not read."""
    is_open_run = (
        select(runs.c.key).where(runs.c.key == holds.c.run, access.to_run(account)).exists()
    )
    is_open_user = access.to_user(account, holds.c.user_id, among=select(holds.alias().c.user_id))
    return select(entry_of_hold).where(~(is_open_user & (holds.c.run.is_(None) | is_open_run)))


def listed(
    connection: Connection, account: Account | None = None, only: str | None = None
) -> list[MailHold]:
    """The holds that wait, and those whose decision can still be undone, latest mail first."""
    waiting = select(suppressed.c.digest, suppressed.c.at).where(~suppressed.c.sure)
    if only:
        waiting = waiting.where(suppressed.c.digest == only)
    found = {entry: MailHold(entry, at=at or 0) for entry, at in connection.execute(waiting)}

    is_waiting = among(connection, entry_of_hold, found)
    can_be_undone = holds.c.decided_at > time.time() - UNDO_SECONDS
    is_wanted = entry_of_hold == only if only else true()
    mails = select(holds, entry_of_hold.label("of")).where(is_waiting | can_be_undone, is_wanted)
    for row in connection.execute(mails.order_by(holds.c.at.nulls_first())):
        hold = found.setdefault(row.of, MailHold(row.of, decision=row.decision, by=row.decided_by))
        hold.address = row.address or hold.address
        hold.at = row.at or hold.at
        if row.user_id:
            hold.mails.append(HeldMail(row.user_id, row.words, row.at, row.run))

    visible = list(found.values())
    if visible and account and not account.sees_everything:
        closed = set(connection.scalars(_closed(account)))
        visible = [hold for hold in visible if hold.entry not in closed]
        if account.team:
            visible = [hold for hold in visible if hold.mails]
    return sorted(visible, key=lambda hold: (not hold.address, -hold.at, hold.entry))


def runs_waiting(connection: Connection, account: Account) -> list[Any]:
    """The runs that are parked at an address on hold."""
    query = (
        select(held_letters.c.entry, runs.c.key, runs.c.id)
        .join(runs, runs.c.key == held_letters.c.run)
        .join(suppressed, suppressed.c.digest == held_letters.c.entry)
        .where(~suppressed.c.sure, runs.c.cause + "" == CAUSE, access.to_run(account))
        .order_by(runs.c.started_at)
    )
    return list(connection.execute(query))


def _current(connection: Connection, account: Account, entry: str) -> MailHold:
    lock(connection, "address", entry)
    if found := listed(connection, account, entry):
        return found[0]
    if connection.scalar(select(suppressed.c.sure).where(suppressed.c.digest == entry)):
        raise RefusedError(
            "Nothing was changed: that address has opted out for certain, or has bounced."
        )
    raise NotFoundError("Nothing was changed: that address is not on hold.")


def decide(
    connection: Connection, account: Account, entry: str, decision: Decision, seen: int | None
) -> MailHold:
    """Records a person's decision on a hold. The same person's repeat changes nothing.

    `seen` is how many of the hold's mails the person has read.
    """
    hold = _current(connection, account, entry)
    if (hold.decision, hold.by) == (decision, ACTOR.get()):
        return hold
    if hold.decision:
        raise RefusedError(
            f"Nothing was changed. {hold.by} decided first: {hold.name} {OUTCOMES[hold.decision]}."
        )
    if seen is not None and seen < len(hold.mails):
        raise RefusedError(
            f"Nothing was changed, because {hold.name} has written again. Read it, and then decide."
        )
    _apply(connection, hold, decision)
    return hold


def decide_address(connection: Connection, entry: str, address: str, decision: Decision) -> bool:
    """Records an operator's decision on an address, on hold or not.

    Returns whether the address was on the suppression list.
    """
    lock(connection, "address", entry)
    query = select(suppressed.c.digest).where(suppressed.c.digest == entry)
    was_listed = connection.scalar(query) is not None
    if was_listed or decision == "suppress":
        found = listed(connection, None, entry)
        hold = found[0] if found else MailHold(entry, address)
        _apply(connection, hold, decision)
    return was_listed


def _apply(connection: Connection, hold: MailHold, decision: Decision) -> None:
    now = time.time()
    if decision == "allow":
        connection.execute(delete(suppressed).where(suppressed.c.digest == hold.entry))
    else:
        row = {"digest": hold.entry, "sure": True, "at": now, "replies": {}}
        upsert(connection, suppressed, row)
    if not hold.address:  # Its mails were erased, and the decision needs a row.
        blank = {"digest": hold.entry, "user_id": "", "address": "", "words": "", "at": hold.at}
        upsert(connection, holds, blank)
    decided = {
        "entry": hold.entry,
        "decision": decision,
        "decided_by": ACTOR.get(),
        "decided_at": now,
    }
    connection.execute(update(holds).where(entry_of_hold == hold.entry).values(decided))
    _audit(connection, _ACTIONS[decision], hold)


def undo(connection: Connection, account: Account, entry: str) -> MailHold:
    hold = _current(connection, account, entry)
    if hold.decision:
        row = {"digest": entry, "sure": False, "at": time.time(), "replies": {}}
        upsert(connection, suppressed, row)
        undecided = {"decision": None, "decided_by": None, "decided_at": None}
        connection.execute(update(holds).where(entry_of_hold == entry).values(undecided))
        _audit(connection, "put back on hold", hold)
    return hold


def _audit(connection: Connection, action: str, hold: MailHold) -> None:
    written_to = select(letters.c.user_id).where(
        letters.c.recipient == hold.address.lower(), letters.c.review.is_(None)
    )
    user = hold.mails[-1].user if hold.mails else connection.scalar(written_to.limit(1))
    audit.about_hold(connection, action, hold.entry, hold.address, user or "")


def changed_letters(connection: Connection) -> list[Any]:
    """The runs that stopped at an entry which has since changed, with what it is now.

    A run may end on an opt-out, so it is not told of a person's until they have had time to undo a
    slip.
    """
    is_fresh = holds.c.decision == "suppress", holds.c.decided_at > time.time() - GRACE_SECONDS
    may_be_undone = (
        select(holds.c.digest).where(holds.c.entry == held_letters.c.entry, *is_fresh).exists()
    )
    query = (
        select(held_letters.c.entry, held_letters.c.run, suppressed.c.sure)
        .outerjoin(suppressed, suppressed.c.digest == held_letters.c.entry)
        .where(suppressed.c.sure.is_distinct_from(held_letters.c.was_sure), ~may_be_undone)
    )
    return list(connection.execute(query))


def note_retried(connection: Connection, entry: str, run: str, sure: bool | None) -> None:
    """Records that a run was retried after its entry changed.

    The run's row stays while the address is on the list, since an opt-out may yet be undone.
    """
    this = held_letters.c.entry == entry, held_letters.c.run == run
    is_listed = select(suppressed.c.digest).where(suppressed.c.digest == entry).exists()
    connection.execute(delete(held_letters).where(*this, ~is_listed))
    connection.execute(update(held_letters).where(*this).values(was_sure=bool(sure)))
