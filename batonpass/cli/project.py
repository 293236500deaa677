"""Commands about the application's code: `init`, `check` and `graph`."""

import shutil
from pathlib import Path
from typing import Annotated

import typer

from batonpass.cli.common import AsJson, PipelineName, asynchronous, print_json, say
from batonpass.cli.loading import STARTER_FILES, load_application, starter_folder
from batonpass.errors import InputError

app = typer.Typer()


@app.command()
def init(folder: Annotated[Path, typer.Argument(metavar="DIR")]) -> None:
    """Copy the starter application into a folder, to make it your own."""
    if taken := [name for name in STARTER_FILES if (folder / name).exists()]:
        raise InputError(f"{folder} already has {', '.join(taken)}. Nothing was written.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name in STARTER_FILES:
            if (source := starter_folder() / name).is_dir():
                shutil.copytree(source, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
            else:
                shutil.copy(source, folder)
        if not (folder / ".gitignore").exists():
            (folder / ".gitignore").write_text(".batonpass/\n.env\n__pycache__/\n")
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}.") from None
    say(f"Created {folder}. Run `batonpass up` there, and add pipelines to its workflows folder.")


@app.command()
@asynchronous
async def check(
    live: Annotated[bool, typer.Option("--live", help="Also list the open runs that today's code would park.")] = False,
    models: Annotated[bool, typer.Option("--models", help="Also send each model four small requests.")] = False,
    as_json: AsJson = False,
) -> None:
    """Check the pipelines, the settings, the database, and the keys of models and services."""
    from batonpass.cli.checks import run_checks

    checks = await run_checks(live=live, models=models)
    if as_json:
        print_json(checks)
    for item in [] if as_json else checks:
        say(f"{'ok  ' if item.ok else 'FAIL'}  {item.name}: {item.detail}", fg="green" if item.ok else "red")
    raise typer.Exit(0 if all(item.ok for item in checks) else 1)


@app.command()
def graph(pipeline: PipelineName, as_json: AsJson = False) -> None:
    """Draw a pipeline as a Mermaid flowchart."""
    from batonpass.machine.compile.graph import arrows, mermaid

    plan = load_application().machine(pipeline).plan
    if as_json:
        return print_json({"mermaid": mermaid(plan), "arrows": arrows(plan)})
    return say(mermaid(plan))
