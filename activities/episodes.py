"""Episodic memory: a line about each run, for the same user's later runs."""

from dataclasses import dataclass
from textwrap import shorten

from temporalio import activity

from activities.publishing import Post
from batonpass import Memory, current_step


@dataclass(frozen=True)
class Episodes:
    memory: Memory

    @activity.defn(name="look_back")
    async def look_back(self) -> list[str]:
        past = await self.memory.look_back(current_step().user, limit=3)
        return past.lines

    @activity.defn(name="summarise_run")
    async def summarise(self, brief: str, post: Post) -> str:
        """A repeat replaces the first summary."""
        request = shorten(brief[:1000], 200).rstrip(".")
        title = shorten(post.title[:1000], 200)
        summary = f"Asked for: {request}. Published as: {title}"
        await self.memory.summarise(summary)
        return summary
