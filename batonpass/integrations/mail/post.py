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
    """Addresses, servers and mailboxes, as the settings give them.

    Each address has an `owner`: a pipeline's name, or `state.pipeline` for one of its agents.
    """

    def __init__(self, settings: Settings, database: Database) -> None:
        self.settings = settings
        self._limiter = Limiter(settings, database)
        key = settings.agentmail_key
        default_urls = _AGENTMAIL if key else {}
        self.smtp_url = settings.smtp_url or default_urls.get("smtp")
        self.imap_url = settings.imap_url or default_urls.get("imap")
        self.is_local = not (self.smtp_url or self.imap_url)
        self.domain = settings.mail_domain or ("agentmail.to" if key else LOCAL_DOMAIN)
        self.folder = Folder(settings.home / "mail")
        self._agentmail: HttpApi | None = None
        if key:
            self._agentmail = HttpApi("agentmail", settings.agentmail_url, self._limiter, key=key)
        self._inboxes: dict[str, str] = {}

    @property
    def is_on(self) -> bool:
        """Whether runs are mailed as threads."""
        if self.smtp_url:
            return True
        stack = running_stack(self.settings.home)
        return bool(stack and stack.smtp)

    @property
    def shares_a_mailbox(self) -> bool:
        return "{address}" not in (self.imap_url or "")

    def sign(self, *parts: object) -> str:
        secret = self.settings.signing_secret()
        return hmac.new(secret, digest(*parts).encode(), "sha256").hexdigest()

    def authenticates(self, mail: Mail) -> bool:
        return is_authentic(
            mail, self.settings.mail_authserv, nameless=self.settings.mail_trust_nameless_results
        )

    async def address(self, owner: str) -> str:
        local = re.sub(r"[^a-z0-9._-]|^\.|\.$|(?<=\.)\.", "-", owner.lower())
        if self.settings.mail_account:
            local = f"{self.settings.mail_account}+{local}"
        if len(local) > 54:
            local = f"{local[:45]}-{digest(owner)[:8]}"
        if not self._agentmail:
            return f"{local}@{self.domain}".lower()
        if owner not in self._inboxes:
            client_id = self.sign("inbox", owner)
            if not self.settings.mail_domain:  # Everybody shares the names on AgentMail's domain.
                local = f"{local}-{client_id[:8]}"
            inbox = {
                "username": local,
                "domain": self.domain,
                "display_name": owner,
                "client_id": client_id,
            }
            made = await self._agentmail.json("POST", "/inboxes", inbox)
            self._inboxes[owner] = made["inbox_id"].lower()
        return self._inboxes[owner]

    def server(self, url: str, address: str) -> Server:
        settings = self.settings
        path = settings.mail_token_file
        try:  # Read each time, since something else renews it.
            token = path.read_text(encoding="utf-8-sig").strip() if path else settings.mail_token
        except OSError as error:
            raise SetupError(f"Cannot read BATONPASS_MAIL_TOKEN_FILE: {error.strerror}.") from None
        password = settings.mail_passwords.get(address, settings.agentmail_key)
        return Server.at(url, address, password, token, settings.mail_ca_file)

    async def send(self, message: EmailMessage) -> None:
        if not self.smtp_url:
            await asyncio.to_thread(self.folder.deliver, message.as_bytes())
            return
        [sender] = addresses(message, "from")
        recipients = []
        for header in ("To", "Cc"):
            if message[header]:
                recipients += [address.addr_spec for address in message[header].addresses]
        async with self._limiter.calling("mail"):
            server = self.server(self.smtp_url, sender)
            await asyncio.to_thread(transport.send, server, message, sender, recipients)

    async def check(self, owner: str) -> str:
        address = await self.address(owner)

        def greet(url: str) -> None:
            with transport.smtp_session(self.server(url, address)):
                pass

        if self.smtp_url:
            await asyncio.to_thread(greet, self.smtp_url)
        if mailbox := await self.mailbox(owner):
            await asyncio.to_thread(mailbox.unhandled, (0, 0))
        missing = missing_for_marketing(self.settings) if self.smtp_url else None
        if missing:
            return f"signed in for {address}, but no marketing letter can go. {missing}"
        return f"signed in for {address}"

    async def mailbox(self, owner: str) -> Mailbox | None:
        """The owner's mailbox, or None if there is a server to send by and none to read from."""
        if self.is_local:
            return self.folder
        if not self.imap_url:
            return None
        return Imap(self.server(self.imap_url, await self.address(owner)))
