"""`Memory`: what is known of each user, and what the team knows. It needs no Temporal."""

import asyncio
import copy
import time
from collections.abc import AsyncIterator, Collection, Iterable, Sequence
from contextlib import asynccontextmanager, suppress
from datetime import datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Self
from uuid import uuid4

import structlog
from sqlalchemy import Connection

from batonpass.chores import ReportProgress, forever
from batonpass.errors import InputError, MachineError, NotFoundError, suggest
from batonpass.machine.files import File
from batonpass.machine.states import Tool
from batonpass.memory import erasure
from batonpass.memory.beliefs import importing
from batonpass.memory.beliefs.derivation import identity
from batonpass.memory.beliefs.extraction import Setting
from batonpass.memory.beliefs.learning import ExtractionResult
from batonpass.memory.beliefs.profiles import Profile, Profiles
from batonpass.memory.beliefs.user_model import UserModel, check_text, check_user, seconds
from batonpass.memory.embedding import Embedder, Reranker
from batonpass.memory.episodes.recall import EpisodeRecall
from batonpass.memory.episodes.summaries import PastRuns
from batonpass.memory.search.chroma import Chroma
from batonpass.memory.search.index import IndexAwayError
from batonpass.memory.search.indexer import Indexer
from batonpass.memory.search.knowledge import Filed, Knowledge, began, current_run
from batonpass.memory.search.pinecone import Pinecone
from batonpass.memory.search.queries import MAX_QUERY
from batonpass.memory.search.searcher import Hit, Hits, Searcher
from batonpass.models.base import Model
from batonpass.protocol.keys import OTHER, Grant, Schema, check_patterns
from batonpass.protocol.values import Json, bad_name, digest, printable
from batonpass.reading.chunks import PASSAGE, chunks
from batonpass.reading.documents import MAX_CHARACTERS, read_text
from batonpass.settings import Settings
from batonpass.step import current_step, is_rehearsing, note_recalled
from batonpass.store import access, audit, episodes, erasures, facts, files, texts
from batonpass.store.database import Database
from batonpass.store.texts import TEAM

if TYPE_CHECKING:
    from temporalio.client import Client

log = structlog.get_logger(__name__)

GRANTS_FACT = "grants"
MAX_TURN = 100_000
MAX_HITS = 1000
_RELATED = 0.2  # The least similarity at which a free preference is a hit.
_TIDY_SECONDS, _INSPECT_EVERY = 2, 30


class Memory(UserModel):
    _prompted: str | None = None

    def __init__(
        self, settings: Settings, database: Database, schema: Schema | None = None
    ) -> None:
        self.settings, self.database = settings, database
        self.embedder = embedder = Embedder(settings.embedding_model)
        self.profiles = Profiles(database, embedder, schema)
        index = Pinecone(settings, database) if settings.pinecone_key else Chroma(settings)
        self.indexer = Indexer(database, embedder, index if settings.index else None)
        reranker = Reranker(settings.reranker) if settings.reranker else None
        self.searcher = Searcher(database, embedder, self.indexer, reranker)
        self.knowledge = Knowledge(database, embedder)
        # For `forget`, which otherwise finds it from the settings.
        self.temporal: Client | None = None
        self._past = EpisodeRecall(database, self.knowledge)
        self._in_order = asyncio.Lock()

    @classmethod
    @asynccontextmanager
    async def open(cls, settings: Settings | None = None) -> AsyncIterator[Self]:
        settings = settings or Settings.load()
        async with Database.open(settings) as database:
            yield cls(settings, database)

    async def as_agent(
        self, name: str, *, reads: Sequence[str] | None = None, writes: Sequence[str] | None = None
    ) -> Self:
        """This memory within one agent's grants: those given, or those of the state
        `pipeline.state`.
        """
        self._unrestricted("act as another")
        if problem := bad_name(name):
            raise InputError(f"An agent's name {problem}.")
        view = copy.copy(self)
        if reads is None and writes is None:
            saved = await self.database.read(facts.get, GRANTS_FACT) or {}
            named = (
                [name]
                if name in saved
                else [full for full in saved if full.rpartition(".")[2] == name]
            )
            if len(named) != 1:
                raise NotFoundError(
                    f"{name!r} does not name one agent. {suggest(name, named or saved)}"
                )
            view._agent, view.grant = named[0], Grant.model_validate(saved[named[0]])
            return view
        try:
            view._agent, view.grant = (
                name,
                Grant(reads=check_patterns(reads or ()), writes=check_patterns(writes or ())),
            )
        except MachineError as error:
            raise InputError(str(error)) from None
        return view

    def for_another_loop(self) -> Self:
        """The same memory and grants, sharing no lock or connection to the index with this one."""
        other = type(self)(self.settings, self.database)
        other._agent, other.grant = self._agent, self.grant
        return other

    def on_behalf_of(self, person: str) -> Self:
        """This memory, with a person's name as the source of what it writes and in the log of what
        it reads.
        """
        view = copy.copy(self)
        view._agent = person
        return view

    async def learn(
        self,
        user: str,
        conversation: Json,
        *,
        at: datetime | None = None,
        id: str | None = None,
        speaker: str | None = None,
        model: str | Model | None = None,
    ) -> ExtractionResult:
        """Learns from a transcript, outside any run. The same one again, or the same `id`, adds
        nothing.

        `speaker` is the user's name in it. With `model="none"`, sentences are only picked, and kept
        as remarks.
        """
        check_user(user)
        if is_rehearsing():
            return ExtractionResult()
        writes = (
            self.grant.writes if self.grant else ["*", *(await self.profiles.schema()).sensitive]
        )
        setting = Setting(
            await self.profiles.schema(),
            writes,
            [],
            self._agent or "import",
            id or "a transcript",
            "",
            False,
            seconds(at),
        )
        return await importing.learn(
            self.profiles,
            self.settings,
            self.database,
            user,
            conversation,
            setting,
            origin=id or "",
            speaker=speaker,
            model=model,
        )

    async def remember(
        self,
        user: str,
        text: str,
        *,
        id: str | None = None,
        speaker: str | None = None,
        thread: str | None = None,
        at: datetime | None = None,
        expires: datetime | timedelta | None = None,
    ) -> str:
        """Keeps one turn, or any short text, for searching, and returns its id.

        The same id again replaces it.
        """
        check_user(user)
        check_text("The text", text, MAX_TURN)
        if not text.strip():
            raise InputError("The text is empty.")
        for what, name in (("id", id), ("speaker", speaker), ("thread", thread)):
            if name is not None and (problem := bad_name(name)):
                raise InputError(f"{what}: {problem}")
        since, id = began(), id or uuid4().hex
        until = (
            time.time() + expires.total_seconds()
            if isinstance(expires, timedelta)
            else expires and seconds(expires)
        )
        fields: dict[str, Json] = {
            "name": id,
            "kind": "turn",
            "text": text,
            "at": seconds(at),
            "expires": until,
        }
        fields["run"] = current_run()
        fields["offset"] = (
            int(offset.total_seconds()) if (offset := at and at.utcoffset()) else None
        )
        async with self._in_order:  # Turns that are sent together keep their order in the thread.
            new = await self.knowledge.prepared(
                [fields | {"speaker": speaker, "thread": thread or ""}]
            )

            def save(connection: Connection) -> None:
                erasures.require_present(connection, user, since)
                texts.put(connection, user, self.embedder.name, new)

            if not is_rehearsing():
                await self.database.write(save)
        return id

    async def add_document(
        self, user: str | None, name: str, text: str, *, team: str | None = None
    ) -> Filed:
        """Keeps a document for a user or, with None, for everybody or for a `team`.

        The same name replaces it.
        """
        check_text("The text", text, MAX_CHARACTERS)
        if problem := bad_name(name):
            raise InputError(f"name: {problem}")
        return await self.knowledge.file(self._owner(user, team), name, text)

    async def add_files(
        self,
        user: str | None,
        paths: Iterable[str | Path],
        *,
        progress: ReportProgress = lambda *_: None,
        encoding: str | None = None,
        team: str | None = None,
    ) -> list[Filed]:
        """Files documents and folders of them.

        One that cannot be read is reported, and the rest go in.
        """
        self._unrestricted("read files")
        return await self.knowledge.add(
            self._owner(user, team), map(Path, paths), progress, encoding
        )

    async def remove_document(
        self, user: str | None, name: str, *, team: str | None = None
    ) -> list[Filed]:
        """Removes documents, by name or by the path of a file or a folder."""
        self._unrestricted("remove documents")
        if not name.strip() or not (
            removed := await self.knowledge.remove(self._owner(user, team), name)
        ):
            raise NotFoundError(
                f"There is no document {name!r}. `batonpass knowledge list` shows them."
            )
        return removed

    def _owner(self, user: str | None, team: str | None) -> str:
        if user is not None and team is not None:
            raise InputError("A document is for one user or for a team, so give only one of them.")
        if user is not None:
            check_user(user)
            return user
        self._unrestricted("change the team's knowledge")
        if team is not None and (problem := bad_name(team)):
            raise InputError(f"team: {problem}")
        return TEAM if team is None else texts.shared_by(team)

    async def search(self, user: str | None, query: str, *, limit: int = 10) -> Hits:
        """The best of a user's turns, episodes, documents and free preferences, and of shared
        documents.
        """
        if not isinstance(query, str) or not isinstance(limit, int) or not 0 <= limit <= MAX_HITS:
            raise InputError(f"A search takes a string, and a limit from 0 to {MAX_HITS:,}.")
        hits = await self._search(user, printable(query[:MAX_QUERY]), limit)
        note_recalled([hit.text for hit in hits])
        return hits

    async def _search(self, user: str | None, query: str, limit: int) -> Hits:
        if user is None:
            return await self.searcher.search([TEAM], query, limit)
        check_user(user)
        profile = await self.profiles.for_run(user, self._own_run)
        reads = self.grant.reads if self.grant else None
        mask = profile.mask(profile.schema.sensitive if reads is None else reads)
        query = mask.text(query)  # Or the ranking would give away where a hidden value is.
        await self._past.file(user, profile.latest or profile)
        owners, closed = (
            await self.database.read(texts.owners_for, user, self._own_run),
            await self._closed_runs(user),
        )
        hits = await self.searcher.search(owners, query, limit, closed)
        await self._past.refresh(user, profile, hits)
        unfiled = [
            *await self._preferences(profile, reads, query),
            *await self._open_threads(profile, query, closed),
        ]
        hits[:] = sorted([*unfiled, *hits], key=lambda hit: -hit.score)[:limit]
        for hit in hits:
            hit.text = mask.text(hit.text)
        return hits

    async def _closed_runs(self, user: str) -> set[str]:
        """Those of a user's runs that the current run may not recall."""
        if (run := self._own_run) is None:
            return set()
        return await self.database.read(
            access.closed_to_run, user, run, in_prompt=self._prompted is not None
        )

    async def _open_threads(
        self, profile: Profile, query: str, closed: Collection[str]
    ) -> list[Hit]:
        """They change with every message, so they are compared here, and join the index only when
        they end.
        """
        besides = [*closed, self._own_run or ""]
        found = (
            await self._past.open_threads(profile.user, profile, besides) if query.strip() else []
        )
        if not found:
            return []
        wanted, *vectors = await self.embedder.embed(
            [query, *(episode.summary for episode in found)]
        )
        return [
            Hit(
                id=f"episode-{episode.run}",
                text=episode.summary,
                score=round(alike**0.25, 4),
                kind="episode",
                at=episode.at,
            )
            for episode, vector in zip(found, vectors, strict=True)
            if (alike := float(wanted @ vector)) >= _RELATED
        ]

    async def _preferences(
        self, profile: Profile, reads: list[str] | None, query: str
    ) -> list[Hit]:
        if not query.strip() or not (reads is None or profile.schema.allows(reads, OTHER)):
            return []
        alike = await self.profiles.similarities(profile, query)
        return [
            Hit(
                id=f"preference-{digest(b.value)[:8]}",
                text=b.value,
                score=round(x**0.25, 4),
                kind="remark" if b.remark else "preference",
                at=b.at,
            )
            for b in profile.beliefs([OTHER])
            if (x := alike.get(identity(b.value), 0)) >= _RELATED
        ]

    async def recall(self, query: str) -> list[dict[str, str]]:
        """Search what is known of this user, their earlier work, and the team's documents."""
        step = current_step()
        memory = await self.as_agent(f"{step.pipeline}.{step.state}", reads=step.reads)
        return [
            {"id": hit.id, "text": hit.text}
            for hit in await memory.search(step.user, query, limit=5)
        ]

    async def look_back(self, user: str, *, limit: int = 5) -> PastRuns:
        """A user's latest runs and open threads, and the earlier runs rolled up."""
        check_user(user)
        closed = await self._closed_runs(user)
        profile = await self.profiles.for_run(user, None)
        history = await self._past.history(user, profile, limit, [*closed, self._own_run or ""])
        note_recalled(history.lines)
        return history

    def for_prompts_of(self, run: str) -> Self:
        """A copy for batonpass's own use, which recalls what may go into one run's prompts."""
        own = copy.copy(self)
        own._prompted = run
        return own

    @property
    def _own_run(self) -> str | None:
        return self._prompted or current_run()

    async def summarise(self, summary: str) -> None:
        """In a Task: gives this run's episode a summary of your own, in place of the extractive
        one.
        """
        step = current_step()
        check_text("The summary", summary, 2000)
        if not is_rehearsing():
            await self.database.write(
                episodes.summarise, step.run_key, step.user, step.began, summary
            )

    async def read_file(self, user: str, file: File) -> bytes:
        return (
            file.content
            if file.base64 is not None
            else await self.database.read(files.content_of, user, file)
        )

    async def passages(self, user: str, file: File, *, size: int = PASSAGE) -> list[str]:
        """A file's text, split by its structure into parts of about `size` characters.

        The last part also says what was guessed or left out, for whoever reads it.
        """
        content, notes = await self.read_file(user, file), list[str]()
        try:
            found = await asyncio.to_thread(
                lambda: chunks(read_text(file.name, content, warn=notes.append), size)
            )
        except InputError as error:
            raise InputError(f"{file.name}: {error}") from None
        return [
            *found[:-1],
            "\n\n".join([*found[-1:], *(f"[About this file: {note}.]" for note in notes)]),
        ]

    async def export(self, user: str) -> dict[str, Json]:
        """Everything that is stored about a user."""
        self._unrestricted("export a user")
        check_user(user)
        profile = await self.profiles.of(user)
        beliefs = [belief for belief in profile.everywhere() if not belief.inherited]
        await self.profiles.log_reads(
            profile, {belief.key for belief in beliefs}, self._agent or "program"
        )
        stored = await self.database.read(erasures.export, user)
        if stored:  # Or the record would bring an erased user's name back.
            await self.database.write(audit.about_user, "exported", user)
        return {"user": user, "beliefs": beliefs} | stored

    async def forget(self, user: str) -> list[str]:
        """Ends a user's runs and erases all their content.

        Returns what is not gone yet, which is usually nothing.
        """
        self._unrestricted("erase a user")
        check_user(user)
        left = await erasure.forget(self.settings, self.database, user, self.temporal)
        self.profiles.drop(user)
        self.searcher.nearest.clear()
        if self.settings.chroma_url or self.settings.pinecone_key:
            with suppress(IndexAwayError):  # The removals wait in SQL for a worker.
                await self.indexer.catch_up()
        return left

    async def keep_tidy(self) -> None:
        """A worker's chore: follows SQL with the index, and looks for damage now and then, and
        after any trouble.
        """
        rounds = 0

        async def tidy() -> None:
            nonlocal rounds
            done, rounds = rounds, 0
            await (self.indexer.catch_up() if done % _INSPECT_EVERY else self.indexer.inspect())
            rounds = done + 1

        await forever("indexing", tidy, _TIDY_SECONDS, after=_TIDY_SECONDS)


SEARCH_MEMORY = Tool(Memory.recall, effect="none", outside=True, local=True)
