"""Finding Temporal and Chroma, from the settings or else from the home folder's stack."""

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock, Timeout
from pydantic import BaseModel

from batonpass.errors import SetupError
from batonpass.settings import Settings, without_secrets

if TYPE_CHECKING:
    from temporalio.client import Client

LOOPBACK = "127.0.0.1"
DEFAULT_ADDRESS = f"{LOOPBACK}:7233"
_REFUSAL = re.compile(r'code: (?:Unauthenticated|PermissionDenied), message: "([^"]*)"')


class Addresses(BaseModel):
    pid: int
    temporal: str
    ui: str
    chroma: str | None = None
    console: str | None = None
    smtp: str | None = None


def home_lock(home: Path) -> FileLock:
    """The lock that the process running a home's stack holds.

    The system frees it however that process ends.
    """
    return FileLock(home / "stack.lock", thread_local=False)


def last_stack(home: Path) -> Addresses | None:
    """The addresses of the stack that last ran in a home, whether or not it is still running."""
    try:
        return Addresses.model_validate_json((home / "stack.json").read_bytes())
    except (OSError, ValueError):
        return None


def running_stack(home: Path) -> Addresses | None:
    if (addresses := last_stack(home)) is None:
        return None
    try:
        with home_lock(home).acquire(timeout=0):
            return None
    except Timeout:
        return addresses


def chroma_url(settings: Settings) -> str | None:
    if settings.chroma_url:
        return settings.chroma_url
    stack = running_stack(settings.home)
    return stack.chroma if stack else settings.chroma_url


def console_url(settings: Settings) -> str:
    stack = last_stack(settings.home)
    embedded = stack.console if stack else None
    url = settings.console_url or embedded or f"http://{LOOPBACK}:8234"
    return url.rstrip("/")


def temporal_address(settings: Settings) -> str | None:
    """The embedded server's address, unless Temporal's own settings name another.

    A stack that has stopped still counts: its home's runs must not go to whatever has the default
    port.
    """
    if os.environ.get("TEMPORAL_ADDRESS") or os.environ.get("TEMPORAL_PROFILE"):
        return None
    stack = last_stack(settings.home)
    return stack.temporal if stack else None


async def connect(
    settings: Settings, *, address: str | None = None, lazy: bool = False
) -> "Client":
    from temporalio.client import Client
    from temporalio.envconfig import ClientConfig

    from batonpass.stack.encryption import converter

    address = address or temporal_address(settings)
    try:
        config = {"target_host": address} if address else ClientConfig.load_client_connect_config()
        address = config.setdefault("target_host", DEFAULT_ADDRESS)
        return await Client.connect(**config, lazy=lazy, data_converter=converter(settings))
    except (RuntimeError, ValueError) as error:
        raise unreachable(address, error) from None


def unreachable(address: object, error: Exception) -> SetupError:
    if refusal := key_refusal(address, error):
        return refusal
    reason = "the connection was refused" if "refused" in str(error).lower() else str(error)[:300]
    if os.environ.get("TEMPORAL_API_KEY"):
        return SetupError(f"Cannot reach Temporal at {address}: {reason}. Check TEMPORAL_ADDRESS.")
    return SetupError(
        f"Cannot reach Temporal at {address}: {reason}. "
        "Start it with `batonpass up`, or set TEMPORAL_ADDRESS."
    )


def key_refusal(address: object, error: BaseException) -> SetupError | None:
    """An error to show if Temporal refused our credentials, or None if it did not.

    For a failed connection or poll, the SDK gives only a text and no status.
    """
    status = getattr(getattr(error, "status", None), "name", None)
    if status in ("UNAUTHENTICATED", "PERMISSION_DENIED"):
        reason = str(error)
    elif found := _REFUSAL.search(str(error)):
        reason = found[1]
    else:
        return None
    return SetupError(
        f"Temporal at {address} did not accept the key: "
        f"{without_secrets(reason)[:300].rstrip('.')}. "
        "Check that TEMPORAL_API_KEY is set, has not expired, and may use TEMPORAL_NAMESPACE."
    )
