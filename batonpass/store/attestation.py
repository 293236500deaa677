"""How a client tells a worker which validators it has already run on a value, so that they do not
run twice.

The value lists them under `$validated`, and the list ends with a signature. Its key is in the
database, so nobody who can only reach Temporal or the HTTP API can make that claim.
"""

import hmac
import secrets

from sqlalchemy import Connection

from batonpass.errors import InputError
from batonpass.protocol.values import VALIDATED, Json, canonical
from batonpass.store import facts
from batonpass.store.database import Database

_KEY_FACT = "attestation key"


def _key(connection: Connection) -> str:
    facts.put(connection, _KEY_FACT, secrets.token_hex(32), overwrite=False)
    return str(facts.get(connection, _KEY_FACT))


def _signature(key: str, value: dict[str, Json], validators: list[Json]) -> str:
    return hmac.digest(key.encode(), canonical([value, validators]).encode(), "sha256").hex()


def _without_claim(value: dict[str, Json]) -> dict[str, Json]:
    return {name: item for name, item in value.items() if name != VALIDATED}


async def sign(database: Database, value: Json) -> Json:
    """A value as `codec.outgoing` made it, with its claim signed if it has one."""
    if not (isinstance(value, dict) and VALIDATED in value):
        return value
    key = await database.read(facts.get, _KEY_FACT) or await database.write(_key)
    validators = sorted(value[VALIDATED])
    return value | {VALIDATED: [*validators, _signature(key, _without_claim(value), validators)]}


async def verify(database: Database, value: Json) -> tuple[Json, frozenset[str] | None]:
    """The value without its claim, and the validators that have been run on it if a client has
    signed for that.
    """
    if not (isinstance(value, dict) and VALIDATED in value):
        return value, None
    claim, bare, key = (
        value[VALIDATED],
        _without_claim(value),
        await database.read(facts.get, _KEY_FACT),
    )
    if key and isinstance(claim, list) and claim:
        *validators, signature = claim
        if hmac.compare_digest(str(signature).encode(), _signature(key, bare, validators).encode()):
            return bare, frozenset(validators)
    raise InputError(
        f"{VALIDATED} is a reserved name, so leave it out. If a Python client sent it, give that client the "
        "worker's database and release of batonpass"
    )
