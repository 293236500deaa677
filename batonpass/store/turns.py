"""Where a chat's messages are in its run's events."""

from sqlalchemy import Connection, select, update

from batonpass.store.tables import events, runs


def note_opening(connection: Connection, id: str, message: str) -> None:
    connection.execute(update(runs).where(runs.c.id == id, runs.c.opening.is_(None)).values(opening=message))


def locate(connection: Connection, key: str, message: str) -> tuple[int | None, int]:
    """The number of the event in which a message was taken, if it has been, and of the run's last event."""
    opening, last = connection.execute(select(runs.c.opening, runs.c.events).where(runs.c.key == key)).one()
    taken = select(events.c.number).where(events.c.run == key, events.c.details["message_id"].as_string() == message)
    return 0 if opening == message else connection.scalar(taken), last
