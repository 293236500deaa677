"""Which workers are alive. Temporal goes on listing a dead one's pollers for minutes."""

import time

from sqlalchemy import Connection

from batonpass.store import facts
from batonpass.store.database import lock

BEAT_SECONDS = 4
_FACT = "workers:"
_NEWEST = "newest worker:"


def alive(connection: Connection, task_queue: str) -> dict[str, float]:
    """The workers that are alive on a task queue, with when each was last heard from."""
    beats = facts.get(connection, _FACT + task_queue) or {}
    return {name: at for name, at in beats.items() if abs(time.time() - at) < 4 * BEAT_SECONDS}


def any_alive(connection: Connection) -> bool:
    return any(alive(connection, task_queue) for task_queue in facts.names(connection, _FACT))


def beat(connection: Connection, task_queue: str, name: str, *, leaving: bool = False) -> None:
    lock(connection, "fact", _FACT + task_queue)
    beats = alive(connection, task_queue)
    beats.pop(name, None)
    if not leaving:
        beats[name] = time.time()
    facts.put(connection, _FACT + task_queue, beats)


def note_start(connection: Connection, task_queue: str, name: str, plans: dict[str, str]) -> None:
    """Records a worker as the newest. `plans` has the digest of each pipeline's plan."""
    beat(connection, task_queue, name)
    facts.put(connection, _NEWEST + task_queue, {"name": name, "plans": plans})


def newest_plan(connection: Connection, task_queue: str, pipeline: str) -> str | None:
    """The digest of the plan that the last worker to start serves, while that worker is alive."""
    newest = facts.get(connection, _NEWEST + task_queue)
    if newest is None or newest["name"] not in alive(connection, task_queue):
        return None
    digest: str | None = newest["plans"].get(pipeline)
    return digest
