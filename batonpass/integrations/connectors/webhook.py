"""A webhook that tells people of a new review or dead letter.

It sends names and a link, and none of the run's content.
"""

import html
import json
from datetime import UTC, datetime
from urllib.parse import quote, urlsplit

import standardwebhooks

from batonpass.admission.http import HttpApi
from batonpass.admission.limiter import Limiter
from batonpass.errors import SetupError
from batonpass.integrations.mirroring.relay import Delivery
from batonpass.settings import Settings
from batonpass.stack.discovery import console_url
from batonpass.store.database import Database
from batonpass.store.records import Event, RunInfo

_REVIEWS = {
    "review_opened": "waits for review",
    "review_reminded": "is still waiting for review",
    "review_escalated": "was escalated",
}


class Webhook:
    name = "webhook"

    def __init__(self, settings: Settings, database: Database) -> None:
        assert settings.webhook_url is not None
        self._settings = settings
        self._service = HttpApi(self.name, settings.webhook_url, Limiter(settings, database))
        host = urlsplit(settings.webhook_url).hostname
        default_format = "slack" if host == "hooks.slack.com" else "standard"
        self._slack = (settings.webhook_format or default_format) == "slack"
        self._signer = _signer(settings)

    def wants(self, run: RunInfo, event: Event) -> bool:
        if event.kind in ("parked", "stuck", "ended"):
            return bool(event.details.get("cause"))
        return event.kind in _REVIEWS

    async def deliver(self, delivery: Delivery) -> None:
        content = json.dumps(self._body(delivery)).encode()
        await self._service.request(
            "POST", content=content, headers=self._headers(delivery.id, content)
        )

    def _body(self, delivery: Delivery) -> dict[str, object]:
        run, event = delivery.run, delivery.event
        review = event.details.get("review")
        cause = event.details.get("cause")
        group = event.details.get("to")
        console = console_url(self._settings)
        link = f"{console}/reviews/{quote(review)}" if review else f"{console}/runs/{run.key}"
        in_state = f", {event.state}" if event.state else ""
        happened = _REVIEWS.get(event.kind, f"needs attention: {cause}")
        for_group = f" (for {group})" if group else ""
        text = f"{run.pipeline} run {run.id}{in_state} {happened}{for_group}"
        if self._slack:
            return {
                "text": f"{html.escape(text, quote=False)}. <{link}|Open it>",
                "unfurl_links": False,
            }
        return {
            "id": delivery.id,
            "type": event.kind if review else "dead_letter",
            "text": text,
            "link": link,
            "run": run.id,
            "pipeline": run.pipeline,
            "state": event.state,
            "review": review,
            "cause": cause,
            "to": group,
        }

    def _headers(self, id: str, content: bytes) -> dict[str, str]:
        headers = {"Content-Type": "application/json"}
        if self._slack:
            return headers
        now = datetime.now(UTC)
        signature = self._signer.sign(id, now, content.decode())
        return headers | {
            "webhook-id": id,
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": signature,
        }


def _signer(settings: Settings) -> standardwebhooks.Webhook:
    try:
        return standardwebhooks.Webhook(settings.webhook_secret or settings.signing_secret())
    except Exception:  # The package has no one class for a secret that it cannot use.
        raise SetupError(
            "BATONPASS_WEBHOOK_SECRET must be Base64. "
            "`openssl rand -base64 32` makes such a secret."
        ) from None
