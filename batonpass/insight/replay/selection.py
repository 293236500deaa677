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
    is_unfit: bool = False  # It was skipped because the pipeline has changed.


async def families(stage: Stage, selection: Selection) -> AsyncIterator[list[RunInfo]]:
    """Each run with its descendants, newest first."""
    database = stage.services.database
    left = selection.limit or math.inf
    before = (selection.until, "")
    while left:
        page = await database.read(_page, selection, before, int(min(left, _PAGE)))
        if not page:
            return
        for _, key in page:
            if found := await database.read(_family, key):
                yield found
        left -= len(page)
        before = page[-1]


def _page(
    connection: Connection, selection: Selection, before: tuple[float, str], size: int
) -> list[tuple[float, str]]:
    query = (
        select(runs.c.started_at, runs.c.key)
        .where(runs.c.pipeline == selection.pipeline, ~runs.c.rehearsal)
        .where(runs.c.updated_at >= selection.since, tuple_(runs.c.started_at, runs.c.key) < before)
        .order_by(runs.c.started_at.desc(), runs.c.key.desc())
        .limit(size)
    )
    return [(at, key) for at, key in connection.execute(query)]


def _family(connection: Connection, key: str) -> list[RunInfo]:
    found = records.list_runs(connection, key=family.keys(connection, key))
    return sorted(found, key=lambda run: (run.key != key, run.started_at))


async def recording_of(stage: Stage, run: RunInfo, selection: Selection) -> Recording | Skipped:
    database = stage.services.database
    if run.pipeline not in stage.services.plans:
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
    """Raises `UnfitError` unless today's pipeline could start from each of the selected turns."""
    services = stage.services
    todays = services.plans[recording.run.pipeline]
    blobs = BlobStore(services.database, recording.run.user, 0)
    checked_starts: set[tuple[str, ...]] = set()
    checked_visits: set[str] = set()
    for turn in turns_of(recording, selection):
        fitting.same_step(turn.plan, todays, turn.state)
        parallel = todays.parent_of(turn.state)
        outputs = turn.start.outputs
        start = (turn.state, *sorted(outputs))
        if start not in checked_starts:
            checked_starts.add(start)
            fitting.require_outputs(todays, parallel.name if parallel else turn.state, outputs)
        values = {(INPUT, INPUT): turn.start.input}
        values |= {(state, output.visit): output.value for state, output in outputs.items()}
        for (root, visit), value in values.items():
            if visit not in checked_visits:
                checked_visits.add(visit)
                await fitting.require_valid(services.code, blobs, todays, root, value)
