"""Instantly: a lead goes into a campaign, and replies, bounces and unsubscribes come back to its
run as messages.
"""

import html
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from batonpass.admission.http import HttpApi
from batonpass.admission.limiter import Limiter
from batonpass.client import Client
from batonpass.errors import NotFoundError, RefusedError
from batonpass.integrations.mail.judging import MailJudge
from batonpass.integrations.mail.mailer import Letter, clear_to_send
from batonpass.integrations.mail.reading import MAX_TEXT
from batonpass.integrations.mail.replies import from_html, split_body
from batonpass.integrations.mail.writing import one_line
from batonpass.memory.api import Memory
from batonpass.models.base import CallError
from batonpass.protocol.values import Json, clip, digest
from batonpass.reading.text import tidy
from batonpass.step import current_step
from batonpass.store import correspondence, facts, suppression

_FACT = "instantly replies"
# Each filter for leads who must get no more mail, with their status, the name of the news, and what
# their run is sent.
_STOPPED: dict[str, tuple[int, str, dict[str, Json]]] = {
    "FILTER_VAL_BOUNCED": (-1, "bounce", {"text": "The message bounced.", "bounced": True}),
    "FILTER_VAL_UNSUBSCRIBED": (-2, "unsubscribe", suppression.UNSUBSCRIBED),
}
_OVERLAP = timedelta(minutes=5)
_NOT_ADDED = ("in_blocklist", "invalid_email_count", "skipped_count", "duplicated_leads")


class Instantly:
    """The campaign's own template sends `{{subject}}` and `{{body}}`, and any follow-ups."""

    def __init__(self, memory: Memory) -> None:
        settings, self._memory, self._database = memory.settings, memory, memory.database
        self.campaign = settings.instantly_campaign if settings.instantly_key else None
        self._api = HttpApi(
            "instantly",
            settings.instantly_url,
            Limiter(settings, self._database),
            key=settings.instantly_key,
        )

    async def check(self) -> str:
        campaign = await self._api.json("GET", f"/campaigns/{self.campaign}")
        found = f"leads go to the campaign {campaign['name']!r}"
        if campaign.get("insert_unsubscribe_header"):
            return found
        return f"{found}. Turn on its unsubscribe header in Instantly, which Gmail asks of bulk senders"

    def _token(self, address: str) -> str:
        return f"instantly {digest(self.campaign, address.lower())}"

    async def add(self, letter: Letter, *, first_name: str = "", company: str = "") -> None:
        """A repeat adds nobody twice."""
        step, email = current_step(), letter.to.lower()
        await clear_to_send(self._database, letter, self._token(email))
        mask = (await self._memory.profiles.of(step.user)).mask()
        postal = self._memory.settings.mail_postal_address if letter.marketing else None
        text = "\n\n".join(filter(None, [mask.text(letter.text).rstrip(), postal]))
        variables = {"subject": one_line(mask.text(letter.subject)), "body": _as_html(text)}
        lead = {
            "email": email,
            "first_name": first_name,
            "company_name": company,
            "custom_variables": variables,
        }
        try:
            await self._add(lead)
        except CallError as error:
            # Looking first makes trying again safe, whatever the Task's `effect`.
            error.in_doubt = False
            raise

    async def _add(self, lead: dict[str, Json]) -> None:
        """It looks first, because `skip_if_in_campaign` would skip a lead who is in any campaign at
        all.
        """
        query = {"campaign": self.campaign, "contacts": [lead["email"]]}
        if (await self._api.json("POST", "/leads/list", query))["items"]:
            return
        body = {"campaign_id": self.campaign, "leads": [lead], "skip_if_in_campaign": False}
        added = await self._api.json("POST", "/leads/add", body)
        if not (
            added.get("leads_uploaded")
            or (await self._api.json("POST", "/leads/list", query))["items"]
        ):
            why = ", ".join(name for name in _NOT_ADDED if added.get(name)) or "it gave no reason"
            raise CallError("lead_not_added", f"Instantly added nobody: {why}.", transient=False)

    async def _paged(
        self, method: str, path: str, asked: dict[str, Json], target: str | None = None
    ) -> AsyncIterator[Json]:
        asked = asked | {"limit": 100}
        while True:
            body, query = (None, asked) if method == "GET" else (asked, None)
            page = await self._api.json(method, path, body, params=query, target=target)
            for item in page["items"]:
                yield item
            if not (page["items"] and page.get("next_starting_after")):
                return
            asked["starting_after"] = page["next_starting_after"]

    async def poll(self, client: Client, judge: MailJudge) -> None:
        """By the time of ingestion, with an overlap: a message's own date can be far older."""
        since = (
            await self._database.read(facts.get, _FACT)
            or datetime.fromtimestamp(0, UTC).isoformat()
        )
        asked = {
            "email_type": "received",
            "campaign_id": self.campaign,
            "min_timestamp_created": since,
            "sort_order": "asc",
        }
        async for email in self._paged("GET", "/emails", asked, "instantly-emails"):
            arrived = datetime.fromisoformat(email["timestamp_created"])
            is_new = not await self._database.read(
                correspondence.was_handled, digest("instantly", email["id"])
            )
            if is_new and not email.get("is_auto_reply"):
                body = email.get("body") or {}
                said = split_body(tidy(body.get("text") or from_html(body.get("html") or "")))
                message: dict[str, Json] = {"text": clip(said.text, MAX_TEXT) or "(no text)"}
                stop = await judge.opts_out(said.own)
                await self._tell(
                    client, email.get("lead") or "", email["id"], message, stop, arrived.timestamp()
                )
            latest = arrived - _OVERLAP
            await self._database.write(facts.put, _FACT, latest.isoformat())
        for name, (status, news, message) in _STOPPED.items():
            async for lead in self._paged(
                "POST", "/leads/list", {"campaign": self.campaign, "filter": name}
            ):
                if lead.get("status") == status:
                    await self._tell(
                        client, lead["email"], f"{news} {lead['id']}", message, True, time.time()
                    )

    async def _tell(
        self,
        client: Client,
        address: str,
        id: str,
        message: dict[str, Json],
        stop: bool | None,
        at: float,
    ) -> None:
        """An opt-out counts even with no letter of ours, as after an erasure.

        What came before the letter is no answer to it, and may be the words of a user who has been
        erased since.
        """
        id = digest("instantly", id)
        if not address or await self._database.read(correspondence.was_handled, id):
            return
        _, letter = await self._database.read(correspondence.letter_for, [self._token(address)])
        row = {
            "digest": id,
            "user_id": "",
            "sender": "",
            "subject": "",
            "at": time.time(),
            "taken": False,
        }
        if letter and letter.at <= at:
            await self._database.write(
                suppression.heard, address, stop, letter.user_id, message["text"], letter.run
            )
            row |= {
                "user_id": letter.user_id,
                "sender": letter.recipient,
                "outcome": "its run did not take it",
            }
            with suppress(RefusedError, NotFoundError):
                await client.send(letter.run, message | {"id": id})
                row |= {"taken": True, "outcome": "woke its run"}
        elif stop:
            await self._database.write(suppression.unsubscribe, suppression.key_of(address))
            row["outcome"] = "suppressed its address"
        else:
            return
        await self._database.write(correspondence.handled, row)


def _as_html(text: str) -> str:
    """Instantly would fill in, or choose among, whatever stands in braces."""
    escaped = html.escape(text, quote=False).replace("{", "&#123;").replace("}", "&#125;")
    return "<br>".join(escaped.splitlines())
