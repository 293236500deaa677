"""What one account may see and do. Pages and the API both go through this."""

from collections.abc import Iterable
from contextlib import aclosing
from dataclasses import dataclass

from fastapi import HTTPException

from batonpass.client.news import ThreadSnapshot
from batonpass.console.site import Site
from batonpass.errors import NotFoundError
from batonpass.memory.beliefs.derivation import Belief
from batonpass.memory.beliefs.masking import Mask
from batonpass.store import access, erasures, listing, observations, records, threads
from batonpass.store.accounts import RIGHTS, Account, Right
from batonpass.store.listing import PAGE, RunFilter
from batonpass.store.records import ReviewInfo, RunInfo
from batonpass.store.threads import Thread

CLOSED = "This belongs to a group or a team that you are not in."
USER_TAKEN = "That user id is taken."


@dataclass
class Viewer:
    site: Site
    account: Account

    def __post_init__(self) -> None:
        self.client = self.site.client
        self.memory = self.site.memory
        self.database = self.site.client.database

    def needs(self, right: Right) -> None:
        if not self.account.may(right):
            roles = " or ".join(role for role, rights in RIGHTS.items() if right in rights)
            raise HTTPException(
                403, f"That needs the role {roles}, and yours is {self.account.role}."
            )

    async def sees_user(self, id: str) -> bool:
        if self.account.sees_everything:
            return True
        return await self.database.read(access.allows_user, self.account, id)

    async def sees_run(self, key: str) -> bool:
        if self.account.sees_everything:
            return True
        return await self.database.read(access.allows_run, self.account, key)

    async def reaches_run(self, key: str) -> bool:
        """Whether a run is in the account's team, whatever its audience."""
        if self.account.team is None:
            return True
        return await self.database.read(access.reaches_run, self.account.team, key)

    async def reaches_user(self, id: str) -> bool:
        if self.account.team is None:
            return True
        return await self.database.read(access.reaches_user, self.account.team, id)

    async def may_serve(self, user: str) -> None:
        """Refuses a user for whom the account could not start a run."""
        team = self.account.team
        others = self.client.settings.oidc_teams
        if team and not await self.database.read(access.may_admit, team, user, others):
            raise HTTPException(403, USER_TAKEN)

    async def admit(self, user: str) -> None:
        """Like `may_serve`, before a start. A user with nothing stored joins the account's team."""
        team = self.account.team
        others = self.client.settings.oidc_teams
        if team and not await self.database.write(access.admit, team, user, others):
            raise HTTPException(403, USER_TAKEN)

    async def require_user(self, id: str) -> None:
        """Refuses a user who is unknown, or whom the account may not see."""
        if not await self.database.read(erasures.knows, id):
            raise NotFoundError(f"There is no such user: “{id}”. They may have been erased.")
        if not await self.sees_user(id):
            raise HTTPException(403, CLOSED)

    async def run(self, name: str) -> RunInfo:
        """Returns a run, with its reason masked. Refuses one that the account may not see."""
        run = await self.database.read(records.find_run, name)
        if run is None:
            raise NotFoundError("There is no such run. Its user may have been erased.")
        if not await self.sees_run(run.key):
            raise HTTPException(403, CLOSED)
        return (await self.masked([run]))[0]

    async def snapshot(self, run: str) -> ThreadSnapshot:
        """A thread as it is now. The caller has checked that the account may see it."""
        async with aclosing(self.client.follow_thread(run)) as following:
            return await anext(following)

    async def review(self, id: str) -> ReviewInfo:
        """Returns a review. Refuses one that the account may not see."""
        found = await self.database.read(records.list_reviews, id=id)
        if not found:
            raise NotFoundError(
                "There is no such review. Its run may have been pruned, or its user erased."
            )
        review = found[0]
        if review.to in self.account.groups and await self.reaches_run(review.run_key):
            return review
        is_closed_state = review.to is not None and review.state in await self.closed_states(
            review.run_key
        )
        if is_closed_state or not await self.sees_run(review.run_key):
            raise HTTPException(403, await self._why_closed(review))
        return review

    async def _why_closed(self, review: ReviewInfo) -> str:
        """Returns the message for a review that the account may not see.

        A run of release 0.2.0 closes to outsiders when it first asks a group, which may be just
        after the account saw the review.
        """
        was_for_anybody = review.to is None and await self.closed_states(review.run_key)
        if review.decision and was_for_anybody and await self.reaches_run(review.run_key):
            return (
                f"This was decided by {review.by} ({review.decision}), "
                "and has gone to a group that you are not in."
            )
        return CLOSED

    async def threads_beside(self, reviews: list[ReviewInfo]) -> dict[str, Thread]:
        """Returns the threads to show in a list of reviews, by the key of each review's run.

        A thread that is still only its run's input is left out, unless staff hold it.
        """
        keys = {review.run_key for review in reviews}
        held = {review.run_key for review in reviews if review.kind == "thread"}
        found = await self.database.read(threads.written_around, keys, held)
        return {key: thread for key, thread in found.items() if await self.may_read(thread, key)}

    async def may_read(self, thread: Thread, beside: str) -> bool:
        """Whether the account may read a thread that goes with a review of the run `beside`.

        A child's reviewer may be outside its parent's audience, and then reads none of the parent's
        thread.
        """
        return thread.run == beside or await self.sees_run(thread.run)

    async def runs(
        self, chosen: RunFilter, limit: int = PAGE, offset: int = 0
    ) -> tuple[list[RunInfo], int]:
        found, count = await self.database.read(
            listing.runs_of, self.account, chosen, limit, offset
        )
        return await self.masked(found), count

    async def masked(self, runs: list[RunInfo]) -> list[RunInfo]:
        masks = await self.masks(run.user for run in runs if run.reason)

        def mask_reason(run: RunInfo) -> RunInfo:
            return run.model_copy(update={"reason": masks[run.user].text(run.reason)})

        return [mask_reason(run) if run.reason else run for run in runs]

    async def closed_states(self, key: str) -> set[str]:
        if self.account.may("see_all"):
            return set()
        return await self.database.read(access.closed_states, self.account, key)

    async def closed_runs(self, user: str) -> set[str]:
        if self.account.sees_everything:
            return set()
        return await self.database.read(access.closed_runs, self.account, user)

    async def mask(self, user: str) -> Mask:
        if self.account.sensitive:
            return Mask()
        profile = await self.memory.profiles.of(user)
        return profile.mask()

    async def masks(self, users: Iterable[str]) -> dict[str, Mask]:
        """Returns each user's mask. Few users have a sensitive value, and one query finds those."""
        found = dict.fromkeys(users, Mask())
        if found and not self.account.sensitive:
            for user in await self.database.read(observations.with_sensitive, list(found)):
                found[user] = await self.mask(user)
        return found

    async def readable(self, user: str, beliefs: list[Belief]) -> list[Belief]:
        """Returns those of a user's beliefs that the account may read, and logs the reading."""
        if not await self.sees_user(user):
            return []
        profile = await self.memory.profiles.of(user)
        found = [
            belief
            for belief in beliefs
            if self.account.sensitive or belief.key not in profile.schema.sensitive
        ]
        reader = f"{self.account.name} in the console"
        await self.memory.profiles.log_reads(profile, {belief.key for belief in found}, reader)
        return found
