"""Commands about the application's code: `init`, `check` and `graph`."""

import os
from pathlib import Path
from typing import Annotated

import typer

from batonpass.cli.common import AsJson, PipelineName, asynchronous, print_json, say
from batonpass.cli.loading import STARTER_FILES, load_application
from batonpass.errors import InputError

app = typer.Typer()


@app.command()
def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR")],
    only: Annotated[
        str | None, typer.Option(metavar="PIPELINE", help="Take just this one, such as support.")
    ] = None,
) -> None:
    """Make a project of your own from the starter application."""
    from batonpass.cli.scaffold import InstallSource, project

    source = InstallSource.installed()
    files = project(folder.resolve().name, only, source)
    top_names = dict.fromkeys(Path(path).parts[0] for path in files)
    there = [name for name in top_names if os.path.lexists(folder / name)]
    if taken := [name for name in STARTER_FILES if name in there]:
        raise InputError(f"{folder} already has {', '.join(taken)}. Nothing was written.")
    try:
        for path, text in files.items():
            if Path(path).parts[0] not in there:
                (folder / path).parent.mkdir(parents=True, exist_ok=True)
                (folder / path).write_text(text, encoding="utf-8")
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}.") from None
    say(
        f"Created {folder}. Run `batonpass up --reload` there, "
        "and add pipelines to its workflows folder."
    )
    if there:
        say(f"Left alone, since you have them already: {', '.join(there)}.")
    if "pyproject.toml" in there:
        say(f'Add "{source.requirement()}" to the dependencies in your pyproject.toml.')
    if ".gitignore" in there:
        say("Add .batonpass/ and .env to your .gitignore: they hold users' data and keys.")
    if not source.url:
        say(
            "Your installer did not record where batonpass came from, "
            "so check that dependency in pyproject.toml.",
            fg="yellow",
        )


@app.command()
@asynchronous
async def check(
    live: Annotated[
        bool, typer.Option("--live", help="Also list the open runs that today's code would park.")
    ] = False,
    models: Annotated[
        bool, typer.Option("--models", help="Also send each model four small requests.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Check the pipelines, the settings, the database, and the keys of models and services."""
    from batonpass.cli.checks import run_checks

    checks = await run_checks(live=live, models=models)
    if as_json:
        print_json(checks)
    else:
        for item in checks:
            if item.ok:
                say(f"ok    {item.name}: {item.detail}", fg="green")
            else:
                say(f"FAIL  {item.name}: {item.detail}", fg="red")
    raise typer.Exit(0 if all(item.ok for item in checks) else 1)


@app.command()
def graph(pipeline: PipelineName, as_json: AsJson = False) -> None:
    """Draw a pipeline as a Mermaid flowchart."""
    from batonpass.machine.compile.graph import arrows, mermaid

    plan = load_application().machine(pipeline).plan
    if as_json:
        return print_json({"mermaid": mermaid(plan), "arrows": arrows(plan)})
    return say(mermaid(plan))
