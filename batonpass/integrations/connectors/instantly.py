"""Instantly: sending a letter by adding a lead to a campaign.

Replies, bounces and unsubscribes come back to the lead's run as messages.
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
# Instantly's filters for leads who must get no more mail. Each has those leads' status, a word for
# what happened, and the message that their run is sent.
_STOPPED: dict[str, tuple[int, str, dict[str, Json]]] = {
    "FILTER_VAL_BOUNCED": (-1, "bounce", {"text": "The message bounced.", "bounced": True}),
    "FILTER_VAL_UNSUBSCRIBED": (-2, "unsubscribe", suppression.UNSUBSCRIBED),
}
_OVERLAP = timedelta(minutes=5)
_NOT_ADDED = ("in_blocklist", "invalid_email_count", "skipped_count", "duplicated_leads")


class Instantly:
    """Sends letters through the campaign that `BATONPASS_INSTANTLY_CAMPAIGN` names.

    The campaign's own template sends `{{subject}}` and `{{body}}`, and any follow-ups.
    """

    def __init__(self, memory: Memory) -> None:
        settings = memory.settings
        self._memory = memory
        self._database = memory.database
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
        return (
            f"{found}. Turn on its unsubscribe header in Instantly, "
            "which Gmail asks of bulk senders"
        )

    def _token(self, address: str) -> str:
        return f"instantly {digest(self.campaign, address.lower())}"

    # Adds the letter's recipient to the campaign. As a tool, its docstring goes to the model.
    async def add(self, letter: Letter, *, first_name: str = "", company: str = "") -> None:
        """A repeat adds nobody twice."""
        step = current_step()
        email = letter.to.lower()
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
            # `_add` looks before it adds, so trying again is safe, whatever the `effect`.
            error.in_doubt = False
            raise

    async def _add(self, lead: dict[str, Json]) -> None:
        # Look first, since `skip_if_in_campaign` would skip a lead who is in any campaign at all.
        if await self._is_in_campaign(lead["email"]):
            return
        body = {"campaign_id": self.campaign, "leads": [lead], "skip_if_in_campaign": False}
        added = await self._api.json("POST", "/leads/add", body)
        if added.get("leads_uploaded") or await self._is_in_campaign(lead["email"]):
            return
        why = ", ".join(name for name in _NOT_ADDED if added.get(name)) or "it gave no reason"
        raise CallError("lead_not_added", f"Instantly added nobody: {why}.", transient=False)

    async def _is_in_campaign(self, email: str) -> bool:
        query = {"campaign": self.campaign, "contacts": [email]}
        page = await self._api.json("POST", "/leads/list", query)
        return bool(page["items"])

    async def _paged(
        self, method: str, path: str, asked: dict[str, Json], target: str | None = None
    ) -> AsyncIterator[Json]:
        asked = asked | {"limit": 100}
        while True:
            if method == "GET":
                page = await self._api.json(method, path, params=asked, target=target)
            else:
                page = await self._api.json(method, path, asked, target=target)
            for item in page["items"]:
                yield item
            if not (page["items"] and page.get("next_starting_after")):
                return
            asked["starting_after"] = page["next_starting_after"]

    async def poll(self, client: Client, judge: MailJudge) -> None:
        """Passes new replies, bounces and unsubscribes on to their runs."""
        await self._poll_replies(client, judge)
        await self._poll_stopped_leads(client)

    async def _poll_replies(self, client: Client, judge: MailJudge) -> None:
        # By the time of ingestion, with an overlap: a message's own date can be far older.
        since = await self._database.read(facts.get, _FACT)
        asked = {
            "email_type": "received",
            "campaign_id": self.campaign,
            "min_timestamp_created": since or datetime.fromtimestamp(0, UTC).isoformat(),
            "sort_order": "asc",
        }
        async for email in self._paged("GET", "/emails", asked, "instantly-emails"):
            arrived = datetime.fromisoformat(email["timestamp_created"])
            key = digest("instantly", email["id"])
            was_handled = await self._database.read(correspondence.was_handled, key)
            if not was_handled and not email.get("is_auto_reply"):
                body = email.get("body") or {}
                reply = split_body(tidy(body.get("text") or from_html(body.get("html") or "")))
                message: dict[str, Json] = {"text": clip(reply.text, MAX_TEXT) or "(no text)"}
                opts_out = await judge.opts_out(reply.own)
                address = email.get("lead") or ""
                await self._pass_on(
                    client, address, email["id"], message, opts_out, arrived.timestamp()
                )
            latest = arrived - _OVERLAP
            await self._database.write(facts.put, _FACT, latest.isoformat())

    async def _poll_stopped_leads(self, client: Client) -> None:
        for name, (status, happened, message) in _STOPPED.items():
            asked = {"campaign": self.campaign, "filter": name}
            async for lead in self._paged("POST", "/leads/list", asked):
                if lead.get("status") == status:
                    id = f"{happened} {lead['id']}"
                    await self._pass_on(
                        client, lead["email"], id, message, opts_out=True, at=time.time()
                    )

    async def _pass_on(
        self,
        client: Client,
        address: str,
        id: str,
        message: dict[str, Json],
        opts_out: bool | None,
        at: float,
    ) -> None:
        """Sends a message, once, to the run that wrote to `address`, and records any opt-out.

        An opt-out counts even with no letter of ours, as after an erasure. What came before the
        letter is no answer to it, and may be the words of a user who has been erased since.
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
                suppression.heard, address, opts_out, letter.user_id, message["text"], letter.run
            )
            row |= {
                "user_id": letter.user_id,
                "sender": letter.recipient,
                "outcome": "its run did not take it",
            }
            with suppress(RefusedError, NotFoundError):
                await client.send(letter.run, message | {"id": id})
                row |= {"taken": True, "outcome": "woke its run"}
        elif opts_out:
            await self._database.write(suppression.unsubscribe, suppression.key_of(address))
            row["outcome"] = "suppressed its address"
        else:
            return
        await self._database.write(correspondence.handled, row)


def _as_html(text: str) -> str:
    """Plain text as HTML. Braces are escaped too, or Instantly would expand what is in them."""
    escaped = html.escape(text, quote=False).replace("{", "&#123;").replace("}", "&#125;")
    return "<br>".join(escaped.splitlines())
