"""Messages as they were posted over HTTP, to tell a repeat from another message with its id."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from sqlalchemy import Connection, select

from batonpass.store.database import upsert
from batonpass.store.erasures import require_present
from batonpass.store.tables import submissions


class Submission(NamedTuple):
    run: str  # A workflow id, since the run may not exist yet.
    id: str
    user_id: str
    thread: str
    digest: str
    is_trial: bool


def first_digest(connection: Connection, submission: Submission) -> str | None:
    """The digest of what was first posted under a submission's id."""
    query = select(submissions.c.digest).where(
        submissions.c.run == submission.run,
        submissions.c.id == submission.id,
        submissions.c.user_id == submission.user_id,
    )
    found: str | None = connection.scalar(query)
    return found


def add(connection: Connection, submission: Submission, authorised: float) -> bool:
    """Stores a submission, and returns False if its id was used for something else."""
    require_present(connection, submission.user_id, authorised)
    upsert(connection, submissions, submission._asdict(), overwrite=False)
    return first_digest(connection, submission) == submission.digest


def ids_in(connection: Connection, run: str) -> Sequence[str]:
    """The ids of the messages that were posted to a run.

    Any other message may be somebody else's, such as a payment's callback.
    """
    return connection.scalars(
        select(submissions.c.id).where(submissions.c.run == run).order_by("id")
    ).all()


def trials_of(connection: Connection, user: str) -> set[str]:
    """The workflow ids of the threads in which an admin has played the user."""
    theirs = submissions.c.user_id == user, submissions.c.is_trial
    return set(connection.scalars(select(submissions.c.run).where(*theirs).distinct()))


def thread_names(connection: Connection, runs: Collection[str]) -> dict[str, str]:
    """The poster's name for each of some threads, by workflow id."""
    named = (
        select(submissions.c.run, submissions.c.thread)
        .where(submissions.c.run.in_(runs))
        .distinct()
    )
    return {row.run: row.thread for row in connection.execute(named)}


def runs_named(connection: Connection, thread: str, user: str | None) -> Sequence[str]:
    """Some workflow ids of threads with a name. There may be many, as each user names their own."""
    named = select(submissions.c.run).where(submissions.c.thread == thread)
    if user:
        named = named.where(submissions.c.user_id == user)
    return connection.scalars(named.distinct().limit(100)).all()
