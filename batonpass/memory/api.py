"""`Memory`: what is known of each user, and what the team knows. It works without Temporal."""

import asyncio
import copy
import time
from collections.abc import AsyncIterator, Collection, Iterable, Sequence
from contextlib import asynccontextmanager, suppress
from datetime import datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Self
from uuid import uuid4

from sqlalchemy import Connection

from batonpass.chores import ReportProgress, forever
from batonpass.errors import InputError, MachineError, NotFoundError, suggest
from batonpass.machine.files import File
from batonpass.machine.states import Tool
from batonpass.memory import erasure
from batonpass.memory.beliefs import importing
from batonpass.memory.beliefs.derivation import identity
from batonpass.memory.beliefs.extraction import ExtractionContext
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

GRANTS_FACT = "grants"
MAX_TURN = 100_000
MAX_HITS = 1000
_MIN_SIMILARITY = 0.2  # At which a free preference or an open thread is a hit.
_TIDY_SECONDS = 2
_INSPECT_EVERY = 30  # Rounds of `keep_tidy`.


class Memory(UserModel):
    """What is known of each user: their beliefs, earlier runs, turns and documents.

        async with Memory.open() as memory:
            await memory.observe("ada", "style.tone", "plain")
            beliefs = await memory.beliefs("ada")
            hits = await memory.search("ada", "refund policy")

    A `Memory` that you open may read and write anything. `as_agent` gives one that is limited to
    an agent's grants, and that raises `RefusedError` for what only an operator may do.
    """

    _prompted_run: str | None = None  # Set by `for_prompts_of`.

    def __init__(
        self, settings: Settings, database: Database, schema: Schema | None = None
    ) -> None:
        self.settings = settings
        self.database = database
        self.embedder = Embedder(settings.embedding_model)
        self.profiles = Profiles(database, self.embedder, schema)
        index = Pinecone(settings, database) if settings.pinecone_key else Chroma(settings)
        self.indexer = Indexer(database, self.embedder, index if settings.index else None)
        reranker = Reranker(settings.reranker) if settings.reranker else None
        self.searcher = Searcher(database, self.embedder, self.indexer, reranker)
        self.knowledge = Knowledge(database, self.embedder)
        # The client that `forget` uses. Without one, it connects as the settings say.
        self.temporal: Client | None = None
        self._episodes = EpisodeRecall(database, self.knowledge)
        self._turn_order = asyncio.Lock()

    @classmethod
    @asynccontextmanager
    async def open(cls, settings: Settings | None = None) -> AsyncIterator[Self]:
        """Opens the memory in this project's database, or in the one that `settings` names.

        Use it as `async with Memory.open() as memory:`. The database is closed when the block ends.
        """
        settings = settings or Settings.load()
        async with Database.open(settings) as database:
            yield cls(settings, database)

    async def as_agent(
        self, name: str, *, reads: Sequence[str] | None = None, writes: Sequence[str] | None = None
    ) -> Self:
        """A view of this memory that may read and write only the keys that one agent may.

        `reads` and `writes` take keys, prefixes such as "style.*", or "*". A sensitive key must be
        named in full.

        With neither, `name` must be a state of a pipeline, whose grants are used. Give it as
        "pipeline.state", or as "state" if only one pipeline has it. Any other name raises
        `NotFoundError`.
        """
        self._require_unrestricted("act as another")
        if problem := bad_name(name):
            raise InputError(f"An agent's name {problem}.")
        view = copy.copy(self)
        if reads is None and writes is None:
            saved = await self.database.read(facts.get, GRANTS_FACT) or {}
            view._agent = _full_name(name, saved)
            view.grant = Grant.model_validate(saved[view._agent])
            return view
        view._agent = name
        try:
            view.grant = Grant(
                reads=check_patterns(reads or ()), writes=check_patterns(writes or ())
            )
        except MachineError as error:
            raise InputError(str(error)) from None
        return view

    def for_another_loop(self) -> Self:
        """A copy with the same grants, for use on another event loop.

        The copy shares no lock, and no connection to the index, with this one.
        """
        other = type(self)(self.settings, self.database)
        other._agent = self._agent
        other.grant = self.grant
        return other

    def on_behalf_of(self, person: str) -> Self:
        """A view of this memory that acts in a person's name.

        The name is recorded as the source of what the view writes, and as the reader of any
        sensitive key that it reads.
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
        """Learns a user's preferences and facts from a transcript, outside any run.

        `conversation` is plain text, text with a name before each turn, or a list of `role` and
        `content`. `speaker` is the user's name in it, unless their turns have a role such as
        `User`. `at` dates the turns that have no date of their own. `id` names the transcript.
        Learning from the same transcript again, under the same `id`, adds nothing.

        `model` reads the sentences, and defaults to the one in the settings. With "none", a small
        classifier picks sentences, and they are kept only as remarks.

        Returns the observations that were stored, and why any others were dropped.
        """
        check_user(user)
        if is_rehearsing():
            return ExtractionResult()
        if self.grant:
            writes = self.grant.writes
        else:
            writes = ["*", *(await self.profiles.schema()).sensitive]
        setting = ExtractionContext(
            schema=await self.profiles.schema(),
            writes=writes,
            known=[],
            source=self._agent or "import",
            context=id or "a transcript",
            run="",
            rehearsal=False,
            at=seconds(at),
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
        """Stores one turn of a conversation, or any short text, for `search`. Returns its id.

        A text with the `id` of an earlier one replaces it. Give `thread` and `speaker` so that a
        turn can also be found by who said it and by what was said around it. `at` is when it was
        said, by default now. `expires` is when to drop it, or how long from now.

        No beliefs are learned from the text. For that, use `learn`.
        """
        check_user(user)
        check_text("The text", text, MAX_TURN)
        if not text.strip():
            raise InputError("The text is empty.")
        for what, name in (("id", id), ("speaker", speaker), ("thread", thread)):
            if name is not None and (problem := bad_name(name)):
                raise InputError(f"{what}: {problem}")
        since = began()
        id = id or uuid4().hex
        until: Json
        if isinstance(expires, timedelta):
            until = time.time() + expires.total_seconds()
        else:
            until = seconds(expires) if expires else expires
        said_at = seconds(at)
        utc_offset = at.utcoffset() if at else None
        fields: dict[str, Json] = {
            "name": id,
            "kind": "turn",
            "text": text,
            "at": said_at,
            "expires": until,
            "run": current_run(),
            "offset": int(utc_offset.total_seconds()) if utc_offset else None,
            "speaker": speaker,
            "thread": thread or "",
        }
        # The lock keeps turns that are sent together in their order in the thread.
        async with self._turn_order:
            new = await self.knowledge.prepared([fields])

            def save(connection: Connection) -> None:
                erasures.require_present(connection, user, since)
                texts.put(connection, user, self.embedder.name, new)

            if not is_rehearsing():
                await self.database.write(save)
        return id

    async def add_document(
        self, user: str | None, name: str, text: str, *, team: str | None = None
    ) -> Filed:
        """Stores a document for `search`, split into passages, and returns what was done.

        The document is for one `user`. With None, it is for everybody, or for the `team` if one is
        given. A document with the same name as an earlier one replaces it.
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
        """Stores files, and the files in folders, as documents. Returns what was done with each.

        `user` and `team` are as for `add_document`. A file that cannot be read is reported as
        failed, and the rest are still added. Adding a folder again replaces the files that have
        changed, and removes those that have gone.

        `encoding` is for text files that are not Unicode, and is guessed if not given. `progress`
        is called with a file's name and the share of the work that is done.
        """
        self._require_unrestricted("read files")
        return await self.knowledge.add(
            self._owner(user, team), map(Path, paths), progress, encoding
        )

    async def remove_document(
        self, user: str | None, name: str, *, team: str | None = None
    ) -> list[Filed]:
        """Removes a document by its name or path, or all the documents from a folder.

        `user` and `team` are as for `add_document`. Returns what was removed, and raises
        `NotFoundError` if that is nothing.
        """
        self._require_unrestricted("remove documents")
        removed = []
        if name.strip():
            removed = await self.knowledge.remove(self._owner(user, team), name)
        if not removed:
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
        self._require_unrestricted("change the team's knowledge")
        if team is not None and (problem := bad_name(team)):
            raise InputError(f"team: {problem}")
        return TEAM if team is None else texts.shared_by(team)

    async def search(self, user: str | None, query: str, *, limit: int = 10) -> Hits:
        """Finds up to `limit` texts for a query, by meaning and by keywords, best first.

        The search covers the user's turns, episodes, documents and free-text preferences, and the
        documents that are for everybody or for their teams. With None for `user`, it covers only
        those for everybody.

        A hit's score orders the hits of one search, and means nothing across searches. If the index
        is down, the search still answers, and says so in the result's `degraded`.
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
        query = mask.text(query)  # Unmasked, its hits would reveal where a hidden value is.
        await self._episodes.file(user, profile.latest or profile)
        owners = await self.database.read(texts.owners_for, user, self._own_run)
        closed = await self._closed_runs(user)
        hits = await self.searcher.search(owners, query, limit, closed)
        await self._episodes.refresh(user, profile, hits)
        preferences = await self._matching_preferences(profile, reads, query)
        threads = await self._matching_open_threads(profile, query, closed)
        hits[:] = sorted([*preferences, *threads, *hits], key=lambda hit: -hit.score)[:limit]
        for hit in hits:
            hit.text = mask.text(hit.text)
        return hits

    async def _closed_runs(self, user: str) -> set[str]:
        """The user's runs that the current run may not recall."""
        run = self._own_run
        if run is None:
            return set()
        return await self.database.read(
            access.closed_to_run, user, run, in_prompt=self._prompted_run is not None
        )

    async def _matching_open_threads(
        self, profile: Profile, query: str, closed: Collection[str]
    ) -> list[Hit]:
        """Hits among the user's conversations that are still open.

        An open thread changes with every message, so it is compared here, and is indexed only when
        it ends.
        """
        if not query.strip():
            return []
        besides = [*closed, self._own_run or ""]
        threads = await self._episodes.open_threads(profile.user, profile, besides)
        if not threads:
            return []
        summaries = [episode.summary for episode in threads]
        wanted, *vectors = await self.embedder.embed([query, *summaries])
        hits = []
        for episode, vector in zip(threads, vectors, strict=True):
            similarity = float(wanted @ vector)
            if similarity >= _MIN_SIMILARITY:
                hit = Hit(
                    id=f"episode-{episode.run}",
                    text=episode.summary,
                    score=_as_score(similarity),
                    kind="episode",
                    at=episode.at,
                )
                hits.append(hit)
        return hits

    async def _matching_preferences(
        self, profile: Profile, reads: list[str] | None, query: str
    ) -> list[Hit]:
        """Hits among the user's free preferences and remarks, which are not in the index."""
        if not query.strip():
            return []
        if reads is not None and not profile.schema.allows(reads, OTHER):
            return []
        similarities = await self.profiles.similarities(profile, query)
        hits = []
        for belief in profile.beliefs([OTHER]):
            similarity = similarities.get(identity(belief.value), 0)
            if similarity >= _MIN_SIMILARITY:
                hit = Hit(
                    id=f"preference-{digest(belief.value)[:8]}",
                    text=belief.value,
                    score=_as_score(similarity),
                    kind="remark" if belief.remark else "preference",
                    at=belief.at,
                )
                hits.append(hit)
        return hits

    async def recall(self, query: str) -> list[dict[str, str]]:
        """Search what is known of this user, their earlier work, and the team's documents."""
        step = current_step()
        memory = await self.as_agent(f"{step.pipeline}.{step.state}", reads=step.reads)
        hits = await memory.search(step.user, query, limit=5)
        return [{"id": hit.id, "text": hit.text} for hit in hits]

    async def look_back(self, user: str, *, limit: int = 5) -> PastRuns:
        """A user's latest `limit` runs, newest first, and a sentence of totals for earlier ones.

        Conversations that are still open count as runs. The run that asks is left out.
        """
        check_user(user)
        closed = await self._closed_runs(user)
        profile = await self.profiles.for_run(user, None)
        besides = [*closed, self._own_run or ""]
        history = await self._episodes.history(user, profile, limit, besides)
        note_recalled(history.lines)
        return history

    def for_prompts_of(self, run: str) -> Self:
        """For batonpass's own use: a view that recalls only what may go into one run's prompts."""
        own = copy.copy(self)
        own._prompted_run = run
        return own

    @property
    def _own_run(self) -> str | None:
        return self._prompted_run or current_run()

    async def summarise(self, summary: str) -> None:
        """Sets the summary that later runs recall of this run. Call it from a Task.

        `summary` has at most 2,000 characters. It replaces the default, which quotes sentences from
        the run.
        """
        step = current_step()
        check_text("The summary", summary, 2000)
        if not is_rehearsing():
            await self.database.write(
                episodes.summarise, step.run_key, step.user, step.began, summary
            )

    async def read_file(self, user: str, file: File) -> bytes:
        """The content of a `File` from the input or an output of one of a user's runs."""
        if file.base64 is not None:
            return file.content
        return await self.database.read(files.content_of, user, file)

    async def passages(self, user: str, file: File, *, size: int = PASSAGE) -> list[str]:
        """A file's text, split by its structure into passages of about `size` characters.

        If anything was guessed or left out, the last passage ends with a note that says so. A file
        that cannot be read raises `InputError`.
        """
        content = await self.read_file(user, file)
        warnings: list[str] = []

        def split() -> list[str]:
            return chunks(read_text(file.name, content, warn=warnings.append), size)

        try:
            found = await asyncio.to_thread(split)
        except InputError as error:
            raise InputError(f"{file.name}: {error}") from None
        notes = [f"[About this file: {warning}.]" for warning in warnings]
        last = "\n\n".join([*found[-1:], *notes])
        return [*found[:-1], last]

    async def export(self, user: str) -> dict[str, Json]:
        """Everything that is stored about a user, with the beliefs that are their own.

        The export is recorded in the audit log.
        """
        self._require_unrestricted("export a user")
        check_user(user)
        profile = await self.profiles.of(user)
        beliefs = [belief for belief in profile.everywhere() if not belief.inherited]
        await self.profiles.log_reads(
            profile, {belief.key for belief in beliefs}, self._agent or "program"
        )
        stored = await self.database.read(erasures.export, user)
        if stored:  # For an erased user, an audit record would store their name again.
            await self.database.write(audit.about_user, "exported", user)
        return {"user": user, "beliefs": beliefs} | stored

    async def forget(self, user: str) -> list[str]:
        """Erases a user for good: ends their runs, and deletes their content and histories.

        Returns a sentence about each thing that is not gone yet, such as mail that was sent. The
        list is usually empty. To withdraw only one belief, use `retract`.
        """
        self._require_unrestricted("erase a user")
        check_user(user)
        left = await erasure.forget(self.settings, self.database, user, self.temporal)
        self.profiles.drop(user)
        self.searcher.nearest.clear()
        if self.settings.chroma_url or self.settings.pinecone_key:
            with suppress(IndexAwayError):  # The removals wait in SQL for a worker.
                await self.indexer.catch_up()
        return left

    async def keep_tidy(self) -> None:
        """Keeps the index in step with SQL until cancelled. Every worker runs this.

        The index is inspected for damage at the start, at intervals, and after any failure.
        """
        rounds = 0  # Since the last failure.

        async def tidy() -> None:
            nonlocal rounds
            done = rounds
            rounds = 0  # This stays if the round fails, so that the next one inspects.
            if done % _INSPECT_EVERY == 0:
                await self.indexer.inspect()
            else:
                await self.indexer.catch_up()
            rounds = done + 1

        await forever("indexing", tidy, _TIDY_SECONDS, after=_TIDY_SECONDS)


def _full_name(name: str, agents: Collection[str]) -> str:
    """The "pipeline.state" among `agents` that a name stands for, with or without its pipeline."""
    if name in agents:
        return name
    matches = [agent for agent in agents if agent.rpartition(".")[2] == name]
    if len(matches) != 1:
        raise NotFoundError(f"{name!r} does not name one agent. {suggest(name, matches or agents)}")
    return matches[0]


def _as_score(similarity: float) -> float:
    """Puts a similarity on the scale of the searcher's scores, so that hits can be merged."""
    return float(round(similarity**0.25, 4))


SEARCH_MEMORY = Tool(Memory.recall, effect="none", outside=True, local=True)
