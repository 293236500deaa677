"""HubSpot, as its documentation describes it."""

import time
from itertools import count

from tests.support.stand_in import StandIn, route

OBJECTS = "/crm/objects/2026-03"
STAGES = [("new", 0.2), ("looked", 0.4), ("judged", 0.6), ("ready", 0.8), ("won", 1), ("lost", 0)]


class HubSpot(StandIn):
    key, per_10_seconds = "hubspot-key-for-tests", 10**6

    def __init__(self):
        super().__init__()
        self.contacts, self.deals, self.notes, self.links, self.properties = {}, {}, {}, set(), {}
        self.limited, self._ids = 0, map(str, count(1))

    def settings(self, **more):
        return {"hubspot_key": self.key, "hubspot_url": self.url} | more

    def refuse(self, call):
        if len(self.calls) > self.per_10_seconds and self.calls[-self.per_10_seconds - 1].at > time.time() - 10:
            self.limited += 1
            return 429, {"status": "error", "policyName": "TEN_SECONDLY_ROLLING"}
        return super().refuse(call)

    def _find(self, records, id, call):
        by = call.query.get("idProperty")
        return next((key for key, record in records.items() if record.get(by) == id), None) if by else id

    @route("GET", "/crm/pipelines/2026-03/deals")
    def pipelines(self, _):
        stages = [
            {
                "id": f"s-{name}",
                "label": name,
                "displayOrder": n,
                "metadata": {"isClosed": str(p in (0, 1)).lower(), "probability": str(p)},
            }
            for n, (name, p) in enumerate(STAGES)
        ]
        return {"results": [{"id": "default", "label": "Sales", "stages": stages[::-1]}]}

    @route("GET", r"/crm/properties/2026-03/0-3/(\w+)")
    def property_(self, _, name):
        return self.properties.get(name, (404, {}))

    @route("POST", "/crm/properties/2026-03/0-3")
    def add_property(self, call):
        return (
            (409, {})
            if call.body["name"] in self.properties
            else self.properties.setdefault(call.body["name"], call.body)
        )

    @route("POST", f"{OBJECTS}/contacts")
    def add_contact(self, call):
        if "associations" not in call.body:
            return 400, {}
        if any(contact["email"] == call.body["properties"]["email"] for contact in self.contacts.values()):
            return 409, {"message": "Contact already exists."}
        self.contacts[id := next(self._ids)] = call.body["properties"]
        return 201, {"id": id}

    @route("GET", f"{OBJECTS}/(contacts|0-3)/([^/]+)")
    def read(self, call, kind, id):
        records = self.contacts if kind == "contacts" else self.deals
        return (
            {"id": key, "properties": records[key]} if (key := self._find(records, id, call)) in records else (404, {})
        )

    @route("PATCH", f"{OBJECTS}/(contacts|0-3)/([^/]+)")
    def change(self, call, kind, id):
        (found := self.read(call, kind, id))["properties"].update(call.body["properties"])
        return found

    @route("POST", f"{OBJECTS}/0-3/batch/upsert")
    def upsert_deal(self, call):
        [given] = call.body["inputs"]
        if not self.properties.get(by := given["idProperty"], {}).get("hasUniqueValue"):
            return 400, {"message": "Not a unique property."}
        id = next((id for id, deal in self.deals.items() if deal[by] == given["id"]), None) or next(self._ids)
        self.deals.setdefault(id, {by: given["id"]}).update(given["properties"])
        return {"status": "COMPLETE", "results": [{"id": id}]}

    @route("PUT", rf"{OBJECTS}/0-3/(\d+)/associations/default/contacts/(\d+)")
    def link(self, _, deal, contact):
        self.links.add((deal, contact))
        return {}

    @route("POST", f"{OBJECTS}/notes")
    def add_note(self, call):
        note = call.body["properties"]
        if "hs_timestamp" not in note or len(note["hs_note_body"]) > 65_536:
            return 400, {}
        self.notes[id := next(self._ids)] = note
        self.links.update((id, linked["to"]["id"]) for linked in call.body["associations"])
        return 201, {"id": id}

    @route("GET", rf"{OBJECTS}/contacts/(\d+)/associations/notes")
    def notes_of(self, call, contact):
        ids, at = [id for id in self.notes if (id, contact) in self.links], int(call.query.get("after", 0))
        more = {"paging": {"next": {"after": str(at + 1)}}} if at + 1 < len(ids) else {}
        return {"results": [{"toObjectId": int(id)} for id in ids[at : at + 1]]} | more

    @route("POST", f"{OBJECTS}/notes/batch/read")
    def read_notes(self, call):
        if "propertiesWithHistory" not in call.body:
            return 400, {}
        return {"results": [{"properties": self.notes[given["id"]]} for given in call.body["inputs"]]}
