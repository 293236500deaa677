"""Retrying the runs that stopped at an address on hold, once a person has decided it."""

from contextlib import suppress

from temporalio.client import Client

from batonpass.errors import NotFoundError, RefusedError
from batonpass.runtime import revival
from batonpass.store import holds, records, suppression
from batonpass.store.database import Database


async def release(temporal: Client, database: Database) -> None:
    """Retries each run that is parked at an address whose entry has changed.

    That includes an opt-out, so that the run takes its own route for one, or says why it is parked.
    """
    for entry, key, sure in await database.read(holds.changed_letters):
        run = await database.read(records.find_run, key)
        if run and run.status == "running":  # The run may be about to park.
            continue
        if run and run.status == "parked" and run.cause == suppression.CAUSE:
            with suppress(RefusedError, NotFoundError):
                await revival.retry(temporal, database, run)
        await database.write(holds.note_retried, entry, key, sure)
