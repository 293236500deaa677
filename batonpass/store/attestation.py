"""How a client tells a worker which validators it has run on a value, so that none runs twice.

The value lists them under `$validated`, and the list ends with a signature. The signing key is in
the database, so nobody who can only reach Temporal or the HTTP API can forge the list.
"""

import hmac
import secrets

from sqlalchemy import Connection

from batonpass.errors import InputError
from batonpass.protocol.values import VALIDATED, Json, canonical
from batonpass.store import facts
from batonpass.store.database import Database

_KEY_FACT = "attestation key"


def _create_key(connection: Connection) -> str:
    facts.put(connection, _KEY_FACT, secrets.token_hex(32), overwrite=False)
    return str(facts.get(connection, _KEY_FACT))


def _signature(key: str, value: dict[str, Json], validators: list[Json]) -> str:
    return hmac.digest(key.encode(), canonical([value, validators]).encode(), "sha256").hex()


def _without_validators(value: dict[str, Json]) -> dict[str, Json]:
    return {name: item for name, item in value.items() if name != VALIDATED}


async def sign(database: Database, value: Json) -> Json:
    """A value as `codec.outgoing` made it, with its list of validators signed if it has one."""
    if not (isinstance(value, dict) and VALIDATED in value):
        return value
    key = await database.read(facts.get, _KEY_FACT) or await database.write(_create_key)
    validators = sorted(value[VALIDATED])
    signature = _signature(key, _without_validators(value), validators)
    return value | {VALIDATED: [*validators, signature]}


async def verify(database: Database, value: Json) -> tuple[Json, frozenset[str] | None]:
    """The value without `$validated`, and the validators that a client has signed for, if any."""
    if not (isinstance(value, dict) and VALIDATED in value):
        return value, None
    signed = value[VALIDATED]
    bare = _without_validators(value)
    key = await database.read(facts.get, _KEY_FACT)
    if key and isinstance(signed, list) and signed:
        *validators, signature = signed
        if hmac.compare_digest(str(signature).encode(), _signature(key, bare, validators).encode()):
            return bare, frozenset(validators)
    raise InputError(
        f"{VALIDATED} is a reserved name, so leave it out. If a Python client sent it, "
        "give that client the worker's database and release of batonpass"
    )
