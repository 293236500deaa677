"""`batonpass knowledge` and `reindex`: documents, and the index that finds them."""

from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from batonpass.cli.common import (
    AsJson,
    Encoding,
    asynchronous,
    print_json,
    print_rows,
    progress_bar,
    say,
    warning_about,
)
from batonpass.cli.memory import Limit, print_hits
from batonpass.errors import SetupError

if TYPE_CHECKING:
    from batonpass.memory.search.knowledge import Filed

app = typer.Typer(help="Add, find and remove documents.", no_args_is_help=True)
top_level = typer.Typer()  # For commands that are not under `knowledge`.

Owner = Annotated[
    str | None, typer.Option("--user", metavar="USER", help="One user's own documents.")
]
Team = Annotated[
    str | None, typer.Option(metavar="NAME", help="Those for the users linked under this one.")
]


def _report(filed: list["Filed"], as_json: bool) -> None:
    if as_json:
        print_json(filed)
    elif filed:
        counts = Counter(item.status for item in filed)
        say(", ".join(f"{count} {status}" for status, count in counts.items()) + ".")
    else:
        say("No files.")
    for item in filed:
        for note in item.warnings:
            warning_about(item.name)(note)
        if item.problem:
            say(
                f"{item.status} {item.name}: {item.problem}.",
                fg="red" if item.status == "failed" else None,
                err=True,
            )
    raise typer.Exit(any(item.status == "failed" for item in filed))


@app.command()
@asynchronous
async def add(
    paths: Annotated[list[Path], typer.Argument(metavar="PATH...")],
    user: Owner = None,
    team: Team = None,
    encoding: Encoding = None,
    as_json: AsJson = False,
) -> None:
    """Add files and folders of text, HTML, PDF, Word, RTF, mail and spreadsheets.

    Add them again after a change.
    """
    from batonpass.memory.api import Memory
    from batonpass.memory.search.index import IndexAwayError

    async with Memory.open() as memory:
        with progress_bar() as progress:
            filed = await memory.add_files(
                user, paths, progress=progress, encoding=encoding, team=team
            )
        with suppress(IndexAwayError):  # Search answers from SQL until a worker has caught up.
            await memory.indexer.catch_up()
    _report(filed, as_json)


@app.command()
@asynchronous
async def search(text: str, user: Owner = None, limit: Limit = 10, as_json: AsJson = False) -> None:
    """Search the documents that are for everybody.

    With --user, also search that user's memory and their teams' documents.
    """
    from batonpass.memory.api import Memory

    async with Memory.open() as memory:
        print_hits(await memory.search(user, text, limit=limit), as_json)


@app.command()
@asynchronous
async def sync(as_json: AsJson = False) -> None:
    """Bring in Notion's pages now. A worker also does this every five minutes."""
    from batonpass.integrations.connectors.notion_sync import NotionSync
    from batonpass.memory.api import Memory

    async with Memory.open() as memory:
        if not memory.settings.notion_sources:
            raise SetupError(
                "Set BATONPASS_NOTION_KEY, and BATONPASS_NOTION_SOURCES to pages or databases."
            )
        _report(await NotionSync(memory).sync(), as_json)


@app.command("list")
@asynchronous
async def list_documents(user: Owner = None, team: Team = None, as_json: AsJson = False) -> None:
    """List the documents."""
    from batonpass.memory.api import Memory
    from batonpass.store import documents, texts

    async with Memory.open() as memory:
        owner = texts.shared_by(team) if team else user or texts.TEAM
        found = await memory.database.read(documents.of, owner)
    rows = [(row.name, row.passages, row.path) for row in found]
    print_rows(("name", "passages", "path"), rows, "No documents.", as_json)


@app.command()
@asynchronous
async def remove(
    names: Annotated[list[str], typer.Argument(metavar="NAME_OR_PATH...")],
    user: Owner = None,
    team: Team = None,
    as_json: AsJson = False,
) -> None:
    """Remove documents, or all that came from a folder."""
    from batonpass.memory.api import Memory

    async with Memory.open() as memory:
        filed = []
        for name in names:
            filed += await memory.remove_document(user, name, team=team)
    _report(filed, as_json)


@top_level.command()
@asynchronous
async def reindex(as_json: AsJson = False) -> None:
    """Build the vector index again from SQL, embedding afresh what another model embedded."""
    from batonpass.memory.api import Memory
    from batonpass.memory.search.index import IndexAwayError

    async with Memory.open() as memory:
        with progress_bar() as progress:
            try:
                total = await memory.indexer.rebuild(progress)
            except IndexAwayError as error:
                raise SetupError(f"{error}. Search reads from SQL until it is back.") from None
        indexed = bool(memory.indexer.index and memory.indexer.index.expected())
    if as_json:
        print_json({"texts": total, "indexed": indexed})
    elif indexed:
        say(f"{total:,} texts are indexed.")
    else:
        say(f"{total:,} texts are embedded. No index is running, so search reads SQL.")
