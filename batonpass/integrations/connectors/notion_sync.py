"""Notion's pages and databases, kept in the team's knowledge."""

import time
from collections.abc import AsyncIterator
from datetime import datetime

from batonpass.integrations.connectors.notion import Notion, notion_id
from batonpass.memory.api import Memory
from batonpass.memory.search.knowledge import Filed
from batonpass.protocol.values import Json, clip
from batonpass.reading.text import tidy
from batonpass.store import documents, facts
from batonpass.store.texts import TEAM

_FACT = "notion pages"
# Edit times are floored to the minute, so a page is read again until its time is this old.
_SETTLED = 120


def _plain(value: Json) -> str:
    """Any property's value."""
    if isinstance(value, list):
        return (
            "" if value and isinstance(value[0], dict) and "plain_text" in value[0] else ", "
        ).join(map(_plain, value))
    if not isinstance(value, dict):
        return "" if value is None else str(value)
    names = ("plain_text", "name", "start", value.get("type"))
    return next((_plain(value[name]) for name in names if name in value), "")


class NotionSync:
    def __init__(self, memory: Memory) -> None:
        self._memory, self._api = memory, Notion(memory.settings, memory.database)

    async def sync(self) -> list[Filed]:
        """All is listed each time, which is the only way to see a deletion.

        Nothing is removed after an error.
        """
        database, seen, report = self._memory.database, dict[str, Json](), []
        known = await database.read(facts.get, _FACT) or {}
        async for page in self._pages(
            [notion_id(source) for source in self._memory.settings.notion_sources]
        ):
            id, edited = notion_id(page["id"]), page["last_edited_time"]
            if id in seen:
                continue
            seen[id] = known.get(id)
            if not (seen[id] and seen[id]["settled"] == edited):
                settled = time.time() - datetime.fromisoformat(edited).timestamp() > _SETTLED
                report.append(filed := await self._file(id, page))
                seen[id] = {"name": filed.name, "settled": edited if settled else None}
        names = {kept["name"] for kept in seen.values()}
        for row in await database.read(documents.of, TEAM):
            if row.name.startswith("notion/") and row.path is None and row.name not in names:
                report += await self._memory.remove_document(None, row.name)
        await database.write(facts.put, _FACT, seen)
        return report

    async def _file(self, id: str, page: Json) -> Filed:
        cells = {
            name: _plain(cell)
            for name, cell in page["properties"].items()
            if cell["type"] != "title"
        }
        title = (
            " ".join(
                "".join(
                    _plain(cell) for cell in page["properties"].values() if cell["type"] == "title"
                ).split()
            )
            or "Untitled"
        )
        lines = [
            f"# {title}",
            "",
            *(f"{name}: {cell}" for name, cell in cells.items() if cell),
            "",
            await self._api.markdown(id),
        ]
        return await self._memory.add_document(
            None, tidy(f"notion/{clip(title, 100)} ({id[-12:]})"), tidy("\n".join(lines))
        )

    async def _pages(self, ids: list[str]) -> AsyncIterator[Json]:
        for id in ids:
            if (sources := await self._api.data_sources(id)) is not None:
                for source in sources:
                    async for row in self._api.rows(source):
                        yield row
            elif (
                page := await self._api.json("GET", f"/pages/{id}", allow=[400, 404])
            ) and not page.get("in_trash"):
                yield page
                async for inner in self._pages(await self._within(id)):
                    yield inner

    async def _within(self, block: str) -> list[str]:
        """The pages and databases under a page, also inside its columns and toggles."""
        found = []
        async for child in self._api.children(block):
            if child["type"] in ("child_page", "child_database"):
                found.append(child["id"])
            elif child["has_children"]:
                found += await self._within(child["id"])
        return found
