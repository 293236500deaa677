"""HubSpot as a mirror: for each run about somebody with an `email`, a contact, a deal and a note a
step.

A contact's property is only filled if it is blank. A deal that a person has moved or deleted is
left to them.
"""

import html
from collections.abc import Sequence
from contextlib import suppress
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
OBJECTS, DEALS, KEY = f"/crm/objects/{VERSION}", "0-3", "batonpass_run"
_PROPERTIES = {
    "first_name": "firstname",
    "last_name": "lastname",
    "company": "company",
    "title": "jobtitle",
    "website": "website",
    "phone": "phone",
}
_NOTE_TO = {"contact": 202, "deal": 214}


def stage_for(
    where: str, states: Sequence[str], stages: Sequence[Json], chosen: dict[str, str]
) -> str:
    """`where` is a state, or how the run ended.

    No run is ever called won unless the settings say so.
    """
    wanted = chosen.get(where, where).casefold()
    for stage in stages:
        if wanted in (stage["id"].casefold(), stage["label"].casefold()):
            return str(stage["id"])
    if where in chosen:
        raise SetupError(
            f"BATONPASS_HUBSPOT_STAGES names {chosen[where]!r}, which the deal pipeline lacks."
        )
    still_open = [
        stage for stage in stages if str(stage["metadata"].get("isClosed")).lower() != "true"
    ]
    lost = [
        stage
        for stage in stages
        if stage not in still_open and not float(stage["metadata"].get("probability", 0))
    ]
    if where in ("rejected", "cancelled") and lost:
        return str(lost[0]["id"])
    return str(
        still_open[
            min(states.index(where) if where in states else len(states), len(still_open) - 1)
        ]["id"]
    )


def _about(connection: Connection, run: RunInfo) -> tuple[Json, list[str]]:
    plan = records.plan_of(connection, run.key)
    return records.input_of(connection, run) or {}, [
        step.name for step in graph.states_of(plan)
    ] if plan.steps else []


class HubSpot:
    name = "hubspot"

    def __init__(self, settings: Settings, database: Database) -> None:
        self._settings, self._database = settings, database
        self._api = HttpApi(
            self.name, settings.hubspot_url, Limiter(settings, database), key=settings.hubspot_key
        )
        self._pipeline: Json = None

    async def check(self) -> str:
        return f"deals go to the pipeline {(await self._deal_pipeline())['label']!r}"

    async def _deal_pipeline(self) -> Json:
        found = (await self._api.json("GET", f"/crm/pipelines/{VERSION}/deals"))["results"]
        wanted = self._settings.hubspot_deal_pipeline
        for pipeline in found:
            if wanted in (None, pipeline["id"], pipeline["label"]):
                return pipeline | {
                    "stages": sorted(pipeline["stages"], key=lambda stage: stage["displayOrder"])
                }
        raise SetupError(
            f"HubSpot has no deal pipeline {wanted!r}. It has: {', '.join(p['label'] for p in found)}."
        )

    async def _prepared(self) -> Json:
        if self._pipeline is None:
            path = f"/crm/properties/{VERSION}/{DEALS}"
            if await self._api.json("GET", f"{path}/{KEY}", allow=[404]) is None:
                unique = {
                    "name": KEY,
                    "label": "batonpass run",
                    "groupName": "dealinformation",
                    "hasUniqueValue": True,
                }
                await self._api.json(
                    "POST", path, unique | {"type": "string", "fieldType": "text"}, allow=[409]
                )
            self._pipeline = await self._deal_pipeline()
        return self._pipeline

    def wants(self, run: RunInfo, event: Event) -> bool:
        return run.pipeline in self._settings.hubspot_pipelines and (
            has_entry(event) or is_handoff(event)
        )

    async def deliver(self, delivery: Delivery) -> None:
        run, (given, states) = delivery.run, await self._database.read(_about, delivery.run)
        if not isinstance(email := (given or {}).get("email"), str):
            return
        notes, pipeline, given = (
            await MirrorNotes.open(self._database, self.name, delivery),
            await self._prepared(),
            delivery.mask.value(given),
        )
        # Where the run is now, not where it was: a mirror that has lagged skips the stages between.
        where = (
            next((state for state in run.states if state in states), None)
            if run.open
            else run.status
        )
        stage = (
            where
            and where != "failed"
            and stage_for(where, states, pipeline["stages"], self._settings.hubspot_stages)
        )
        if "contact" not in notes.notes:
            await notes.keep(contact=await self._contact(email.lower(), given))
        if "linked" not in notes.notes:
            name = clip(f"{given.get('company') or email}: {run.pipeline}", 200)
            properties = {
                "dealname": name,
                "pipeline": pipeline["id"],
                "dealstage": stage or pipeline["stages"][0]["id"],
            }
            await self._deal(notes, properties)
        if stage and notes.notes["stages"] not in ([stage], None):
            await self._move(notes, stage)
        if has_entry(delivery.event):
            await self._note(notes, delivery)

    async def _contact(self, email: str, given: Json) -> str:
        known = {
            theirs: str(given[ours]) for ours, theirs in _PROPERTIES.items() if given.get(ours)
        }
        if made := await self._api.json(
            "POST",
            f"{OBJECTS}/contacts",
            {"properties": known | {"email": email}, "associations": []},
            allow=[409],
        ):
            return str(made["id"])
        path, by_email = f"{OBJECTS}/contacts/{quote(email, safe='')}", {"idProperty": "email"}
        found = await self._api.json(
            "GET", path, params=by_email | {"properties": ",".join(_PROPERTIES.values())}
        )
        if blank := {
            name: value for name, value in known.items() if not found["properties"].get(name)
        }:
            await self._api.json("PATCH", path, {"properties": blank}, params=by_email)
        return str(found["id"])

    async def _deal(self, notes: MirrorNotes, properties: dict[str, str]) -> None:
        """`stages` lists those that we may have put it in. Any other was a person's doing."""
        found = None
        if ours := notes.notes.get("stages", []):
            found = await self._api.json(
                "GET", f"{OBJECTS}/{DEALS}/{notes.run}", params={"idProperty": KEY}, allow=[404]
            )
        if found is None:
            await notes.keep(stages=list(dict.fromkeys([*ours, properties["dealstage"]])))
            batch = {"inputs": [{"id": notes.run, "idProperty": KEY, "properties": properties}]}
            [found] = (await self._api.json("POST", f"{OBJECTS}/{DEALS}/batch/upsert", batch))[
                "results"
            ]
        await self._api.json(
            "PUT",
            f"{OBJECTS}/{DEALS}/{found['id']}/associations/default/contacts/{notes.notes['contact']}",
        )
        await notes.keep(deal=found["id"], linked=True)

    async def _move(self, notes: MirrorNotes, stage: str) -> None:
        path = f"{OBJECTS}/{DEALS}/{notes.notes['deal']}"
        found = await self._api.json("GET", path, params={"properties": "dealstage"}, allow=[404])
        if found is None or found["properties"]["dealstage"] not in notes.notes["stages"]:
            return await notes.keep(stages=None, deal=found and found["id"])
        await notes.keep(stages=[found["properties"]["dealstage"], stage])
        await self._api.json("PATCH", path, {"properties": {"dealstage": stage}})
        return await notes.keep(stages=[stage])

    async def _note(self, notes: MirrorNotes, delivery: Delivery) -> None:
        (heading, text), marker = entry(delivery.event), f"[batonpass {delivery.id}]"
        escaped = html.escape(clip(text, 10_000)).replace("\n", "<br>")
        note = {
            "properties": {
                "hs_timestamp": delivery.event.at.isoformat(timespec="milliseconds"),
                "hs_note_body": f"<p><b>{html.escape(heading)}</b></p><p>{escaped}</p><p>{marker}</p>",
            },
            "associations": [
                {
                    "to": {"id": id},
                    "types": [
                        {"associationCategory": "HUBSPOT_DEFINED", "associationTypeId": kind}
                    ],
                }
                for record, kind in _NOTE_TO.items()
                if (id := notes.notes[record])
            ],
        }
        await notes.once(
            delivery.id,
            lambda: self._api.json("POST", f"{OBJECTS}/notes", note),
            lambda: self._has_note(notes.notes["contact"], marker),
            self._settings.mirror_settle_seconds,
        )

    async def _has_note(self, contact: str, marker: str) -> bool:
        """By association, since search lags."""
        after: dict[str, str] = {}
        while True:
            page = await self._api.json(
                "GET",
                f"{OBJECTS}/contacts/{contact}/associations/notes",
                params={"limit": 100} | after,
            )
            if ids := [{"id": str(linked["toObjectId"])} for linked in page["results"]]:
                notes = await self._api.json(
                    "POST",
                    f"{OBJECTS}/notes/batch/read",
                    {"inputs": ids, "properties": ["hs_note_body"], "propertiesWithHistory": []},
                )
                if any(
                    marker in (note["properties"]["hs_note_body"] or "")
                    for note in notes["results"]
                ):
                    return True
            with suppress(KeyError):
                after = {"after": page["paging"]["next"]["after"]}
                continue
            return False
