"""`batonpass replay`: what today's agents would have done in past runs."""

import sys
import time
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from batonpass.cli.common import (
    AsJson,
    MaxCost,
    OtherModel,
    PipelineName,
    asynchronous,
    check_output,
    counted,
    print_json,
    print_table,
    progress_bar,
    say,
    warn,
    write_file,
)
from batonpass.cli.loading import load_application
from batonpass.cli.periods import Since, Until, period
from batonpass.errors import RefusedError

if TYPE_CHECKING:
    from batonpass.insight.rehearsal.stage import Stage
    from batonpass.insight.replay import differences
    from batonpass.insight.replay.estimate import Estimate
    from batonpass.insight.replay.report import Finding, ReplayReport, Tally
    from batonpass.insight.replay.selection import Selection
    from batonpass.protocol.outcomes import Usage

app = typer.Typer()

_ASKS_ABOVE = 5  # Dollars.
_SHOWN = {"effects": 20, "routes": 10, "guards": 10, "outputs": 3}
_TITLES = {
    "effects": "Effects",
    "routes": "Routes and handoffs",
    "guards": "Guards",
    "outputs": "Answers",
}
_NOTHING = {"effects": "not called", "routes": "", "guards": "passed", "outputs": "no answer"}
_LOG_SECONDS = 30


class Kind(StrEnum):
    effects = "effects"
    routes = "routes"
    guards = "guards"
    outputs = "outputs"


@app.command()
@asynchronous
async def replay(
    pipeline: PipelineName,
    since: Since = None,
    until: Until = None,
    limit: Annotated[
        int | None, typer.Option(min=1, max=10**9, help="Only so many of the latest runs.")
    ] = None,
    model: OtherModel = None,
    repeat: Annotated[
        int, typer.Option(min=1, max=20, help="Ask each turn this often, to tell noise apart.")
    ] = 1,
    max_cost: MaxCost = None,
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write a page, old beside new.")
    ] = None,
    fail_on: Annotated[
        list[Kind] | None, typer.Option(help="Exit with 1 if these differ. Repeatable.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Ask today's agents each turn of past runs again, with no effects, and report what differs."""
    from batonpass.insight.rehearsal.stage import open_stage
    from batonpass.insight.replay import page
    from batonpass.insight.replay.estimate import estimate
    from batonpass.insight.replay.report import ReplayReport
    from batonpass.insight.replay.selection import Selection
    from batonpass.settings import Settings

    check_output(html)
    start, end = period(since, until)
    # Both passes must see the same turns, although open runs go on.
    selection = Selection(pipeline, start, min(end, time.time()), limit)
    report = ReplayReport(pipeline, repeat, model)
    async with open_stage(
        load_application(), Settings.load(), pipeline, model=model, max_cost=max_cost
    ) as stage:
        with progress_bar() as progress:
            expected = await estimate(stage, selection, repeat, progress)
        if not expected.runs:
            warn(f"{stage.services.database.engine.url} has no such runs of {pipeline}.")
        if expected.turns:
            await stage.check_models()
            _announce(expected, repeat, max_cost)
        await _replay(stage, selection, report, expected.turns)
    if html:
        write_file(html, page.render(report))
    if as_json:
        print_json(report.as_json() | {"expected": expected.usage})
    else:
        _print(report, html)
    if fail_on and not report.is_whole:
        raise RefusedError("--fail-on cannot pass, since " + _why_not_whole(report))
    failed = sum(tally.count for tally in report.failed.values())
    has_only_failed = 0 < report.turns <= failed
    differs = any(report.counts[kind] for kind in fail_on or ())
    raise typer.Exit(has_only_failed or differs)


def _why_not_whole(report: "ReplayReport") -> str:
    if report.stopped:
        return "the replay stopped early."
    if report.unfit:
        return "some runs no longer fit, and were not compared."
    if report.failed:
        return "some turns could not be compared."
    return "there was no turn to replay."


def _announce(expected: "Estimate", repeat: int, max_cost: float | None) -> None:
    usage = expected.usage
    what = f"{counted(expected.turns, 'turn')} of {counted(expected.runs, 'run')}"
    if repeat > 1:
        what += f", {repeat} times each"
    requests = counted(usage.requests, "request")
    tokens = usage.input_tokens + usage.output_tokens
    cost = _cost_text(usage)
    say(f"Replaying {what}. Expect about {requests}, {tokens:,} tokens and {cost}.", err=True)
    if max_cost is None and usage.cost > _ASKS_ABOVE and sys.stdin.isatty():
        typer.confirm("Go on?", abort=True, err=True)


def _cost_text(usage: "Usage") -> str:
    if not usage.unpriced:
        return f"${usage.cost:,.4f}"
    if usage.cost:
        return f"${usage.cost:,.4f} and more that has no known price"
    return "an unknown cost"


async def _replay(
    stage: "Stage", selection: "Selection", report: "ReplayReport", turns: int
) -> None:
    import asyncio

    from batonpass.insight.replay.replaying import Replay

    logged = time.monotonic()
    with progress_bar() as progress:

        def on_turn() -> None:
            nonlocal logged
            doing = (
                f"{report.turns:,} of {turns:,} turns, {report.counts['effects']:,} effects differ"
            )
            progress(f"{doing}, ${stage.meter.usage.cost:.2f}", report.turns / max(turns, 1))
            if not sys.stderr.isatty() and time.monotonic() > logged + _LOG_SECONDS:
                say(doing, err=True)
                logged = time.monotonic()

        try:
            await Replay(stage, selection, report, on_turn).run()
        except asyncio.CancelledError:  # What has been paid for is still worth reading.
            report.stopped = "it was interrupted"


def _print(report: "ReplayReport", html: Path | None) -> None:
    from batonpass.insight.replay.differences import KINDS

    children = f" and {counted(report.children, 'child run')}" if report.children else ""
    say(
        f"Replayed {counted(report.turns, 'turn')} of {counted(report.runs, 'run')}{children}.",
        bold=True,
    )
    if report.turns:
        for kind in KINDS:
            _print_differences(report, kind)
    if report.repeat > 1:
        noise = counted(report.counts["noise"], "difference")
        effects = counted(len(report.noise["effects"]), "effect")
        say(f"\nOnly in some tries: {noise}, among them {effects}", bold=True)
    say()
    if report.turns:
        _print_usage("Then:", report.then)
        _print_usage("Now:", report.now)
    _print_left_out(report)
    if html:
        say(f"Wrote {html}.")


def _print_differences(report: "ReplayReport", kind: "differences.Kind") -> None:
    count = report.counts[kind]
    summary = counted(count, "difference") if count else "no difference"
    say(f"\n{_TITLES[kind]}: {summary}", bold=True)
    if kind == "effects" and count:
        rows = [
            (tool, changes["added"], changes["dropped"], changes["changed"])
            for tool, changes in report.effects_by_tool.items()
        ]
        print_table(("CALL", "ADDED", "DROPPED", "CHANGED"), rows)
    for finding in report.changes[kind][: _SHOWN[kind]]:
        _print_finding(finding, kind)
    if count > _SHOWN[kind]:
        say(f"  And {count - _SHOWN[kind]:,} more. See them with --html or --json.")


def _print_usage(label: str, usage: "Usage") -> None:
    tokens = f"{usage.input_tokens:,} tokens in, {usage.output_tokens:,} out"
    say(f"{label:<5} {counted(usage.requests, 'request')}, {tokens}  {usage.price}".rstrip())


def _print_finding(finding: "Finding", kind: str) -> None:
    from batonpass.protocol.values import clip, encode

    tool = f": {finding.tool}" if finding.tool else ""
    say(f"  {finding.run}, {finding.state}{tool}", fg="cyan")
    for name, value in (("was", finding.was), ("now", finding.now)):
        if value is None:
            text = _NOTHING[kind]
        elif kind in ("routes", "guards"):
            text = " ".join(value.split())
        else:
            text = encode(value)
        say(f"    {name}  {clip(text, 300)}")
    if finding.note:
        say(f"    {' '.join(finding.note.split())}", dim=True)


def _print_left_out(report: "ReplayReport") -> None:
    _print_tallies("Skipped", "run", report.skipped)
    _print_tallies("Could not compare", "turn", report.failed)
    if report.own_agents:
        say(
            f"Not asked again: {counted(report.own_agents, 'step')} of agents that a Task wraps.",
            fg="yellow",
        )
    if report.stopped:
        say(f"Stopped early: {report.stopped}.", fg="red")


def _print_tallies(words: str, unit: str, tallies: dict[str, "Tally"]) -> None:
    for tally in tallies.values():
        examples = ", ".join(tally.runs[:3])
        say(f"{words} {counted(tally.count, unit)}: {tally.reason} ({examples}).", fg="yellow")
