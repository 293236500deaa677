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
_ITEM, _ITEMS = 1000, 30  # Notion takes 2,000 UTF-16 units an item, and 500 KB a request.


def notion_id(given: str) -> str:
    """From an id, with or without hyphens, or from a page's link."""
    if not (
        found := re.search(
            r"([0-9a-f]{32})$", given.partition("?")[0].strip().replace("-", "").lower()
        )
    ):
        raise SetupError(f"{given!r} is neither a Notion id nor a link to a page.")
    return found[1]


class Notion(HttpApi):
    def __init__(self, settings: Settings, database: Database) -> None:
        limiter, version = Limiter(settings, database), {"Notion-Version": VERSION}
        super().__init__(
            "notion", settings.notion_url, limiter, version, key=settings.notion_key, timeout=70
        )

    async def check(self) -> str:
        return f"connected as {(await self.json('GET', '/users/me')).get('name')}"

    async def data_sources(self, database: str) -> list[str] | None:
        found = await self.json("GET", f"/databases/{database}", allow=[400, 404])
        return (
            None
            if found is None or found.get("in_trash")
            else [source["id"] for source in found["data_sources"]]
        )

    async def rows(self, source: str) -> AsyncIterator[Json]:
        """A query stops at 10,000 rows, so it is begun again from the last row's time of creation."""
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
            query = {name: query[name] for name in ("page_size", "sorts")} | {"filter": window}

    async def children(self, block: str) -> AsyncIterator[Json]:
        """Nothing for a block that cannot be listed: an unsupported one, or one synced from an
        unshared page.
        """
        path, cursor = f"/blocks/{block}/children", dict[str, str]()
        while page := await self.json(
            "GET", path, params={"page_size": 100} | cursor, allow=[] if cursor else [400, 404]
        ):
            for child in page["results"]:
                yield child
            if not page["has_more"]:
                return
            cursor = {"start_cursor": page["next_cursor"]}

    async def markdown(self, page: str) -> str:
        found = await self.json("GET", f"/pages/{page}/markdown", allow=[400, 404]) or {
            "markdown": ""
        }
        rest = (
            [await self.markdown(block) for block in found["unknown_block_ids"] if block != page]
            if found.get("truncated")
            else []
        )
        return "\n\n".join([found["markdown"], *rest])


def _text(text: str) -> list[Json]:
    return [
        {"text": {"content": text[at : at + _ITEM]}}
        for at in range(0, min(len(text), _ITEM * _ITEMS), _ITEM)
    ]


class NotionLog:
    name = "notion"

    def __init__(self, settings: Settings, database: Database) -> None:
        self._settings, self._database, self._api = settings, database, Notion(settings, database)
        self._place: tuple[str, str] | None = None

    async def _prepared(self) -> tuple[str, str]:
        """The data source and its title column. Columns that it lacks are added."""
        if self._place is None:
            if not (
                sources := await self._api.data_sources(notion_id(self._settings.notion_log or ""))
            ):
                raise SetupError(
                    "BATONPASS_NOTION_LOG is not a database that is shared with the connection."
                )
            has = (await self._api.json("GET", f"/data_sources/{sources[0]}"))["properties"]
            if lacking := {
                name: {kind: dict[str, Json]()}
                for name, kind in _COLUMNS.items()
                if name not in has
            }:
                await self._api.json(
                    "PATCH", f"/data_sources/{sources[0]}", {"properties": lacking}
                )
            self._place = (
                sources[0],
                next(name for name, column in has.items() if column["type"] == "title"),
            )
        return self._place

    def wants(self, run: RunInfo, event: Event) -> bool:
        return has_entry(event)

    async def deliver(self, delivery: Delivery) -> None:
        (source, title), (heading, text), run = (
            await self._prepared(),
            entry(delivery.event),
            delivery.run,
        )
        cells = {
            "Key": delivery.id,
            "Run": run.id,
            "Pipeline": run.pipeline,
            "User": run.user,
            "Text": text,
        }
        properties: dict[str, Json] = {
            name: {"rich_text": _text(cell)} for name, cell in cells.items()
        }
        properties |= {
            title: {"title": _text(heading)},
            "When": {"date": {"start": delivery.event.at.isoformat()}},
        }

        async def exists() -> bool:
            keyed = {"filter": {"property": "Key", "rich_text": {"equals": delivery.id}}}
            return bool(
                (await self._api.json("POST", f"/data_sources/{source}/query", keyed))["results"]
            )

        row = {"parent": {"data_source_id": source}, "properties": properties}
        notes = await MirrorNotes.open(self._database, self.name, delivery)
        await notes.once(
            delivery.id,
            lambda: self._api.json("POST", "/pages", row),
            exists,
            self._settings.mirror_settle_seconds,
        )
