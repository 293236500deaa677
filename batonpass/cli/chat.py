"""`chat`: talking to a pipeline in the terminal."""

from typing import Annotated

import typer

from batonpass.cli.common import PipelineName, asynchronous, connected, read_input
from batonpass.errors import RefusedError

app = typer.Typer()


@app.command()
@asynchronous
async def chat(
    pipeline: PipelineName,
    user: Annotated[str, typer.Option(help="Who is talking.")],
    id: Annotated[
        str | None,
        typer.Option(help="The workflow id. Give it again to go on with a conversation."),
    ] = None,
    input: Annotated[
        str, typer.Option(metavar="JSON", help="Other fields of the run's input.")
    ] = "{}",
) -> None:
    """Talk to a pipeline. Ctrl-C stops a reply. Ctrl-D leaves, and the run stays open."""
    from batonpass.cli.talking import Conversation
    from batonpass.client.recovery import todays_plan
    from batonpass.store import records

    given = read_input(input) | {"user": user}
    async with connected() as client:
        known = await client.database.read(records.find_run, id) if id else None
        if known and (known.pipeline, known.user, known.open) != (pipeline, user, True):
            raise RefusedError(f"{id!r} is not an open run of {pipeline!r} for {user!r}.")
        plan = await todays_plan(client.database, pipeline)
        conversation = Conversation(client, pipeline, plan, given, id)
        await conversation.converse(resumed=known is not None)
