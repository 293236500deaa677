"""Commands about runs: `run`, `rerun` and `runs`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from batonpass.cli.common import (
    AsJson,
    Encoding,
    PipelineName,
    RunName,
    Sheet,
    asynchronous,
    check_output,
    connected,
    print_json,
    print_table,
    read_json,
    say,
)
from batonpass.errors import InputError

if TYPE_CHECKING:
    from batonpass.client import Client

app = typer.Typer()

TABLES = (".csv", ".tsv", ".txt", ".xlsx", ".xlsm", ".xls", ".ods")
Out = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Write the runs' inputs and results as CSV.")
]
Detach = Annotated[bool, typer.Option("--detach", help="Start it, and do not follow it.")]
Status = Literal[
    "running", "review", "waiting", "parked", "done", "rejected", "cancelled", "failed"
]


@app.command()
@asynchronous
async def run(
    pipeline: PipelineName,
    input: Annotated[str | None, typer.Option(metavar="JSON", help="The run's input.")] = None,
    file: Annotated[
        Path | None,
        typer.Option(
            "--from", metavar="FILE", help="The input as JSON, or a table with one a row."
        ),
    ] = None,
    attach: Annotated[
        list[str] | None, typer.Option(metavar="FIELD=PATH", help="Fill a File field from disk.")
    ] = None,
    id: Annotated[
        str | None, typer.Option(help="The workflow id. Repeating it starts nothing twice.")
    ] = None,
    user: Annotated[
        str | None, typer.Option(help="For a table: whom rows without a `user` are for.")
    ] = None,
    sheet: Sheet = None,
    encoding: Encoding = None,
    dates: Annotated[
        Literal["day-first", "month-first"] | None,
        typer.Option(help="For a table: how it writes 03/04/2030."),
    ] = None,
    out: Out = None,
    detach: Detach = False,
    as_json: AsJson = False,
) -> None:
    """Start a run, and follow it until it ends or parks."""
    if (input is None) == (file is None):
        raise InputError("Give the input once: with --input JSON, or with --from FILE.")
    if file and file.suffix.lower() in TABLES:
        from batonpass.cli.batches import run_table

        if id or attach:
            raise InputError(
                "--id and --attach are for one run. "
                "Each row of a table gets an id from its content."
            )
        _check_out(out, file)
        if out and detach:
            raise InputError(
                "With --detach there are no results yet for --out. "
                "Export them later with `runs --out`."
            )
        async with connected() as client:
            return await run_table(
                client,
                pipeline,
                file,
                user=user,
                out=out,
                detach=detach,
                as_json=as_json,
                sheet=sheet,
                encoding=encoding,
                dates=dates,
            )
    if user or out:
        raise InputError(
            "--user and --out are for a table. "
            "Put `user` in the input, and export with `runs --out`."
        )
    payload = read_json("--input", input, file, encoding)
    if attach and isinstance(payload, dict):
        payload |= dict(map(_attachment, attach))
    async with connected() as client:
        started = await client.start(pipeline, payload, id=id)
        return await _report(client, started, detach=detach, as_json=as_json)


def _check_out(out: Path | None, source: Path | None = None) -> None:
    check_output(out, source)
    if out and out.suffix.lower() in (".json", ".xlsx", ".xls"):
        raise InputError(f"--out writes CSV, so {out} would be misnamed.")


def _attachment(option: str) -> tuple[str, object]:
    from batonpass.machine.files import File
    from batonpass.reading.text import read_bytes

    field, _, path = option.partition("=")
    if not (field and path):
        raise InputError(f"--attach takes FIELD=PATH, not {option!r}.")
    try:
        return field, File.of(Path(path).name, read_bytes(Path(path)))
    except InputError as error:
        raise InputError(f"{path}: {error}.") from None


@app.command()
@asynchronous
async def rerun(
    run: RunName,
    state: Annotated[str, typer.Option("--from", metavar="STATE", help="The state to start at.")],
    live: Annotated[
        bool, typer.Option("--live", help="Let it cause effects and teach memory.")
    ] = False,
    detach: Detach = False,
    as_json: AsJson = False,
) -> None:
    """Try today's pipeline from one state of an earlier run.

    The states before that one are not run, or paid for, again.
    """
    async with connected() as client:
        started = await client.rerun(run, state, live=live)
        await _report(client, started, detach=detach, as_json=as_json)


async def _report(client: "Client", id: str, *, detach: bool, as_json: bool) -> None:
    from batonpass.cli.event_lines import follow, print_result
    from batonpass.client.acceptance import require_accepted

    if detach:
        await require_accepted(client, id)
        if as_json:
            print_json({"id": id})
        else:
            say(f"Started {id}.")
        return
    if not as_json:
        say(f"Started {id}. Ctrl-C stops following it; the run goes on.")
    info = await follow(client, id, quiet=as_json)
    if as_json:
        result = {} if info.open else dict(await client.result(info.key))
        print_json(dict(info) | result)
    else:
        await print_result(client, info)
    raise typer.Exit(0 if info.status == "done" else 1)


@app.command()
@asynchronous
async def runs(
    user: str | None = None,
    pipeline: str | None = None,
    status: Status | None = None,
    limit: Annotated[
        int | None, typer.Option(min=1, help="By default 1,000, and with --out all.")
    ] = None,
    out: Out = None,
    as_json: AsJson = False,
) -> None:
    """List runs, newest first."""
    _check_out(out)
    if limit is None:
        limit = 10**7 if out else 1000
    async with connected() as client:
        found = await client.runs(user=user, pipeline=pipeline, status=status, limit=limit)
        if out:
            from batonpass.cli.batches import export

            await export(client, found[::-1], out)
    if as_json:
        return print_json(found)
    if out:
        return say(f"Wrote {len(found):,} runs to {out}.")
    rows = [
        (run.id, run.pipeline, run.user, run.status, run.states, run.started_at) for run in found
    ]
    return print_table(("RUN", "PIPELINE", "USER", "STATUS", "IN", "STARTED"), rows, "No runs.")
