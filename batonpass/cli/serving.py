"""Commands that start things: `up`, `demo` and `temporal`."""

import os
from typing import Annotated

import typer

from batonpass.cli.common import asynchronous, say

app = typer.Typer()


@app.command()
@asynchronous
async def demo(
    yes: Annotated[bool, typer.Option("--yes", help="Approve the draft without asking.")] = False,
) -> None:
    """Write a post from start to finish, with a review on the way."""
    from batonpass.cli.demo import run_demo

    await run_demo(ask=not yes)


@app.command()
@asynchronous
async def up(
    port: Annotated[int, typer.Option(min=1, max=65535, help="Temporal's port.")] = 7233,
    ui_port: Annotated[int, typer.Option(min=1, max=65535, help="The Temporal UI's port.")] = 8233,
    worker: Annotated[bool, typer.Option(help="With --no-worker, run `python worker.py` yourself.")] = True,
) -> None:
    """Run Temporal, its UI, Chroma and a worker, until Ctrl-C."""
    from contextlib import AsyncExitStack

    from batonpass.settings import Settings
    from batonpass.stack.discovery import connect
    from batonpass.stack.embedded import embedded_stack
    from batonpass.stack.signals import until_interrupted

    settings = Settings.load()
    async with until_interrupted() as stop, AsyncExitStack() as stack:
        addresses = await stack.enter_async_context(embedded_stack(settings, port=port, ui_port=ui_port))
        serving = "none: run `python worker.py`"
        client = await connect(settings, address=addresses.temporal)
        if worker:
            from batonpass.application import working
            from batonpass.cli.loading import load_application

            application = load_application()
            plugin = application.plugin(settings)
            await stack.enter_async_context(working(client, settings.task_queue, plugin))
            serving = f"{', '.join(application.pipelines)} (on {', '.join(plugin.model_names()) or 'no model'})"
        say("batonpass is ready. Ctrl-C stops it.", bold=True)
        say(f"  Temporal  {addresses.temporal}\n  UI        {addresses.ui}")
        say(f"  Worker    {serving}\n  Data      {settings.home}")
        await stop.wait()


@app.command(add_help_option=False, context_settings={"allow_extra_args": True, "ignore_unknown_options": True})
@asynchronous
async def temporal(context: typer.Context) -> None:
    """Run the Temporal CLI, pointed at this home's server."""
    from batonpass.settings import Settings
    from batonpass.stack.discovery import temporal_address
    from batonpass.stack.programs import temporal_cli

    if address := temporal_address(Settings.load()):
        os.environ["TEMPORAL_ADDRESS"] = address
    os.environ.setdefault("TEMPORAL_VERSION_CHECK_DISABLED", "1")
    os.execv(await temporal_cli(), ["temporal", *context.args])
