"""`batonpass audit-log`: who did what."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from batonpass.cli.common import (
    AsJson,
    asynchronous,
    check_output,
    print_json,
    print_table,
    say,
    write_file,
)
from batonpass.cli.periods import Since, Until, period

app = typer.Typer()
_SHOWN = 100


@app.command()
@asynchronous
async def audit_log(
    actor: Annotated[str, typer.Option("--by", metavar="NAME", help="A part of who did it.")] = "",
    about: Annotated[str, typer.Option(help="A run, a user, an address or an account.")] = "",
    kind: Literal["run", "belief", "user", "hold", "account"] | None = None,
    since: Since = None,
    until: Until = None,
    output: Annotated[
        Path | None, typer.Option("--csv", metavar="FILE", help="Write all that match here.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """List who did what, newest first.

    The table has the latest 100, and --json and --csv have them all.
    """
    from batonpass.insight import actions
    from batonpass.settings import Settings
    from batonpass.store.database import Database

    check_output(output)
    start, end = period(since, until)
    chosen = actions.ActionFilter(actor.strip(), about.strip(), kind or "", start, end)
    limit = None if output or as_json else _SHOWN
    async with Database.open(Settings.load()) as database:
        found = await database.read(actions.latest, chosen, limit)
    if output:
        write_file(output, actions.as_csv(found))
    if as_json:
        print_json(found)
    elif output:
        say(f"Wrote {len(found):,} to {output}.")
    else:
        rows = [(one.at, one.actor, one.action, one.subject, one.detail) for one in found]
        print_table(("WHEN", "WHO", "DID", "TO", ""), rows, "Nothing is recorded.")
