"""The names of the activities that have used `once`.

The ledger keeps each business key under one of them.
"""

from collections.abc import Collection

from sqlalchemy import Connection

from batonpass.store import facts, workers

_FACT = "once names"  # Each with the task queue on which it was last used.


def is_recorded(connection: Connection, name: str, task_queue: str) -> bool:
    return bool((facts.get(connection, _FACT) or {}).get(name) == task_queue)


def record(connection: Connection, name: str, task_queue: str) -> None:
    facts.merge(connection, _FACT, {name: task_queue})


def former(
    connection: Connection, name: str, task_queue: str, current: Collection[str]
) -> list[str]:
    """The other names that an activity may have had: those that are not among the application's
    `current` ones.

    An old run's activity, whose own name is not current, may by now have any name. A name that
    another application's workers are serving is theirs.
    """
    found = []
    for other, queue in sorted((facts.get(connection, _FACT) or {}).items()):
        if other == name or (_is_among(name, current) and _is_among(other, current)):
            continue
        if queue == task_queue or not workers.alive(connection, queue):
            found.append(other)
    return found


def _is_among(name: str, current: Collection[str]) -> bool:
    """`server.` stands for all the tools of an MCP server."""
    return name in current or f"{name.partition('.')[0]}." in current
