"""Notion, Instantly and Pinecone, as their documentation describes them. Pages and caps are small, to be reached."""

from datetime import UTC, datetime, timedelta
from uuid import uuid4

import numpy as np

from tests.support.stand_in import StandIn, route


def minute(ago=0):
    return (datetime.now(UTC) - timedelta(minutes=ago)).replace(second=0, microsecond=0).isoformat()


class Notion(StandIn):
    key, PAGE, CAP = "notion-key-for-tests", 2, 4

    def __init__(self):
        super().__init__()
        self.database, self.source, self.pages = uuid4().hex, uuid4().hex, {}
        self.columns = {"Name": {"type": "title"}}

    def settings(self, **more):
        return {"notion_key": self.key, "notion_url": self.url, "limits": {"notion": {"per_minute": 10**5}}} | more

    def refuse(self, call):
        return super().refuse(call) if "notion-version" in call.headers else (400, {"code": "missing_version"})

    def add(self, title, text, parent=None, ago=10):
        name = {
            "Name": {"type": "title", "title": [{"plain_text": title}]},
            "Tag": {"type": "select", "select": {"name": "faq"}},
        }
        page = {
            "id": (id := uuid4().hex),
            "properties": name,
            "created_time": minute(ago),
            "last_edited_time": minute(ago),
        }
        self.pages[id] = page | {"text": text, "parent": parent}
        return id

    @route("GET", "/users/me")
    def me(self, _):
        return {"name": "tests"}

    @route("GET", r"/databases/(\w+)")
    def read_database(self, _, id):
        return {"data_sources": [{"id": self.source}]} if id == self.database else (404, {"code": "object_not_found"})

    @route("GET", r"/data_sources/(\w+)")
    def read_source(self, *_):
        return {"properties": self.columns}

    @route("PATCH", r"/data_sources/(\w+)")
    def add_columns(self, call, _):
        self.columns |= {name: {"type": next(iter(kind))} for name, kind in call.body["properties"].items()}
        return {}

    @route("POST", r"/data_sources/(\w+)/query")
    def query(self, call, source):
        rows, wanted = (
            sorted((p for p in self.pages.values() if p["parent"] == source), key=lambda p: p["created_time"]),
            call.body.get("filter", {}),
        )
        if "created_time" in wanted:
            rows = [row for row in rows if row["created_time"] >= wanted["created_time"]["on_or_after"]]
        elif wanted:
            rows = [
                r
                for r in rows
                if r["properties"]["Key"]["rich_text"][0]["text"]["content"] == wanted["rich_text"]["equals"]
            ]
        end = int(call.body.get("start_cursor", 0)) + self.PAGE
        cut = {"request_status": {"type": "incomplete"}} if end >= self.CAP < len(rows) else {}
        return {
            "results": rows[end - self.PAGE : end],
            "has_more": end < min(len(rows), self.CAP),
            "next_cursor": str(end),
        } | cut

    @route("GET", r"/pages/(\w+)")
    def read_page(self, _, id):
        return self.pages.get(id, (404, {}))

    @route("GET", r"/pages/(\w+)/markdown")
    def markdown(self, _, id):
        return {"markdown": self.pages[id]["text"], "truncated": False, "unknown_block_ids": []}

    @route("GET", r"/blocks/(\w+)/children")
    def children(self, _, id):
        if id == "unlistable":
            return 400, {"code": "validation_error"}
        inner = [{"id": page["id"], "type": "child_page"} for page in self.pages.values() if page["parent"] == id]
        inner.append({"id": "unlistable", "type": "unsupported", "has_children": True})
        return {"results": inner, "has_more": False}

    @route("POST", "/pages")
    def add_row(self, call):
        cells = call.body["properties"]
        items = [item["text"]["content"] for cell in cells.values() for item in cell.get("rich_text", [])]
        if cells.keys() - self.columns.keys() or any(len(item.encode("utf-16-le")) > 4000 for item in items):
            return 400, {"code": "validation_error"}
        self.pages[id := uuid4().hex] = {
            "properties": cells,
            "parent": call.body["parent"]["data_source_id"],
            "created_time": minute(),
        }
        return {"id": id}


class Instantly(StandIn):
    key = "instantly-key-for-tests"

    def __init__(self):
        super().__init__()
        self.leads, self.emails = [], []

    def settings(self):
        fast = {"poll_seconds": 0.1, "limits": {"instantly-emails": {"per_minute": 10**5}}}
        return {"instantly_key": self.key, "instantly_url": self.url, "instantly_campaign": "c1"} | fast

    def receive(self, lead, text, automatic=0):
        email = {"id": uuid4().hex, "lead": lead, "body": {"text": text}, "is_auto_reply": automatic}
        self.emails.append(
            email | {"timestamp_created": datetime.now(UTC).isoformat(), "timestamp_email": minute(9999)}
        )

    def _page(self, items, asked):
        ids = [None, *(item["id"] for item in items)]
        page = items[(at := ids.index(asked.get("starting_after"))) : at + 1]
        return {"items": page} | ({"next_starting_after": page[0]["id"]} if page else {})

    @route("GET", "/campaigns/c1")
    def campaign(self, _):
        return {"name": "Spring"}

    @route("POST", "/leads/add")
    def add(self, call):
        [lead] = call.body["leads"]
        if "blocked" in lead["email"]:
            return {"leads_uploaded": 0, "in_blocklist": 1}
        if call.body.get("skip_if_in_campaign"):  # Every lead is in some other campaign of the workspace.
            return {"leads_uploaded": 0, "skipped_count": 1}
        self.leads.append(lead | {"id": uuid4().hex, "status": 1})
        return {"leads_uploaded": 1}

    @route("POST", "/leads/list")
    def find(self, call):
        status = {"FILTER_VAL_BOUNCED": -1, "FILTER_VAL_UNSUBSCRIBED": -2}.get(call.body.get("filter"))
        found = [lead for lead in self.leads if lead["email"] in call.body.get("contacts", [lead["email"]])]
        return self._page([lead for lead in found if status in (None, lead["status"])], call.body)

    @route("GET", "/emails")
    def replies(self, call):
        return self._page(
            [e for e in self.emails if e["timestamp_created"] >= call.query["min_timestamp_created"]], call.query
        )


class Pinecone(StandIn):
    """A write shows only from the second query after it."""

    key, down = "pinecone-key-for-tests", False

    def __init__(self):
        super().__init__()
        self.namespaces, self._pending, self._written, self._seen = {}, [], 0, 0

    def refuse(self, call):
        return (503, {}) if self.down else (400, {}) if len(call.content) > 2_000_000 else super().refuse(call)

    @route("GET", "/indexes/batonpass")
    def describe(self, _):
        return {"host": self.url, "dimension": 384, "metric": "cosine"}

    @route("GET", "/indexes/documents")
    def describe_documents(self, _):
        return {"host": self.url, "schema": {"fields": {"body": {"type": "string"}}}}

    @route("POST", "/vectors/upsert")
    def upsert(self, call):
        self._pending.append(call.body)
        self._written += 1
        return 200, {"upsertedCount": len(call.body["vectors"])}, {"x-pinecone-request-lsn": self._written}

    @route("POST", "/query")
    def query(self, call):
        asked, held = call.body, self.namespaces.get(call.body["namespace"], {})
        among = asked.get("filter", {}).get("id", {}).get("$in", held)
        ids = sorted((id for id in held if id in among), key=lambda id: -np.dot(held[id], asked["vector"]))
        answer = (
            200,
            {"matches": [{"id": id} for id in ids[: asked["topK"]]]},
            {"x-pinecone-max-indexed-lsn": self._seen},
        )
        for written in self._pending:
            self.namespaces.setdefault(written["namespace"], {}).update(
                (v["id"], v["values"]) for v in written["vectors"]
            )
        self._pending, self._seen = [], self._written
        return answer

    @route("POST", "/vectors/delete")
    def delete(self, call):
        if (held := self.namespaces.get(call.body["namespace"])) is None:
            return 404, {}
        for id in call.body.get("ids") or list(held):
            held.pop(id, None)
        return {}

    @route("POST", "/describe_index_stats")
    def statistics(self, _):
        return {"namespaces": {name: {"vectorCount": len(held)} for name, held in self.namespaces.items() if held}}
