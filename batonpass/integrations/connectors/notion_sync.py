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
_SETTLED_SECONDS = 120


def _plain(value: Json) -> str:
    """The value of a property of any type, as plain text."""
    if isinstance(value, list):
        is_rich_text = value and isinstance(value[0], dict) and "plain_text" in value[0]
        separator = "" if is_rich_text else ", "
        return separator.join(map(_plain, value))
    if not isinstance(value, dict):
        return "" if value is None else str(value)
    names = ("plain_text", "name", "start", value.get("type"))
    return next((_plain(value[name]) for name in names if name in value), "")


class NotionSync:
    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        self._api = Notion(memory.settings, memory.database)

    async def sync(self) -> list[Filed]:
        """Stores the pages that have changed, and removes those that are gone.

        Every page is listed each time, which is the only way to see a deletion. After an error,
        nothing is removed.
        """
        database = self._memory.database
        known = await database.read(facts.get, _FACT) or {}
        roots = [notion_id(source) for source in self._memory.settings.notion_sources]
        seen: dict[str, Json] = {}
        report = []
        async for page in self._pages(roots):
            id = notion_id(page["id"])
            edited = page["last_edited_time"]
            if id in seen:
                continue
            before = known.get(id)
            if before and before["settled"] == edited:
                seen[id] = before
                continue
            age = time.time() - datetime.fromisoformat(edited).timestamp()
            filed = await self._store(id, page)
            report.append(filed)
            seen[id] = {"name": filed.name, "settled": edited if age > _SETTLED_SECONDS else None}
        names = {kept["name"] for kept in seen.values()}
        for row in await database.read(documents.of, TEAM):
            if row.name.startswith("notion/") and row.path is None and row.name not in names:
                report += await self._memory.remove_document(None, row.name)
        await database.write(facts.put, _FACT, seen)
        return report

    async def _store(self, id: str, page: Json) -> Filed:
        title = ""
        properties = []
        for name, cell in page["properties"].items():
            text = _plain(cell)
            if cell["type"] == "title":
                title += text
            elif text:
                properties.append(f"{name}: {text}")
        title = " ".join(title.split()) or "Untitled"
        lines = [f"# {title}", "", *properties, "", await self._api.markdown(id)]
        document = tidy(f"notion/{clip(title, 100)} ({id[-12:]})")
        return await self._memory.add_document(None, document, tidy("\n".join(lines)))

    async def _pages(self, ids: list[str]) -> AsyncIterator[Json]:
        """The rows of each database, and each page with all that is under it."""
        for id in ids:
            sources = await self._api.data_sources(id)
            if sources is not None:
                for source in sources:
                    async for row in self._api.rows(source):
                        yield row
                continue
            page = await self._api.json("GET", f"/pages/{id}", allow=[400, 404])
            if page and not page.get("in_trash"):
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
