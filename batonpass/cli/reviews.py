"""Commands for the people who decide: `reviews` and `review`."""

import getpass
from pathlib import Path
from textwrap import indent
from typing import Annotated, Literal

import typer

from batonpass.cli.common import AsJson, asynchronous, connected, print_json, read_json, say

app = typer.Typer()


@app.command()
@asynchronous
async def reviews(
    run: str | None = None,
    user: str | None = None,
    to: Annotated[str | None, typer.Option(metavar="GROUP")] = None,
    limit: Annotated[int, typer.Option(min=1)] = 1000,
    as_json: AsJson = False,
) -> None:
    """List what is waiting for a person, oldest first."""
    from batonpass.cli.event_lines import print_subject

    async with connected() as client:
        found = await client.reviews(run=run, user=user, to=to, limit=limit)
    if as_json:
        print_json(found)
        return
    for item in found:
        group = f", for {item.to}" if item.to else ""
        say(f"{item.id}  (run {item.run}, user {item.user}{group})", bold=True)
        say(indent(item.reason, "  "), fg="cyan")
        print_subject(item)
        say()
    if found:
        say("Decide with: batonpass review ID (approve | edit --output JSON | reject --note TEXT)")
    else:
        say("No reviews.")


@app.command()
@asynchronous
async def review(
    id: str,
    decision: Literal["approve", "edit", "reject"],
    output: Annotated[
        str | None, typer.Option(metavar="JSON", help="For edit: the whole new output.")
    ] = None,
    file: Annotated[
        Path | None, typer.Option("--from", metavar="FILE", help="For edit: the same, in a file.")
    ] = None,
    note: Annotated[str | None, typer.Option(help="Why. Needed to reject.")] = None,
    by: Annotated[
        str | None, typer.Option(help="Who decides. By default, your login name.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Approve, edit or reject one review."""
    # An Ellipsis means that no output was given, since None is a valid one.
    edit = read_json("--output", output, file) if output or file else ...
    by = by or getpass.getuser()
    async with connected() as client:
        await client.decide(id, decision, by=by, output=edit, note=note)
    if as_json:
        return print_json({"id": id, "decision": decision, "by": by})
    return say(f"Recorded: {decision} {id}, by {by}.")
