"""`run --from` a table, and exporting runs."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import typer
from sqlalchemy import Connection

from batonpass.chores import ReportProgress
from batonpass.cli.common import print_json, progress_bar, say, warn, warning_about, write_file
from batonpass.cli.loading import load_application
from batonpass.client import Client, batches
from batonpass.errors import InputError, RunIdTakenError
from batonpass.protocol.values import clip
from batonpass.reading.text import read_bytes
from batonpass.store import records
from batonpass.store.records import RunInfo

_AT_ONCE = 20


async def run_table(
    client: Client,
    pipeline: str,
    file: Path,
    *,
    user: str | None,
    out: Path | None,
    detach: bool,
    as_json: bool,
    **table_options: Any,
) -> None:
    """Starts a run for each row, waits for them unless `detach`, and exits with a summary."""
    model = load_application().machine(pipeline).input
    try:
        batch = batches.read_batch(
            read_bytes(file), pipeline, model, user, warn=warning_about(file), **table_options
        )
    except InputError as error:
        raise InputError(f"{file}: {error}.") from None
    for number, problem in batch.bad_rows.items():
        say(f"row {number}: {problem}", fg="red", err=True)
    _warn_of(f"{pipeline} has no use for the columns", batch.unused_columns)
    _warn_of("Left out, as repeats of an earlier row", batch.repeated_rows)
    with progress_bar() as progress:
        outcomes = await _start_all(client, pipeline, batch, progress)
        runs = []
        if not detach:
            runs = await _wait_until_idle(client, pipeline, list(batch.inputs), progress)
    changed = [batch.rows[id] for id, outcome in outcomes.items() if outcome == "changed"]
    _warn_of("Not started again, although these rows have changed since they ran", changed)
    if out:
        await export(client, runs, out)
    statuses = Counter[str](run.status for run in runs)
    started = list(outcomes.values()).count("started")
    if as_json:
        bad = [{"row": number, "problem": problem} for number, problem in batch.bad_rows.items()]
        print_json(
            {
                "runs": list(outcomes),
                "started": started,
                "repeated_rows": batch.repeated_rows,
                "changed_rows": changed,
                "bad_rows": bad,
                "statuses": statuses,
            }
        )
    else:
        others = {
            "started before": len(outcomes) - started,
            "repeated": len(batch.repeated_rows),
            "refused": len(batch.bad_rows),
            **statuses,
        }
        counts = [f"{started:,} started"]
        counts += [f"{count:,} {what}" for what, count in others.items() if count]
        wrote = f" Wrote {out}." if out else ""
        say(f"{', '.join(counts)}.{wrote}")
    raise typer.Exit(bool(batch.bad_rows or statuses["parked"] or statuses["failed"]))


def _warn_of(what: str, items: Sequence[object]) -> None:
    if items:
        warn(f"{what}: {clip(', '.join(map(str, items)), 500)}")


async def _start_all(
    client: Client, pipeline: str, batch: batches.Batch, progress: ReportProgress
) -> dict[str, str]:
    """Starts each row's run, and says by id whether it was "started", the "same" or "changed"."""

    async def start(id: str) -> str:
        try:
            is_new = await client.start_if_new(pipeline, batch.inputs[id], id=id)
        except RunIdTakenError:
            return "changed"
        return "started" if is_new else "same"

    ids = list(batch.inputs)
    outcomes: list[str] = []
    for at in range(0, len(ids), _AT_ONCE):
        outcomes += await asyncio.gather(*map(start, ids[at : at + _AT_ONCE]))
        progress("starting", at / len(ids))
    return dict(zip(ids, outcomes, strict=True))


async def _wait_until_idle(
    client: Client, pipeline: str, ids: list[str], progress: ReportProgress
) -> list[RunInfo]:
    """Returns the runs once each has ended, is waiting for somebody, or is a dead letter."""
    while True:
        newest_first = await client.runs(pipeline=pipeline, limit=10**7)
        latest = {run.id: run for run in reversed(newest_first)}
        runs = [latest[id] for id in ids if id in latest]
        idle = sum(run.status != "running" or bool(run.cause) for run in runs)
        if idle == len(ids):
            return runs
        progress("running" if runs else "waiting for a worker", idle / len(ids))
        await asyncio.sleep(0.5 + len(ids) / 2000)


async def export(client: Client, runs: list[RunInfo], path: Path) -> None:
    def read(connection: Connection) -> str:
        return batches.as_csv(
            (run, records.input_of(connection, run), records.get_result(connection, run))
            for run in runs
        )

    write_file(path, await client.database.read(read))
