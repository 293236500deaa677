"""Signing in through the company's identity provider, with the authorization code flow and PKCE."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import structlog

from batonpass.errors import RefusedError, SetupError
from batonpass.protocol.values import bad_name, digest, printable
from batonpass.settings import Rights, Settings
from batonpass.store.accounts import Account, Role

log = structlog.get_logger(__name__)

_TIMEOUT_SECONDS = 10
_LEEWAY = 30  # Seconds by which the provider's clock may differ from ours.
_ROLES: tuple[Role, ...] = ("admin", "reviewer", "viewer")  # Highest first.


class Provider:
    """A client of the identity provider.

    Each request makes its own, so that each sign-in finds out whether the provider is up, and has
    its latest keys.
    """

    def __init__(self, settings: Settings, redirect_uri: str) -> None:
        # Slow to import, and many consoles never need it.
        from authlib.integrations.starlette_client import OAuth

        self._settings = settings
        self._redirect_uri = redirect_uri
        self._issuer = (settings.oidc_issuer or "").rstrip("/")
        self._client: Any = OAuth().register(
            "provider",
            client_id=settings.oidc_client_id,
            client_secret=settings.oidc_client_secret,
            server_metadata_url=f"{self._issuer}/.well-known/openid-configuration",
            # With Authlib's own leeway, an access token that lasts a minute would count as expired
            # at once.
            client_kwargs={
                "code_challenge_method": "S256",
                "timeout": _TIMEOUT_SECONDS,
                "leeway": 0,
            },
        )

    @contextmanager
    def _translating_errors(self) -> Iterator[None]:
        import httpx2
        from authlib.common.errors import AuthlibBaseError

        try:
            yield
        except AuthlibBaseError as error:
            reason = printable(str(error.description or error.error))[:300].rstrip(".")
            raise RefusedError(f"The identity provider's answer was refused: {reason}.") from None
        except (httpx2.HTTPError, ValueError, RuntimeError) as error:
            log.warning("the identity provider failed", error=str(error) or type(error).__name__)
            raise SetupError(
                f"The identity provider at {self._issuer} is not answering as it should, "
                "so nobody can sign in through it. Those who are signed in stay so. "
                "Try again later."
            ) from None

    async def _metadata(self) -> dict[str, Any]:
        metadata: dict[str, Any] = await self._client.load_server_metadata()
        if str(metadata.get("issuer")).rstrip("/") != self._issuer:
            raise SetupError(
                f"BATONPASS_OIDC_ISSUER is {self._issuer}, but the provider there has another name."
            )
        return metadata

    async def begin(self) -> dict[str, str]:
        """Returns the browser's next `url`, with a `state`, `nonce` and `code_verifier` to keep."""
        with self._translating_errors():
            offered = (await self._metadata()).get("scopes_supported") or []
            scopes = ["openid", "profile", "email"]
            if self._settings.oidc_groups_claim in offered:
                scopes.append(self._settings.oidc_groups_claim)
            return dict(
                await self._client.create_authorization_url(
                    self._redirect_uri, scope=" ".join(scopes)
                )
            )

    async def claims(self, code: str, begun: Mapping[str, str]) -> dict[str, Any]:
        """Returns the ID token's claims and, if they name no groups, the user info's too."""
        with self._translating_errors():
            metadata = await self._metadata()
            token = await self._client.fetch_access_token(
                self._redirect_uri, code=code, code_verifier=begun["code_verifier"]
            )
            wanted = {"aud": {"essential": True, "value": self._settings.oidc_client_id}}
            claims = await self._client.parse_id_token(
                token, begun["nonce"], wanted, leeway=_LEEWAY
            )
            if claims is None:
                raise RefusedError(
                    "The identity provider's answer was refused: it has no ID token."
                )
            if self._settings.oidc_groups_claim in claims or "userinfo_endpoint" not in metadata:
                return dict(claims)
            user_info = await self._client.userinfo(token=token | {"userinfo": claims})
            return {**user_info, **claims}


def subject_of(claims: Mapping[str, Any]) -> str:
    return digest(claims["iss"], claims["sub"])


def name_of(claims: Mapping[str, Any]) -> str:
    email = claims.get("email") if claims.get("email_verified", True) in (True, "true") else None
    for name in (email, claims.get("preferred_username"), claims["sub"]):
        if not bad_name(name):
            return str(name).strip()
    return subject_of(claims)


def account_for(claims: Mapping[str, Any], settings: Settings) -> Account:
    """Returns the account that a person's groups at the provider give them.

    It has the highest of their roles and all of their groups. If any names a team, the account is
    kept to that team.
    """
    theirs = claims.get(settings.oidc_groups_claim)
    if not isinstance(theirs, list):
        theirs = [theirs]
    matched: list[Rights] = [
        rights for group, rights in settings.oidc_roles.items() if group in theirs
    ]
    granted = {rights.role for rights in matched}
    role = next((role for role in _ROLES if role in granted), None)
    teams = {rights.team for rights in matched if rights.team}
    if role is None:
        raise RefusedError(
            f"{name_of(claims)} is in no group that has access here. "
            "Ask whoever runs this to add you."
        )
    if len(teams) > 1:
        raise RefusedError(
            f"The groups of {name_of(claims)} name several teams, and an account can have only one."
        )
    return Account(
        name=name_of(claims),
        role=role,
        groups=sorted({group for rights in matched for group in rights.groups}),
        sensitive=any(rights.sensitive for rights in matched),
        team=next(iter(teams), None),
        subject=subject_of(claims),
    )
