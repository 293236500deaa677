"""Notion's API, and a database in it as a log of outputs and decisions."""

import re
from collections.abc import AsyncIterator

from batonpass.admission.http import HttpApi
from batonpass.admission.limiter import Limiter
from batonpass.errors import SetupError
from batonpass.integrations.mirroring.entries import MirrorNotes, entry, has_entry
from batonpass.integrations.mirroring.relay import Delivery
from batonpass.protocol.values import Json
from batonpass.settings import Settings
from batonpass.store.database import Database
from batonpass.store.records import Event, RunInfo

VERSION = "2026-03-11"
_COLUMNS = {
    "Key": "rich_text",
    "Run": "rich_text",
    "Pipeline": "rich_text",
    "User": "rich_text",
    "Text": "rich_text",
    "When": "date",
}
# Notion takes 2,000 UTF-16 units in an item of rich text, and 500 KB in a request.
_ITEM_CHARACTERS = 1000
_MAX_ITEMS = 30


def notion_id(given: str) -> str:
    """The 32 digits of an id, given with or without hyphens, or in a page's link."""
    bare = given.partition("?")[0].strip().replace("-", "").lower()
    found = re.search(r"([0-9a-f]{32})$", bare)
    if not found:
        raise SetupError(f"{given!r} is neither a Notion id nor a link to a page.")
    return found[1]


class Notion(HttpApi):
    def __init__(self, settings: Settings, database: Database) -> None:
        limiter = Limiter(settings, database)
        headers = {"Notion-Version": VERSION}
        super().__init__(
            "notion", settings.notion_url, limiter, headers, key=settings.notion_key, timeout=70
        )

    async def check(self) -> str:
        me = await self.json("GET", "/users/me")
        return f"connected as {me.get('name')}"

    async def data_sources(self, database: str) -> list[str] | None:
        """The ids of a database's data sources, or None if the id is not a live database's."""
        found = await self.json("GET", f"/databases/{database}", allow=[400, 404])
        if found is None or found.get("in_trash"):
            return None
        return [source["id"] for source in found["data_sources"]]

    async def rows(self, source: str) -> AsyncIterator[Json]:
        """Every row of a data source, oldest first.

        A query stops at 10,000 rows, so another begins from the last row's time of creation.
        """
        query: dict[str, Json] = {
            "page_size": 100,
            "sorts": [{"timestamp": "created_time", "direction": "ascending"}],
        }
        while True:
            page = await self.json("POST", f"/data_sources/{source}/query", query)
            for row in page["results"]:
                yield row
            if page["has_more"]:
                query["start_cursor"] = page["next_cursor"]
                continue
            if (page.get("request_status") or {}).get("type") != "incomplete":
                return
            window = {
                "timestamp": "created_time",
                "created_time": {"on_or_after": page["results"][-1]["created_time"]},
            }
            if query.get("filter") == window:
                raise SetupError(
                    "A Notion database has more rows from one minute than a query can list."
                )
            query = {"page_size": query["page_size"], "sorts": query["sorts"], "filter": window}

    async def children(self, block: str) -> AsyncIterator[Json]:
        """The blocks directly under a block.

        A block that is unsupported, or synced from an unshared page, cannot be listed and has none.
        """
        path = f"/blocks/{block}/children"
        cursor: dict[str, str] = {}
        while True:
            allow = [] if cursor else [400, 404]
            page = await self.json("GET", path, params={"page_size": 100} | cursor, allow=allow)
            if not page:
                return
            for child in page["results"]:
                yield child
            if not page["has_more"]:
                return
            cursor = {"start_cursor": page["next_cursor"]}

    async def markdown(self, page: str) -> str:
        found = await self.json("GET", f"/pages/{page}/markdown", allow=[400, 404])
        if not found:
            return ""
        rest = []
        if found.get("truncated"):
            blocks = [block for block in found["unknown_block_ids"] if block != page]
            rest = [await self.markdown(block) for block in blocks]
        return "\n\n".join([found["markdown"], *rest])


def _rich_text(text: str) -> list[Json]:
    length = min(len(text), _ITEM_CHARACTERS * _MAX_ITEMS)
    starts = range(0, length, _ITEM_CHARACTERS)
    return [{"text": {"content": text[start : start + _ITEM_CHARACTERS]}} for start in starts]


class NotionLog:
    """A mirror that adds a row to a Notion database for each output and decision."""

    name = "notion"

    def __init__(self, settings: Settings, database: Database) -> None:
        self._settings = settings
        self._database = database
        self._api = Notion(settings, database)
        self._destination: tuple[str, str] | None = None

    async def _prepared(self) -> tuple[str, str]:
        """The data source and its title column. The first call adds any columns that it lacks."""
        if self._destination is not None:
            return self._destination
        sources = await self._api.data_sources(notion_id(self._settings.notion_log or ""))
        if not sources:
            raise SetupError(
                "BATONPASS_NOTION_LOG is not a database that is shared with the connection."
            )
        path = f"/data_sources/{sources[0]}"
        columns = (await self._api.json("GET", path))["properties"]
        missing: Json = {name: {kind: {}} for name, kind in _COLUMNS.items() if name not in columns}
        if missing:
            await self._api.json("PATCH", path, {"properties": missing})
        title = next(name for name, column in columns.items() if column["type"] == "title")
        self._destination = sources[0], title
        return self._destination

    def wants(self, run: RunInfo, event: Event) -> bool:
        return has_entry(event)

    async def deliver(self, delivery: Delivery) -> None:
        source, title = await self._prepared()
        heading, text = entry(delivery.event)
        run = delivery.run
        cells = {
            "Key": delivery.id,
            "Run": run.id,
            "Pipeline": run.pipeline,
            "User": run.user,
            "Text": text,
        }
        properties: dict[str, Json] = {
            name: {"rich_text": _rich_text(cell)} for name, cell in cells.items()
        }
        properties |= {
            title: {"title": _rich_text(heading)},
            "When": {"date": {"start": delivery.event.at.isoformat()}},
        }

        async def exists() -> bool:
            keyed = {"filter": {"property": "Key", "rich_text": {"equals": delivery.id}}}
            found = await self._api.json("POST", f"/data_sources/{source}/query", keyed)
            return bool(found["results"])

        row = {"parent": {"data_source_id": source}, "properties": properties}
        notes = await MirrorNotes.open(self._database, self.name, delivery)
        await notes.once(
            delivery.id,
            lambda: self._api.json("POST", "/pages", row),
            exists,
            self._settings.mirror_settle_seconds,
        )
