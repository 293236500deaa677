"""`batonpass gate`: how the review gates are doing, and what one would do with a labelled history."""

import csv
import io
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from batonpass.cli.common import (
    AsJson,
    Encoding,
    Sheet,
    asynchronous,
    check_output,
    print_json,
    print_table,
    progress_bar,
    say,
    warning_about,
    write_file,
)
from batonpass.errors import InputError, NotFoundError, suggest

if TYPE_CHECKING:
    from batonpass.gate.replay import Backtest
    from batonpass.protocol.plan import Step

app = typer.Typer(
    help="See how much review the gates save, and at what error.", no_args_is_help=True
)

Chart = Annotated[Path | None, typer.Option(metavar="FILE", help="Also draw it over time, as SVG.")]
_BARS = " ▁▂▃▄▅▆▇█"
_EMBEDDED_AT_ONCE = 512


def _percent(share: float | None) -> str:
    return "" if share is None else f"{share:.1%}"


def _sparks(shares: list[float | None], top: float) -> str:
    return "".join(
        "·" if share is None else _BARS[max(1, round(8 * min(share / top, 1)))] for share in shares
    )


@app.command()
@asynchronous
async def report(chart: Chart = None, as_json: AsJson = False) -> None:
    """For each gated state: the share reviewed, the measured error and the threshold."""
    from batonpass.gate.report import panels, reports
    from batonpass.insight import charts
    from batonpass.settings import Settings
    from batonpass.store.database import Database

    async with Database.open(Settings.load()) as database:
        found = await database.read(reports)
    if chart and found:
        write_file(chart, charts.chart([panel for gate in found for panel in panels(gate)]))
    if as_json:
        return print_json(found)
    for gate in found:
        say(f"{gate.state}: {gate.standing}", bold=True)
        interval = " to ".join(map(_percent, gate.interval or ()))
        error = (
            f"{_percent(gate.error)} ({interval}, from {gate.audits:,} audits)"
            if interval
            else "too few audits"
        )
        reviewed, errors = (
            zip(*((p.reviewed, p.error) for p in gate.periods), strict=True)
            if gate.periods
            else ((), ())
        )
        rows = [
            (
                "reviewed",
                _sparks(list(reviewed), 1),
                f"{_percent(gate.reviewed)} of {gate.outputs:,} outputs",
            ),
            (
                "error",
                _sparks(list(errors), 2 * gate.max_error),
                f"{error}; the limit is {_percent(gate.max_error)}",
            ),
            (
                "threshold",
                _sparks([p.threshold for p in gate.periods], 0.5),
                _percent(gate.threshold) or "none",
            ),
        ]
        print_table(("", "OVER TIME", "NOW"), rows)
    return None if found else say("No gate has seen an output: there is not enough evidence yet.")


def _classifier(name: str) -> "Step":
    from batonpass.cli.loading import load_application

    steps = {
        f"{pipeline}.{step.name}": step
        for pipeline, served in load_application().pipelines.items()
        for step in served.machine.plan.steps.values()
        if step.labels and step.review and step.review.max_error
    }
    if name not in steps:
        raise NotFoundError(
            f"{name!r} is not a Classify with a `max_error`. {suggest(name, steps)}"
        )
    return steps[name]


@app.command()
@asynchronous
async def replay(
    file: Annotated[Path, typer.Argument(help="A table with the columns `text` and `category`.")],
    max_error: Annotated[
        float | None,
        typer.Option(help="The error allowed among unreviewed outputs. By default, 0.05."),
    ] = None,
    seed: Annotated[
        int | None, typer.Option(help="Shuffle the rows, and draw the audits, with this seed.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write each row's outcome as CSV.")
    ] = None,
    into: Annotated[
        str | None,
        typer.Option(metavar="PIPELINE.STATE", help="Start this Classify from the result."),
    ] = None,
    chart: Chart = None,
    sheet: Sheet = None,
    encoding: Encoding = None,
    as_json: AsJson = False,
) -> None:
    """Play a labelled history through the gate, and say how much review it would have saved."""
    import random

    import numpy as np

    from batonpass.gate import history
    from batonpass.gate.replay import replay, seeded
    from batonpass.gate.report import panels, report
    from batonpass.gate.statistics import Gate
    from batonpass.insight import charts
    from batonpass.machine.compile.steps import described
    from batonpass.memory.embedding import Embedder
    from batonpass.reading.text import read_bytes
    from batonpass.runtime.activities.gating import gate_version
    from batonpass.settings import Settings
    from batonpass.store.database import Database

    if max_error is not None and not 0 < max_error < 1:
        raise InputError(f"--max-error must be between 0 and 1, such as 0.05, not {max_error}.")
    try:
        rows = history.read_history(
            read_bytes(file), warning_about(file), encoding=encoding, sheet=sheet
        )
    except InputError as error:
        raise InputError(f"{file}: {error}.") from None
    for path in (out, chart):
        check_output(path, file)
    if seed is None and history.is_sorted(rows):
        say(
            "The rows are sorted by category, which real traffic is not, so they are shuffled.",
            fg="yellow",
            err=True,
        )
    if seed is not None or history.is_sorted(rows):
        random.Random(seed or 0).shuffle(rows)
    step, settings = _classifier(into) if into else None, Settings.load()
    labels = dict(step.labels if step else described(sorted({label for _, label in rows})))
    if unknown := sorted({label for _, label in rows} - labels.keys()):
        raise InputError(f"{into} has no label {unknown[0]!r}. {suggest(unknown[0], labels)}")
    terms = (
        step.review.model_dump(include={"max_error", "probability"})
        if step and step.review
        else {"max_error": max_error or 0.05}
    )
    if max_error not in (None, terms["max_error"]):
        raise InputError(
            f"{into} has a `max_error` of its own, {terms['max_error']}. Leave --max-error out."
        )
    embedder, parts = Embedder(settings.embedding_model), []
    with progress_bar() as progress:
        for start in range(0, len(rows), _EMBEDDED_AT_ONCE):
            parts.append(
                await embedder.embed([text for text, _ in rows[start : start + _EMBEDDED_AT_ONCE]])
            )
            progress("embedding", 0.6 * start / len(rows))
        vectors, names, gate = (
            np.vstack(parts),
            await embedder.embed(list(labels.values())),
            Gate(**terms, seed=seeded(seed or 0)),
        )
        played = replay(
            rows,
            vectors,
            list(labels),
            names,
            gate,
            lambda share: progress("playing", 0.6 + 0.4 * share),
        )
    if out:
        write_file(out, _as_csv(rows, played))
    if chart:
        write_file(chart, charts.chart(panels(report(file.name, gate, played.cases))))
    if step and into:
        async with Database.open(settings) as database:
            await database.write(
                history.adopt,
                into,
                gate_version(step, None, embedder.name),
                played,
                rows,
                vectors,
                embedder.name,
            )
    _sum_up(rows, played, as_json)


def _as_csv(rows: list[tuple[str, str]], played: "Backtest") -> str:
    from batonpass.reading.tables import inert

    writer = csv.writer(buffer := io.StringIO())
    writer.writerow(("text", "category", "predicted", "reviewed"))
    for row, predicted, case in zip(rows, played.predicted, played.cases, strict=True):
        writer.writerow(map(inert, (*row, predicted, int(case.reviewed))))
    return buffer.getvalue()


def _sum_up(rows: list[tuple[str, str]], played: "Backtest", as_json: bool) -> None:
    outcomes = zip(rows, played.predicted, played.cases, strict=True)
    passed = [label != predicted for (_, label), predicted, case in outcomes if not case.reviewed]
    error, limit = sum(passed) / len(passed) if passed else None, played.gate.max_error
    verdict = f"{len(passed):,} of {len(rows):,} rows ({len(passed) / len(rows):.1%}) would have needed no review."
    verdict = (
        verdict
        if passed
        else f"There is not enough evidence yet: all {len(rows):,} rows would be reviewed."
    )
    if as_json:
        summary = {
            "rows": len(rows),
            "unreviewed": len(passed),
            "wrong": sum(passed),
            "error": error,
        }
        return print_json(
            summary | {"max_error": limit, "threshold": played.gate.threshold, "summary": verdict}
        )
    say(verdict, bold=True)
    if passed:
        say(
            f"{sum(passed):,} of those were wrong: {_percent(error)}, against a limit of {_percent(limit)}."
        )
    for number, why in played.alarms.items():
        say(f"After row {number:,} the gate became cautious again, because {why}.")
    return None
