"""The names of the activities that have used `once`.

The ledger keeps each business key under one of them.
"""

from collections.abc import Collection

from sqlalchemy import Connection

from batonpass.store import facts, workers

_FACT = "once names"  # For each name, the task queue on which it was last used.


def _queues_by_name(connection: Connection) -> dict[str, str]:
    return facts.get(connection, _FACT) or {}


def is_recorded(connection: Connection, name: str, task_queue: str) -> bool:
    return _queues_by_name(connection).get(name) == task_queue


def record(connection: Connection, name: str, task_queue: str) -> None:
    facts.merge(connection, _FACT, {name: task_queue})


def former(
    connection: Connection, name: str, task_queue: str, current: Collection[str]
) -> list[str]:
    """The other names that an activity may have had.

    Those are the names that are not among the application's `current` ones. An old run's activity,
    whose own name is not current, may by now have any name. A name that another application's
    workers are serving is theirs.
    """
    found = []
    for other, queue in sorted(_queues_by_name(connection).items()):
        if other == name or (_is_among(name, current) and _is_among(other, current)):
            continue
        if queue == task_queue or not workers.alive(connection, queue):
            found.append(other)
    return found


def _is_among(name: str, current: Collection[str]) -> bool:
    """Whether a name is in `current`, where `server.` stands for all the tools of an MCP server."""
    return name in current or f"{name.partition('.')[0]}." in current
