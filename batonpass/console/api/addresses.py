"""Which run a thread's id means. Each user has names of their own, so none can reach another's."""

from dataclasses import dataclass

from fastapi import HTTPException
from sqlalchemy import Connection

from batonpass.console.api.callers import Caller
from batonpass.errors import NotFoundError, RefusedError
from batonpass.protocol.values import bad_name, digest, misfit
from batonpass.store import records, submissions
from batonpass.store.records import RunInfo

NO_THREAD = "There is no such thread."


@dataclass(frozen=True)
class Address:
    name: str
    user: str
    pipeline: str
    run: RunInfo | None = None  # None until a first message has been accepted.

    @property
    def run_id(self) -> str:
        return self.run.id if self.run else f"{self.pipeline[:100]}-{digest(self.user, self.name)}"

    def require_run(self) -> RunInfo:
        if self.run is None:
            raise NotFoundError(NO_THREAD)
        return self.run


async def find(caller: Caller, name: str, user: str | None = None, pipeline: str | None = None) -> Address:
    """An end user's token says whose thread it is. An account may say so, or else name the run."""
    if caller.is_end_user:
        user, pipeline = caller.token.user_id, caller.token.pipeline
    for field, value in (("thread", name), ("user", user or "anybody")):
        if problem := bad_name(value):
            raise misfit({field: problem})
    if user and pipeline:
        address = await caller.database.read(_of_user, Address(name, user, pipeline))
    else:
        address = await caller.database.read(_of_anybody, name)
    if address.run and not caller.is_end_user:
        await caller.run(address.run.key)
    return address


def _of_user(connection: Connection, address: Address) -> Address:
    """A name may also be the id of a run that a backend started for this user."""
    for name in (address.run_id, address.name):
        run = records.find_run(connection, name)
        is_theirs = run and (run.user, run.pipeline) == (address.user, address.pipeline)
        if run and is_theirs and not (run.rehearsal or run.parent or was_refused(connection, run)):
            return Address(address.name, address.user, address.pipeline, run)
    return address


def _of_anybody(connection: Connection, name: str) -> Address:
    run = records.find_run(connection, name)
    named = [] if run else submissions.runs_named(connection, name)
    if len(named) > 1:
        raise RefusedError("Several threads have this id. Give `user` and `pipeline` in the query.")
    if named:
        run = records.find_run(connection, named[0])
    if run is None:
        raise HTTPException(404, f"{NO_THREAD} To start one, give `user` and `pipeline` in the query.")
    return Address(name, run.user, run.pipeline, run)


def was_refused(connection: Connection, run: RunInfo) -> bool:
    """Whether its input was wrong, which leaves its id free."""
    started = records.started_with(connection, run.id) if run.status == "failed" else None
    return bool(started and started.refused == run.key)
