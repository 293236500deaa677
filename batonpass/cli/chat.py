"""`chat`: talking to a pipeline in the terminal."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from batonpass.cli.common import PipelineName, asynchronous, connected, read_input, read_line, say
from batonpass.errors import InputError, RefusedError

if TYPE_CHECKING:
    from batonpass.client import Client
    from batonpass.client.conversation import Chat

app = typer.Typer()


@app.command()
@asynchronous
async def chat(
    pipeline: PipelineName,
    user: Annotated[str, typer.Option(help="Who is talking.")],
    id: Annotated[str | None, typer.Option(help="The workflow id. Give it again to go on with a conversation.")] = None,
    input: Annotated[str, typer.Option(metavar="JSON", help="Other fields of the run's input.")] = "{}",
) -> None:
    """Talk to a pipeline. Ctrl-D leaves, and the run stays open."""
    from batonpass.client.conversation import Chat
    from batonpass.client.recovery import todays_plan
    from batonpass.store import records

    given = read_input(input)
    async with connected() as client:
        known = await client.database.read(records.find_run, id) if id else None
        if known and (known.pipeline, known.user, known.open) != (pipeline, user, True):
            raise RefusedError(f"{id!r} is not an open run of {pipeline!r} for {user!r}.")
        talk, run = Chat(await todays_plan(client.database, pipeline)), known and known.id
        after = await _listen(client, talk, run, 0, recap=True) if run else 0
        while after is not None and (text := await _next_message()):
            try:
                if run:
                    await client.send(run, talk.message(text))
                else:
                    first = talk.opening(text)
                    message = None if first else talk.message(text)
                    run = await client.start(pipeline, given | (first or {}) | {"user": user}, id=id, message=message)
                    say(f"(run {run})", dim=True)
            except InputError as error:
                say(str(error), fg="yellow")
            else:
                after = await _listen(client, talk, run, after)
        if run and after is not None:
            say(f"(The run is still open. Go on with --id {run})", dim=True)


async def _next_message() -> str:
    """The next line that says something, or nothing at the end."""
    while True:
        say("> " * sys.stdin.isatty(), nl=False, bold=True)
        if not (line := await read_line()).isspace():
            return line.strip()


async def _listen(client: "Client", talk: "Chat", run: str, after: int, *, recap: bool = False) -> int | None:
    """Prints until it is the person's turn, and returns the last event's number. None if the run has ended."""
    from batonpass.cli.progress import explain_review, print_event, print_result
    from batonpass.protocol.values import gist

    streamed, last, answering = "", "", recap
    past = max([event.number async for event in client.events(run, follow=False)], default=0) if recap else 0
    async for event in client.events(run, after=after, deltas=True):
        said, tool = event.typed, (event.state or "").partition(".")[2]
        answering |= event.kind == "committed"
        if said.kind == "delta":
            say(said.text, nl=False)
            streamed += said.text
        elif said.kind == "reset":
            say("  (withdrawn)\n" * bool(streamed), nl=False, dim=True)
            streamed = ""
        elif said.kind == "committed" and not tool:
            reply = talk.reply(event.state, said.output)
            reply = "" if streamed or reply == last else reply  # A Task may send what an agent has just streamed.
            say(f"{reply}\n" * bool(reply or streamed), nl=False)
            streamed, last = "", streamed
        elif tool and said.kind in ("entered", "committed"):
            say(f"  {tool}: {gist(said.output, 100)}" if said.kind == "committed" else f"  calling {tool}", dim=True)
        elif said.kind != "learned":
            print_event(event)
            for review in await client.reviews(run=run) if said.kind == "review_opened" else []:
                await explain_review(review)
        waits = said.kind == "entered" and talk.listens(event.state) and answering
        if (waits or (said.kind == "refused" and said.signal == "message")) and event.number >= past:
            return event.number
    await print_result(client, await client.get_run(run))
    return None
