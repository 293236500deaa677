"""The transactions on an effect.

Each finds which effect a call is, and then asks the ledger about that one.
"""

from dataclasses import dataclass, replace

from sqlalchemy import Connection

from batonpass.protocol.results import Kept
from batonpass.protocol.values import digest
from batonpass.store import calls, family, ledger, teams
from batonpass.store.calls import CallIdentity, Identity
from batonpass.store.database import lock
from batonpass.store.erasures import erased_since
from batonpass.store.ledger import Answer, Claim


@dataclass(frozen=True)
class Effect:
    """What an attempt wants to do."""

    run: str
    call: CallIdentity | str  # For a visit that began in format 1 or 2, the key of its position.
    terms: Claim  # The claim to make, without its keys.
    round: tuple[int | str, ...] = ()  # Each round of a Task that is asked again has its own row.
    business_key: str | None = None


@dataclass(frozen=True)
class LedgerEntry:
    # The effect's business key if it has one, or else its own, which is the same in every round.
    key: str
    claim: Claim
    answer: Answer


def _identify(connection: Connection, effect: Effect, now: float) -> tuple[Identity, Claim]:
    if isinstance(effect.call, str):
        identity = Identity(effect.call)
    else:
        identity = calls.identify(connection, effect.call, effect.terms.arguments, now)
    own = digest(identity.key, *effect.round) if effect.round else identity.key
    claim = replace(effect.terms, keys=(own,), replaces=identity.replaces is not None)
    if effect.business_key:
        run_teams = teams.of_run(connection, effect.run)
        claim = replace(claim, keys=(own, effect.business_key), teams=run_teams)
    return identity, claim


def _lock(connection: Connection, effect: Effect) -> None:
    lock(connection, "user", effect.terms.user, shared=True)
    lock(connection, "calls", effect.run)


def _note(connection: Connection, effect: Effect, identity: Identity, claim: Claim) -> None:
    if isinstance(effect.call, CallIdentity):
        calls.note(connection, effect.call, identity, claim.keys[0])


def claim_of(connection: Connection, effect: Effect, now: float) -> Claim:
    return _identify(connection, effect, now)[1]


def ask(connection: Connection, effect: Effect, now: float) -> Answer:
    return ledger.ask(connection, claim_of(connection, effect, now), now)


def claim(
    connection: Connection, effect: Effect, now: float, absent: str | None = None
) -> LedgerEntry | None:
    """Claims an effect, if the ledger allows it, and returns the ledger's answer.

    Returns None if the run has been cancelled or its user erased.
    """
    _lock(connection, effect)
    if erased_since(connection, effect.terms.user, effect.terms.began):
        return None
    if family.is_called_off(connection, effect.run):
        return None
    identity, claim = _identify(connection, effect, now)
    answer = ledger.claim(connection, claim, now, absent=absent)
    had_rows = bool(answer.holders)
    if had_rows:  # An effect with rows of its own takes no other effect's place.
        identity = Identity(identity.key)
    may_have_happened = had_rows and answer.verdict in ("busy", "unknown")
    if answer.verdict in ("go", "done") or may_have_happened:
        _note(connection, effect, identity, claim)
    key = effect.business_key or identity.key
    return LedgerEntry(key, replace(claim, is_first=not had_rows), answer)


def adopt(connection: Connection, effect: Effect, now: float) -> Kept | None:
    """The result of an effect that is done, which becomes part of the run's own timeline."""
    _lock(connection, effect)
    identity, claim = _identify(connection, effect, now)
    result = ledger.ask(connection, claim, now).result
    if result:
        _note(connection, effect, Identity(identity.key), claim)
    return result


def confirm(connection: Connection, effect: Effect, result: Kept, now: float) -> None:
    """Takes a person's word that an effect has happened."""
    _lock(connection, effect)
    identity, claim = _identify(connection, effect, now)
    ledger.confirm(connection, claim, result)
    _note(connection, effect, identity, claim)
