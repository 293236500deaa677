"""Tells people of a new review or dead letter. It sends names and a link, and none of the content."""

import base64
import hmac
import html
import json
import time
from urllib.parse import quote, urlsplit

from batonpass.admission.http import HttpApi
from batonpass.admission.limiter import Limiter
from batonpass.connection.discovery import console_url
from batonpass.errors import SetupError
from batonpass.mirroring.relay import Delivery
from batonpass.settings import Settings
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
        self._settings, self._service = settings, HttpApi(self.name, settings.webhook_url, Limiter(settings, database))
        usual = "slack" if urlsplit(settings.webhook_url).hostname == "hooks.slack.com" else "json"
        self._slack = (settings.webhook_format or usual) == "slack"

    def wants(self, run: RunInfo, event: Event) -> bool:
        return event.kind in _REVIEWS or (
            event.kind in ("parked", "stuck", "ended") and bool(event.details.get("cause"))
        )

    async def deliver(self, delivery: Delivery) -> None:
        run, event, console = delivery.run, delivery.event, console_url(self._settings)
        review, cause, group = (event.details.get(name) for name in ("review", "cause", "to"))
        link = f"{console}/reviews/{quote(review)}" if review else f"{console}/runs/{run.key}"
        happened = _REVIEWS.get(event.kind, f"needs attention: {cause}")
        text = (
            f"{run.pipeline} run {run.id}{f', {event.state}' if event.state else ''} "
            f"{happened}{f' (for {group})' if group else ''}"
        )
        if self._slack:
            body = {"text": f"{html.escape(text, quote=False)}. <{link}|Open it>", "unfurl_links": False}
        else:
            about = {
                "run": run.id,
                "pipeline": run.pipeline,
                "state": event.state,
                "review": review,
                "cause": cause,
                "to": group,
            }
            body = {
                "id": delivery.id,
                "type": event.kind if review else "dead_letter",
                "text": text,
                "link": link,
            } | about
        content = json.dumps(body).encode()
        await self._service.request("POST", content=content, headers=self._headers(delivery.id, content))

    def _headers(self, id: str, content: bytes) -> dict[str, str]:
        """Signed as the Standard Webhooks specification says."""
        now, settings = str(int(time.time())), self._settings
        secret = settings.webhook_secret.encode() if settings.webhook_secret else settings.signing_secret()
        key = _key(secret, standard=settings.webhook_format == "standard")
        signature = base64.b64encode(hmac.digest(key, f"{id}.{now}.".encode() + content, "sha256")).decode()
        signed = {"webhook-id": id, "webhook-timestamp": now, "webhook-signature": f"v1,{signature}"}
        return {"Content-Type": "application/json"} | ({} if self._slack else signed)


def _key(secret: bytes, *, standard: bool) -> bytes:
    """Standard verifiers decode any secret. One without their prefix is otherwise used as it is, as our docs say."""
    if not (standard or secret.startswith(b"whsec_")):
        return secret
    try:
        return base64.b64decode(secret.removeprefix(b"whsec_") + b"==")
    except ValueError:
        raise SetupError("BATONPASS_WEBHOOK_SECRET must be Base64, as Standard Webhooks requires.") from None
