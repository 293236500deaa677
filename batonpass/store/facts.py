"""Named values that workers leave for commands, such as which pipelines exist."""

from sqlalchemy import Connection, select

from batonpass.protocol.values import Json
from batonpass.store.database import lock, upsert
from batonpass.store.tables import facts


def get(connection: Connection, name: str) -> Json:
    return connection.scalar(select(facts.c.value).where(facts.c.name == name))


def put(connection: Connection, name: str, value: Json, *, overwrite: bool = True) -> None:
    upsert(connection, facts, {"name": name, "value": value}, overwrite=overwrite)


def merge(
    connection: Connection, name: str, entries: dict[str, Json], *, overwrite: bool = True
) -> None:
    lock(connection, "fact", name)
    saved = get(connection, name) or {}
    put(connection, name, saved | entries if overwrite else entries | saved)


def take_turn(connection: Connection, chore: str, now: float, every: float) -> bool:
    """Whether it is the caller's turn at a chore. Only one worker in each period gets it."""
    lock(connection, "turn", chore)
    last = get(connection, f"turn:{chore}") or 0
    if abs(now - last) < every:  # The last worker's clock may have been ahead.
        return False
    put(connection, f"turn:{chore}", now)
    return True


def names(connection: Connection, prefix: str) -> list[str]:
    """The names that begin with a prefix, without it."""
    found = connection.scalars(
        select(facts.c.name).where(facts.c.name.startswith(prefix, autoescape=True))
    )
    return sorted(name.removeprefix(prefix) for name in found)
