"""What an agent's activity has done with its inline tools, and Temporal does not have yet.

The activity saves it before each further step. So followers see the calls as they are made, and the
workflow can take them in if the activity is lost or its reply is stopped.
"""

from typing import NamedTuple

from sqlalchemy import Connection, bindparam, delete, insert, select, update

from batonpass.protocol.checkpoint import Checkpoint
from batonpass.protocol.commits import Commit
from batonpass.protocol.jobs import RunRef
from batonpass.protocol.outcomes import Done
from batonpass.protocol.past import Entry
from batonpass.protocol.values import Record
from batonpass.store import erasures
from batonpass.store.database import lock, upsert
from batonpass.store.tables import progress


class ProgressKey(NamedTuple):
    run: str
    execution: str
    id: str


class Saved(Record):
    visit: str = ""  # The agent's visit.
    turns: int = 0  # How many turns that visit had taken before this activity.
    done: list[Done] = []
    running: dict[str, str] = {}  # The name of each tool that is at work, by its visit.
    entries: list[Entry] = []  # Of the calls that have ended.


_OF_RUN = progress.c.run == bindparam("key_run")
_ONE = (
    _OF_RUN,
    progress.c.execution == bindparam("key_execution"),
    progress.c.id == bindparam("key_id"),
)
_READ = select(progress.c.saved).where(*_ONE)
_ADD = insert(progress)
_REPLACE = update(progress).where(*_ONE, ~progress.c.taken)
_UNDER_WAY = select(progress.c.saved).where(_OF_RUN, ~progress.c.taken).order_by(progress.c.id)
_IS_SPENT = progress.c.id.in_(bindparam("spent", expanding=True))
_DROP = delete(progress).where(
    _OF_RUN, _IS_SPENT | (progress.c.execution != bindparam("key_execution"))
)
_DROP_ALL = delete(progress).where(_OF_RUN)


def _parameters(key: ProgressKey) -> dict[str, str]:
    return {"key_run": key.run, "key_execution": key.execution, "key_id": key.id}


def begin(connection: Connection, key: ProgressKey, user: str, saved: Saved) -> bool:
    """Saves an activity's first progress, and returns False if the workflow has taken it already.

    The caller holds the run's lock.
    """
    if connection.execute(_READ, _parameters(key)).first():
        return False
    row = key._asdict() | {"user_id": user, "taken": False, "saved": saved.data()}
    connection.execute(_ADD, row)
    return True


def extend(connection: Connection, key: ProgressKey, saved: Saved) -> bool:
    """As `begin`, for an activity's later progress."""
    return bool(connection.execute(_REPLACE, _parameters(key) | {"saved": saved.data()}).rowcount)


def take(connection: Connection, key: ProgressKey, run: RunRef) -> list[Done]:
    """Returns what an activity has done, and stops it saving more. So a repeat returns the same."""
    lock(connection, "user", run.user, shared=True)
    lock(connection, "run", run.key)
    if erasures.erased_since(connection, run.user, run.began):
        return []
    saved = connection.scalar(_READ, _parameters(key)) or {}
    row = key._asdict() | {"user_id": run.user, "taken": True, "saved": saved}
    upsert(connection, progress, row)
    return Saved(**saved).done


def under_way(connection: Connection, run: str) -> list[Saved]:
    return [Saved(**saved) for saved in connection.scalars(_UNDER_WAY, {"key_run": run})]


def beyond(connection: Connection, checkpoint: Checkpoint) -> list[list[Done]]:
    """For a run that is lost: the progress of each agent that its last checkpoint lacks."""
    found = {}
    query = select(progress.c.saved).where(_OF_RUN)
    for stored in connection.scalars(query, {"key_run": checkpoint.key}):
        saved = Saved(**stored)
        agent = checkpoint.active.get(saved.visit)
        if agent and agent.phase == "work" and agent.agent.turns == saved.turns:
            found[saved.visit] = saved.done
    return [found[visit] for visit in sorted(found)]


def drop_spent(connection: Connection, commit: Commit) -> None:
    """Deletes the progress that a commit takes in, and any that earlier executions left."""
    if commit.result:
        connection.execute(_DROP_ALL, {"key_run": commit.run.key})
    elif commit.spent_progress or commit.plan:
        given = {
            "key_run": commit.run.key,
            "key_execution": commit.execution,
            "spent": commit.spent_progress,
        }
        connection.execute(_DROP, given)
