"""Who is calling: their token, and its rate."""

import math
import time
from dataclasses import dataclass, field
from typing import Annotated, Any

from fastapi import Depends, HTTPException, Request
from fastapi.security import HTTPBearer

from batonpass.console.api.open_streams import OpenStreams
from batonpass.console.site import Site
from batonpass.console.viewer import Viewer
from batonpass.protocol.values import digest
from batonpass.store import tokens
from batonpass.store.accounts import Account, Right
from batonpass.store.acting import ACTOR
from batonpass.store.tokens import Token

END_USER_PER_MINUTE = 60
_KEPT = 10_000
_BEARER = HTTPBearer(auto_error=False)


@dataclass
class RateMeter:
    """What this process remembers of each token."""

    _full_at: dict[str, float] = field(default_factory=dict)

    def wait(self, name: str, per_minute: int, now: float) -> float:
        """Counts a request, or else returns the seconds until one is allowed.

        A minute's worth may come at once.
        """
        if len(self._full_at) > _KEPT:
            self._full_at = {name: at for name, at in self._full_at.items() if at > now}
        full_at = max(self._full_at.get(name, now), now) + 60 / per_minute
        if (wait := full_at - now - 60) > 1e-6:
            return wait
        self._full_at[name] = full_at
        return 0


@dataclass
class Caller(Viewer):
    token: Token
    streams: OpenStreams

    @property
    def is_end_user(self) -> bool:
        return self.token.user_id is not None

    @property
    def scope(self) -> tuple[str, str]:
        """An end user's name, and the pipeline that their token opens."""
        assert self.token.user_id is not None
        assert self.token.pipeline is not None
        return self.token.user_id, self.token.pipeline

    @property
    def is_trying(self) -> bool:
        """Whether it is an admin who plays an end user, in the console."""
        return self.token.issuer == tokens.CONSOLE


async def identify(request: Request) -> Caller:
    """Also counts the request against its token's rate."""
    site: Site = request.app.state.site
    bearer = await _BEARER(request)
    if not (
        bearer
        and (found := await site.client.database.peek(tokens.holder, digest(bearer.credentials)))
    ):
        message = "Send a token that is still good, as `Authorization: Bearer TOKEN`."
        raise HTTPException(401, message, {"WWW-Authenticate": "Bearer"})
    (token, account), meter, limit = (
        found,
        request.app.state.meter,
        site.client.settings.api_per_minute,
    )
    ACTOR.set(account.name)
    if token.user_id is not None:  # None of the service's rights go with it.
        sees_own_words = token.issuer != tokens.CONSOLE or account.sensitive
        account = Account(token.user_id, "viewer", sensitive=sees_own_words, team=account.team)
        limit = min(limit, END_USER_PER_MINUTE)
    if wait := meter.wait(
        digest(token.user_id) if token.user_id else token.digest, limit, time.monotonic()
    ):
        message = f"This token is limited to {limit:,} requests a minute."
        raise HTTPException(429, message, {"Retry-After": str(math.ceil(wait))})
    if any(
        "\0" in value for value in (*request.path_params.values(), *request.query_params.values())
    ):
        raise HTTPException(404, "No name holds a NUL character.")
    return Caller(site, account, token, request.app.state.streams)


async def _anybody(
    request: Request, _for_the_description: Annotated[object, Depends(_BEARER)]
) -> Caller:
    caller: Caller = request.state.caller
    return caller


async def _account(caller: Annotated[Caller, Depends(_anybody)]) -> Caller:
    if caller.is_end_user:
        raise HTTPException(403, "An end user's token opens only their own threads.")
    return caller


async def _end_user(caller: Annotated[Caller, Depends(_anybody)]) -> Caller:
    if not caller.is_end_user:
        raise HTTPException(403, "This route takes an end user's token, from POST /tokens.")
    return caller


Anybody = Annotated[Caller, Depends(_anybody)]
WithAccount = Annotated[Caller, Depends(_account)]
EndUser = Annotated[Caller, Depends(_end_user)]


def needs(right: Right) -> Any:
    """A route's dependency, so that an account without the right is refused whatever its body
    holds.
    """

    async def check(caller: WithAccount) -> None:
        caller.needs(right)

    return Depends(check)
