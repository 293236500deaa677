"""The MCP session in which each run last called a server, so any worker can tell if it is gone."""

import time

from sqlalchemy import Connection, select

from batonpass.protocol.jobs import RunRef
from batonpass.store.database import upsert
from batonpass.store.erasures import require_present
from batonpass.store.tables import mcp_sessions


def last(connection: Connection, run: RunRef, server: str) -> tuple[str | None, bool]:
    """The run's last session, or else its user's, and whether it is the run's own."""
    theirs = mcp_sessions.c.user_id == run.user, mcp_sessions.c.server == server
    order = (mcp_sessions.c.run == run.key).desc(), mcp_sessions.c.at.desc()
    row = connection.execute(select(mcp_sessions).where(*theirs).order_by(*order).limit(1)).first()
    if row is None:
        return None, False
    return row.session, row.run == run.key


def note(connection: Connection, run: RunRef, server: str, session: str) -> None:
    require_present(connection, run.user, run.began)
    row = {
        "run": run.key,
        "server": server,
        "user_id": run.user,
        "session": session,
        "at": time.time(),
    }
    upsert(connection, mcp_sessions, row)
