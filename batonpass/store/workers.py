"""Which workers are alive. Temporal goes on listing a dead one's pollers for minutes."""

import time

from sqlalchemy import Connection

from batonpass.store import facts
from batonpass.store.database import lock

BEAT_SECONDS = 4
_FACT = "workers:"


def alive(connection: Connection, task_queue: str) -> dict[str, float]:
    """When each was last heard from."""
    beats = facts.get(connection, _FACT + task_queue) or {}
    return {name: at for name, at in beats.items() if abs(time.time() - at) < 4 * BEAT_SECONDS}


def any_alive(connection: Connection) -> bool:
    return any(alive(connection, task_queue) for task_queue in facts.names(connection, _FACT))


def beat(connection: Connection, task_queue: str, name: str, *, leaving: bool = False) -> None:
    lock(connection, "fact", _FACT + task_queue)
    others = {other: at for other, at in alive(connection, task_queue).items() if other != name}
    facts.put(connection, _FACT + task_queue, others if leaving else others | {name: time.time()})
