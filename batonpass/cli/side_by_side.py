"""Two runs in two columns."""

import shutil
from itertools import groupby

from rich.console import Console
from rich.table import Table
from rich.text import Text

from batonpass.cli.common import plain
from batonpass.cli.event_lines import usage_text
from batonpass.insight.summaries import RunSummary
from batonpass.machine.engine.views import as_text
from batonpass.protocol.values import Json, canonical


def _path(states: list[str]) -> str:
    parts = []
    for state, visits in groupby(states):
        count = len(list(visits))
        parts.append(f"{state} x{count}" if count > 1 else state)
    return " > ".join(parts)


def _contents(values: list[Json]) -> list[str]:
    texts = ["(none)" if value is None else as_text(value, 10**6) for value in values]
    if canonical(values[0]) == canonical(values[1]):
        return [texts[0], "(the same)"]
    return texts


def print_comparison(*runs: RunSummary) -> None:
    table = Table(show_lines=True, expand=True)
    table.add_column(overflow="fold")
    for run in runs:
        table.add_column(Text(plain(run.id)), overflow="fold", ratio=1)

    def add(name: str, cells: list[str]) -> None:
        table.add_row(Text(name, "bold"), *(Text(plain(cell).strip()) for cell in cells))

    add("status", [f"{run.pipeline}: {run.status}" for run in runs])
    add("reviews", [f"{run.reviews} so far" for run in runs])
    add("path", [_path(run.path) for run in runs])
    add("total", [usage_text(run.usage) for run in runs])
    add("input", _contents([run.input for run in runs]))
    states = [name for run in runs for name in (*run.path, *run.outputs, *run.states)]
    for state in dict.fromkeys(states):
        used = [usage_text(run.states[state]) if state in run.states else "" for run in runs]
        outputs = [run.outputs.get(state) for run in runs]
        shown = _contents(outputs) if outputs != [None, None] else ["", ""]
        add(state, ["\n".join(parts) for parts in zip(used, shown, strict=True)])
    Console(width=shutil.get_terminal_size((160, 0)).columns, highlight=False).print(table)
