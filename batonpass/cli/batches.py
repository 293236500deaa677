"""`run --from` a table, and exporting runs."""

import asyncio
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import typer
from sqlalchemy import Connection

from batonpass.cli.common import print_json, progress_bar, say, write_file
from batonpass.cli.loading import load_application
from batonpass.client import Client, batches
from batonpass.errors import InputError
from batonpass.reading.text import read_bytes
from batonpass.store import blobs, records
from batonpass.store.records import RunInfo

_AT_ONCE = 20


async def run_table(
    client: Client, pipeline: str, file: Path, *, user: str | None, out: Path | None, detach: bool, as_json: bool
) -> None:
    model = load_application().machine(pipeline).input
    try:
        batch = batches.read_batch(read_bytes(file), pipeline, model, user)
    except InputError as error:
        raise InputError(f"{file}: {error}.") from None
    for number, problem in batch.bad_rows.items():
        say(f"row {number}: {problem}", fg="red", err=True)
    if batch.unused_columns:
        say(f"{pipeline} has no use for the columns: {', '.join(batch.unused_columns)}", fg="yellow", err=True)
    ids, started = list(batch.inputs), 0
    with progress_bar() as progress:
        for at in range(0, len(ids), _AT_ONCE):
            started += sum(
                await asyncio.gather(
                    *(
                        client.start_if_new(pipeline, batch.inputs[id], id=id, any_input=True)
                        for id in ids[at : at + _AT_ONCE]
                    )
                )
            )
            progress("starting", at / len(ids))
        runs = [] if detach else await _at_rest(client, pipeline, set(ids), progress)
    if out:
        await export(client, runs, out)
    statuses = Counter(run.status for run in runs)
    counts = {
        "started": started,
        "started before": len(ids) - started,
        "repeated": len(batch.repeated_rows),
        "refused": len(batch.bad_rows),
    }
    if as_json:
        bad = [{"row": number, "problem": problem} for number, problem in batch.bad_rows.items()]
        print_json(
            {
                "runs": ids,
                "started": started,
                "repeated_rows": batch.repeated_rows,
                "bad_rows": bad,
                "statuses": statuses,
            }
        )
    else:
        say(
            ", ".join(
                f"{count:,} {what}"
                for what, count in [*counts.items(), *statuses.items()]
                if count or what == "started"
            )
            + "."
        )
    raise typer.Exit(bool(batch.bad_rows or statuses["parked"] or statuses["failed"]))


async def _at_rest(
    client: Client, pipeline: str, ids: set[str], progress: Callable[[str, float], None]
) -> list[RunInfo]:
    while True:
        runs = {run.id: run for run in reversed(await client.runs(pipeline=pipeline, limit=10**7)) if run.id in ids}
        if (resting := sum(run.status != "running" or bool(run.cause) for run in runs.values())) == len(ids):
            return list(runs.values())
        progress("running" if runs else "waiting for a worker", resting / len(ids))
        await asyncio.sleep(0.5 + len(ids) / 2000)


async def export(client: Client, runs: list[RunInfo], path: Path) -> None:
    def read(connection: Connection) -> str:
        stored = ((run, records.stored_run(connection, run.key).checkpoint or {}) for run in runs)
        return batches.as_csv(
            (run, blobs.load(connection, run.user, kept.get("input")), records.get_result(connection, run))
            for run, kept in stored
        )

    write_file(path, await client.database.read(read))
