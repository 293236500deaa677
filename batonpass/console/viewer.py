"""What one account may see and do. Pages and the API both go through this."""

from contextlib import aclosing
from dataclasses import dataclass

from fastapi import HTTPException

from batonpass.client.news import Snapshot
from batonpass.console.site import Site
from batonpass.errors import NotFoundError
from batonpass.memory.beliefs.derivation import Belief
from batonpass.memory.beliefs.masking import Mask
from batonpass.store import access, erasures, listing, records
from batonpass.store.accounts import RIGHTS, Account, Right
from batonpass.store.listing import PAGE, RunFilter
from batonpass.store.records import ReviewInfo, RunInfo

CLOSED = "This belongs to a group that you are not in."


@dataclass
class Viewer:
    site: Site
    account: Account

    def __post_init__(self) -> None:
        self.client, self.memory, self.database = self.site.client, self.site.memory, self.site.client.database

    def needs(self, right: Right) -> None:
        if not self.account.may(right):
            roles = " or ".join(role for role, rights in RIGHTS.items() if right in rights)
            raise HTTPException(403, f"That needs the role {roles}, and yours is {self.account.role}.")

    async def sees_user(self, id: str) -> bool:
        return self.account.may("see_all") or await self.database.read(access.allows_user, self.account, id)

    async def sees_run(self, key: str) -> bool:
        return self.account.may("see_all") or await self.database.read(access.allows_run, self.account, key)

    async def user(self, id: str) -> None:
        if not await self.database.read(erasures.knows, id):
            raise NotFoundError(f"There is no such user: “{id}”. They may have been erased.")
        if not await self.sees_user(id):
            raise HTTPException(403, CLOSED)

    async def run(self, name: str) -> RunInfo:
        if (run := await self.database.read(records.find_run, name)) is None:
            raise NotFoundError("There is no such run. Its user may have been erased.")
        if not await self.sees_run(run.key):
            raise HTTPException(403, CLOSED)
        return await self._masked(run)

    async def snapshot(self, run: str) -> Snapshot:
        """A thread as it is now. The caller has checked that the account may see it."""
        async with aclosing(self.client.follow_thread(run)) as following:
            return await anext(following)

    async def review(self, id: str) -> ReviewInfo:
        if not (found := await self.database.read(records.list_reviews, id=id)):
            raise NotFoundError("There is no such review. Its user may have been erased.")
        review = found[0]
        if review.to in self.account.groups:
            return review
        is_closed_state = review.to is not None and review.state in await self.closed_states(review.run_key)
        if is_closed_state or not await self.sees_run(review.run_key):
            raise HTTPException(403, CLOSED)
        return review

    async def runs(self, chosen: RunFilter, limit: int = PAGE, offset: int = 0) -> tuple[list[RunInfo], int]:
        found, count = await self.database.read(listing.runs_of, self.account, chosen, limit, offset)
        return [await self._masked(run) for run in found], count

    async def _masked(self, run: RunInfo) -> RunInfo:
        return run.model_copy(update={"reason": (await self.mask(run.user)).text(run.reason)}) if run.reason else run

    async def closed_states(self, key: str) -> set[str]:
        if self.account.may("see_all"):
            return set()
        return await self.database.read(access.closed_states, self.account, key)

    async def closed_runs(self, user: str) -> set[str]:
        if self.account.may("see_all"):
            return set()
        return await self.database.read(access.closed_runs, self.account, user)

    async def mask(self, user: str) -> Mask:
        return Mask() if self.account.sensitive else (await self.memory.profiles.of(user)).mask()

    async def readable(self, user: str, beliefs: list[Belief]) -> list[Belief]:
        """Those of a user's beliefs that the account may read, which is logged."""
        if not await self.sees_user(user):
            return []
        profile = await self.memory.profiles.of(user)
        found = [b for b in beliefs if self.account.sensitive or b.key not in profile.schema.sensitive]
        reader = f"{self.account.name} in the console"
        await self.memory.profiles.log_reads(profile, {belief.key for belief in found}, reader)
        return found
