"""Which runs are replayed, and whether each still fits today's pipeline."""

import math
from collections.abc import AsyncIterator
from dataclasses import dataclass

from sqlalchemy import Connection, select, tuple_

from batonpass.errors import NotFoundError
from batonpass.insight.rehearsal import reconstruction
from batonpass.insight.rehearsal.record import AgentTurn, Recording
from batonpass.insight.rehearsal.stage import Stage
from batonpass.protocol.plan import INPUT
from batonpass.runtime.activities import fitting
from batonpass.runtime.activities.fitting import UnfitError
from batonpass.store import family, records
from batonpass.store.blobs import BlobStore
from batonpass.store.records import RunInfo
from batonpass.store.tables import runs

_PAGE = 200


@dataclass(frozen=True)
class Selection:
    """The turns that began in a period, in a pipeline's latest runs and their children."""

    pipeline: str
    since: float = 0
    until: float = math.inf
    limit: int | None = None


@dataclass(frozen=True)
class Skipped:
    run: str
    reason: str
    is_unfit: bool = False  # The change is why.


async def families(stage: Stage, selection: Selection) -> AsyncIterator[list[RunInfo]]:
    """Each run with its descendants, newest first."""
    left, before = selection.limit or math.inf, (selection.until, "")
    while left and (
        page := await stage.services.database.read(_page, selection, before, int(min(left, _PAGE)))
    ):
        for _, key in page:
            if found := await stage.services.database.read(_family, key):
                yield found
        left, before = left - len(page), page[-1]


def _page(
    connection: Connection, selection: Selection, before: tuple[float, str], size: int
) -> list[tuple[float, str]]:
    order = runs.c.started_at, runs.c.key
    query = select(*order).where(runs.c.pipeline == selection.pipeline, ~runs.c.rehearsal)
    query = query.where(runs.c.updated_at >= selection.since, tuple_(*order) < before)
    return [
        (at, key)
        for at, key in connection.execute(query.order_by(*(c.desc() for c in order)).limit(size))
    ]


def _family(connection: Connection, key: str) -> list[RunInfo]:
    found = records.list_runs(connection, key=family.keys(connection, key))
    return sorted(found, key=lambda run: (run.key != key, run.started_at))


async def recording_of(stage: Stage, run: RunInfo, selection: Selection) -> Recording | Skipped:
    database, todays = stage.services.database, stage.services.plans.get(run.pipeline)
    if todays is None:
        return Skipped(run.id, f"today's pipeline no longer runs {run.pipeline!r}", is_unfit=True)
    if await database.read(records.is_pruned, run):
        return Skipped(run.id, "it has been pruned")
    try:
        recording = await database.read(reconstruction.read, run)
        if not recording.plan.steps:
            return Skipped(run.id, "it never began")
        if any(turn.lacks_calls for turn in recording.turns):
            return Skipped(run.id, "release 0.1.0 did not keep the arguments of its calls")
        await _require_fit(stage, recording, selection)
    except UnfitError as error:
        return Skipped(run.id, str(error), is_unfit=True)
    except NotFoundError:
        return Skipped(run.id, "some of its values are no longer stored")
    return recording


def turns_of(recording: Recording, selection: Selection) -> list[AgentTurn]:
    return [turn for turn in recording.turns if selection.since <= turn.at < selection.until]


async def _require_fit(stage: Stage, recording: Recording, selection: Selection) -> None:
    run, services = recording.run, stage.services
    todays, blobs = services.plans[run.pipeline], BlobStore(services.database, run.user, 0)
    checked: set[object] = set()
    for turn in turns_of(recording, selection):
        fitting.same_step(turn.plan, todays, turn.state)
        parallel, outputs = todays.parent_of(turn.state), turn.start.outputs
        if (entry := (turn.state, *sorted(outputs))) not in checked:
            checked.add(entry)
            fitting.require_outputs(todays, parallel.name if parallel else turn.state, outputs)
        values = {(INPUT, INPUT): turn.start.input} | {
            (state, out.visit): out.value for state, out in outputs.items()
        }
        for (root, visit), value in values.items():
            if visit not in checked:
                checked.add(visit)
                await fitting.require_valid(services.code, blobs, todays, root, value)
