"""Making sure that all who share a database sign and encrypt with the same secret."""

import hmac

from sqlalchemy import Connection

from batonpass.errors import SetupError
from batonpass.settings import Settings
from batonpass.store import facts, workers
from batonpass.store.database import lock

_FACT = "secret fingerprint"


def _fingerprint(settings: Settings) -> str:
    return hmac.digest(settings.signing_secret(), b"fingerprint", "sha256").hex()[:16]


def check(connection: Connection, settings: Settings) -> None:
    """Raises `SetupError` if this process's secret is not the database's, and may not replace it.

    A secret that was set on purpose may replace the database's, once no worker has the old one.
    """
    if not settings.database_url or facts.get(connection, _FACT) in (None, _fingerprint(settings)):
        return
    if not settings.secret:
        raise SetupError(
            "BATONPASS_SECRET is not set, and this database is used with another secret than the "
            f"one in {settings.home}. Mail and payloads from one machine could not be read on the "
            "other. Set BATONPASS_SECRET to the same value on each machine. If the first has none, "
            "its value is in the file `secret` in its home."
        )
    if workers.any_alive(connection):
        raise SetupError(
            "Workers on this database have another BATONPASS_SECRET. "
            "Give each machine the same one. To change it, first stop all the workers."
        )


def join(connection: Connection, settings: Settings) -> None:
    """Checks this process's secret, and makes it the database's."""
    lock(connection, "fact", _FACT)
    check(connection, settings)
    if settings.database_url:
        facts.put(connection, _FACT, _fingerprint(settings))
