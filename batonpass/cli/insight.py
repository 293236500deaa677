"""Commands that report on what a pipeline knows: `audit` and `retention`."""

from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from batonpass.cli.common import (
    AsJson,
    PipelineName,
    asynchronous,
    print_json,
    print_table,
    read_input,
    say,
    write_file,
)
from batonpass.cli.loading import load_application

if TYPE_CHECKING:
    from batonpass.insight.exposure import Way

app = typer.Typer()


@app.command()
def audit(pipeline: PipelineName, as_json: AsJson = False) -> None:
    """Show which agent reads and writes what, and where sensitive values and strangers' text can
    go.
    """
    from batonpass.insight.audit import audit

    application = load_application()
    plans = {name: known.machine.plan for name, known in application.pipelines.items()}
    found = audit(application.machine(pipeline).plan, application.schema, plans)
    if as_json:
        return print_json(found)
    rows = []
    for key, spec in found.schema.items():
        kinds = [
            part.get("type", "any")
            for part in spec["json_schema"].get("anyOf", [spec["json_schema"]])
        ]
        traits = [
            " or ".join(kinds),
            spec["merge"],
            *(name for name in ("many", "sensitive") if spec[name]),
        ]
        marks = [
            ("read " * (key in a.reads) + "write" * (key in a.writes)).strip() or "-"
            for a in found.agents
        ]
        rows.append((key, *marks, traits))
    print_table(
        ("KEY", *(access.agent for access in found.agents), "SCHEMA"),
        rows,
        "No agent reads or writes a key.",
    )
    say(f"\nEnforced on: {_listed([access.agent for access in found.agents if access.enforce])}")
    say(f"The user's own word can set a rule on: {_listed(found.user_can_enforce)}")
    say(f"Read but never written here: {_listed(found.read_never_written)}")
    say(f"Written but never read here: {_listed(found.written_never_read)}")
    for path in found.sensitive:
        say(f"\n{path.key} is sensitive", bold=True)
        say(f"  written by {_listed(path.written_by)}; read by {_listed(path.read_by)}")
        say(f"  masked in what a reader hands to: {_listed(path.masked_for)}")
        say(f"  can reach these Tasks and tools unmasked: {_listed(path.reaches)}")
    return _print_ways(found.from_strangers)


def _print_ways(ways: "list[Way]") -> None:
    if not ways:
        say("\nNo text that strangers write is known to reach an effect or a URL.")
    for (source, why), together in groupby(ways, key=lambda way: (way.source, way.why)):
        say(f"\nStrangers' text can come in at {source}: {why}", bold=True)
        for way in together:
            say(f"  {' -> '.join([source, *way.through, way.reaches])}, which {way.does}")
            say(
                f"    guarded by {'; '.join(way.guards) or 'nothing'}",
                fg=None if way.guards else "yellow",
            )


def _listed(names: list[str]) -> str:
    return ", ".join(names) or "none"


@app.command()
@asynchronous
async def retention(
    pipeline: PipelineName,
    input: Annotated[
        str | None, typer.Option(metavar="JSON", help="By default, one is made from its schema.")
    ] = None,
    runs: Annotated[int, typer.Option(min=1, help="Runs of each method.")] = 1,
    chart: Annotated[Path, typer.Option(metavar="FILE", help="Where the SVG goes.")] = Path(
        "retention.svg"
    ),
    as_json: AsJson = False,
) -> None:
    """Plant preferences, and count how many reach each agent and are obeyed, beside two baselines."""
    import logging

    from batonpass.insight import charts
    from batonpass.insight.retention import METHODS, PLANTS, retention
    from batonpass.settings import Settings

    given = read_input(input) if input else None
    logging.getLogger("batonpass").setLevel(logging.ERROR)
    report = await retention(
        load_application(),
        pipeline,
        Settings.load(),
        input=given,
        runs=runs,
        progress=lambda doing: say(doing, err=True),
    )
    planted, agents = len(PLANTS), [row.agent for row in report]

    def shares(measure: str) -> dict[str, list[float | None]]:
        scores = {method: [row.methods[method] for row in report] for method in METHODS}
        return {
            m: [getattr(s, measure) / s.runs / planted if s.runs else None for s in scores[m]]
            for m in METHODS
        }

    panels = [
        ("Preferences in the prompt", agents, shares("reached")),
        ("Preferences obeyed", agents, shares("obeyed")),
    ]
    write_file(chart, charts.chart(panels))
    if as_json:
        return print_json({"planted": planted, "agents": report, "chart": chart})
    rows = [
        (
            row.agent,
            method,
            *(f"{n / s.runs:.3g} of {planted}" for n in (s.reached, s.obeyed)),
            s.tokens // s.runs,
            note,
        )
        for row in report
        for method, s in row.methods.items()
        for note in [
            f"its `reads` allow {row.granted}"
            if METHODS[method] is None and row.granted < planted
            else ""
        ]
        if s.runs
    ]
    print_table(("AGENT", "HANDED ON BY", "REACHED", "OBEYED", "PROMPT TOKENS", ""), rows)
    return say(f"\nThe chart is in {chart}.")
