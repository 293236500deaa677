"""Real Dovecot on loopback, behind a small SMTP relay that adds Authentication-Results as a real server would."""

import getpass
import grp
import itertools
import os
import pwd
import shutil
import smtplib
import socket
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from email import message_from_bytes, policy
from email.message import EmailMessage
from email.utils import make_msgid
from pathlib import Path
from socketserver import StreamRequestHandler, ThreadingTCPServer
from threading import Thread

import pytest
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult
from imapclient import IMAPClient

from batonpass.stack.service import free_port
from tests.support.packages import program
from tests.support.processes import kill_tree, wait_for

DOMAIN, PASSWORD, AUTHSERV = "agents.example", "only-for-tests", "mx.agents.example"
CONFIGURATION = """
base_dir = {folder}/run
state_dir = {folder}/state
log_path = {folder}/log
protocols = imap lmtp
listen = 127.0.0.1
ssl = yes
ssl_cert = <{folder}/cert.pem
ssl_key = <{folder}/key.pem
disable_plaintext_auth = no
auth_mechanisms = plain xoauth2
auth_failure_delay = 0
recipient_delimiter = +
default_internal_user = {user}
default_internal_group = {group}
default_login_user = {user}
first_valid_uid = 1
mail_location = maildir:{folder}/mail/%u
mail_max_userip_connections = 100
passdb {{
  driver = static
  args = password={password}
}}
userdb {{
  driver = static
  args = uid={user} gid={group} home={folder}/mail/%u allow_all_users=yes
}}
service anvil {{
  chroot =
  unix_listener anvil-auth-penalty {{
    mode = 0
  }}
}}
service imap-login {{
  chroot =
  inet_listener imap {{
    port = {imap}
  }}
  inet_listener imaps {{
    port = {imaps}
  }}
}}
service lmtp {{
  inet_listener lmtp {{
    address = 127.0.0.1
    port = {lmtp}
  }}
}}
"""


class MailServer:
    def __init__(self, folder):
        self.folder, self.ports = Path(folder), {name: free_port() for name in ("smtp", "imap", "imaps", "lmtp")}
        self.user = "nobody" if os.geteuid() == 0 else getpass.getuser()
        group = grp.getgrgid(pwd.getpwnam(self.user).pw_gid).gr_name
        text = CONFIGURATION.format(folder=folder, user=self.user, group=group, password=PASSWORD, **self.ports)
        (self.folder / "dovecot.conf").write_text(text)
        make = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -subj /CN=localhost -days 2"
        subprocess.run(
            [*make.split(), "-addext", "subjectAltName=IP:127.0.0.1"], cwd=folder, check=True, capture_output=True
        )
        for path in (self.folder, *self.folder.iterdir()):
            shutil.chown(path, self.user, group)
        self._as = {"user": self.user, "group": group, "extra_groups": []} if os.geteuid() == 0 else {}
        self._relay, self._strict = None, False
        self._arrivals = itertools.count()

    def settings(self, login="bot@" + DOMAIN):
        """One account with address tags, or with the login `{address}` an account an agent."""
        imap = f"imap://{login.replace('@', '%40')}:{PASSWORD}@127.0.0.1:{self.ports['imap']}"
        chosen = {"smtp_url": f"smtp://127.0.0.1:{self.ports['smtp']}", "imap_url": imap, "mail_domain": DOMAIN}
        tags = {} if "{" in login else {"mail_account": login.partition("@")[0]}
        return chosen | tags | {"mail_authserv": AUTHSERV, "poll_seconds": 0.3, "breaker_seconds": 1}

    @contextmanager
    def like_microsoft(self, account):
        """Sends only as the account that signed in, and refuses to search by keyword. Yields its settings."""
        dovecot = "127.0.0.1", self.ports["imap"]

        class Strict(StreamRequestHandler):
            def handle(self):
                with socket.create_connection(dovecot) as inner, suppress(OSError):
                    Thread(target=self.answer, args=(inner,), daemon=True).start()
                    for line in self.rfile:
                        inner.sendall(line.split()[0] + b" INVALID\r\n" if b"KEYWORD" in line.upper() else line)

            def answer(self, inner):
                with suppress(OSError):
                    while said := inner.recv(65536):
                        self.request.sendall(said)

        with ThreadingTCPServer(("127.0.0.1", 0), Strict) as proxy:
            proxy.daemon_threads, self._strict, chosen = True, True, self.settings(account)
            Thread(target=proxy.serve_forever, args=(0.05,), daemon=True).start()
            login = chosen["imap_url"].removeprefix("imap").rpartition(":")[0]
            try:
                yield chosen | {
                    "imap_url": f"imap{login}:{proxy.server_address[1]}",
                    "smtp_url": f"smtp{login}:{self.ports['smtp']}",
                }
            finally:
                self._strict = False
                proxy.shutdown()

    def start(self):
        dovecot = program(["dovecot"], "dovecot-imapd", "dovecot-lmtpd")
        if not dovecot:
            pytest.skip("These tests need Dovecot 2.3: apt-get install dovecot-imapd dovecot-lmtpd")
        (self.folder / "run" / "master.pid").unlink(missing_ok=True)
        for stale in self.folder.rglob("*.lock"):  # One that a kill left behind would hold up deliveries.
            stale.unlink()
        self._dovecot = subprocess.Popen(
            [dovecot, "-F", "-c", self.folder / "dovecot.conf"], cwd=self.folder, **self._as
        )
        wait_for(lambda: not socket.socket().connect_ex(("127.0.0.1", self.ports["lmtp"])), what="Dovecot")
        self._relay = Controller(
            self,
            "127.0.0.1",
            self.ports["smtp"],
            server_hostname="localhost",
            ready_timeout=60,
            data_size_limit=0,
            auth_require_tls=False,
            authenticator=lambda *given: AuthResult(success=given[-1].password == PASSWORD.encode()),
        )
        self._relay.start()

    def kill(self):
        if self._relay:
            kill_tree(self._dovecot)
            self._relay.stop()
            self._relay = None

    async def handle_DATA(self, server, _session, envelope):
        """The envelope's sender stands for what a signature would prove."""
        if self._strict and "+" in envelope.mail_from:
            return "554 5.2.252 SendAsDenied"
        proved = envelope.mail_from.rpartition("@")[2]
        stamp = f"Authentication-Results: {AUTHSERV}; dkim=pass header.d={proved}\r\n".encode()
        stamp += f"X-Arrival: {next(self._arrivals)}\r\n".encode()
        try:
            with smtplib.LMTP("127.0.0.1", self.ports["lmtp"], "localhost", timeout=30) as lmtp:
                for recipient in envelope.rcpt_tos:
                    lmtp.sendmail(envelope.mail_from, [recipient], stamp + envelope.original_content)
        except OSError as error:
            if not isinstance(error, ConnectionRefusedError):
                server.transport.abort()  # Dovecot may have stored it, so a refusal could be untrue.
            return "451 Try later"
        return "250 OK"

    def send(self, raw, to, sender):
        with smtplib.SMTP("127.0.0.1", self.ports["smtp"], "localhost") as smtp:
            smtp.sendmail(sender, [to], raw if isinstance(raw, bytes) else raw.as_bytes(policy=policy.SMTP))

    def imap(self, account):
        client = IMAPClient("127.0.0.1", self.ports["imap"], ssl=False)
        client.login(account, PASSWORD)
        client.select_folder("INBOX")
        return client

    def inbox(self, account):
        """In the order of arrival, which Dovecot's own numbers can lose when it has been killed."""
        with self.imap(account) as imap:
            fetched = imap.fetch(imap.search(), ["BODY.PEEK[]"])
        messages = [message_from_bytes(found[b"BODY[]"], policy=policy.default) for found in fetched.values()]
        return sorted(messages, key=lambda message: int(message["X-Arrival"]))

    def reply(self, original, text, *, sender=None, envelope=None, **headers):
        message = EmailMessage()
        message["From"], message["To"], message["Message-ID"] = (
            sender or original["To"],
            original["Reply-To"] or original["From"],
            make_msgid(domain="x.example"),
        )
        message["Subject"], message["In-Reply-To"] = f"Re: {original['Subject']}", original["Message-ID"]
        for name, value in headers.items():
            del message[name.replace("_", "-")]
            message[name.replace("_", "-")] = value
        quoted = "".join(f"> {line}\n" for line in original.get_body().get_content().splitlines())
        message.set_content(f"{text}\n\nOn 2 May 2026 at 10:00, {original['From']} wrote:\n{quoted}")
        self.send(message, message["To"].addresses[0].addr_spec, envelope or message["From"].addresses[0].addr_spec)
        return message


@contextmanager
def mail_server():
    with tempfile.TemporaryDirectory() as folder:
        server = MailServer(folder)
        server.start()
        try:
            yield server
        finally:
            server.kill()
