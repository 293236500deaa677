"""The `batonpass` command.

Commands import what they need when they run, so that `--help` is quick.
"""

import io
import sys
from typing import Annotated

import typer

from batonpass.cli import (
    accounts,
    audit_log,
    chat,
    dead_letters,
    evaluating,
    gate,
    importing,
    insight,
    inspecting,
    knowledge,
    mail,
    memory,
    operations,
    project,
    replaying,
    reviews,
    runs,
    serving,
    upgrading,
)
from batonpass.errors import BatonpassError

app = typer.Typer(
    help="Durable multi-agent pipelines on Temporal.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for module in (
    serving,
    project,
    runs,
    inspecting,
    chat,
    reviews,
    insight,
    replaying,
    evaluating,
    upgrading,
    operations,
    audit_log,
):
    app.add_typer(module.app)
app.add_typer(knowledge.top_level)
memory.app.add_typer(importing.app)
app.add_typer(dead_letters.app, name="dead-letters")
app.add_typer(memory.app, name="memory")
app.add_typer(knowledge.app, name="knowledge")
app.add_typer(gate.app, name="gate")
app.add_typer(mail.app, name="mail")
app.add_typer(accounts.app, name="accounts")


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(version("batonpass"))
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None: ...


def main() -> None:
    # A terminal that lacks a character must not end the command.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="batonpass")
    except BatonpassError as error:
        from batonpass.cli.common import plain

        sys.exit(f"error: {plain(str(error))}")
