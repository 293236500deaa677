"""The local activity that writes a run's changes to SQL."""

import structlog
from sqlalchemy import Connection

from batonpass import telemetry
from batonpass.gate import recording
from batonpass.protocol import events
from batonpass.protocol.commits import Change, Commit, Receipt
from batonpass.runtime.activities.context import Services
from batonpass.runtime.control import cancel_all
from batonpass.store import family, journal, observations
from batonpass.store.blobs import load

log = structlog.get_logger(__name__)

_LOGGED = {"review", "decision", "by", "cause", "status", "to"}


async def commit(services: Services, commit: Commit) -> Receipt:
    """A repeat adds nothing."""
    receipt, new = await services.database.write(_write, commit)
    if commit.abandoned and services.memory.temporal:
        children = await services.database.read(family.abandoned, commit.run.key, commit.abandoned)
        await cancel_all(services.memory.temporal, children)
    for change in new:
        if isinstance(event := change.event, events.Committed):
            telemetry.STATE_SECONDS.labels(commit.run.pipeline, change.state).observe(event.usage.seconds)
        if event.kind != "entered":
            said = {name: value for name, value in event if name in _LOGGED and value}
            log.info(event.kind.replace("_", " "), run=commit.id, state=change.state, **said)
    return receipt


def _write(connection: Connection, commit: Commit) -> tuple[Receipt, list[Change]]:
    user = commit.run.user
    receipt, new = journal.commit(connection, commit)
    for change in new:
        if isinstance(change.event, events.Learned) and change.event.observations:
            observations.add(connection, user, load(connection, user, change.event.observations))
    recording.record(connection, new)
    return receipt, new
