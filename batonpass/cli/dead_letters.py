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
    """List them, newest first."""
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
    """Show one: its cause, and the checkpoint from which it would resume."""
    from batonpass.store.records import find_run, stored_run

    async with connected() as client:
        (letter,) = await _chosen(client, [run], None, every=False)
        known = await client.database.read(find_run, letter.key)
        checkpoint = (
            (await client.database.read(stored_run, letter.key)).checkpoint if known else None
        )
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
    """Resume them where they stopped."""
    await _apply("retry", runs, cause, every, as_json)


@app.command()
@asynchronous
async def discard(
    runs: Runs = None, cause: Cause = None, every: Every = False, as_json: AsJson = False
) -> None:
    """End them as failed."""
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
        f"Adopted. {len(lost):,} open runs are not in it: `batonpass dead-letters retry --cause lost` resumes them."
    )


async def _chosen(
    client: "Client", runs: list[str] | None, cause: str | None, *, every: bool
) -> "list[RunInfo]":
    if bool(runs) + bool(cause) + every != 1:
        raise InputError("Say which letters: name the runs, or give --cause or --all.")
    letters = await client.dead_letters(cause=cause)
    named = [
        next((letter for letter in letters if run in (letter.id, letter.key)), None)
        for run in runs or []
    ]
    if None in named:
        raise NotFoundError(f"There is no dead letter {(runs or [])[named.index(None)]!r}.")
    return [letter for letter in named if letter] or letters


async def _apply(
    action: str, runs: list[str] | None, cause: str | None, every: bool, as_json: bool
) -> None:
    import asyncio
    from contextlib import suppress

    async with connected() as client:
        letters, errors = await _chosen(client, runs, cause, every=every), {}
        for letter in letters:
            if letter.parent in [other.id for other in letters]:  # Its parent passes it on.
                continue
            try:
                await (client.retry if action == "retry" else client.discard)(letter.key)
            except BatonpassError as error:
                errors[letter.key] = str(error)
        with suppress(TimeoutError):  # So that a list straight afterwards no longer has them.
            async with asyncio.timeout(_NOTICE_SECONDS):
                for letter in letters:
                    while letter.key not in errors and await client.get_run(letter.key) == letter:
                        await asyncio.sleep(0.05)
        for letter in letters:
            if action == "retry" and (await client.get_run(letter.key)).status == "cancelled":
                errors[letter.key] = "It had been cancelled, and has now ended."
    outcomes = [
        {"id": letter.id, "key": letter.key, "error": errors.get(letter.key)} for letter in letters
    ]
    done = "retried" if action == "retry" else "discarded"
    if as_json:
        print_json(outcomes)
    else:
        say(
            "\n".join(f"{outcome['id']}: {outcome['error'] or done}" for outcome in outcomes)
            or "No dead letters."
        )
    raise typer.Exit(bool(errors))
