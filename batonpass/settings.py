"""Settings, from the environment or a `.env` file, and the folders that they imply."""

import io
import os
import re
import secrets
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from dotenv import load_dotenv
from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    FilePath,
    ValidationError,
    ValidationInfo,
    field_validator,
)
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict, SettingsError

from batonpass.errors import InputError, SetupError
from batonpass.reading.text import decode

TASK_QUEUE = "batonpass"
PREFIX = "BATONPASS_"


def _split_names(given: object) -> object:
    return re.findall(r"[^\s,]+", given) if isinstance(given, str) else given


# A list, which the environment gives as names between commas or spaces.
Names = Annotated[list[str], NoDecode, BeforeValidator(_split_names)]
Secret = Annotated[str | None, Field(repr=False)]
_SAVE_AS = "Save it as UTF-8, so that its letters need no guessing."
# Each of these settings works only if the other is set too.
_NEEDS = {
    "notion_sources": "notion_key",
    "notion_log": "notion_key",
    "instantly_key": "instantly_campaign",
    "oidc_issuer": "oidc_client_id",
    "oidc_client_id": "oidc_roles",
    "oidc_roles": "oidc_issuer",
}
_NEEDS_WITHOUT_AGENTMAIL = {"smtp_url": "mail_domain", "imap_url": "mail_domain"}
_URL_SCHEMES = {"smtp_url": "smtp", "imap_url": "imap", "redis_url": "redis"}  # The rest are HTTP.
_SECURE_URL = r"https://\S+|http://(localhost|127\.0\.0\.1)(:\d+)?(/\S*)?"


def _model_aliases() -> dict[str, str]:
    """The models that `BATONPASS_MODEL_<ALIAS>` variables name, by alias in lower case."""
    prefix = f"{PREFIX}MODEL_"
    return {
        name.removeprefix(prefix).lower(): model
        for name, model in os.environ.items()
        if name.startswith(prefix)
    }


class Limits(BaseModel):
    """What all workers together may ask of one provider or service."""

    model_config = ConfigDict(extra="forbid")

    concurrency: int | None = Field(None, ge=1)
    per_minute: float | None = Field(None, gt=0)


class Price(BaseModel):
    """A model's price, in dollars for a million tokens.

    Tokens read from or written to a cache cost the same as input, unless they have a price here.
    """

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    input: float = Field(ge=0)
    output: float = Field(ge=0)
    cache_read: float | None = Field(None, ge=0)
    cache_write: float | None = Field(None, ge=0)

    def of(self, input: int, output: int, read: int, written: int) -> float:
        """The cost in dollars. `input` includes the tokens `read` from and `written` to a cache."""
        cached = ((read, self.cache_read), (written, self.cache_write))
        extra = sum(tokens * (price - self.input) for tokens, price in cached if price is not None)
        return (input * self.input + output * self.output + extra) / 1e6


class Rights(BaseModel):
    """What one of the identity provider's groups gives its members."""

    model_config = ConfigDict(extra="forbid")

    role: Literal["viewer", "reviewer", "admin"] | None = None
    groups: list[str] = []
    team: str | None = Field(None, pattern=r"\S")
    sensitive: bool = False


class Settings(BaseSettings):
    """The configuration of a worker, a client or a command.

    Each field is read from the environment variable with its name in capitals, after `BATONPASS_`:
    `task_queue` is `BATONPASS_TASK_QUEUE`. A dict is written as JSON, and a list with commas.

    `Settings.load()` also reads `.env`. Keyword arguments, as in `Settings(model="local")`, take
    precedence over the environment. The manual's reference describes each setting.
    """

    model_config = SettingsConfigDict(
        env_prefix=PREFIX, env_ignore_empty=True, validate_default=True
    )

    home: Path = Path(".batonpass")

    # Models.
    model: str = "local"
    models: dict[str, str] = Field(default_factory=_model_aliases)
    fallback_model: str | None = None
    prices: dict[str, Price] = {}

    # Storage and search.
    database_url: Secret = None
    chroma_url: str | None = None
    index: bool = True
    embedding_model: str = "Xenova/all-MiniLM-L6-v2"
    reranker: str | None = None
    attach_files: bool = True
    keep_prompts: bool = False

    # The console, signing in and the HTTP API.
    console_url: str | None = None
    passwords: bool = True
    oidc_issuer: str | None = None
    oidc_client_id: str | None = None
    oidc_client_secret: Secret = None
    oidc_roles: dict[str, Rights] = {}
    oidc_groups_claim: str = "groups"
    api_origins: Names = []
    api_per_minute: int = Field(1200, ge=1)
    temporal_ui_url: str | None = None

    # Webhooks.
    webhook_url: Secret = None
    webhook_format: Literal["slack", "standard"] | None = None
    webhook_secret: Secret = None

    # Signs mail and webhooks, and encrypts payloads.
    secret: Secret = None

    # Mail.
    smtp_url: Secret = None
    imap_url: Secret = None
    mail_domain: str | None = Field(None, pattern=r"^[A-Za-z0-9-]+(\.[A-Za-z0-9-]+)*$")
    mail_account: str | None = Field(
        None, pattern=r"^[A-Za-z0-9_-]+(\.[A-Za-z0-9_-]+)*$", max_length=40
    )
    mail_passwords: dict[str, str] = Field({}, repr=False)
    mail_token: Secret = None
    mail_token_file: Path | None = None
    mail_ca_file: FilePath | None = None
    mail_authserv: str | None = None
    mail_trust_nameless_results: bool = False
    mail_trust_from: bool = False
    mail_reviewers: dict[str, str] = {}
    mail_postal_address: str | None = Field(None, pattern=r"\S", max_length=500)
    mail_unsubscribe_url: str | None = None
    agentmail_key: Secret = None
    agentmail_url: str = "https://api.agentmail.to/v0"

    # Other services.
    hubspot_key: Secret = None
    hubspot_url: str = "https://api.hubapi.com"
    hubspot_pipelines: Names = ["leads", "outreach"]
    hubspot_deal_pipeline: str | None = None
    hubspot_stages: dict[str, str] = {}
    notion_key: Secret = None
    notion_url: str = "https://api.notion.com/v1"
    notion_sources: Names = []
    notion_log: str | None = None
    instantly_key: Secret = None
    instantly_url: str = "https://api.instantly.ai/api/v2"
    instantly_campaign: str | None = None
    pinecone_key: Secret = None
    pinecone_url: str = "https://api.pinecone.io"
    pinecone_index: str = "batonpass"
    redis_url: Secret = None

    # Workers.
    encrypt: bool = False
    metrics_port: int | None = Field(None, ge=1, le=65535)
    metrics_host: str = "127.0.0.1"
    shutdown_seconds: float | None = Field(None, ge=0)
    mirror_settle_seconds: float = Field(90, gt=0)
    poll_seconds: float = Field(10, gt=0)
    task_queue: str = TASK_QUEUE
    concurrency: int = Field(16, ge=1)
    limits: dict[str, Limits] = {}
    breaker_threshold: int = Field(5, ge=1)
    breaker_seconds: float = Field(10, gt=0)
    outage_seconds: float = Field(60, ge=0)
    heartbeat_seconds: float = Field(15, ge=1)
    history_events: int = Field(4000, ge=20)
    sweep_seconds: float = Field(30, gt=0)

    @field_validator("home")
    @classmethod
    def _absolute(cls, home: Path) -> Path:
        return home.expanduser().resolve()

    @field_validator("oidc_issuer")
    @classmethod
    def _check_issuer(cls, issuer: str | None) -> str | None:
        if issuer and not re.fullmatch(_SECURE_URL, issuer):
            raise ValueError("it must be a URL like https://HOST, or http:// on this computer")
        return issuer

    @field_validator("*")
    @classmethod
    def _check_url(cls, url: Any, info: ValidationInfo) -> Any:
        name = info.field_name or ""
        if url is None or not name.endswith("_url") or name == "database_url":
            return url
        scheme = _URL_SCHEMES.get(name, "http")
        pattern = rf"{scheme}s?://([^\s/]*@)?([\w.-]+|\[[\da-f:]+\])(:\d{{1,5}})?([/?]\S*)?"
        if not re.fullmatch(pattern, url):
            raise ValueError(
                f"it must be a URL like {scheme}s://HOST, "
                "with any / or # in a password percent-encoded"
            )
        return url

    def model_post_init(self, _context: Any) -> None:
        needs = _NEEDS if self.agentmail_key else _NEEDS | _NEEDS_WITHOUT_AGENTMAIL
        for given, needed in needs.items():
            if getattr(self, given) and not getattr(self, needed):
                raise SetupError(f"{PREFIX}{given.upper()} needs {PREFIX}{needed.upper()} too.")
        if not (self.passwords or self.oidc_issuer):
            raise SetupError(
                f"With {PREFIX}PASSWORDS off, nobody could sign in. Set {PREFIX}OIDC_ISSUER too."
            )

    @property
    def oidc_teams(self) -> set[str]:
        """The teams that `oidc_roles` puts people in."""
        return {rights.team for rights in self.oidc_roles.values() if rights.team}

    def signing_secret(self) -> bytes:
        """`BATONPASS_SECRET`, or else one that is made once and kept in the home folder."""
        if self.secret:
            return self.secret.encode()
        path = self.make_home() / "secret"
        if not path.exists():
            with tempfile.NamedTemporaryFile("w", dir=self.home) as new, suppress(FileExistsError):
                print(secrets.token_urlsafe(32), file=new, flush=True)
                # A link is atomic, and fails for all but the first of several workers.
                os.link(new.name, path)
        return path.read_bytes().strip()

    @classmethod
    def load(cls) -> Self:
        """Reads the settings from the environment, and from `.env` in the current folder.

        Raises `SetupError` with the name of any variable that is wrong.
        """
        load_env_file()
        try:
            return cls()
        except ValidationError as error:
            problems = []
            for item in error.errors():
                name = str(item["loc"][0]).upper()
                reason = item["msg"].removeprefix("Value error, ")
                problems.append(f"{PREFIX}{name}: {reason}")
            raise SetupError("; ".join(problems)) from None
        except SettingsError as error:
            name = str(error).split('"')[1].upper()
            raise SetupError(
                f'{PREFIX}{name} must be JSON, with double quotes: {{"name": ...}}.'
            ) from None

    def model_named(self, choice: str | None) -> str:
        """The model that an agent's `model=` stands for.

        `choice` is a full name or an alias. None, or an alias that is not set, gives the main
        model.
        """
        if choice is None:
            return self.model
        if choice == "local" or ":" in choice:
            return choice
        as_variable = re.sub(r"[^a-z0-9]", "_", choice.lower())
        return self.models.get(choice) or self.models.get(as_variable) or self.model

    def make_home(self) -> Path:
        """Returns the home folder, after creating it if it is missing."""
        # Say so, in case the command was run in the wrong folder.
        if not self.home.exists() and sys.stderr.isatty():
            print(f"Starting a new, empty home in {self.home}.", file=sys.stderr)
        try:
            self.home.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise SetupError(
                f"{PREFIX}HOME is {self.home}, which cannot be a folder: {error.strerror}."
            ) from None
        if not os.access(self.home, os.W_OK):
            raise SetupError(f"{PREFIX}HOME is {self.home}, which is read-only.")
        return self.home


def load_env_file() -> None:
    """Puts `.env` into the environment, where Temporal and providers' SDKs find their settings."""
    path = Path(".env")
    if not path.is_file():
        return
    try:
        text = decode(
            path.read_bytes(),
            warn=lambda _: print(f"{path} is not Unicode. {_SAVE_AS}", file=sys.stderr),
        )
    except InputError:
        raise SetupError(f"{path.resolve()} is not text. {_SAVE_AS}") from None
    try:
        load_dotenv(stream=io.StringIO(text))
    except UnicodeError:
        raise SetupError(
            f"{path.resolve()} has letters that this locale lacks. Set LC_ALL=C.UTF-8."
        ) from None


def cache_folder() -> Path:
    """Where downloads go, so that every project on this computer shares them."""
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "batonpass"
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def without_secrets(text: str) -> str:
    """Masks the environment's keys, and any password in a URL.

    Providers quote keys in their errors, and errors reach history, the store and logs.
    """
    for name, value in os.environ.items():
        if len(value) >= 8 and name.endswith(("_KEY", "_TOKEN", "_SECRET", "_PASSWORD")):
            text = text.replace(value, f"[{name}]")
    return re.sub(r"(://[^/\s:@]*:)[^\s@]+@", r"\1***@", text)
