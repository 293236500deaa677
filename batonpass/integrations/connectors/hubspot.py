"""HubSpot as a mirror: a contact and a deal for each run with an `email`, and a note per step.

A contact's property is only filled if it is blank. A deal that a person has moved or deleted is
left to them.
"""

import html
from collections.abc import Sequence
from urllib.parse import quote

from sqlalchemy import Connection

from batonpass.admission.http import HttpApi
from batonpass.admission.limiter import Limiter
from batonpass.errors import SetupError
from batonpass.integrations.mirroring.entries import MirrorNotes, entry, has_entry
from batonpass.integrations.mirroring.relay import Delivery
from batonpass.integrations.mirroring.snapshots import is_handoff
from batonpass.machine.compile import graph
from batonpass.protocol.values import Json, clip
from batonpass.settings import Settings
from batonpass.store import records
from batonpass.store.database import Database
from batonpass.store.records import Event, RunInfo

VERSION = "2026-03"
OBJECTS = f"/crm/objects/{VERSION}"
DEALS = "0-3"  # HubSpot's id for that type of object.
KEY = "batonpass_run"  # The unique property that ties a deal to its run.
# From the fields of a run's input to the properties of a contact.
_PROPERTIES = {
    "first_name": "firstname",
    "last_name": "lastname",
    "company": "company",
    "title": "jobtitle",
    "website": "website",
    "phone": "phone",
}
_NOTE_TO = {"contact": 202, "deal": 214}  # HubSpot's ids for a note's types of association.


def stage_for(
    where: str, states: Sequence[str], stages: Sequence[Json], chosen: dict[str, str]
) -> str:
    """The id of the deal stage for `where`, which is a state or how the run ended.

    `chosen` maps those to stages, from the settings. Only that can make a deal won.
    """
    wanted = chosen.get(where, where).casefold()
    for stage in stages:
        if wanted in (stage["id"].casefold(), stage["label"].casefold()):
            return str(stage["id"])
    if where in chosen:
        raise SetupError(
            f"BATONPASS_HUBSPOT_STAGES names {chosen[where]!r}, which the deal pipeline lacks."
        )
    still_open = [stage for stage in stages if not _is_closed(stage)]
    closed = filter(_is_closed, stages)
    lost = [stage for stage in closed if not float(stage["metadata"].get("probability", 0))]
    if where in ("rejected", "cancelled") and lost:
        return str(lost[0]["id"])
    # The nth state goes to the nth open stage, and all that are left over go to the last.
    position = states.index(where) if where in states else len(states)
    return str(still_open[min(position, len(still_open) - 1)]["id"])


def _is_closed(stage: Json) -> bool:
    return str(stage["metadata"].get("isClosed")).lower() == "true"


def _input_and_states(connection: Connection, run: RunInfo) -> tuple[Json, list[str]]:
    plan = records.plan_of(connection, run.key)
    given = records.input_of(connection, run) or {}
    states = [step.name for step in graph.states_of(plan)] if plan.steps else []
    return given, states


class HubSpot:
    name = "hubspot"

    def __init__(self, settings: Settings, database: Database) -> None:
        self._settings = settings
        self._database = database
        self._api = HttpApi(
            self.name, settings.hubspot_url, Limiter(settings, database), key=settings.hubspot_key
        )
        self._pipeline: Json = None

    async def check(self) -> str:
        pipeline = await self._deal_pipeline()
        return f"deals go to the pipeline {pipeline['label']!r}"

    async def _deal_pipeline(self) -> Json:
        found = (await self._api.json("GET", f"/crm/pipelines/{VERSION}/deals"))["results"]
        wanted = self._settings.hubspot_deal_pipeline
        for pipeline in found:
            if wanted in (None, pipeline["id"], pipeline["label"]):
                stages = sorted(pipeline["stages"], key=lambda stage: stage["displayOrder"])
                return pipeline | {"stages": stages}
        labels = ", ".join(pipeline["label"] for pipeline in found)
        raise SetupError(f"HubSpot has no deal pipeline {wanted!r}. It has: {labels}.")

    async def _prepared(self) -> Json:
        """The deal pipeline. The first call also creates the property `KEY`, if it is missing."""
        if self._pipeline is None:
            path = f"/crm/properties/{VERSION}/{DEALS}"
            if await self._api.json("GET", f"{path}/{KEY}", allow=[404]) is None:
                definition = {
                    "name": KEY,
                    "label": "batonpass run",
                    "groupName": "dealinformation",
                    "hasUniqueValue": True,
                    "type": "string",
                    "fieldType": "text",
                }
                await self._api.json("POST", path, definition, allow=[409])
            self._pipeline = await self._deal_pipeline()
        return self._pipeline

    def wants(self, run: RunInfo, event: Event) -> bool:
        if run.pipeline not in self._settings.hubspot_pipelines:
            return False
        return has_entry(event) or is_handoff(event)

    async def deliver(self, delivery: Delivery) -> None:
        run = delivery.run
        given, states = await self._database.read(_input_and_states, run)
        email = given.get("email")
        if not isinstance(email, str):
            return
        notes = await MirrorNotes.open(self._database, self.name, delivery)
        pipeline = await self._prepared()
        given = delivery.mask.value(given)
        stage = self._current_stage(run, states, pipeline)
        if "contact" not in notes.notes:
            await notes.keep(contact=await self._upsert_contact(email.lower(), given))
        if "linked" not in notes.notes:
            name = clip(f"{given.get('company') or email}: {run.pipeline}", 200)
            properties = {
                "dealname": name,
                "pipeline": pipeline["id"],
                "dealstage": stage or pipeline["stages"][0]["id"],
            }
            await self._upsert_deal(notes, properties)
        if stage and notes.notes["stages"] not in ([stage], None):
            await self._move_deal(notes, stage)
        if has_entry(delivery.event):
            await self._add_note(notes, delivery)

    def _current_stage(self, run: RunInfo, states: list[str], pipeline: Json) -> str | None:
        """The stage for where the run is now, so that a mirror that lags skips those between."""
        where: str | None = run.status
        if run.open:
            where = next((state for state in run.states if state in states), None)
        if not where or where == "failed":
            return None
        return stage_for(where, states, pipeline["stages"], self._settings.hubspot_stages)

    async def _upsert_contact(self, email: str, given: Json) -> str:
        """Creates a contact, or fills the blanks of one that exists. Returns its id."""
        known = {
            theirs: str(given[ours]) for ours, theirs in _PROPERTIES.items() if given.get(ours)
        }
        contact = {"properties": known | {"email": email}, "associations": []}
        if created := await self._api.json("POST", f"{OBJECTS}/contacts", contact, allow=[409]):
            return str(created["id"])
        path = f"{OBJECTS}/contacts/{quote(email, safe='')}"
        by_email = {"idProperty": "email"}
        found = await self._api.json(
            "GET", path, params=by_email | {"properties": ",".join(_PROPERTIES.values())}
        )
        blank = {name: value for name, value in known.items() if not found["properties"].get(name)}
        if blank:
            await self._api.json("PATCH", path, {"properties": blank}, params=by_email)
        return str(found["id"])

    async def _upsert_deal(self, notes: MirrorNotes, properties: dict[str, str]) -> None:
        """Creates the run's deal, unless an earlier try did, and links it to the contact.

        The note `stages` lists those that we may have put it in. Any other was a person's doing.
        """
        deals = f"{OBJECTS}/{DEALS}"
        found = None
        if ours := notes.notes.get("stages", []):
            found = await self._api.json(
                "GET", f"{deals}/{notes.run}", params={"idProperty": KEY}, allow=[404]
            )
        if found is None:
            await notes.keep(stages=list(dict.fromkeys([*ours, properties["dealstage"]])))
            batch = {"inputs": [{"id": notes.run, "idProperty": KEY, "properties": properties}]}
            answer = await self._api.json("POST", f"{deals}/batch/upsert", batch)
            [found] = answer["results"]
        link = f"{deals}/{found['id']}/associations/default/contacts/{notes.notes['contact']}"
        await self._api.json("PUT", link)
        await notes.keep(deal=found["id"], linked=True)

    async def _move_deal(self, notes: MirrorNotes, stage: str) -> None:
        """Moves the deal. If a person has moved or deleted it, `stages` becomes None for good."""
        path = f"{OBJECTS}/{DEALS}/{notes.notes['deal']}"
        found = await self._api.json("GET", path, params={"properties": "dealstage"}, allow=[404])
        if found is None or found["properties"]["dealstage"] not in notes.notes["stages"]:
            await notes.keep(stages=None, deal=found and found["id"])
            return
        await notes.keep(stages=[found["properties"]["dealstage"], stage])
        await self._api.json("PATCH", path, {"properties": {"dealstage": stage}})
        await notes.keep(stages=[stage])

    async def _add_note(self, notes: MirrorNotes, delivery: Delivery) -> None:
        heading, text = entry(delivery.event)
        marker = f"[batonpass {delivery.id}]"
        escaped = html.escape(clip(text, 10_000)).replace("\n", "<br>")
        properties = {
            "hs_timestamp": delivery.event.at.isoformat(timespec="milliseconds"),
            "hs_note_body": f"<p><b>{html.escape(heading)}</b></p><p>{escaped}</p><p>{marker}</p>",
        }
        associations = []
        for record, type_id in _NOTE_TO.items():
            if id := notes.notes[record]:
                kind = {"associationCategory": "HUBSPOT_DEFINED", "associationTypeId": type_id}
                associations.append({"to": {"id": id}, "types": [kind]})
        note = {"properties": properties, "associations": associations}
        await notes.once(
            delivery.id,
            lambda: self._api.json("POST", f"{OBJECTS}/notes", note),
            lambda: self._has_note(notes.notes["contact"], marker),
            self._settings.mirror_settle_seconds,
        )

    async def _has_note(self, contact: str, marker: str) -> bool:
        """Whether a contact has a note with `marker`. It lists them all, since search lags."""
        path = f"{OBJECTS}/contacts/{contact}/associations/notes"
        cursor: dict[str, str] = {}
        while True:
            page = await self._api.json("GET", path, params={"limit": 100} | cursor)
            if ids := [{"id": str(linked["toObjectId"])} for linked in page["results"]]:
                query = {"inputs": ids, "properties": ["hs_note_body"], "propertiesWithHistory": []}
                notes = await self._api.json("POST", f"{OBJECTS}/notes/batch/read", query)
                bodies = (note["properties"]["hs_note_body"] or "" for note in notes["results"])
                if any(marker in body for body in bodies):
                    return True
            try:
                cursor = {"after": page["paging"]["next"]["after"]}
            except KeyError:
                return False
