"""Messages as they were posted over HTTP, by which a repeat is told from another message under the same id."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from sqlalchemy import Connection, select

from batonpass.store.database import upsert
from batonpass.store.erasures import require_present
from batonpass.store.tables import submissions


class Submission(NamedTuple):
    run: str  # Its workflow id, since the run may not exist yet.
    id: str
    user_id: str
    thread: str
    digest: str


def first_digest(connection: Connection, submission: Submission) -> str | None:
    """Of what was first posted under its id."""
    same = [submissions.c[name] == getattr(submission, name) for name in ("run", "id", "user_id")]
    found: str | None = connection.scalar(select(submissions.c.digest).where(*same))
    return found


def add(connection: Connection, submission: Submission, authorised: float) -> bool:
    """False if its id was used for something else."""
    require_present(connection, submission.user_id, authorised)
    upsert(connection, submissions, submission._asdict(), overwrite=False)
    return first_digest(connection, submission) == submission.digest


def was_posted(connection: Connection, run: str, id: str, user: str) -> bool:
    """If not, the message may be somebody else's, such as a payment's callback."""
    return first_digest(connection, Submission(run, id, user, "", "")) is not None


def thread_names(connection: Connection, runs: Collection[str]) -> dict[str, str]:
    """By workflow id."""
    named = select(submissions.c.run, submissions.c.thread).where(submissions.c.run.in_(runs)).distinct()
    return {row.run: row.thread for row in connection.execute(named)}


def runs_named(connection: Connection, thread: str) -> Sequence[str]:
    """The workflow ids of at most two, since each user has names of their own."""
    return connection.scalars(select(submissions.c.run).where(submissions.c.thread == thread).distinct().limit(2)).all()
