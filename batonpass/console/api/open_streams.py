"""The streams that this process has open. One query a second checks all their tokens."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from fastapi import HTTPException

from batonpass.store import tokens
from batonpass.store.database import Database
from batonpass.store.tokens import Token

PER_END_USER = 50
_CHECK_SECONDS = 1


@dataclass
class OpenStreams:
    database: Database
    # Each stream's token, by the function that ends the stream.
    _tokens: dict[Callable[[], None], Token] = field(default_factory=dict)
    _checking: asyncio.Task[None] | None = None

    def require_room(self, token: Token) -> None:
        theirs = sum(other.user_id == token.user_id for other in self._tokens.values())
        if token.user_id is not None and theirs >= PER_END_USER:
            message = f"An end user is limited to {PER_END_USER} open streams."
            raise HTTPException(429, message, {"Retry-After": "10"})

    @contextmanager
    def watching(self, token: Token, end: Callable[[], None]) -> Iterator[None]:
        """Calls `end` once the token is no longer good, or cannot be checked."""
        self._tokens[end] = token
        if self._checking is None or self._checking.done():
            self._checking = asyncio.create_task(self._keep_checking())
        try:
            yield
        finally:
            self._tokens.pop(end, None)

    async def _keep_checking(self) -> None:
        while self._tokens:
            await asyncio.sleep(_CHECK_SECONDS)
            checked = dict(self._tokens)
            digests = {token.digest for token in checked.values()}
            try:
                good = await self.database.read(tokens.still_good, digests)
            except Exception:
                good = set()
            for end, token in checked.items():
                if token.digest not in good and end in self._tokens:
                    del self._tokens[end]
                    end()
