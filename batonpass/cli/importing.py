"""`memory import`: learning from files of past conversations."""

import re
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any

import typer

from batonpass.cli.common import AsJson, Encoding, asynchronous, print_json, say, warning_about
from batonpass.cli.memory import User, opened
from batonpass.errors import InputError

app = typer.Typer()


@app.command("import")
@asynchronous
async def import_transcripts(
    paths: Annotated[
        list[Path], typer.Argument(metavar="PATH...", help="Transcripts, or folders of them.")
    ],
    user: User,
    speaker: Annotated[str | None, typer.Option(help="The user's name in the transcripts.")] = None,
    model: Annotated[
        str | None, typer.Option(help="With `none`, sentences are only picked, as remarks.")
    ] = None,
    encoding: Encoding = None,
    as_json: AsJson = False,
) -> None:
    """Learn from past conversations, each under its own date. Importing one again adds nothing."""
    from batonpass.memory.beliefs.conversation import has_speakers
    from batonpass.memory.search.knowledge import files_in
    from batonpass.reading.chats.shapes import unknown_shape
    from batonpass.reading.text import decode, read_bytes

    report: list[dict[str, Any]] = []
    async with opened() as memory:
        for path in sorted(files_in(paths), key=_date):
            try:
                text = decode(read_bytes(path), encoding, warning_about(path))
                if not has_speakers(text, [speaker or user]):  # A file of prose could be anybody's.
                    raise unknown_shape("its text")
                learning = await memory.learn(
                    user, text, at=_date(path), speaker=speaker, model=model
                )
                learned = None
                if learning.understood:
                    learned = sum(not found.withdraws for found in learning.observations)
                problems = learning.dropped
            except InputError as error:
                learned = None
                problems = [str(error)]
            report.append({"path": str(path), "learned": learned, "problems": problems})
            if not as_json:
                say(f"{path}: {learned or 'nothing'} learned. {'; '.join(problems)}".rstrip())
    if as_json:
        print_json(report)
    raise typer.Exit(any(item["learned"] is None for item in report))


def _date(path: Path) -> datetime:
    """The date for turns that have none: the one in the file's name, or else its last change."""
    with suppress(ValueError):
        if named := re.search(r"(?<!\d)(20\d\d)[-_.]?(\d\d)[-_.]?(\d\d)(?!\d)", path.name):
            return datetime(int(named[1]), int(named[2]), int(named[3]), tzinfo=UTC)
    return datetime.fromtimestamp(path.stat().st_mtime if path.exists() else 0, UTC)
