"""`batonpass gate`: how the review gates are doing, and replaying a labelled history."""

import csv
import io
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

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
    warn,
    warning_about,
    write_file,
)
from batonpass.errors import InputError, NotFoundError, suggest

if TYPE_CHECKING:
    from batonpass.chores import ReportProgress
    from batonpass.gate.replay import Backtest
    from batonpass.gate.report import GateReport
    from batonpass.memory.embedding import Embedder, Vectors
    from batonpass.protocol.plan import Step

app = typer.Typer(
    help="See how much review the gates save, and at what error.", no_args_is_help=True
)

Chart = Annotated[Path | None, typer.Option(metavar="FILE", help="Also draw it over time, as SVG.")]
_BARS = " ▁▂▃▄▅▆▇█"
_EMBEDDED_AT_ONCE = 512


def _percent(share: float | None) -> str:
    return "" if share is None else f"{share:.1%}"


def _sparkline(shares: list[float | None], top: float) -> str:
    return "".join(_bar(share, top) for share in shares)


def _bar(share: float | None, top: float) -> str:
    if share is None:
        return "·"
    eighths = round(8 * min(share / top, 1))
    return _BARS[max(1, eighths)]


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
        print_json(found)
        return
    for gate in found:
        _print_report(gate)
    if not found:
        say("No gate has seen an output: there is not enough evidence yet.")


def _print_report(gate: "GateReport") -> None:
    say(f"{gate.state}: {gate.standing}", bold=True)
    interval = " to ".join(map(_percent, gate.interval or ()))
    error = "too few audits"
    if interval:
        error = f"{_percent(gate.error)} ({interval}, from {gate.audits:,} audits)"
    reviewed = _sparkline([period.reviewed for period in gate.periods], 1)
    errors = _sparkline([period.error for period in gate.periods], 2 * gate.max_error)
    thresholds = _sparkline([period.threshold for period in gate.periods], 0.5)
    rows = [
        ("reviewed", reviewed, f"{_percent(gate.reviewed)} of {gate.outputs:,} outputs"),
        ("error", errors, f"{error}; the limit is {_percent(gate.max_error)}"),
        ("threshold", thresholds, _percent(gate.threshold) or "none"),
    ]
    print_table(("", "OVER TIME", "NOW"), rows)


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
    from batonpass.gate import history
    from batonpass.gate.replay import replay, seeded
    from batonpass.gate.report import panels, report
    from batonpass.gate.statistics import Gate
    from batonpass.insight import charts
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
    _shuffle_if_needed(rows, seed)
    step = _classifier(into) if into else None
    settings = Settings.load()
    labels = _labels(rows, step, into)
    terms = _gate_terms(step, into, max_error)
    embedder = Embedder(settings.embedding_model)
    with progress_bar() as progress:
        vectors = await _embed(embedder, [text for text, _ in rows], progress)
        label_vectors = await embedder.embed(list(labels.values()))
        gate = Gate(**terms, seed=seeded(seed or 0))
        played = replay(
            rows,
            vectors,
            list(labels),
            label_vectors,
            gate,
            lambda share: progress("playing", 0.6 + 0.4 * share),
        )
    if out:
        write_file(out, _as_csv(rows, played))
    if chart:
        write_file(chart, charts.chart(panels(report(file.name, gate, played.cases))))
    if step and into:
        async with Database.open(settings) as database:
            version = gate_version(step, None, embedder.name)
            await database.write(history.adopt, into, version, played, rows, vectors, embedder.name)
    _sum_up(rows, played, as_json)


def _shuffle_if_needed(rows: list[tuple[str, str]], seed: int | None) -> None:
    import random

    from batonpass.gate import history

    if seed is not None:
        random.Random(seed).shuffle(rows)
    elif history.is_sorted(rows):
        warn("The rows are sorted by category, which real traffic is not, so they are shuffled.")
        random.Random(0).shuffle(rows)


def _labels(rows: list[tuple[str, str]], step: "Step | None", into: str | None) -> dict[str, str]:
    """Each label with its description: those of the Classify, or else the table's categories."""
    from batonpass.machine.compile.steps import described

    categories = {label for _, label in rows}
    labels = dict(step.labels if step else described(sorted(categories)))
    if unknown := sorted(categories - labels.keys()):
        raise InputError(f"{into} has no label {unknown[0]!r}. {suggest(unknown[0], labels)}")
    return labels


def _gate_terms(step: "Step | None", into: str | None, max_error: float | None) -> dict[str, Any]:
    if not (step and step.review):
        return {"max_error": max_error or 0.05}
    terms = step.review.model_dump(include={"max_error", "probability"})
    if max_error not in (None, terms["max_error"]):
        raise InputError(
            f"{into} has a `max_error` of its own, {terms['max_error']}. Leave --max-error out."
        )
    return terms


async def _embed(embedder: "Embedder", texts: list[str], progress: "ReportProgress") -> "Vectors":
    import numpy as np

    parts = []
    for start in range(0, len(texts), _EMBEDDED_AT_ONCE):
        parts.append(await embedder.embed(texts[start : start + _EMBEDDED_AT_ONCE]))
        progress("embedding", 0.6 * start / len(texts))
    return np.vstack(parts)


def _as_csv(rows: list[tuple[str, str]], played: "Backtest") -> str:
    from batonpass.reading.tables import inert

    buffer = io.StringIO()
    writer = csv.writer(buffer)
    writer.writerow(("text", "category", "predicted", "reviewed"))
    for row, predicted, case in zip(rows, played.predicted, played.cases, strict=True):
        writer.writerow(map(inert, (*row, predicted, int(case.reviewed))))
    return buffer.getvalue()


def _sum_up(rows: list[tuple[str, str]], played: "Backtest", as_json: bool) -> None:
    unreviewed = wrong = 0
    for (_, label), predicted, case in zip(rows, played.predicted, played.cases, strict=True):
        if not case.reviewed:
            unreviewed += 1
            if label != predicted:
                wrong += 1
    error = wrong / unreviewed if unreviewed else None
    limit = played.gate.max_error
    share = unreviewed / len(rows)
    if unreviewed:
        verdict = f"{unreviewed:,} of {len(rows):,} rows ({share:.1%}) would have needed no review."
    else:
        verdict = f"There is not enough evidence yet: all {len(rows):,} rows would be reviewed."
    if as_json:
        print_json(
            {
                "rows": len(rows),
                "unreviewed": unreviewed,
                "wrong": wrong,
                "error": error,
                "max_error": limit,
                "threshold": played.gate.threshold,
                "summary": verdict,
            }
        )
        return
    say(verdict, bold=True)
    if unreviewed:
        say(
            f"{wrong:,} of those were wrong: {_percent(error)}, "
            f"against a limit of {_percent(limit)}."
        )
    for number, why in played.alarms.items():
        say(f"After row {number:,} the gate became cautious again, because {why}.")
