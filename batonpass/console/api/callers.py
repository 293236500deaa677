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
_MAX_METERED = 10_000  # Above this many names, the meter forgets those with a full allowance.
_BEARER = HTTPBearer(auto_error=False)


@dataclass
class RateMeter:
    """Limits the rate of each token's requests, within this process."""

    # When each name will have its whole allowance again.
    _full_at: dict[str, float] = field(default_factory=dict)

    def wait(self, name: str, per_minute: int, now: float) -> float:
        """Counts a request, or else returns the seconds until one is allowed.

        A minute's worth may come at once.
        """
        if len(self._full_at) > _MAX_METERED:
            self._full_at = {name: at for name, at in self._full_at.items() if at > now}
        full_at = max(self._full_at.get(name, now), now) + 60 / per_minute
        wait = full_at - now - 60
        if wait > 1e-6:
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
        """Whether the caller is an admin who plays an end user, in the console."""
        return self.token.issuer == tokens.CONSOLE


async def identify(request: Request) -> Caller:
    """Returns the holder of a request's token, and counts the request against its rate."""
    site: Site = request.app.state.site
    bearer = await _BEARER(request)
    found = None
    if bearer:
        found = await site.client.database.peek(tokens.holder, digest(bearer.credentials))
    if not found:
        message = "Send a token that is still good, as `Authorization: Bearer TOKEN`."
        raise HTTPException(401, message, {"WWW-Authenticate": "Bearer"})
    token, account = found
    limit = site.client.settings.api_per_minute
    ACTOR.set(account.name)
    if token.user_id is not None:  # An end user gets none of the issuing account's rights.
        sees_own_words = token.issuer != tokens.CONSOLE or account.sensitive
        account = Account(token.user_id, "viewer", sensitive=sees_own_words, team=account.team)
        limit = min(limit, END_USER_PER_MINUTE)
    # All of an end user's tokens share one allowance.
    metered = digest(token.user_id) if token.user_id else token.digest
    if wait := request.app.state.meter.wait(metered, limit, time.monotonic()):
        message = f"This token is limited to {limit:,} requests a minute."
        raise HTTPException(429, message, {"Retry-After": str(math.ceil(wait))})
    parameters = (*request.path_params.values(), *request.query_params.values())
    if any("\0" in value for value in parameters):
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
    """Returns a dependency that refuses an account without a right, whatever the body holds."""

    async def check(caller: WithAccount) -> None:
        caller.needs(right)

    return Depends(check)
