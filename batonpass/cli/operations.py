"""Commands about the store: `migrate`, `backup`, `prune` and `breakers`."""

import time
from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from batonpass.cli.common import AsJson, asynchronous, print_json, print_table, say
from batonpass.errors import InputError, RefusedError

app = typer.Typer()


@app.command()
@asynchronous
async def migrate(
    to: Annotated[
        str | None,
        typer.Option(
            metavar="URL", help="Also copy the SQLite store into this PostgreSQL database."
        ),
    ] = None,
    restored: Annotated[
        bool,
        typer.Option(
            "--restored",
            help="You restored the database yourself, so put open runs' effects in doubt.",
        ),
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Bring the database's tables up to date. Workers and commands also do this when they start."""
    from batonpass.operations.moving import copy_store
    from batonpass.settings import Settings
    from batonpass.stack.discovery import running_stack
    from batonpass.store import restores
    from batonpass.store.database import Database
    from batonpass.store.migrations import REVISIONS

    settings = Settings.load()
    async with Database.open(settings) as database:
        if restored:
            await database.write(restores.note_restore)
        if to is None:
            if as_json:
                return print_json({"revision": REVISIONS[-1]})
            return say(f"The database is at revision {REVISIONS[-1]}.")
        if not (database.is_sqlite and to.startswith("postgres")):
            raise InputError(
                "--to copies a SQLite store to a URL like postgresql://USER@HOST/NAME."
            )
        if running_stack(settings.home):
            raise RefusedError(
                "Stop `batonpass up` and every worker first, "
                "or what they write would be left behind."
            )
        async with Database.open(settings.model_copy(update={"database_url": to})) as target:
            with target.engine.begin() as connection:
                copied = await database.write(copy_store, connection)
    if as_json:
        return print_json(copied)
    return say(
        f"Copied {sum(copied.values()):,} rows. Now set BATONPASS_DATABASE_URL. "
        "The SQLite file is as it was."
    )


@app.command()
@asynchronous
async def backup(
    folder: Annotated[
        Path, typer.Argument(help="A new or empty folder, which becomes a home of its own.")
    ],
    as_json: AsJson = False,
) -> None:
    """Copy the store, the embedded Temporal and the home's files. Workers can go on meanwhile."""
    from batonpass.operations.backup import back_up
    from batonpass.settings import Settings

    await back_up(Settings.load(), folder)
    if as_json:
        return print_json({"folder": str(folder.expanduser().resolve())})
    return say(
        f"Backed up to {folder}. "
        "To restore it, stop batonpass, and put that folder in the place of the home."
    )


@app.command()
@asynchronous
async def prune(
    days: Annotated[
        float, typer.Option("--older-than", metavar="DAYS", min=0, help="Since a run ended.")
    ],
    as_json: AsJson = False,
) -> None:
    """Delete the events, outputs and files of old runs.

    Memory, the gates' cases and the effect ledger stay.
    """
    from batonpass.operations import pruning
    from batonpass.settings import Settings
    from batonpass.store.database import Database

    before = time.time() - days * 86400
    gone = Counter[str]()
    async with Database.open(Settings.load()) as database:
        gone += await database.write(pruning.prune_logs, min(before, time.time() - 86400))
        while some := await database.write(pruning.prune_some, before):
            gone += some
    if as_json:
        print_json(gone)
    else:
        counts = ", ".join(f"{count:,} {what}" for what, count in gone.items())
        say(f"Pruned {counts or 'nothing'}.")


@app.command()
@asynchronous
async def breakers(
    clear: Annotated[
        bool, typer.Option("--clear", help="Close every breaker, and end every pause.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """List the models and services to which calls are being held back."""
    from batonpass.admission import breakers
    from batonpass.settings import Settings
    from batonpass.store.database import Database

    async with Database.open(Settings.load()) as database:
        if clear:
            await database.write(breakers.clear)
        held = await database.read(breakers.not_closed, time.time())
    if as_json:
        print_json(held)
    else:
        print_table(("NAME", "STATE"), held.items(), "No calls are held back.")
