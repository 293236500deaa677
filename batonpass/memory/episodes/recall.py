"""Looking back on a user's episodes, and making them searchable."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection

from batonpass.memory.beliefs.profiles import Profile
from batonpass.memory.episodes.summaries import Episode, PastRuns, episode, history
from batonpass.memory.search.knowledge import Knowledge
from batonpass.memory.search.searcher import Hit
from batonpass.step import AS_OF
from batonpass.store import episodes, texts
from batonpass.store.database import Database, lock
from batonpass.store.texts import EPISODE

_BATCH = 64


def _read(
    connection: Connection, user: str, profile: Profile, rows: Sequence[Any]
) -> list[Episode]:
    """Episodes from their rows, without whatever has since been removed or forgotten."""
    sources = list({source for row in rows for source in row.facts["sources"]})
    remembered = {name for row in rows for name in row.facts.get("remembered", [])}
    # A source that is neither a passage nor a remembered text is a tool's own, and never goes.
    from_tools = {source for source in sources if "#" not in source and source not in remembered}
    present = {*texts.present(connection, user, sources), *from_tools}
    forgotten = set()
    forgot_at = profile.forgot_all_at
    if forgot_at is not None:
        forgotten = {row.run for row in rows if row.at <= forgot_at}
        forgotten |= episodes.begun_by(connection, [row.run for row in rows], forgot_at)
    return [episode(row, profile, present, is_forgotten=row.run in forgotten) for row in rows]


def _text_fields(found: Episode) -> dict[str, Any]:
    return {
        "name": f"{EPISODE}-{found.run}",
        "kind": EPISODE,
        "text": found.summary,
        "at": found.at.timestamp(),
    }


@dataclass(frozen=True)
class EpisodeRecall:
    database: Database
    knowledge: Knowledge

    async def history(
        self, user: str, profile: Profile, limit: int, besides: Collection[str]
    ) -> PastRuns:
        """A user's latest runs and open threads, other than the runs in `besides`."""
        as_of = AS_OF.get()

        def read(connection: Connection) -> PastRuns:
            rows: list[Any] = [
                *episodes.open_threads(connection, user, besides, as_of),
                *episodes.latest(connection, user, limit, besides, as_of),
            ]
            rows.sort(key=lambda row: -row.at)
            latest = _read(connection, user, profile, rows[:limit])
            may_have_more = len(latest) == limit
            totals = episodes.totals(connection, user, as_of) if may_have_more else []
            return history(latest, totals)

        return await self.database.read(read)

    async def open_threads(
        self, user: str, profile: Profile, besides: Collection[str]
    ) -> list[Episode]:
        def read(connection: Connection) -> list[Episode]:
            rows = episodes.open_threads(connection, user, besides, AS_OF.get())
            return _read(connection, user, profile, rows)

        return await self.database.read(read)

    async def file(self, user: str, profile: Profile) -> None:
        """Makes a user's new episodes searchable.

        This is done when the user is next searched, which keeps a model out of a run's commit.
        """

        def read_unfiled(connection: Connection) -> list[Episode]:
            return _read(connection, user, profile, episodes.unfiled(connection, user, _BATCH))

        while found := await self.database.read(read_unfiled):
            new = await self.knowledge.prepared([_text_fields(each) for each in found])
            by_run = {each.run: text for each, text in zip(found, new, strict=True)}
            await self.database.write(self._save, user, by_run)

    def _save(self, connection: Connection, user: str, new: dict[str, texts.Text]) -> None:
        lock(connection, "user", user, shared=True)
        # No runs are left to file if the user has been erased.
        if runs := episodes.mark_filed(connection, list(new)):
            texts.put(connection, user, self.knowledge.embedder.name, [new[run] for run in runs])

    async def refresh(self, user: str, profile: Profile, hits: Sequence[Hit]) -> None:
        """Gives each episode among some hits its summary as of now."""
        by_run = {hit.id.removeprefix(f"{EPISODE}-"): hit for hit in hits if hit.kind == EPISODE}
        if not by_run:
            return

        def read(connection: Connection) -> list[Episode]:
            return _read(connection, user, profile, episodes.by_run(connection, user, list(by_run)))

        for current in await self.database.read(read):
            by_run[current.run].text = current.summary
