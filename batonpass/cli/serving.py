"""Commands that start things: `up`, `demo`, `console`, `temporal` and `mcp`."""

import gc
import os
from typing import Annotated

import typer

from batonpass.cli.common import CTRL_C_SECONDS, asynchronous, say
from batonpass.errors import InputError, SetupError

app = typer.Typer()

ConsolePort = Annotated[int, typer.Option(min=1, max=65535, help="The review console's port.")]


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
    console_port: ConsolePort = 8234,
    worker: Annotated[
        bool, typer.Option(help="With --no-worker, run `python worker.py` yourself.")
    ] = True,
    mail: Annotated[
        bool, typer.Option("--mail", help="With no mail server set, run a local one.")
    ] = False,
    reload: Annotated[
        bool,
        typer.Option(
            "--reload", help="Restart the worker when the application changes, and keep prompts."
        ),
    ] = False,
) -> None:
    """Run Temporal, its UI, Chroma, a worker and the console, until Ctrl-C."""
    from contextlib import AsyncExitStack, aclosing

    from batonpass.cli.reloading import Reloader
    from batonpass.console.server import serving as console_on
    from batonpass.settings import Settings
    from batonpass.stack.discovery import connect
    from batonpass.stack.embedded import embedded_stack
    from batonpass.stack.signals import until_interrupted

    if reload and not worker:
        raise InputError("--reload restarts the worker, so it cannot go with --no-worker.")
    settings = Settings.load()
    grace = settings.shutdown_seconds or CTRL_C_SECONDS
    async with until_interrupted(grace + 15) as stop, AsyncExitStack() as stack:
        mail = mail and not (settings.smtp_url or settings.imap_url or settings.agentmail_key)
        addresses = await stack.enter_async_context(
            embedded_stack(
                settings, port=port, ui_port=ui_port, console_port=console_port, mail=mail
            )
        )
        if addresses.smtp:
            from batonpass.integrations.mail.local import local_server
            from batonpass.integrations.mail.transport import Folder

            smtp_port = int(addresses.smtp.rpartition(":")[2])
            await stack.enter_async_context(local_server(Folder(settings.home / "mail"), smtp_port))
        serving = "none: run `python worker.py`"
        client = await connect(settings, address=addresses.temporal)
        if reload:
            reloader = Reloader(addresses.temporal, grace)
            await stack.enter_async_context(aclosing(reloader))
            serving = f"{await reloader.reload() or 'none yet'}, reloading when you save"
        elif worker:
            from batonpass.application import working
            from batonpass.cli.loading import load_application, what_is_served

            application = load_application()
            plugin = application.plugin(settings)
            await stack.enter_async_context(working(client, plugin, CTRL_C_SECONDS))
            serving = what_is_served(application, plugin)
        welcome = await stack.enter_async_context(console_on(settings, client, port=console_port))
        gc.freeze()  # As a standalone worker does, so that collections skip what start-up made.
        lines = [
            f"Temporal  {addresses.temporal}",
            f"UI        {addresses.ui}",
            f"Console   {welcome}",
        ]
        if mail:
            lines.append(f"Mail      {addresses.smtp}, kept in {settings.home / 'mail'}")
        lines += [f"Worker    {serving}", f"Data      {settings.home}"]
        say("\n  ".join(["batonpass is ready. Ctrl-C stops it.", *lines]))
        if reload:
            await reloader.watch()
        else:
            await stop.wait()


@app.command()
@asynchronous
async def console(
    port: ConsolePort = 8234,
    host: Annotated[
        str, typer.Option(help="Beyond loopback, put TLS in front and set BATONPASS_CONSOLE_URL.")
    ] = "127.0.0.1",
) -> None:
    """Serve the review console alone."""
    from batonpass.console.server import serving
    from batonpass.settings import Settings
    from batonpass.stack.signals import until_interrupted

    async with (
        until_interrupted() as stop,
        serving(Settings.load(), None, host=host, port=port) as welcome,
    ):
        say(f"The console is ready: {welcome}")
        await stop.wait()


@app.command(
    add_help_option=False,
    context_settings={"allow_extra_args": True, "ignore_unknown_options": True},
)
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


@app.command()
@asynchronous
async def mcp(
    agent: Annotated[
        str,
        typer.Option(
            "--agent",
            "--as",
            help="A state such as content.writer, or any name with --reads or --writes.",
        ),
    ],
    reads: Annotated[
        list[str] | None, typer.Option(metavar="KEYS", help="Such as 'style.*'. Repeat for more.")
    ] = None,
    writes: Annotated[list[str] | None, typer.Option(metavar="KEYS")] = None,
    user: Annotated[str | None, typer.Option(help="Serve only this user.")] = None,
) -> None:
    """Serve memory to an MCP client over stdio, as one agent with that agent's grants."""
    from batonpass.cli.memory import opened

    try:
        from batonpass.adapters.mcp import mcp_server
    except ModuleNotFoundError:
        raise SetupError("Install batonpass with the `mcp` extra.") from None
    async with opened() as memory:
        granted = await memory.as_agent(agent, reads=reads, writes=writes)
        await mcp_server(granted, user).run_stdio_async()
