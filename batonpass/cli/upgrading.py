"""`batonpass upgrade`: moving open runs to the pipeline that is deployed."""

from collections import Counter
from typing import Annotated

import typer

from batonpass.cli.common import (
    AsJson,
    PipelineName,
    asynchronous,
    connected,
    print_json,
    progress_bar,
    say,
)
from batonpass.errors import InputError

app = typer.Typer()

_COUNTED = {
    "upgraded": "upgraded",
    "current": "up to date already",
    "pending": "will move when they can",
    "unfit": "do not fit, and stay as they are",
    "ended": "have ended",
}


@app.command()
@asynchronous
async def upgrade(
    pipeline: PipelineName,
    only: Annotated[
        list[str] | None, typer.Option("--run", metavar="RUN", help="Only this run. Repeatable.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Move open runs to the pipeline as it is deployed today.

    They keep their thread, ledger and reviews.
    """
    from batonpass.client import recovery, upgrading
    from batonpass.protocol.checkpoint import OPEN
    from batonpass.store import records

    async with connected() as client:
        await recovery.todays_plan(client.database, pipeline)
        if only:
            runs = [await client.get_run(name) for name in only]
        else:
            runs = await client.database.read(records.list_runs, pipeline=pipeline, status=OPEN)
        for run in runs:
            if run.pipeline != pipeline:
                raise InputError(f"{run.id} is a run of {run.pipeline!r}, not of {pipeline!r}.")
        with progress_bar() as progress:
            upgrades = await upgrading.upgrade(client.temporal, client.database, runs, progress)
    if as_json:
        print_json(upgrades)
        return
    for upgrade in upgrades:
        if upgrade.reason:
            verdict = "does not fit" if upgrade.status == "unfit" else "is waiting"
            say(f"{upgrade.run} {verdict}: {upgrade.reason}.", fg="yellow")
    counts = Counter[str](upgrade.status for upgrade in upgrades)
    summary = "; ".join(
        f"{words}: {counts[status]:,}" for status, words in _COUNTED.items() if counts[status]
    )
    say(f"{summary.capitalize()}." if upgrades else f"{pipeline} has no open runs.")
