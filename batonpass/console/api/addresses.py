"""Which run a thread's id means. Ids are scoped to a user, so that none can reach another's."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from fastapi import HTTPException
from sqlalchemy import Connection

from batonpass.console.api.callers import Caller
from batonpass.errors import NotFoundError, RefusedError
from batonpass.protocol.values import bad_name, digest, field_error
from batonpass.store import access, records, submissions
from batonpass.store.accounts import Account
from batonpass.store.records import RunInfo

NO_THREAD = "There is no such thread."
ID_TAKEN = "That id is taken. Choose another."


@dataclass(frozen=True)
class Address:
    name: str
    user: str
    pipeline: str
    run: RunInfo | None = None  # None until a first message has been accepted.
    is_trial: bool = False  # An admin's threads and the user's own are out of each other's reach.

    @property
    def run_id(self) -> str:
        if self.run:
            return self.run.id
        prefix = "try-" if self.is_trial else ""
        return f"{prefix}{self.pipeline[:100]}-{digest(self.user, self.name)}"

    def require_run(self) -> RunInfo:
        if self.run is None:
            raise NotFoundError(NO_THREAD)
        return self.run


async def find(
    caller: Caller, name: str, user: str | None = None, pipeline: str | None = None
) -> Address:
    """Resolves a thread's id, and refuses a thread that the caller may not open.

    An end user's token says whose thread it is. An account gives `user` and `pipeline`, or else
    names an existing run.
    """
    if caller.is_end_user:
        user, pipeline = caller.scope
    for field, value in (("thread", name), ("user", user), ("pipeline", pipeline)):
        if value is None:
            continue
        if problem := bad_name(value):
            raise field_error({field: problem})
    if user and pipeline:
        await caller.may_serve(user)
        wanted = Address(name, user, pipeline, is_trial=caller.is_trying)
        address = await caller.database.read(_of_user, wanted)
    else:
        address = await caller.database.read(_of_anybody, caller.account, name, user, pipeline)
    if address.run and not await caller.reaches_run(address.run.key):
        raise HTTPException(403, ID_TAKEN)
    if address.run and not caller.is_end_user:
        await caller.run(address.run.key)  # Raises if the account may not see the run.
    return address


def _of_user(connection: Connection, address: Address) -> Address:
    """Returns the address with its run, if it has one.

    The thread's name may also be the id of a run that a backend started for this user.
    """
    for name in (address.run_id, address.name):
        run = records.find_run(connection, name)
        if run is None or (run.user, run.pipeline) != (address.user, address.pipeline):
            continue
        if name == address.name:
            is_trial = run.id in submissions.trials_of(connection, run.user)
            if is_trial != address.is_trial:
                continue
        if not (run.rehearsal or run.parent or _was_refused(connection, run)):
            return replace(address, run=run)
    return address


def _of_anybody(
    connection: Connection, account: Account, name: str, user: str | None, pipeline: str | None
) -> Address:
    """Finds the one thread that a run's id or key, or else a thread's name, means.

    Another team's threads are passed over first, so that no choice of `user` tells whose they are.
    """

    def fitting(names: Sequence[str]) -> list[RunInfo]:
        found = filter(None, (records.find_run(connection, one) for one in names))
        reached = [run for run in found if access.reaches_run(connection, account.team, run.key)]
        return [
            run for run in reached if user in (None, run.user) and pipeline in (None, run.pipeline)
        ]

    runs = fitting([name]) or fitting(submissions.runs_named(connection, name, user))
    if len(runs) > 1:
        raise RefusedError("Several threads have this id. Give `user` and `pipeline` in the query.")
    if not runs:
        raise HTTPException(
            404, f"{NO_THREAD} To start one, give `user` and `pipeline` in the query."
        )
    return Address(name, runs[0].user, runs[0].pipeline, runs[0])


def _was_refused(connection: Connection, run: RunInfo) -> bool:
    """Whether a run's input was refused, which leaves its id free."""
    started = records.started_with(connection, run.id) if run.status == "failed" else None
    return bool(started and started.refused == run.key)
