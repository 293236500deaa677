"""Putting texts, documents and folders into memory, and taking them out."""

import asyncio
import hashlib
import os
import time
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from sqlalchemy import Connection

from batonpass.chores import ReportProgress
from batonpass.errors import InputError
from batonpass.memory.embedding import Embedder
from batonpass.memory.search.terms import packed_terms
from batonpass.protocol.values import printable
from batonpass.reading.chunks import chunks
from batonpass.reading.documents import READERS, read_text
from batonpass.reading.text import read_bytes
from batonpass.step import CURRENT, is_rehearsing
from batonpass.store import documents
from batonpass.store.database import Database
from batonpass.store.erasures import require_present
from batonpass.store.texts import Text

_BATCH = 64


@dataclass(frozen=True)
class Filed:
    name: str
    status: Literal["added", "updated", "unchanged", "removed", "skipped", "failed"]
    passages: int = 0
    problem: str | None = None
    warnings: tuple[str, ...] = ()
    """What was guessed or left out."""


def began() -> float:
    """When the current step began, or now outside a step.

    A write is refused if its user has been erased since then.
    """
    step = CURRENT.get()
    return step.began if step else time.time()


def current_run() -> str | None:
    step = CURRENT.get()
    return step.run_key if step else None


@dataclass(frozen=True)
class Knowledge:
    database: Database
    embedder: Embedder

    async def prepared(self, described: Sequence[dict[str, Any]]) -> list[Text]:
        """Makes texts ready to store, by adding terms and a vector to the fields of each."""
        vectors = await self.embedder.embed([fields["text"] for fields in described])
        return [
            Text(**fields, terms=packed_terms(fields["text"]), vector=vector.tobytes())
            for fields, vector in zip(described, vectors, strict=True)
        ]

    async def file(
        self,
        owner: str,
        name: str,
        text: str,
        *,
        path: str | None = None,
        progress: ReportProgress = lambda *_: None,
    ) -> Filed:
        """Stores a document as passages, in place of any with the same name.

        It takes one transaction, so a search finds the old passages or the new, and never both.
        """
        since = began()
        digest = hashlib.sha256(text.encode()).hexdigest()
        before = next(iter(await self.database.read(documents.of, owner, name)), None)
        passages = await asyncio.to_thread(chunks, text)
        is_the_same = before and (before.digest, before.path) == (digest, path)
        # An earlier release may have split the same text in another way.
        if is_the_same and await self.database.read(documents.passages_of, owner, name) == passages:
            return Filed(name, "unchanged", len(passages))
        common = {"kind": documents.KIND, "thread": name, "at": time.time(), "run": current_run()}
        if not passages:
            raise InputError("it is empty")
        if is_rehearsing():
            return Filed(name, "unchanged", len(passages))
        new: list[Text] = []
        for start in range(0, len(passages), _BATCH):
            batch = enumerate(passages[start : start + _BATCH], start + 1)
            new += await self.prepared(
                [common | {"name": f"{name}#{n}", "text": passage} for n, passage in batch]
            )
            progress(name, len(new) / len(passages))

        def save(connection: Connection) -> None:
            require_present(connection, owner, since)
            document = {"name": name, "digest": digest, "path": path, "at": common["at"]}
            documents.put(connection, owner, self.embedder.name, document, new)

        await self.database.write(save)
        return Filed(name, "updated" if before else "added", len(new))

    async def add(
        self, owner: str, paths: Iterable[Path], progress: ReportProgress, encoding: str | None
    ) -> list[Filed]:
        """Stores files, and the files in folders. A file is known by its full path.

        When a folder is added again, the documents whose files have gone from it are removed.
        """
        given = [path.expanduser().resolve() for path in paths]
        files = await asyncio.to_thread(files_in, given)
        known = await self.database.read(documents.of, owner)
        names = {row.path: row.name for row in known}
        taken = {row.name for row in known}
        report = []
        for done, (path, short_name) in enumerate(files.items()):
            full_path = printable(str(path))
            name = names.get(full_path)
            if not name:
                name = full_path if short_name in taken else short_name

            def file_progress(label: str, share: float, done: int = done) -> None:
                progress(label, (done + share) / len(files))

            file_progress(name, 0)
            filed = await self._add_file(
                owner, name, path, file_progress, encoding, asked_for=path in given
            )
            report.append(filed)
            taken.add(name)
        for row in known:
            if row.path and _has_gone(row.path, given, files):
                report.append(await self._remove(owner, row))
        return report

    async def _add_file(
        self,
        owner: str,
        name: str,
        path: Path,
        progress: ReportProgress,
        encoding: str | None,
        *,
        asked_for: bool,
    ) -> Filed:
        if path.suffix.lower() not in READERS and not asked_for:
            return Filed(name, "skipped", problem="it is not a kind of file that is read")
        try:
            notes: list[str] = []
            text = await asyncio.to_thread(
                lambda: read_text(path.name, read_bytes(path), encoding, notes.append)
            )
            filed = await self.file(owner, name, text, path=printable(str(path)), progress=progress)
            return replace(filed, warnings=tuple(notes))
        except InputError as error:
            return Filed(name, "failed", problem=str(error))

    async def remove(self, owner: str, name: str) -> list[Filed]:
        """Removes documents, by a document's name or by the path of a file or a folder."""
        path = Path(name).expanduser().resolve()
        return [
            await self._remove(owner, row)
            for row in await self.database.read(documents.of, owner)
            if row.name == name or (row.path and Path(row.path).is_relative_to(path))
        ]

    async def _remove(self, owner: str, row: Any) -> Filed:
        await self.database.write(documents.remove, owner, row.name)
        return Filed(row.name, "removed", row.passages)


def _has_gone(stored_path: str, given: Sequence[Path], files: Container[Path]) -> bool:
    """Whether a document's file was in one of the `given` folders, and is not there any more."""
    path = Path(stored_path)
    if not any(folder in path.parents for folder in given if folder.is_dir()):
        return False
    # A "?" may stand for a character that could not be stored, so that path cannot be looked up.
    return path not in files and not path.exists() and "?" not in stored_path


def files_in(paths: Sequence[Path]) -> dict[Path, str]:
    """The files among some paths and in their folders, each with a short name.

    Hidden files and Office's lock files are passed over.
    """
    found: dict[Path, str] = {}
    for given in paths:
        inside = [] if given.is_dir() else [given]
        for folder, folders, names in os.walk(given):
            folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
            visible = [name for name in names if not name.startswith((".", "~$"))]
            inside += [Path(folder, name) for name in sorted(visible)]
        for path in inside:
            if path not in found:
                found[path] = printable(path.relative_to(given.parent).as_posix())
    return found
