"""Who has which address, and which server and login carry their mail."""

import asyncio
import hmac
import re
from email.message import EmailMessage

from batonpass.admission.http import HttpApi
from batonpass.admission.limiter import Limiter
from batonpass.errors import SetupError
from batonpass.integrations.mail import transport
from batonpass.integrations.mail.reading import Mail, addresses, is_authentic
from batonpass.integrations.mail.transport import Folder, Imap, Mailbox, Server
from batonpass.integrations.mail.unsubscribing import missing_for_marketing
from batonpass.protocol.values import digest
from batonpass.settings import Settings
from batonpass.stack.discovery import running_stack
from batonpass.store.database import Database

LOCAL_DOMAIN = "batonpass.localhost"
_AGENTMAIL = {
    "smtp": "smtps://{address}@smtp.agentmail.to",
    "imap": "imaps://{address}@imap.agentmail.to",
}


class PostOffice:
    """An `owner` is a pipeline's name, or `state.pipeline` for one of its agents."""

    def __init__(self, settings: Settings, database: Database) -> None:
        self.settings, self._limiter, key = (
            settings,
            Limiter(settings, database),
            settings.agentmail_key,
        )
        self.smtp_url = settings.smtp_url or (_AGENTMAIL["smtp"] if key else None)
        self.imap_url = settings.imap_url or (_AGENTMAIL["imap"] if key else None)
        self.is_local = not (self.smtp_url or self.imap_url)
        self.domain = settings.mail_domain or ("agentmail.to" if key else LOCAL_DOMAIN)
        self.folder = Folder(settings.home / "mail")
        self._agentmail = key and HttpApi(
            "agentmail", settings.agentmail_url, self._limiter, key=key
        )
        self._inboxes: dict[str, str] = {}

    @property
    def is_on(self) -> bool:
        """Whether runs are mailed as threads."""
        return bool(self.smtp_url or ((stack := running_stack(self.settings.home)) and stack.smtp))

    @property
    def shares_a_mailbox(self) -> bool:
        return "{address}" not in (self.imap_url or "")

    def sign(self, *parts: object) -> str:
        return hmac.new(
            self.settings.signing_secret(), digest(*parts).encode(), "sha256"
        ).hexdigest()

    def authenticates(self, mail: Mail) -> bool:
        return is_authentic(
            mail, self.settings.mail_authserv, nameless=self.settings.mail_trust_nameless_results
        )

    async def address(self, owner: str) -> str:
        local = re.sub(r"[^a-z0-9._-]|^\.|\.$|(?<=\.)\.", "-", owner.lower())
        local = f"{self.settings.mail_account}+{local}" if self.settings.mail_account else local
        local = local if len(local) <= 54 else f"{local[:45]}-{digest(owner)[:8]}"
        if not self._agentmail:
            return f"{local}@{self.domain}".lower()
        if owner not in self._inboxes:
            mark = self.sign("inbox", owner)  # Names on their domain are shared with everybody.
            wanted = {
                "username": local if self.settings.mail_domain else f"{local}-{mark[:8]}",
                "domain": self.domain,
            }
            made = await self._agentmail.json(
                "POST", "/inboxes", wanted | {"display_name": owner, "client_id": mark}
            )
            self._inboxes[owner] = made["inbox_id"].lower()
        return self._inboxes[owner]

    def server(self, url: str, address: str) -> Server:
        settings, path = self.settings, self.settings.mail_token_file
        try:  # Read each time, since something else renews it.
            token = path.read_text(encoding="utf-8-sig").strip() if path else settings.mail_token
        except OSError as error:
            raise SetupError(f"Cannot read BATONPASS_MAIL_TOKEN_FILE: {error.strerror}.") from None
        return Server.at(
            url,
            address,
            settings.mail_passwords.get(address, settings.agentmail_key),
            token,
            settings.mail_ca_file,
        )

    async def send(self, message: EmailMessage) -> None:
        if not self.smtp_url:
            return await asyncio.to_thread(self.folder.deliver, message.as_bytes())
        [sender], recipients = (
            addresses(message, "from"),
            [a.addr_spec for h in ("To", "Cc") if message[h] for a in message[h].addresses],
        )
        async with self._limiter.calling("mail"):
            return await asyncio.to_thread(
                transport.send, self.server(self.smtp_url, sender), message, sender, recipients
            )

    async def check(self, owner: str) -> str:
        address = await self.address(owner)

        def greet(url: str) -> None:
            with transport.smtp_session(self.server(url, address)):
                pass

        if self.smtp_url:
            await asyncio.to_thread(greet, self.smtp_url)
        if mailbox := await self.mailbox(owner):
            await asyncio.to_thread(mailbox.unhandled, (0, 0))
        if self.smtp_url and (missing := missing_for_marketing(self.settings)):
            return f"signed in for {address}, but no marketing letter can go. {missing}"
        return f"signed in for {address}"

    async def mailbox(self, owner: str) -> Mailbox | None:
        """None where mail is sent, and there is no way to read it."""
        if self.is_local:
            return self.folder
        return (
            Imap(self.server(self.imap_url, await self.address(owner))) if self.imap_url else None
        )
