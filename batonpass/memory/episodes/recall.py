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
    sources = list({source for row in rows for source in row.facts["sources"]})
    # A tool's own sources never go.
    ours = {name for row in rows for name in row.facts.get("remembered", [])}
    present = {
        *texts.present(connection, user, sources),
        *(s for s in sources if "#" not in s and s not in ours),
    }
    forgotten = set()
    if (asked := profile.forgot_all_at) is not None:
        forgotten = {row.run for row in rows if row.at <= asked}
        forgotten |= episodes.begun_by(connection, [row.run for row in rows], asked)
    return [episode(row, profile, present, is_forgotten=row.run in forgotten) for row in rows]


@dataclass(frozen=True)
class EpisodeRecall:
    database: Database
    knowledge: Knowledge

    async def history(
        self, user: str, profile: Profile, limit: int, besides: Collection[str]
    ) -> PastRuns:
        """Threads that are still open count too. The runs in `besides` are left out."""
        as_of = AS_OF.get()

        def read(connection: Connection) -> PastRuns:
            rows: list[Any] = [
                *episodes.open_threads(connection, user, besides, as_of),
                *episodes.latest(connection, user, limit, besides, as_of),
            ]
            latest = _read(connection, user, profile, sorted(rows, key=lambda row: -row.at)[:limit])
            return history(
                latest, episodes.totals(connection, user, as_of) if len(latest) == limit else []
            )

        return await self.database.read(read)

    async def open_threads(
        self, user: str, profile: Profile, besides: Collection[str]
    ) -> list[Episode]:
        def read(connection: Connection) -> list[Episode]:
            return _read(
                connection,
                user,
                profile,
                episodes.open_threads(connection, user, besides, AS_OF.get()),
            )

        return await self.database.read(read)

    async def file(self, user: str, profile: Profile) -> None:
        """Episodes are embedded when their user is next searched, which keeps a model out of the
        commit.
        """
        while found := await self.database.read(
            lambda c: _read(c, user, profile, episodes.unfiled(c, user, _BATCH))
        ):
            new = await self.knowledge.prepared(
                [
                    {
                        "name": f"{EPISODE}-{e.run}",
                        "kind": EPISODE,
                        "text": e.summary,
                        "at": e.at.timestamp(),
                    }
                    for e in found
                ]
            )
            await self.database.write(
                self._save, user, dict(zip((e.run for e in found), new, strict=True))
            )

    def _save(self, connection: Connection, user: str, new: dict[str, texts.Text]) -> None:
        lock(connection, "user", user, shared=True)
        # None are left if the user has been erased.
        if runs := episodes.mark_filed(connection, list(new)):
            texts.put(connection, user, self.knowledge.embedder.name, [new[run] for run in runs])

    async def refresh(self, user: str, profile: Profile, hits: Sequence[Hit]) -> None:
        """Gives each episode among some hits its summary as of now."""
        if found := {
            hit.id.removeprefix(f"{EPISODE}-"): hit for hit in hits if hit.kind == EPISODE
        }:
            for read in await self.database.read(
                lambda c: _read(c, user, profile, episodes.by_run(c, user, list(found)))
            ):
                found[read.run].text = read.summary
