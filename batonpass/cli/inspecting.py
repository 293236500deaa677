"""Commands that look back at runs: `show`, `compare` and `usage`."""

from typing import TYPE_CHECKING, Annotated, Literal

import typer

from batonpass.cli.common import (
    AsJson,
    RunName,
    asynchronous,
    connected,
    print_json,
    print_table,
    print_value,
    say,
    warn,
)
from batonpass.cli.periods import Since, Until, period

if TYPE_CHECKING:
    from batonpass.client import Client
    from batonpass.insight.usage import UsageRow
    from batonpass.store.records import Event, RunInfo

app = typer.Typer()


@app.command()
@asynchronous
async def show(
    run: RunName,
    prompts: Annotated[
        bool, typer.Option("--prompts", help="Show each request to a model, and its reply.")
    ] = False,
    sensitive: Annotated[
        bool, typer.Option("--sensitive", help="Do not mask the prompts. This is logged.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Show a run: each agent's briefing, output, tokens and time, and what people decided."""
    from batonpass.cli.event_lines import explain_review, print_result, usage_text
    from batonpass.store.records import list_runs, stored_run, wasted

    async with connected() as client:
        info = await client.get_run(run)
        if prompts:
            return await _show_prompts(client, info, sensitive=sensitive, as_json=as_json)
        events = [event async for event in client.events(info.key, follow=False)]
        reviews = await client.reviews(run=info.key)
        children = (await client.database.read(list_runs, parent_key=info.key))[::-1]
        if as_json:
            result = {} if info.open else dict(await client.result(info.key))
            return print_json(
                dict(info) | result | {"reviews": reviews, "events": events, "children": children}
            )
        parent = f", a child of {info.parent}" if info.parent else ""
        say(f"{info.id}: {info.pipeline} for {info.user}, key {info.key}{parent}\n", bold=True)
        for event in events:
            _print_in_full(event)
        stored = await client.database.read(stored_run, info.key)
        for state, usage in wasted(stored.checkpoint, events).items():
            say(f"- {state:<12} {usage_text(usage)}  with no output committed", fg="yellow")
        for child in children:
            say(f"Child: {child.id} ({child.pipeline}), {child.status}")
        for review in reviews:
            await explain_review(review)
        return await print_result(client, info)


def _print_in_full(event: "Event") -> None:
    from batonpass.cli.event_lines import print_briefing, print_event
    from batonpass.protocol.events import Committed, ReviewOpened

    print_event(event)
    said = event.typed
    if isinstance(said, Committed | ReviewOpened) and said.briefing:
        print_briefing(said.briefing)
    if said.kind == "committed" and said.output not in (None, []):
        print_value(said.output, indent=4)


async def _show_prompts(
    client: "Client", run: "RunInfo", *, sensitive: bool, as_json: bool
) -> None:
    from batonpass.cli.event_lines import print_exchange
    from batonpass.memory.api import Memory
    from batonpass.store import prompts

    kept = await client.database.read(prompts.of, run)
    profiles = Memory(client.settings, client.database).profiles
    profile = await profiles.of(run.user)
    masked = [exchange.masked(profile.mask().value) for exchange in kept]
    if sensitive and masked != kept:
        await profiles.log_reads(profile, profile.schema.sensitive, "show --prompts", run.key)
    shown = kept if sensitive else masked
    if as_json:
        print_json(dict(run) | {"prompts": shown})
    else:
        for exchange in shown:
            print_exchange(exchange)


@app.command()
@asynchronous
async def compare(first: RunName, second: RunName, as_json: AsJson = False) -> None:
    """Show two runs side by side: their paths, tokens, cost and outputs."""
    from batonpass.cli.side_by_side import print_comparison
    from batonpass.insight.summaries import summary_of

    async with connected() as client:
        both = [
            await client.database.read(summary_of, await client.get_run(name))
            for name in (first, second)
        ]
    if as_json:
        print_json(both)
    else:
        print_comparison(*both)


@app.command()
@asynchronous
async def usage(
    by: Literal["pipeline", "state", "user", "model", "day"] = "pipeline",
    since: Since = None,
    until: Until = None,
    as_json: AsJson = False,
) -> None:
    """Report tokens, cost, the share of runs that were reviewed, and working time."""
    from batonpass.insight import usage
    from batonpass.settings import Settings
    from batonpass.store.database import Database

    start, end = period(since, until)
    async with Database.open(Settings.load()) as database:
        report = await database.read(usage.report, by, start, end)
    if report.pruned:
        warn(f"{report.pruned:,} pruned run(s) from this period are not counted.")
    if as_json:
        return print_json([{by: row.name} | row.figures() for row in report.rows])
    table = [_usage_cells(row) for row in report.rows]
    if len(report.rows) > 1:
        table.append(_usage_cells(report.total))
    headings = (
        by.upper(),
        "RUNS",
        "REQUESTS",
        "TOKENS IN",
        "TOKENS OUT",
        "COST",
        "REVIEWED",
        "P50",
        "P95",
    )
    return print_table(headings, table, "Nothing has run in that time.")


def _usage_cells(row: "UsageRow") -> list[str]:
    counts = (row.runs, row.usage.requests, row.usage.input_tokens, row.usage.output_tokens)
    return [
        row.name,
        *(f"{count:,}" for count in counts),
        row.usage.price or "$0",
        f"{row.review_rate:.0%}",
        *(f"{seconds:.1f} s" for seconds in row.latency),
    ]
