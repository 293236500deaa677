"""What commands share: options, running async code, and printing."""

import functools
import json
import re
import sys
from collections.abc import Callable, Coroutine, Iterable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, contextmanager
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ParamSpec

import typer

from batonpass.errors import InputError, SetupError

if TYPE_CHECKING:
    from batonpass.client import Client

P = ParamSpec("P")

MAX_JSON_BYTES = 20_000_000
CTRL_C_SECONDS = 3  # For steps to finish, when a person is waiting for the prompt.
AsJson = Annotated[bool, typer.Option("--json", help="Print only JSON.")]
Sheet = Annotated[
    str | None, typer.Option(help="Of a workbook. By default, the first that has the columns.")
]
Encoding = Annotated[
    str | None, typer.Option(help="Of text files, such as cp1250. By default it is detected.")
]
RunName = Annotated[str, typer.Argument(metavar="RUN", help="A workflow id, or a run's key.")]
PipelineName = Annotated[str, typer.Argument(metavar="PIPELINE")]
OtherModel = Annotated[
    str | None, typer.Option("--model", metavar="MODEL", help="Have every agent ask this one.")
]
MaxCost = Annotated[
    float | None, typer.Option(min=0, metavar="DOLLARS", help="Stop once this much is spent.")
]


def asynchronous(command: Callable[P, Coroutine[Any, Any, None]]) -> Callable[P, None]:
    """Makes a command of a coroutine function, with `.env`, logging and the actor set up first."""

    @functools.wraps(command)
    def run(*args: P.args, **kwargs: P.kwargs) -> None:
        import asyncio

        from batonpass.settings import load_env_file
        from batonpass.store.acting import ACTOR, login_name
        from batonpass.telemetry import logs

        load_env_file()
        logs.configure()
        ACTOR.set(f"{login_name()} (command line)")
        try:
            asyncio.run(command(*args, **kwargs))
        except Exception as error:
            from batonpass.models.base import CallError
            from batonpass.settings import without_secrets

            if isinstance(error, (CallError, OSError)):
                raise SetupError(without_secrets(str(error))) from None
            raise

    return run


def connected() -> "AbstractAsyncContextManager[Client]":
    from batonpass.client import Client

    return Client.connect()


def read_json(
    option: str, text: str | None, file: Path | None = None, encoding: str | None = None
) -> Any:
    """JSON from an option or a file."""
    from batonpass.protocol.values import exact_number
    from batonpass.reading.text import decode

    try:
        if file and file.stat().st_size > MAX_JSON_BYTES:
            raise InputError(f"it is larger than the limit of {MAX_JSON_BYTES:,} bytes")
        if file:
            text = decode(file.read_bytes(), encoding, warning_about(file))
        return json.loads(text or "", parse_float=exact_number)
    except OSError as error:
        raise InputError(f"Cannot read {file}: {error.strerror}.") from None
    except InputError as error:
        raise InputError(f"{file}: {error}.") from None
    except RecursionError:
        raise InputError(f"{file or option} is nested too deeply.") from None
    except ValueError as error:
        raise InputError(f"{file or option} is not JSON: {error}.") from None


def read_input(text: str) -> dict[str, Any]:
    given = read_json("--input", text)
    if not isinstance(given, dict):
        raise InputError("--input must be a JSON object.")
    return given


async def read_line() -> str:
    """Reads a line of stdin, which is empty at the end of the input.

    A daemon thread does the reading, so that Ctrl-C need not wait for it.
    """
    import asyncio
    import threading
    from concurrent.futures import Future

    line: Future[str] = Future()
    threading.Thread(target=lambda: line.set_result(sys.stdin.readline()), daemon=True).start()
    return await asyncio.wrap_future(line)


def plain(text: str) -> str:
    """Strips control characters, so that users' and models' text cannot steer a terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "", text)


def say(text: str = "", **style: Any) -> None:
    typer.secho(plain(text), **style)


def warn(text: str) -> None:
    say(text, fg="yellow", err=True)


def counted(number: int, unit: str) -> str:
    return f"1 {unit}" if number == 1 else f"{number:,} {unit}s"


def print_json(value: Any) -> None:
    from pydantic_core import to_jsonable_python

    print(json.dumps(to_jsonable_python(value), indent=2))


def print_value(value: Any, indent: int = 2) -> None:
    import shutil
    import textwrap

    from batonpass.machine.engine.views import as_text

    width = min(shutil.get_terminal_size((100, 0)).columns, 110)
    say(textwrap.indent(as_text(value, width - indent), " " * indent))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[Any]], empty: str = "") -> None:
    """Aligned columns that are never cut, so that an id can be copied or piped."""
    from rich.cells import cell_len

    cells = [[_cell(value) for value in row] for row in rows]
    if not cells:
        say(empty)
        return
    widths = [max(map(cell_len, column)) for column in zip(headings, *cells, strict=True)]
    for number, row in enumerate([headings, *cells]):
        padded = (
            text + " " * (width - cell_len(text)) for text, width in zip(row, widths, strict=True)
        )
        say("  ".join(padded).rstrip(), bold=number == 0)


def print_rows(
    names: Sequence[str], rows: Iterable[Sequence[Any]], empty: str, as_json: bool
) -> None:
    if as_json:
        print_json([dict(zip(names, row, strict=True)) for row in rows])
    else:
        print_table([name.upper() for name in names], rows, empty)


def _cell(value: Any) -> str:
    if isinstance(value, datetime):
        return value.astimezone().strftime("%Y-%m-%d %H:%M:%S")
    if isinstance(value, list):
        return ", ".join(map(_cell, value))
    return "" if value is None else " ".join(plain(str(value)).split())


@contextmanager
def progress_bar() -> Iterator[Callable[[str, float], None]]:
    """Shows a progress bar, on a terminal only.

    Yields a function that takes what is being done, and the share that is finished.
    """
    from rich.console import Console
    from rich.progress import (
        BarColumn,
        Progress,
        TaskProgressColumn,
        TextColumn,
        TimeRemainingColumn,
    )

    console = Console(stderr=True)
    columns = (
        BarColumn(),
        TaskProgressColumn(),
        TimeRemainingColumn(),
        TextColumn("{task.description}", markup=False),
    )
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task("", total=1)
        yield lambda doing, share: bar.update(task, description=plain(doing)[-50:], completed=share)


def check_output(path: Path | None, source: Path | None = None) -> None:
    """Refuses a path that cannot be written. Call it before the work that will fill the file."""
    if path is None:
        return
    is_writable = path.parent.is_dir() and not path.is_dir()
    if not is_writable or (source and path.resolve() == source.resolve()):
        raise InputError(
            f"Cannot write {path}: its folder is missing, it is a folder, or it is the input."
        )


def write_file(path: Path, text: str) -> None:
    try:
        path.write_text(text, encoding="utf-8", newline="")
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None


def warning_about(file: object) -> Callable[[str], None]:
    return lambda note: warn(f"{file}: {note}.")
