"""`dead-letters`: runs that need a person before they can go on."""

import shlex
from typing import TYPE_CHECKING, Annotated

import typer

from batonpass.cli.common import (
    AsJson,
    RunName,
    asynchronous,
    connected,
    print_json,
    print_table,
    print_value,
    say,
)
from batonpass.errors import BatonpassError, InputError, NotFoundError

if TYPE_CHECKING:
    from batonpass.client import Client
    from batonpass.store.records import RunInfo

app = typer.Typer(
    help="Runs that are parked, stuck, or were ended by Temporal.", no_args_is_help=True
)

Runs = Annotated[list[str] | None, typer.Argument(metavar="[RUN]...")]
Cause = Annotated[str | None, typer.Option(help="Every letter with this cause.")]
Every = Annotated[bool, typer.Option("--all", help="Every letter.")]
_NOTICE_SECONDS = 5


@app.command("list")
@asynchronous
async def list_letters(cause: Cause = None, as_json: AsJson = False) -> None:
    """List the dead letters, newest first."""
    async with connected() as client:
        found = await client.dead_letters(cause=cause)
    if as_json:
        return print_json(found)
    rows = [
        (run.id, run.pipeline, run.states, run.cause, run.updated_at, run.reason[:80])
        for run in found
    ]
    return print_table(
        ("RUN", "PIPELINE", "IN", "CAUSE", "SINCE", "DETAIL"), rows, "No dead letters."
    )


@app.command()
@asynchronous
async def show(run: RunName, as_json: AsJson = False) -> None:
    """Show a dead letter: its cause, and the checkpoint from which it would resume."""
    from batonpass.store.records import find_run, stored_run

    async with connected() as client:
        (letter,) = await _chosen(client, [run], None, every=False)
        checkpoint = None
        if await client.database.read(find_run, letter.key):
            stored = await client.database.read(stored_run, letter.key)
            checkpoint = stored.checkpoint
    if as_json:
        return print_json(dict(letter) | {"checkpoint": checkpoint and checkpoint.data()})
    say(
        f"{letter.id} stopped in {', '.join(letter.states) or 'no state'}: {letter.cause}",
        bold=True,
    )
    say(f"  {letter.reason}\n")
    if checkpoint and checkpoint.outputs:
        say("Finished, and not repeated by a retry:")
        print_value({state: kept.value for state, kept in checkpoint.outputs.items()}, indent=2)
    return say(f"To resume it: batonpass dead-letters retry {shlex.quote(letter.id)}")


@app.command()
@asynchronous
async def retry(
    runs: Runs = None, cause: Cause = None, every: Every = False, as_json: AsJson = False
) -> None:
    """Resume dead letters where they stopped."""
    await _apply("retry", runs, cause, every, as_json)


@app.command()
@asynchronous
async def discard(
    runs: Runs = None, cause: Cause = None, every: Every = False, as_json: AsJson = False
) -> None:
    """End dead letters as failed."""
    await _apply("discard", runs, cause, every, as_json)


@app.command()
@asynchronous
async def adopt() -> None:
    """Make this Temporal the store's own.

    Open runs that it lacks become dead letters, with the cause `lost`.
    """
    from batonpass.runtime.control import reaching
    from batonpass.runtime.worker import sweep

    async with connected() as client, reaching(client.temporal, ""):
        await sweep.adopt(client.temporal, client.database, client.settings.task_queue)
        lost = await client.dead_letters(cause="lost")
    say(
        f"Adopted. {len(lost):,} open runs are not in it: "
        "`batonpass dead-letters retry --cause lost` resumes them."
    )


async def _chosen(
    client: "Client", runs: list[str] | None, cause: str | None, *, every: bool
) -> "list[RunInfo]":
    if [bool(runs), bool(cause), every].count(True) != 1:
        raise InputError("Say which letters: name the runs, or give --cause or --all.")
    letters = await client.dead_letters(cause=cause)
    if runs:
        return [_named(letters, run) for run in runs]
    return letters


def _named(letters: "list[RunInfo]", run: str) -> "RunInfo":
    for letter in letters:
        if run in (letter.id, letter.key):
            return letter
    raise NotFoundError(f"There is no dead letter {run!r}.")


async def _apply(
    action: str, runs: list[str] | None, cause: str | None, every: bool, as_json: bool
) -> None:
    errors: dict[str, str] = {}  # By the run's key.
    async with connected() as client:
        act = client.retry if action == "retry" else client.discard
        letters = await _chosen(client, runs, cause, every=every)
        ids = {letter.id for letter in letters}
        for letter in letters:
            if letter.parent in ids:  # Its parent passes the action on.
                continue
            try:
                await act(letter.key)
            except BatonpassError as error:
                errors[letter.key] = str(error)
        await _wait_for_change(client, [letter for letter in letters if letter.key not in errors])
        if action == "retry":
            for letter in letters:
                if (await client.get_run(letter.key)).status == "cancelled":
                    errors[letter.key] = "It had been cancelled, and has now ended."
    outcomes = [
        {"id": letter.id, "key": letter.key, "error": errors.get(letter.key)} for letter in letters
    ]
    if as_json:
        print_json(outcomes)
    else:
        done = "retried" if action == "retry" else "discarded"
        lines = [f"{outcome['id']}: {outcome['error'] or done}" for outcome in outcomes]
        say("\n".join(lines) or "No dead letters.")
    raise typer.Exit(bool(errors))


async def _wait_for_change(client: "Client", letters: "list[RunInfo]") -> None:
    """Gives the runs a moment to change, so that a `list` straight afterwards leaves them out."""
    import asyncio
    from contextlib import suppress

    with suppress(TimeoutError):
        async with asyncio.timeout(_NOTICE_SECONDS):
            for letter in letters:
                while await client.get_run(letter.key) == letter:
                    await asyncio.sleep(0.05)
