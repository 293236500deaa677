"""Commands that report on what a pipeline knows: `audit` and `retention`."""

from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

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
    from batonpass.insight.audit import Access, Audit
    from batonpass.insight.exposure import Way
    from batonpass.insight.retention import AgentRetention

app = typer.Typer()


@app.command()
def audit(pipeline: PipelineName, as_json: AsJson = False) -> None:
    """Show which agent reads and writes what.

    Also show where sensitive values and strangers' text can go.
    """
    from batonpass.insight.audit import audit

    application = load_application()
    plans = {name: known.machine.plan for name, known in application.pipelines.items()}
    found = audit(application.machine(pipeline).plan, application.schema, plans)
    if as_json:
        return print_json(found)
    _print_keys(found)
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


def _print_keys(found: "Audit") -> None:
    rows = []
    for key, spec in found.schema.items():
        rights = [_rights(access, key) for access in found.agents]
        rows.append((key, *rights, _traits(spec)))
    agents = [access.agent for access in found.agents]
    print_table(("KEY", *agents, "SCHEMA"), rows, "No agent reads or writes a key.")


def _rights(access: "Access", key: str) -> str:
    rights = []
    if key in access.reads:
        rights.append("read")
    if key in access.writes:
        rights.append("write")
    return " ".join(rights) or "-"


def _traits(spec: dict[str, Any]) -> list[str]:
    from batonpass.protocol.json_schema import type_names

    options = spec["json_schema"].get("anyOf", [spec["json_schema"]])
    types = " or ".join(type_names(options, "any"))
    flags = [name for name in ("many", "sensitive") if spec[name]]
    return [types, spec["merge"], *flags]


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
    """Plant preferences, and count how many reach each agent and are obeyed.

    Two baselines are measured too: handing on the transcript, and handing on summaries.
    """
    import logging

    from batonpass.insight import charts
    from batonpass.insight.retention import PLANTS, retention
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
    agents = [row.agent for row in report]
    panels = [
        ("Preferences in the prompt", agents, _shares(report, "reached")),
        ("Preferences obeyed", agents, _shares(report, "obeyed")),
    ]
    write_file(chart, charts.chart(panels))
    if as_json:
        print_json({"planted": len(PLANTS), "agents": report, "chart": chart})
    else:
        _print_retention(report)
        say(f"\nThe chart is in {chart}.")


def _shares(report: "list[AgentRetention]", measure: str) -> dict[str, list[float | None]]:
    """By method, the share of the planted preferences that each agent scored on this measure."""
    from batonpass.insight.retention import METHODS, PLANTS

    shares: dict[str, list[float | None]] = {}
    for method in METHODS:
        scores = [row.methods[method] for row in report]
        shares[method] = [
            getattr(score, measure) / score.runs / len(PLANTS) if score.runs else None
            for score in scores
        ]
    return shares


def _print_retention(report: "list[AgentRetention]") -> None:
    from batonpass.insight.retention import METHODS, PLANTS

    planted = len(PLANTS)
    rows = []
    for row in report:
        for method, score in row.methods.items():
            if not score.runs:
                continue
            reached = f"{score.reached / score.runs:.3g} of {planted}"
            obeyed = f"{score.obeyed / score.runs:.3g} of {planted}"
            note = ""
            if METHODS[method] is None and row.granted < planted:
                note = f"its `reads` allow {row.granted}"
            rows.append((row.agent, method, reached, obeyed, score.tokens // score.runs, note))
    print_table(("AGENT", "HANDED ON BY", "REACHED", "OBEYED", "PROMPT TOKENS", ""), rows)
