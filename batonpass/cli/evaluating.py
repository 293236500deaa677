"""`batonpass eval`: whether today's prompt does as well on decided cases."""

import tempfile
from collections import Counter
from contextlib import aclosing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from batonpass.cli.common import (
    AsJson,
    PipelineName,
    asynchronous,
    print_json,
    progress_bar,
    say,
    warning_about,
    write_file,
)
from batonpass.cli.loading import load_application
from batonpass.errors import InputError, NotFoundError, suggest

if TYPE_CHECKING:
    from batonpass.insight.evaluation import Decided, Evaluation

app = typer.Typer()


@app.command("eval")
@asynchronous
async def evaluate(
    pipeline: PipelineName,
    state: Annotated[str, typer.Option("--state", metavar="STATE", help="An Agent or a Classify.")],
    min_score: Annotated[
        float | None, typer.Option(min=0, max=1, help="Fail below this. By default, below what the cases scored.")
    ] = None,
    cases: Annotated[Path | None, typer.Option(metavar="FILE", help="Use exported cases, and no database.")] = None,
    export: Annotated[Path | None, typer.Option(metavar="FILE", help="Only write the cases, as JSON lines.")] = None,
    limit: Annotated[int, typer.Option(min=1, help="The latest cases to use.")] = 200,
    as_json: AsJson = False,
) -> None:
    """Run today's prompt on cases that people have decided, with no effects."""
    from batonpass.insight import evaluation
    from batonpass.settings import Settings

    application, settings, gate = load_application(), Settings.load(), f"{pipeline}.{state}"
    plan = application.machine(pipeline).plan
    if state not in (steps := evaluation.evaluable(plan)):
        raise NotFoundError(f"{pipeline} has no Agent or Classify {state!r}. {suggest(state, steps)}")
    with tempfile.TemporaryDirectory() as empty:
        apart = {"home": Path(empty), "database_url": None, "index": False} if cases else {}
        async with aclosing(application.plugin(settings.model_copy(update=apart))) as plugin:
            database = plugin.memory.database
            await (plugin.check() if steps[state].prompting and not export else database.migrate())
            if cases:
                await database.write(evaluation.restore, gate, _read(cases))
            if not (found := await database.read(evaluation.decided, gate, limit)):
                raise NotFoundError(f"There is not enough evidence yet: nobody has decided a review of {gate}.")
            if export:
                write_file(export, "".join(case.model_dump_json() + "\n" for case in found))
                return print_json({"cases": len(found)}) if as_json else say(f"Wrote {len(found)} cases to {export}.")
            with progress_bar() as progress:
                result = await evaluation.evaluate(
                    plugin, pipeline, steps[state], found, lambda share: progress(gate, share)
                )
    needed = result.before if min_score is None else min_score
    print_json(vars(result) | {"passed": result.score >= needed}) if as_json else _print(result, needed)
    raise typer.Exit(result.score < needed)


def _read(path: Path) -> list["Decided"]:
    from pydantic import ValidationError

    from batonpass.insight.evaluation import Decided
    from batonpass.protocol.values import explain
    from batonpass.reading.text import decode, read_bytes

    found, where = [], f"{path}"
    try:
        for number, line in enumerate(decode(read_bytes(path), warn=warning_about(path)).split("\n"), 1):
            where = f"{path}, line {number}"
            found += [Decided.model_validate_json(line)] if line.strip() else []
    except (InputError, ValidationError) as error:
        raise InputError(f"{where}: {explain(error) if isinstance(error, ValidationError) else error}.") from None
    return found


def _print(result: "Evaluation", needed: float) -> None:
    from batonpass.cli.progress import usage_text
    from batonpass.protocol.values import clip, encode

    for trial in result.trials:
        if trial.change in ("fixed", "broken"):
            say(f"{trial.change}: case {trial.id[:8]}", fg="green" if trial.change == "fixed" else "red")
            say(f"  now      {clip(trial.problem or encode(trial.output), 300)}")
            say(f"  decided  {clip(encode(trial.expected), 300) if trial.expected else 'rejected'}")
    say(", ".join(f"{count} {change}" for change, count in Counter(trial.change for trial in result.trials).items()))
    say(f"Score {result.score:.1%}; before, {result.before:.1%}; needed, {needed:.1%}.", bold=True)
    say(f"Cost: {usage_text(result.usage).strip()}")
